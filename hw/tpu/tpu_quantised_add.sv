// The quantised add, `requant_add`: saturate(round_half_even(fma(a, left, fma(b, right, base)))).
// It matches float32 bit for bit, in fixed point.
// Each sum is exact in 48 bits, which the compiler proves, and is then rounded to 24 significant bits.
// Four register stages. The settings must stay constant.
module tpu_quantised_add
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic                 clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic           [3:0] valid_i,
    input  operand_t             first_i,
    input  operand_t             other_i,
    input  quantised_add_t       params_i,
    input  operand_t             low_i,
    input  operand_t             high_i,
    output operand_t             result_o
);

  typedef logic signed [QuantisedAddBits-1:0] sum_t;

  // Rounds to a multiple of 2^shift. Adding just under a half, plus the lowest kept bit, sends ties to even.
  function automatic sum_t rounded(sum_t value, logic [5:0] shift);
    sum_t dropped;
    dropped = ~(sum_t'(-1) << shift);
    return shift == 0 ? value : (value + (dropped >>> 1) + sum_t'(value[shift])) & ~dropped;
  endfunction

  function automatic sum_t round_to_float32(sum_t value);
    logic [5:0] shift;
    shift = '0;
    for (int position = 24; position < QuantisedAddBits - 1; position++) begin
      if (value[position] != value[QuantisedAddBits-1]) shift = 6'(position - 23);
    end
    return rounded(value, shift);
  endfunction

  operand_t a_q;
  sum_t inner_q, outer_q, sum_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      operand_t b;
      b = params_i.swapped ? first_i : other_i;
      a_q <= params_i.swapped ? other_i : first_i;
      inner_q <= sum_t'(b) * sum_t'(params_i.right) + params_i.base;
    end
    if (valid_i[1]) outer_q <= sum_t'(a_q) * sum_t'(params_i.left) + round_to_float32(inner_q);
    if (valid_i[2]) sum_q <= round_to_float32(outer_q);
    if (valid_i[3]) begin
      sum_t whole;
      whole = rounded(sum_q, params_i.fraction_bits) >>> params_i.fraction_bits;
      result_o <= whole < sum_t'(low_i) ? low_i : whole > sum_t'(high_i) ? high_i : operand_t'(whole);
    end
  end

endmodule
