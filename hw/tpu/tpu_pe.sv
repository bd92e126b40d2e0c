// One processing element. The weight stays; activations move right and partial sums move down.
module tpu_pe
  import tpu_pkg::*;
#(
    parameter int unsigned SumBits = 22
) (
    input  logic                    clk_i,
    input  logic                    enable_i,
    input  logic                    load_i,
    input  operand_t                weight_i,
    input  operand_t                activation_i,
    input  logic     [SumBits-1:0]  sum_i,
    output operand_t                activation_o,
    output logic     [SumBits-1:0]  sum_o
);

  operand_t weight_q;

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      if (load_i) weight_q <= weight_i;
      activation_o <= activation_i;
      sum_o <= sum_i + $unsigned(SumBits'(activation_i)) * $unsigned(SumBits'(weight_q));
    end
  end

endmodule
