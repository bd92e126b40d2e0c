// One lane's a / b, or square root of b, by restoring subtraction. A cycle starts it, and each of the next
// DivideCycles - 1 finds two bits: 26 in all, enough for a float32's 24 and the round bit wherever the leading
// one falls.
module gpu_divider
  import gpu_pkg::*;
  import gpu_float_pkg::*;
(
    input  logic   clk_i,
    input  logic   start_i,
    input  logic   step_i,
    input  logic   is_root_i,
    input  word_t  a_i,
    input  word_t  b_i,
    output exact_t result_o
);

  // The divisor, or the bits of the radicand that are still to be brought down.
  logic [25:0] operand_q, digits_q;
  logic [28:0] remainder_q;

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      exact_t x, y;
      logic [5:0] x_zeros, y_zeros;
      x = from_f32(a_i);
      y = from_f32(b_i);
      x_zeros = leading_zeros(x.magnitude) - 6'd40;
      y_zeros = leading_zeros(y.magnitude) - 6'd40;
      y.exponent = y.exponent - 12'(y_zeros);
      digits_q <= '0;
      if (is_root_i) begin
        result_o.is_nan <= y.is_nan || (y.negative && y.magnitude != 0);
        result_o.is_infinite <= y.is_infinite;
        result_o.negative <= y.negative;
        // The radicand has 52 bits, and an even exponent.
        result_o.exponent <= ((y.exponent - 12'sd27) >>> 1) - 12'sd1;
        operand_q <= 26'(y.magnitude << y_zeros) << (y.exponent[0] ? 1 : 2);
        remainder_q <= '0;
      end else begin
        result_o.is_nan <= x.is_nan || y.is_nan || (x.is_infinite && y.is_infinite) || (x.magnitude | y.magnitude) == 0;
        result_o.is_infinite <= x.is_infinite || y.magnitude == 0;
        result_o.negative <= x.negative ^ y.negative;
        result_o.exponent <= x.exponent - 12'(x_zeros) - y.exponent - 12'sd26;
        operand_q <= 26'(y.magnitude << y_zeros);
        remainder_q <= y.is_infinite ? '0 : 29'(x.magnitude << x_zeros);
      end
    end else if (step_i) begin
      logic [25:0] operand, digits;
      logic [28:0] remainder, trial;
      {operand, digits, remainder} = {operand_q, digits_q, remainder_q};
      for (int each = 0; each < 2; each++) begin
        if (is_root_i) {remainder, operand} = {remainder, operand} << 2;
        trial  = is_root_i ? 29'({digits, 2'b01}) : 29'(operand);
        digits = {digits[24:0], remainder >= trial};
        if (digits[0]) remainder = remainder - trial;
        if (!is_root_i) remainder = remainder << 1;
      end
      {operand_q, digits_q, remainder_q} <= {operand, digits, remainder};
      // The sticky bit says whether a remainder is left.
      result_o.magnitude <= 64'({digits, remainder != 0});
    end
  end

endmodule
