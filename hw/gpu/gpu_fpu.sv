// One lane's float32 unit, with one register stage. fadd runs as the FMA 1 * b + a, and fmul as a * b + -0.
module gpu_fpu
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
  import float_pkg::*;
  import gpu_float_pkg::*;
(
    input  logic    clk_i,
    input  logic    valid_i,
    input  opcode_e opcode_i,
    input  word_t   a_i,
    input  word_t   b_i,
    input  word_t   c_i,
    // The divider's result, still to be rounded.
    input  exact_t  divided_i,
    output word_t   result_o
);

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      exact_t exact;
      logic ordered, equal;
      case (opcode_i)
        OpcodeFdiv, OpcodeFsqrt: exact = divided_i;
        OpcodeCvtF32I32: exact = from_i32(b_i);
        OpcodeCvtF32F16: exact = from_f16(b_i[15:0]);
        OpcodeCvtF16F32, OpcodeCvtBf16F32: exact = from_f32(b_i);
        default: begin
          logic adds;
          adds = opcode_i inside {OpcodeFadd, OpcodeFsub};
          exact = multiply_add(
              !adds ? a_i : opcode_i == OpcodeFsub ? One | SignBit : One,
              b_i,
              adds ? a_i : opcode_i == OpcodeFmul ? SignBit : c_i
          );
        end
      endcase
      ordered = !is_nan(a_i[30:0]) && !is_nan(b_i[30:0]);
      equal = a_i == b_i || (a_i[30:0] == 0 && b_i[30:0] == 0);
      case (opcode_i)
        OpcodeFmin: result_o <= !ordered ? QuietNan : precedes(a_i, b_i) ? a_i : b_i;
        OpcodeFmax: result_o <= !ordered ? QuietNan : precedes(a_i, b_i) ? b_i : a_i;
        OpcodeFlt: result_o <= 32'(ordered && !equal && precedes(a_i, b_i));
        OpcodeFle: result_o <= 32'(ordered && (equal || precedes(a_i, b_i)));
        OpcodeFeq: result_o <= 32'(ordered && equal);
        OpcodeCvtI32F32: result_o <= to_i32(b_i);
        OpcodeCvtF32Bf16: result_o <= b_i << 16;
        default:
        result_o <= rounded(exact, opcode_i == OpcodeCvtF16F32 ? FormatF16 : opcode_i == OpcodeCvtBf16F32 ? FormatBf16 : FormatF32);
      endcase
    end
  end

endmodule
