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

  logic valid_q;
  logic [Lanes-1:0] lane_mask_q;
  operand_t offset_q;
  operand_t [Lanes-1:0] limbs_q;

  always_ff @(posedge clk_i) begin
    if (valid_q) begin
      for (int lane = 0; lane < Lanes; lane++) operands_o[lane] <= lane_mask_q[lane] ? limbs_q[lane] + offset_q : '0;
    end
    valid_q <= valid_i;
    if (valid_i) begin
      logic [Lanes-1:0][31:0] words;
      logic [Lanes-1:0][7:0] bytes;
      lane_mask_q <= lane_mask_i;
      offset_q    <= padding_i ? fill_i : format_i.offset;
      if (padding_i) begin
        limbs_q <= '0;
      end else if (format_i.wide) begin
        words = line_i[32*Lanes*(32'(address_i)%LineBytes/(4*Lanes))+:32*Lanes];
        for (int lane = 0; lane < Lanes; lane++) begin
          limbs_q[lane] <= OperandBits'(words[lane] >> 8 * format_i.limb) & {format_i.is_signed, 8'hff};
        end
      end else begin
        bytes = line_i[8*Lanes*(32'(address_i)%LineBytes/Lanes)+:8*Lanes];
        for (int lane = 0; lane < Lanes; lane++) limbs_q[lane] <= {format_i.is_signed && bytes[lane][7], bytes[lane]};
      end
    end
  end

endmodule
