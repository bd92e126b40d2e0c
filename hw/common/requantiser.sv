// saturate(round_half_even(f32(value) * scale) + zero), bit for bit, with integer logic only.
// Three register stages. `scale_i` is a positive, normal float32; the other settings must stay constant.
module requantiser (
    input  logic               clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic        [ 2:0] valid_i,
    input  logic signed [31:0] value_i,
    input  logic        [30:0] scale_i,
    input  logic signed [31:0] zero_i,
    input  logic signed [ 8:0] low_i,
    input  logic signed [ 8:0] high_i,
    output logic signed [ 8:0] result_o
);

  // Each rounding adds just under a half, plus the lowest bit that is kept: ties then go to even.
  logic negative_q, product_negative_q;
  logic [24:0] mantissa_q, product_q;
  logic [23:0] scale_mantissa_q;
  // The magnitude is mantissa * scale_mantissa * 2^exponent, and then product * 2^product_exponent.
  logic signed [9:0] exponent_q, product_exponent_q;

  // Convert to float32: move the leading one to the top, and round to 24 bits.
  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      logic [31:0] magnitude;
      logic [ 4:0] zeros;
      magnitude = value_i < 0 ? -value_i : value_i;
      for (int step = 4; step >= 0; step--) begin
        zeros[step] = magnitude >> (32 - 2 ** step) == 0;
        if (zeros[step]) magnitude = magnitude << 2 ** step;
      end
      negative_q <= value_i < 0;
      mantissa_q <= 25'((33'(magnitude) + 33'h7f + 33'(magnitude[8])) >> 8);
      scale_mantissa_q <= {1'b1, scale_i[22:0]};
      exponent_q <= 10'(scale_i[30:23]) - 10'd150 + 10'd8 - 10'(zeros);
    end
  end

  // Multiply, and round to 24 bits again.
  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic [47:0] product;
      product = 48'(mantissa_q) * 48'(scale_mantissa_q);
      product_negative_q <= negative_q;
      if (product[47]) product_q <= 25'((49'(product) + 49'h7f_ffff + 49'(product[24])) >> 24);
      else product_q <= 25'((product + 48'h3f_ffff + 48'(product[23])) >> 23);
      product_exponent_q <= exponent_q + (product[47] ? 10'd24 : 10'd23);
    end
  end

  // Round to an integer. A product has its leading one at bit 23 or 24, so past these exponents the
  // result is zero, or beyond what any zero point brings back into range.
  always_ff @(posedge clk_i) begin
    if (valid_i[2]) begin
      logic signed [47:0] scaled;
      logic [4:0] shift;
      shift = 5'(-product_exponent_q);
      scaled = 48'(product_q);
      if (product_exponent_q < -26) scaled = '0;
      else if (product_exponent_q < 0) scaled = (scaled + (48'd1 << shift >> 1) - 1 + (scaled >> shift & 1)) >> shift;
      else scaled = scaled << (product_exponent_q > 10 ? 4'd10 : 4'(product_exponent_q));
      scaled = (product_negative_q ? -scaled : scaled) + 48'(zero_i);
      result_o <= scaled < 48'(low_i) ? low_i : scaled > 48'(high_i) ? high_i : 9'(scaled);
    end
  end

endmodule
