// One processing element. The weight stays; activations move right and partial sums move down.
// The multiplier has registers on both sides, so a sum leaves three cycles after its activation arrives.
module tpu_pe
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned SumBits = 22
) (
    input  logic                   clk_i,
    input  logic                   enable_i,
    input  logic                   load_i,
    input  operand_t               weight_i,
    input  operand_t               activation_i,
    input  logic     [SumBits-1:0] sum_i,
    output operand_t               activation_o,
    output logic     [SumBits-1:0] sum_o
);

  operand_t weight_q;
  logic signed [2*OperandBits-1:0] product_q;

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      sum_o <= sum_i + SumBits'(product_q);
      product_q <= activation_o * weight_q;
      activation_o <= activation_i;
      if (load_i) weight_q <= weight_i;
    end
  end

endmodule
