// The in-order queue in front of one unit. Its oldest job starts when the unit is ready and the
// instructions that the job waits for have finished.
module tpu_queue
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    // How many low bits of a job's body and of its address streams the unit uses. Only those are stored.
    parameter int unsigned UsedBodyBits   = BodyBits,
    parameter int unsigned UsedStreamBits = $bits(streams_t)
) (
    input  logic                 clk_i,
    input  logic                 rst_ni,
    // An entry is reserved with the job's waits, at least a cycle before the job is pushed.
    output logic                 full_o,
    input  logic                 reserve_i,
    input  waits_t               waits_i,
    input  logic                 push_i,
    input  job_t                 job_i,
    input  tickets_t             finished_i,
    // The unit can start a job in the next cycle, unless it starts one in this. `start_o` enables over a thousand
    // flip-flops, so it is decided a cycle ahead and comes from a register.
    input  logic                 unit_ready_next_i,
    output logic                 start_o,
    output job_t                 job_o,
    // The units that the oldest job was waiting for in the last cycle.
    output logic     [Units-1:0] blocked_o
);

  typedef logic [UsedStreamBits-1:0] used_streams_t;

  typedef struct packed {
    logic [2:0]                axis_count;
    logic [UsedBodyBits-1:0]   body;
    logic [31:0]               word;
    logic [Axes-1:0][15:0]     tags;
    used_streams_t [Axes-1:0]  increments;
    used_streams_t             base;
  } entry_t;

  // The waits are compared a cycle ahead, so they leave their memory a cycle before the job leaves its own.
  waits_t waits;
  logic [$clog2(QueueDepth):0] reserved_q;
  logic no_waits, no_jobs, pops_waits, pops_job_q, has_waits_q, has_job_q, go_q, unused_waits_full, unused_jobs_full;

  assign full_o = reserved_q[$clog2(QueueDepth)];
  assign pops_waits = !no_waits && (!has_waits_q || start_o);

  always_ff @(posedge clk_i) begin
    logic [Units-1:0] blocked;
    logic has_job, goes;
    blocked = '0;
    if (has_waits_q && !go_q) begin
      for (int unit = 0; unit < Units; unit++) begin
        blocked[unit] = waits.units[unit] && !has_finished(waits.tickets[unit], finished_i[unit]);
      end
    end
    has_job = pops_job_q || (has_job_q && !start_o);
    goes    = rst_ni && has_job && blocked == 0;
    blocked_o   <= rst_ni ? blocked : '0;
    has_waits_q <= rst_ni && (pops_waits || (has_waits_q && !start_o));
    pops_job_q  <= rst_ni && !has_job && (push_i || !no_jobs);
    has_job_q   <= rst_ni && has_job;
    go_q        <= goes;
    start_o     <= goes && unit_ready_next_i;
    if (!rst_ni) reserved_q <= '0;
    else if (reserve_i != start_o) reserved_q <= reserve_i ? reserved_q + 1'b1 : reserved_q - 1'b1;
  end

  fifo #(
      .Width($bits(waits_t)),
      .Depth(QueueDepth)
  ) u_waits (
      .clk_i,
      .rst_ni,
      .push_i (reserve_i),
      .data_i (waits_i),
      .pop_i  (pops_waits),
      .data_o (waits),
      .empty_o(no_waits),
      .full_o (unused_waits_full)
  );

  // Around a plain FIFO, the simulator would pack and unpack a job in every cycle.
  entry_t entries_q[QueueDepth];
  logic [$clog2(QueueDepth)-1:0] head, tail;

  fifo_pointers #(
      .Depth(QueueDepth)
  ) u_jobs (
      .clk_i,
      .rst_ni,
      .push_i,
      .pop_i  (pops_job_q),
      .head_o (head),
      .tail_o (tail),
      .empty_o(no_jobs),
      .full_o (unused_jobs_full)
  );

  // These are not functions, whose wide arguments the simulator would clear in every cycle.
  always_ff @(posedge clk_i) begin
    entry_t popped, pushed;
    if (pops_job_q) begin
      popped = entries_q[head];
      {job_o.axis_count, job_o.body, job_o.word} <= {popped.axis_count, BodyBits'(popped.body), popped.word};
      job_o.loop_nest.base <= streams_t'(popped.base);
      for (int axis = 0; axis < Axes; axis++) begin
        job_o.loop_nest.axes[axis] <= {popped.tags[axis], streams_t'(popped.increments[axis])};
      end
    end
    if (push_i) begin
      {pushed.axis_count, pushed.body, pushed.word} = {job_i.axis_count, job_i.body[UsedBodyBits-1:0], job_i.word};
      pushed.base = used_streams_t'(job_i.loop_nest.base);
      for (int axis = 0; axis < Axes; axis++) begin
        pushed.tags[axis]       = job_i.loop_nest.axes[axis].tag;
        pushed.increments[axis] = used_streams_t'(job_i.loop_nest.axes[axis].streams);
      end
      entries_q[tail] <= pushed;
    end
  end

  logic unused_fields;
  assign unused_fields = ^job_i;

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      reservation_has_room : assert (!(reserve_i && full_o));
      waits_precede_job : assert (!(pops_job_q || has_job_q) || has_waits_q);
      goes_with_a_job : assert ((!start_o || go_q) && (!go_q || has_job_q));
      pops_when_it_can : assert (pops_job_q == (!no_jobs && !has_job_q));
      start_interval : assert (!(start_o && $past(start_o, RestartLatency - 1)));
      queue_latency : assert (!($past(rst_ni) && $past(rst_ni && push_i, QueueLatency)) || has_job_q || $past(start_o));
    end
  end

endmodule
