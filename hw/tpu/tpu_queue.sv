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

  function automatic entry_t packed_job(job_t job);
    entry_t entry;
    logic unused_fields;
    unused_fields = ^job;
    {entry.axis_count, entry.body, entry.word} = {job.axis_count, job.body[UsedBodyBits-1:0], job.word};
    entry.base = used_streams_t'(job.loop_nest.base);
    for (int axis = 0; axis < Axes; axis++) begin
      entry.tags[axis]       = job.loop_nest.axes[axis].tag;
      entry.increments[axis] = used_streams_t'(job.loop_nest.axes[axis].streams);
    end
    return entry;
  endfunction

  function automatic job_t unpacked_job(entry_t entry);
    job_t job;
    {job.axis_count, job.body, job.word} = {entry.axis_count, BodyBits'(entry.body), entry.word};
    job.loop_nest.base = streams_t'(entry.base);
    for (int axis = 0; axis < Axes; axis++) begin
      job.loop_nest.axes[axis] = {entry.tags[axis], streams_t'(entry.increments[axis])};
    end
    return job;
  endfunction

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

  always_ff @(posedge clk_i) begin
    if (pops_job_q) job_o <= unpacked_job(entries_q[head]);
    if (push_i) entries_q[tail] <= packed_job(job_i);
  end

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
