// The vector unit's first stage: steps through an instruction's loop nest, and says what each cycle reads and writes.
//
// A step takes `StepCycles` cycles and reads in the first, after one for each due source that reads `alone`. The unit
// idles for `delay` cycles before the first step, for `pause` between runs of the inner axes, and after a cross-lane
// reduction until its tree is empty.
module tpu_vector_issue
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes      = 16,
    parameter int unsigned StepCycles = 1
) (
    input  logic                         clk_i,
    input  logic                         rst_ni,
    input  logic                         start_i,
    input  job_t                         job_i,
    output logic                         ready_next_o,
    output vector_t                      job_o,
    output logic     [             31:0] word_o,
    output streams_t                     addresses_o,
    // The sources whose registers this cycle loads, and those of them that read memory for it.
    output logic     [VectorSources-1:0] loads_o,
    output logic     [VectorSources-1:0] reads_o,
    // The lanes of source 0 that hold data.
    output logic     [        Lanes-1:0] live_lanes_o,
    // This step is the first or the last of a reduction.
    output logic                         restarts_o,
    output logic                         completes_o,
    // This is a cycle of a step that has a result.
    output logic                         emits_o,
    // This is the instruction's last cycle.
    output logic                         ends_o
);

  localparam int unsigned TreeLevels = $clog2(Lanes);
  localparam int unsigned PartialSum = 2;
  typedef logic [VectorSources-1:0] sources_t;

  function automatic sources_t used_sources(feed_e a, feed_e b, feed_e c, feed_e d);
    return sources_t'((8'b1 << a | 8'b1 << b | 8'b1 << c | 8'b1 << d) >> FeedSource0);
  endfunction

  vector_t next_job;
  logic issuing_q, issuing_d, free_q, restarts_q, from_zero_q, in_padding, unused;
  // Bit n is high in cycle n of a step. The loop nest moves on in the last.
  logic [StepCycles-1:0] step_q, step_d;
  logic opens, steps, next_is_last, ends_with_step;
  logic [2:0] reduce_axes_q;
  logic [$bits(job_o.delay)-1:0] idle_q, idle_d;
  sources_t used_q, alone, shared, due_q, due_d, turns_q, turns_d, turn;
  axis_mask_t first, last;
  // Bit n is high at the last step of the first n axes. A field can name more axes than there are.
  logic [Axes:0] axis_wraps;
  logic [7:0] wraps;

  assign {opens, steps} = {step_q[0], step_q[StepCycles-1]};
  assign next_job = job_i.body[$bits(vector_t)-1:0];
  assign wraps = {axis_wraps[Axes], axis_wraps};
  assign alone = {job_o.read3.alone, job_o.read2.alone, job_o.read1.alone, job_o.read0.alone};
  assign unused = ^{job_i.body[BodyBits-1:$bits(vector_t)], job_i.axis_count, first, last};

  tpu_address_generator u_address_generator (
      .clk_i,
      .start_i,
      .loop_nest_i   (job_i.loop_nest),
      .step_i        (steps),
      .addresses_o,
      .first_o       (first),
      .last_o        (last),
      .wraps_o       (axis_wraps),
      .next_is_last_o(next_is_last)
  );

  assign turn = idle_q == 0 ? turns_q & -turns_q : '0;

  // The next state, if no instruction starts.
  always_comb begin
    issuing_d = issuing_q;
    idle_d    = idle_q;
    due_d     = due_q;
    turns_d   = turns_q & ~turn;
    if (steps && wraps[Axes]) begin
      issuing_d = 1'b0;
      if (job_o.cross_lane) idle_d = $bits(idle_d)'(TreeLevels);
    end else if (steps) begin
      if (wraps[job_o.inner_axes]) idle_d = job_o.pause;
      due_d = used_q &
          {wraps[job_o.read3.held], wraps[job_o.read2.held], wraps[job_o.read1.held], wraps[job_o.read0.held]};
      turns_d = due_d & alone;
    end else if (idle_q != 0) begin
      idle_d = idle_q - 1'b1;
    end
    step_d = step_q != 0 && !steps ? step_q << 1 : StepCycles'(issuing_d && idle_d == 0 && turns_d == 0);
  end

  always_ff @(posedge clk_i) begin
    {issuing_q, step_q, idle_q, due_q, turns_q} <= {issuing_d, step_d, idle_d, due_d, turns_d};
    free_q <= !issuing_d && idle_d <= 1;
    if (start_i) begin
      sources_t used, turns;
      used  = used_sources(next_job.a, next_job.b, next_job.c, next_job.d);
      turns = used & {next_job.read3.alone, next_job.read2.alone, next_job.read1.alone, next_job.read0.alone};
      {issuing_q, free_q, idle_q} <= {2'b10, next_job.delay};
      {used_q, due_q, turns_q} <= {used, used, turns};
      step_q <= StepCycles'(next_job.delay == 0 && turns == 0);
    end
    if (!rst_ni) begin
      {issuing_q, step_q, idle_q, turns_q} <= '0;
      free_q <= 1'b1;
    end
  end

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      job_o         <= next_job;
      word_o        <= job_i.word;
      reduce_axes_q <= next_job.inner_axes - 3'(next_job.cross_lane);
      restarts_q    <= 1'b1;
      from_zero_q   <= next_job.from_zero;
    end else if (steps) begin
      restarts_q <= job_o.reduction == ReductionNone || wraps[reduce_axes_q];
      if (wraps[job_o.inner_axes]) from_zero_q <= 1'b0;
    end
  end

  assign in_padding = job_o.bounded && !inside_window(job_o.bounds, addresses_o.position);
  // A reduction reads its other sources with its last step, so that it can add to what the instruction before wrote.
  assign shared = job_o.reduction == ReductionNone ? due_q : {used_q[3:1] & {3{wraps[job_o.inner_axes]}}, due_q[0]};
  assign loads_o = opens ? shared & ~alone : turn;
  assign reads_o = loads_o & ~(sources_t'(in_padding) | sources_t'(from_zero_q) << PartialSum);
  assign live_lanes_o = in_padding ? '0 : {Lanes{1'b1}} >> (wraps[1] ? job_o.masked_lanes : '0);
  assign restarts_o = restarts_q;
  assign completes_o = opens && wraps[reduce_axes_q];
  assign emits_o = step_q != 0 && (job_o.reduction == ReductionNone || wraps[job_o.inner_axes]);
  assign ends_with_step = steps && wraps[Axes] && !job_o.cross_lane;
  assign ends_o = ends_with_step || (free_q && idle_q != 0);
  assign ready_next_o = (!issuing_q && idle_q <= 2) || ends_with_step ||
      (step_d[StepCycles-1] && !job_o.cross_lane && (StepCycles == 1 && steps ? next_is_last : wraps[Axes]));

  always_ff @(posedge clk_i) begin
    if (rst_ni && start_i) assert (free_q || ends_with_step);
    if (rst_ni && turns_q != 0) assert (issuing_q && step_q == 0);
  end

endmodule
