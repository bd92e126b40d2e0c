// One lane of the vector unit: requant(clamp(op(first + bias, other))), or a blend of the two. Four register stages.
module tpu_vector_lane
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic          clk_i,
    input  vector_t       job_i,
    // Bit n says that stage n has a value to take.
    input  logic    [3:0] take_i,
    input  lane_t         stream_i,
    input  lane_t         accumulator_i,
    input  lane_t         bias_i,
    input  logic   [30:0] channel_scale_i,
    output lane_t         result_o
);

  lane_t first, other, computed_q, clamped, clamped_q, passing_q, passed_q;
  logic [30:0] scale_q;
  logic signed [8:0] quantised, blended;
  logic blends;

  assign first  = (job_i.from_stream ? stream_i : accumulator_i) + (job_i.bias ? bias_i : '0);
  assign other  = job_i.other == OtherStream ? stream_i : job_i.other == OtherSame ? first : job_i.immediate;
  assign blends = job_i.op == AluRequantAdd;

  always_ff @(posedge clk_i) begin
    if (take_i[0]) begin
      case (job_i.op)
        AluAdd:     computed_q <= first + other;
        AluSub:     computed_q <= first - other;
        AluSubFrom: computed_q <= other - first;
        AluMul:     computed_q <= first * other;
        AluMin:     computed_q <= first < other ? first : other;
        AluMax:     computed_q <= first > other ? first : other;
        AluShl:     computed_q <= first << other[4:0];
        AluShr:     computed_q <= first >>> other[4:0];
        AluAbs:     computed_q <= first < 0 ? -first : first;
        AluWrapI8:  computed_q <= 32'($signed(first[7:0]));
        AluWrapU8:  computed_q <= 32'(first[7:0]);
        default:    computed_q <= first;
      endcase
      case (job_i.scale_from)
        ScaleChannel: scale_q <= channel_scale_i;
        ScaleStream:  scale_q <= stream_i[30:0];
        default:      scale_q <= job_i.scale[30:0];
      endcase
    end
  end

  always_comb begin
    clamped = computed_q;
    if (job_i.clamp && clamped < $signed(job_i.low)) clamped = job_i.low;
    if (job_i.clamp && clamped > $signed(job_i.high)) clamped = job_i.high;
  end

  always_ff @(posedge clk_i) begin
    if (take_i[1]) clamped_q <= clamped;
    if (take_i[2]) passing_q <= clamped_q;
    if (take_i[3]) passed_q <= passing_q;
  end

  requantiser u_requantiser (
      .clk_i,
      .take_i  (job_i.scale_from == ScaleNone ? '0 : take_i[3:1]),
      .value_i (clamped),
      .scale_i (scale_q),
      .zero_i  (job_i.zero),
      .low_i   (job_i.saturate_low),
      .high_i  (job_i.saturate_high),
      .result_o(quantised)
  );

  tpu_blender u_blender (
      .clk_i,
      .take_i  (blends ? take_i : '0),
      .first_i (operand_t'(first)),
      .other_i (operand_t'(other)),
      .blend_i (job_i.blend),
      .low_i   (job_i.saturate_low),
      .high_i  (job_i.saturate_high),
      .result_o(blended)
  );

  assign result_o = blends ? 32'(blended) : job_i.scale_from == ScaleNone ? passed_q : 32'(quantised);

  logic unused_fields;
  assign unused_fields = ^job_i;

endmodule
