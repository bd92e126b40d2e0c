// Turns a scratchpad line into the operands for one edge of the array: a byte of each element, plus an offset
// that subtracts a zero point. A signed limb of a wide element has the next bit up as its sign.
// `FormatLatency` register stages: the first selects, and the second adds.
module tpu_operand_formatter
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned LineBytes = 64
) (
    input  logic                       clk_i,
    input  logic                       valid_i,
    input  logic     [8*LineBytes-1:0] line_i,
    input  logic     [           19:0] address_i,
    input  operand_format_t            format_i,
    // Masked-off lanes give zero. With `padding_i`, the others give `fill_i`.
    input  logic     [      Lanes-1:0] lane_mask_i,
    input  logic                       padding_i,
    input  operand_t                   fill_i,
    output operand_t [      Lanes-1:0] operands_o
);

  int unsigned narrow_vector, wide_vector;
  assign narrow_vector = 32'(address_i) % LineBytes / Lanes;
  assign wide_vector   = narrow_vector / 4;

  logic valid_q;
  logic [Lanes-1:0] lane_mask_q;
  operand_t offset_q;

  always_ff @(posedge clk_i) begin
    valid_q <= valid_i;
    if (valid_i) begin
      lane_mask_q <= lane_mask_i;
      offset_q    <= padding_i ? fill_i : format_i.offset;
    end
  end

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    operand_t limb_q;

    always_ff @(posedge clk_i) begin
      if (valid_q) operands_o[lane] <= lane_mask_q[lane] ? limb_q + offset_q : '0;
      if (valid_i) begin
        logic [8:0] raw;
        if (format_i.wide) raw = 9'(line_i[32*(Lanes*wide_vector+lane)+:32] >> 8 * format_i.limb);
        else raw = 9'($signed(line_i[8*(Lanes*narrow_vector+lane)+:8]));
        limb_q <= padding_i ? '0 : {format_i.is_signed && raw[8], raw[7:0]};
      end
    end
  end

endmodule
