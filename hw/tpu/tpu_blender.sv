// saturate(round_half_even(fma(a, left, fma(b, right, base)))) of float32 weights, bit for bit, in fixed point.
// Each sum is exact in 48 bits, which the compiler proves, and is then rounded to 24 significant ones.
// Four register stages. The settings hold throughout.
module tpu_blender
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic           clk_i,
    // Bit n says that stage n has a value to take.
    input  logic     [3:0] take_i,
    input  operand_t       first_i,
    input  operand_t       other_i,
    input  blend_t         blend_i,
    input  operand_t       low_i,
    input  operand_t       high_i,
    output operand_t       result_o
);

  typedef logic signed [BlendBits-1:0] sum_t;

  // To a multiple of 2^places. Just under a half is added, plus the lowest bit that is kept: ties go to even.
  function automatic sum_t rounded(sum_t value, logic [5:0] places);
    sum_t dropped;
    dropped = ~(sum_t'(-1) << places);
    return places == 0 ? value : (value + (dropped >>> 1) + sum_t'(value[places])) & ~dropped;
  endfunction

  function automatic sum_t as_float(sum_t value);
    logic [5:0] places;
    places = '0;
    for (int place = 24; place < BlendBits - 1; place++) begin
      if (value[place] != value[BlendBits-1]) places = 6'(place - 23);
    end
    return rounded(value, places);
  endfunction

  operand_t a_q;
  sum_t inner_q, outer_q, total_q;

  always_ff @(posedge clk_i) begin
    if (take_i[0]) begin
      operand_t b;
      b = blend_i.swapped ? first_i : other_i;
      a_q <= blend_i.swapped ? other_i : first_i;
      inner_q <= sum_t'(b) * sum_t'(blend_i.right) + blend_i.base;
    end
    if (take_i[1]) outer_q <= sum_t'(a_q) * sum_t'(blend_i.left) + as_float(inner_q);
    if (take_i[2]) total_q <= as_float(outer_q);
    if (take_i[3]) begin
      sum_t whole;
      whole = rounded(total_q, blend_i.fraction_bits) >>> blend_i.fraction_bits;
      result_o <= whole < sum_t'(low_i) ? low_i : whole > sum_t'(high_i) ? high_i : operand_t'(whole);
    end
  end

endmodule
