// One lane's 32-bit integer unit. One register stage.
module gpu_alu
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
(
    input  logic    clk_i,
    input  logic    valid_i,
    input  opcode_e opcode_i,
    input  word_t   a_i,
    input  word_t   b_i,
    input  word_t   c_i,
    output word_t   result_o
);

  function automatic word_t dot(logic a_signed, logic b_signed);
    logic signed [19:0] sum;
    sum = '0;
    for (int index = 0; index < 4; index++) begin
      sum += 20'($signed({a_signed && a_i[8*index+7], a_i[8*index+:8]})) *
          20'($signed({b_signed && b_i[8*index+7], b_i[8*index+:8]}));
    end
    return c_i + 32'(sum);
  endfunction

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      case (opcode_i)
        OpcodeDotSs, OpcodeDotSu, OpcodeDotUs, OpcodeDotUu:
        result_o <= dot(opcode_i inside {OpcodeDotSs, OpcodeDotSu}, opcode_i inside {OpcodeDotSs, OpcodeDotUs});
        OpcodeAdd: result_o <= a_i + b_i;
        OpcodeSub: result_o <= a_i - b_i;
        OpcodeMul, OpcodeMad, OpcodeMulhi: begin
          logic [63:0] product;
          product = 64'(a_i) * 64'(b_i);
          result_o <= opcode_i == OpcodeMulhi ? product[63:32] : product[31:0] + (opcode_i == OpcodeMad ? c_i : '0);
        end
        OpcodeMin: result_o <= $signed(a_i) < $signed(b_i) ? a_i : b_i;
        OpcodeMax: result_o <= $signed(a_i) < $signed(b_i) ? b_i : a_i;
        OpcodeAbs: result_o <= b_i[31] ? -b_i : b_i;
        OpcodeAnd: result_o <= a_i & b_i;
        OpcodeOr: result_o <= a_i | b_i;
        OpcodeXor: result_o <= a_i ^ b_i;
        OpcodeShl: result_o <= a_i << b_i[4:0];
        OpcodeShr: result_o <= a_i >> b_i[4:0];
        OpcodeSar: result_o <= $signed(a_i) >>> b_i[4:0];
        OpcodeLt: result_o <= 32'($signed(a_i) < $signed(b_i));
        OpcodeEq: result_o <= 32'(a_i == b_i);
        OpcodeSelect: result_o <= c_i != 0 ? a_i : b_i;
        OpcodeByteI8, OpcodeByteU8: result_o <= widen(a_i, b_i[1:0], 3'd1, opcode_i == OpcodeByteI8);
        OpcodePack: result_o <= {a_i[23:0], b_i[7:0]};
        // mov, and the results of the other units, which arrive as operand b.
        default: result_o <= b_i;
      endcase
    end
  end

endmodule
