// Multiplies two f32, or with `integers_i` two i32 modulo 2^32, on the same multipliers. Three stages.
module float_multiplier
  import float_pkg::*;
(
    input  logic        clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic [ 2:0] valid_i,
    input  logic        integers_i,
    input  f32_t        a_i,
    input  f32_t        b_i,
    output logic [31:0] result_o
);

  logic integers_0_q, integers_1_q;
  class_t class_0_q, class_1_q;
  logic [8:0] exponent_sum_q;
  partial_products_t parts_q;
  // The result's exponent if the product of the significands is below 2, and if it is not.
  wide_exponent_t exponent_q, next_exponent_q;
  logic [47:0] product_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      integers_0_q <= integers_i;
      class_0_q <= product_class(classify(a_i), classify(b_i));
      exponent_sum_q <= 9'(a_i.exponent) + 9'(b_i.exponent);
      parts_q <= partial_products(integers_i ? a_i : {9'b1, a_i.fraction}, integers_i ? b_i : {9'b1, b_i.fraction});
    end
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      integers_1_q    <= integers_0_q;
      class_1_q       <= class_0_q;
      exponent_q      <= 10'(exponent_sum_q) - 10'd127;
      next_exponent_q <= 10'(exponent_sum_q) - 10'd126;
      product_q       <= product_of(parts_q);
    end
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[2]) begin
      logic [46:0] fraction;
      fraction = product_q[47] ? product_q[46:0] : product_q[46:0] << 1;
      result_o <= integers_1_q ? product_q[31:0] : rounded_f32(
          class_1_q, product_q[47] ? next_exponent_q : exponent_q, fraction[46:24], fraction[23], fraction[22:0] != 0
      );
    end
  end

endmodule
