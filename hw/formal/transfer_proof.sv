// The beat splitters of the load and the store unit, for any instructions and any offsets in the index bank.
// Their own assertions say that no beat is outside the window, and that none follows a fault.
module transfer_proof
  import tpu_pkg::*;
(
    input logic                 clk_i,
    input logic                 rst_ni,
    input logic          [ 1:0] go_i,
    input job_t                 job_i,
    input logic          [31:0] memory_bytes_i,
    input offset_write_t        offset_write_i,
    input logic                 advance_next_i
);

  starts_in_reset u_reset (.*);

  always_ff @(posedge clk_i) if (rst_ni) assume (memory_bytes_i == $past(memory_bytes_i));

  for (genvar to_chip = 0; to_chip < 2; to_chip++) begin : g_direction
    logic ready_next, start_q;

    // As in a queue.
    always_ff @(posedge clk_i) start_q <= rst_ni && go_i[to_chip] && !start_q && ready_next;

    tpu_beat_splitter #(
        .ToChip(to_chip == 1)
    ) u_splitter (
        .*,
        .start_i     (start_q),
        .ready_next_o(ready_next),
        .advance_o   (),
        .busy_o      (),
        .report_o    (),
        .valid_o     (),
        .bank_o      (),
        .source_o    (),
        .placement_o ()
    );
  end

endmodule
