// Turns a scratchpad line into one edge of the array: a byte of each element, plus an offset that
// takes a zero point off. A signed limb of a wide element has the next bit up as its sign.
// One register stage.
module tpu_feeder
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned LineBytes = 64
) (
    input  logic                       clk_i,
    input  logic                       take_i,
    input  logic     [8*LineBytes-1:0] line_i,
    input  logic     [           19:0] address_i,
    input  feed_t                      feed_i,
    // Lanes that are not live give zero. With `filled_i`, the others give `fill_i`.
    input  logic     [      Lanes-1:0] live_i,
    input  logic                       filled_i,
    input  operand_t                   fill_i,
    output operand_t [      Lanes-1:0] operands_o
);

  int unsigned narrow_vector, wide_vector;
  assign narrow_vector = 32'(address_i) % LineBytes / Lanes;
  assign wide_vector   = narrow_vector / 4;

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    always_ff @(posedge clk_i) begin
      if (take_i) begin
        logic [8:0] raw;
        if (feed_i.wide) raw = 9'(line_i[32*(Lanes*wide_vector+lane)+:32] >> 8 * feed_i.limb);
        else raw = 9'($signed(line_i[8*(Lanes*narrow_vector+lane)+:8]));
        if (!live_i[lane]) operands_o[lane] <= '0;
        else if (filled_i) operands_o[lane] <= fill_i;
        else operands_o[lane] <= {feed_i.is_signed && raw[8], raw[7:0]} + feed_i.offset;
      end
    end
  end

endmodule
