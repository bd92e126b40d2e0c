// Converts an f32 to an integer, an f16 or a bf16, by shifting it right, rounding, and adding a base. Without
// `converts_i` the same shifter shifts an i32 right by `shift_i`. Three stages.
//
// An integer result has `zero_i` added, and is left for the caller to saturate: it is exact, or beyond the range of i32
// on the right side. A 16-bit float is in the result's low half, and may be subnormal.
module float_narrower
  import float_pkg::*;
(
    input  logic               clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic        [ 2:0] valid_i,
    input  logic               converts_i,
    input  number_e            to_i,
    // Round an integer towards zero, and take NaN for zero. Otherwise NaN counts as minus infinity.
    input  logic               truncates_i,
    input  logic        [ 4:0] shift_i,
    input  logic signed [31:0] zero_i,
    input  f32_t               value_i,
    output logic signed [33:0] result_o
);

  // A distance that shifts out every bit, the round bit too.
  localparam logic [5:0] Everything = 6'd33;

  logic signed [32:0] unshifted_q, shifted_q;
  logic [5:0] distance_q;
  logic rounds_q, negates_q, carry_q;
  logic signed [31:0] base_0_q, base_1_q;

  // Unpack.
  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      logic nan;
      logic [7:0] exponent;
      exponent = value_i.exponent;
      nan = is_nan(value_i[30:0]);
      unshifted_q <= {2'b1, value_i.fraction, 8'b0};
      rounds_q <= converts_i && !truncates_i;
      negates_q <= 1'b0;
      base_0_q <= '0;
      if (!converts_i) begin
        unshifted_q <= {value_i.negative, value_i};
        distance_q  <= 6'(shift_i);
      end else if (to_i == NumberBf16) begin
        unshifted_q <= {1'b0, value_i};
        distance_q  <= nan ? Everything : 6'd16;
        if (nan) base_0_q <= 32'h7fc0;
      end else if (to_i == NumberF16) begin
        // The leading one adds to the exponent, and so does a carry out of the fraction, up to infinity.
        distance_q <= exponent > 142 || exponent < 102 ? Everything : exponent < 113 ? 6'(8'd134 - exponent) : 6'd21;
        base_0_q[15] <= value_i.negative;
        base_0_q[14:9] <= exponent > 142 ? {5'd31, nan} : exponent < 113 ? '0 : {5'(exponent - 8'd113), 1'b0};
      end else begin
        if (exponent > 158) unshifted_q <= {1'b0, {32{1'b1}}};
        distance_q <= exponent < 126 || (nan && truncates_i) ? Everything : exponent > 158 ? '0 : 6'(8'd158 - exponent);
        negates_q <= value_i.negative || nan;
        base_0_q <= zero_i;
      end
    end
  end

  // Shift. The negation of a rounded magnitude is its complement, plus one unless it was rounded up.
  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic signed [33:0] shifted;
      logic sticky;
      shifted = $signed({unshifted_q, 1'b0}) >>> distance_q;
      sticky  = ({unshifted_q[30:0], 1'b0} & ~({32{1'b1}} << distance_q)) != 0;
      shifted_q <= negates_q ? ~shifted[33:1] : shifted[33:1];
      carry_q   <= negates_q != (rounds_q && shifted[0] && (sticky || shifted[1]));
      base_1_q  <= base_0_q;
    end
  end

  // Add. An extra low bit brings the carry into the one adder.
  always_ff @(posedge clk_i) begin
    if (valid_i[2]) result_o <= 34'(({34'(shifted_q), carry_q} + {34'(base_1_q), carry_q}) >> 1);
  end

endmodule
