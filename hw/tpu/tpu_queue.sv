// The in-order queue in front of one unit. Its oldest job starts when the unit is ready and every
// other unit has finished as many instructions as the job's tickets ask for.
module tpu_queue
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic             clk_i,
    input  logic             rst_ni,
    input  logic             push_i,
    input  job_t             job_i,
    input  tickets_t         tickets_i,
    input  logic [Units-1:0] waits_i,
    input  tickets_t         finished_i,
    input  logic             unit_ready_i,
    output logic             start_o,
    output job_t             job_o,
    // The units that the oldest job is waiting for.
    output logic [Units-1:0] blocked_o
);

  logic head_valid_q, empty, pop;
  tickets_t tickets;
  logic [Units-1:0] waits;
  logic unused_full, unused_jobs_empty, unused_jobs_full;

  assign pop = !empty && (!head_valid_q || start_o);
  assign start_o = head_valid_q && unit_ready_i && blocked_o == 0;

  for (genvar unit = 0; unit < Units; unit++) begin : g_blocked
    // Tickets wrap, so their difference is what counts.
    assign blocked_o[unit] = head_valid_q && waits[unit] && $signed(finished_i[unit] - tickets[unit]) < 0;
  end

  always_ff @(posedge clk_i) head_valid_q <= rst_ni && (pop || (head_valid_q && !start_o));

  // The sequencer counts the free entries, so neither memory can overflow.
  fifo #(
      .Width($bits(tickets_t) + Units),
      .Depth(QueueDepth)
  ) u_tickets (
      .clk_i,
      .rst_ni,
      .push_i,
      .data_i ({waits_i, tickets_i}),
      .pop_i  (pop),
      .data_o ({waits, tickets}),
      .empty_o(empty),
      .full_o (unused_full)
  );

  fifo #(
      .Width($bits(job_t)),
      .Depth(QueueDepth)
  ) u_jobs (
      .clk_i,
      .rst_ni,
      .push_i,
      .data_i (job_i),
      .pop_i  (pop),
      .data_o (job_o),
      .empty_o(unused_jobs_empty),
      .full_o (unused_jobs_full)
  );

  always_ff @(posedge clk_i) begin
    if (rst_ni && $past(rst_ni && push_i, QueueLatency)) assert (head_valid_q);
  end

endmodule
