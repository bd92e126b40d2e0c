// One processing element. The weight stays; activations move right and partial sums move down.
// The multiplier has registers on both sides, so a sum leaves three cycles after its activation arrives.
module tpu_pe
  import tpu_pkg::*;
#(
    parameter int unsigned SumBits = 22
) (
    input  logic                   clk_i,
    input  logic                   enable_i,
    input  logic                   load_i,
    input  factor_t                weight_i,
    input  factor_t                activation_i,
    input  logic     [SumBits-1:0] sum_i,
    output factor_t                activation_o,
    output logic     [SumBits-1:0] sum_o
);

  factor_t  weight_q;
  product_t product_q;

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      sum_o <= SumBits'(32'(sum_i) + 32'(product_q));
      product_q <= activation_o * weight_q;
      activation_o <= activation_i;
      if (load_i) weight_q <= weight_i;
    end
  end

endmodule
