// Assumes that the first cycle is a reset. Later resets may come at any time.
module starts_in_reset (
    input logic clk_i,
    input logic rst_ni
);

  logic started_q = 1'b0;

  always_ff @(posedge clk_i) begin
    started_q <= 1'b1;
    assume (started_q || !rst_ni);
  end

endmodule
