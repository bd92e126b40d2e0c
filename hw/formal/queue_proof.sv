// A unit's queue, for any sequencer that keeps to its credits: neither memory overflows, a job leaves together with
// its own waits, and it starts only once those were met.
module queue_proof
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input logic     clk_i,
    input logic     rst_ni,
    input logic     reserve_i,
    input waits_t   waits_i,
    input logic     push_i,
    input job_t     job_i,
    input tickets_t finished_i,
    input logic     unit_ready_next_i
);

  typedef logic [$clog2(QueueDepth)+1:0] count_t;

  logic full, start, met, was_met_q;
  count_t unpushed_q, waiting, queued;

  starts_in_reset u_reset (.*);

  tpu_queue #(
      .UsedBodyBits  (1),
      .UsedStreamBits(1)
  ) u_queue (
      .*,
      .full_o   (full),
      .start_o  (start),
      .job_o    (),
      .blocked_o()
  );

  assign waiting = count_t'({u_queue.u_waits.full_o, u_queue.u_waits.tail - u_queue.u_waits.head});
  assign queued  = count_t'({u_queue.u_jobs.full_o, u_queue.tail - u_queue.head});

  always_comb begin
    met = u_queue.has_waits_q;
    for (int unit = 0; unit < Units; unit++) begin
      if (u_queue.waits.units[unit] && 32'(finished_i[unit] - u_queue.waits.tickets[unit] - 1) >= 2 ** 31) met = 1'b0;
    end
  end

  always_ff @(posedge clk_i) begin
    unpushed_q <= rst_ni ? unpushed_q + count_t'(reserve_i) - count_t'(push_i) : '0;
    was_met_q  <= rst_ni && !start && (was_met_q || met);
    if (rst_ni) begin
      assume (!(reserve_i && full) && !(push_i && unpushed_q == 0));
      starts_when_met : assert (!u_queue.go_q || was_met_q);
      starts_when_ready : assert (!start || $past(unit_ready_next_i));
      // Both memories are in order, so equal counts mean that their oldest entries are of one job.
      waits_are_counted : assert (waiting + count_t'(u_queue.has_waits_q) == count_t'(u_queue.reserved_q));
      jobs_are_counted : assert (queued + count_t'(u_queue.has_job_q) + unpushed_q == count_t'(u_queue.reserved_q));
      credits_are_bounded : assert (32'(u_queue.reserved_q) <= QueueDepth && 32'(unpushed_q) <= QueueDepth);
    end
  end

endmodule
