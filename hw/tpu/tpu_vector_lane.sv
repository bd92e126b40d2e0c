// One lane of the vector unit: requant(clamp(op(first + bias, other))), or the quantised add of the two.
// Four register stages.
module tpu_vector_lane
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic          clk_i,
    input  vector_t       job_i,
    // Bit n is high when the input of stage n is valid.
    input  logic    [3:0] valid_i,
    input  lane_t         stream_i,
    input  lane_t         accumulator_i,
    input  lane_t         bias_i,
    input  logic   [30:0] channel_scale_i,
    output lane_t         result_o
);

  lane_t first, other, computed_q, clamped, clamped_q, bypass_1_q, bypass_2_q;
  logic [30:0] scale_q;
  logic signed [8:0] quantised, added;
  logic is_quantised_add;

  assign first = (job_i.from_stream ? stream_i : accumulator_i) + (job_i.bias ? bias_i : '0);
  assign other = job_i.other == OperandSourceStream ? stream_i :
      job_i.other == OperandSourceSame ? first : job_i.immediate;
  assign is_quantised_add = job_i.op == AluRequantAdd;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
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
        ScaleSourceChannel: scale_q <= channel_scale_i;
        ScaleSourceStream:  scale_q <= stream_i[30:0];
        default:            scale_q <= job_i.scale[30:0];
      endcase
    end
  end

  always_comb begin
    clamped = computed_q;
    if (job_i.clamp && clamped < $signed(job_i.low)) clamped = job_i.low;
    if (job_i.clamp && clamped > $signed(job_i.high)) clamped = job_i.high;
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[1]) clamped_q <= clamped;
    if (valid_i[2]) bypass_1_q <= clamped_q;
    if (valid_i[3]) bypass_2_q <= bypass_1_q;
  end

  requantiser u_requantiser (
      .clk_i,
      .valid_i (job_i.scale_from == ScaleSourceNone ? '0 : valid_i[3:1]),
      .value_i (clamped),
      .scale_i (scale_q),
      .zero_i  (job_i.zero),
      .low_i   (job_i.saturate_low),
      .high_i  (job_i.saturate_high),
      .result_o(quantised)
  );

  tpu_quantised_add u_quantised_add (
      .clk_i,
      .valid_i (is_quantised_add ? valid_i : '0),
      .first_i (operand_t'(first)),
      .other_i (operand_t'(other)),
      .params_i(job_i.quantised_add),
      .low_i   (job_i.saturate_low),
      .high_i  (job_i.saturate_high),
      .result_o(added)
  );

  assign result_o = is_quantised_add ? 32'(added) :
      job_i.scale_from == ScaleSourceNone ? bypass_2_q : 32'(quantised);

  logic unused_fields;
  assign unused_fields = ^{
    job_i,
    LaneLogicLatency + LaneWidenLatency + LaneScaleLatency + LaneSumLatency + LaneNarrowLatency + LaneClampLatency,
    function_tables_pkg::Quadratics[0],
    function_tables_pkg::MinusLn2High[0],
    function_tables_pkg::MinusLn2Low[0]
  };

endmodule
