// The low `Width` bits of a product, in the cycle after `valid_i`. Width is 19 to 36.
// It is built from 18-bit partial products, so that each is one DSP block with registers on both sides.
module truncated_multiplier #(
    parameter int unsigned Width = 32
) (
    input  logic             clk_i,
    input  logic             valid_i,
    input  logic [Width-1:0] left_i,
    input  logic [Width-1:0] right_i,
    output logic [Width-1:0] product_o
);

  localparam int unsigned LowBits = 18;
  localparam int unsigned HighBits = Width - LowBits;
  // Cross terms of at most this many bits are not worth a DSP block.
  localparam int unsigned NarrowBits = 4;
  typedef logic [HighBits-1:0] high_t;

  function automatic high_t cross_term(high_t high, high_t low);
    high_t sum;
    if (HighBits > NarrowBits) return high * low;
    sum = '0;
    for (int shift = 0; shift < HighBits; shift++) if (low[shift]) sum += high << shift;
    return sum;
  endfunction

  logic [Width-1:0] low_q;
  high_t left_cross_q, right_cross_q;

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      low_q         <= Width'(left_i[LowBits-1:0]) * Width'(right_i[LowBits-1:0]);
      left_cross_q  <= cross_term(left_i[Width-1:LowBits], right_i[HighBits-1:0]);
      right_cross_q <= cross_term(right_i[Width-1:LowBits], left_i[HighBits-1:0]);
    end
  end

  assign product_o = {low_q[Width-1:LowBits] + left_cross_q + right_cross_q, low_q[LowBits-1:0]};

endmodule
