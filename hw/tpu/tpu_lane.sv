// One lane of the vector unit. The running value `x` starts as `a_i`, and each section changes it or passes it on:
//
//   logic -> widen -> x * c -> x * d + b -> narrow -> clamp, wrap
//                  '-> function unit ----'
//
// dialects/tpu/lane.py defines the operations. tpu_lanes delays the control word, for all lanes at once.
module tpu_lane
  import float_pkg::*;
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic                            clk_i,
    input  logic                            valid_i,
    input  lane_control_t                   control_i,
    // The same for each later stage, and which units the value in that stage uses.
    input  lane_uses_t                      uses_i,
    input  lane_control_t [LaneLatency-1:1] controls_i,
    input  logic          [           31:0] a_i,
    input  logic          [           31:0] b_i,
    input  logic          [           31:0] c_i,
    input  logic          [           31:0] d_i,
    output logic          [           31:0] result_o
);

  // Each section's first stage.
  localparam int unsigned WidenAt = LaneLogicLatency;
  localparam int unsigned ScaleAt = WidenAt + LaneWidenLatency;
  localparam int unsigned SumAt = ScaleAt + LaneScaleLatency;
  localparam int unsigned NarrowAt = SumAt + LaneSumLatency;
  localparam int unsigned ClampAt = NarrowAt + LaneNarrowLatency;

  logic [LaneLatency-1:0] valid;
  assign valid = {uses_i.lane, valid_i};

  // ---- Logic ----

  logic [31:0] after_logic;

  tpu_lane_logic u_logic (
      .clk_i,
      .valid_i        (valid[0+:LaneLogicLatency]),
      .op_i           (control_i.logic_op),
      .late_op_i      (controls_i[1].logic_op),
      .late_outcomes_i(controls_i[1].outcomes),
      .a_i,
      .b_i,
      .c_i,
      .d_i,
      .result_o       (after_logic)
  );

  // ---- Widen ----

  logic [31:0] widened, not_widened, after_widen;
  assign after_widen = uses_i.widener[ScaleAt] ? widened : not_widened;

  float_widener u_widener (
      .clk_i,
      .valid_i (uses_i.widener[WidenAt+:LaneWidenLatency]),
      .from_i  (controls_i[WidenAt].widen == WidenF16 ? NumberF16 :
                controls_i[WidenAt].widen == WidenBf16 ? NumberBf16 : NumberI32),
      .value_i (after_logic),
      .result_o(widened)
  );

  stage_registers #(.Stages(LaneWidenLatency)) u_past_widener (
      .clk_i,
      .valid_i(valid[WidenAt+:LaneWidenLatency]),
      .data_i (after_logic),
      .data_o (not_widened)
  );

  // ---- Scale, or start the function unit ----

  logic [31:0] c, scaled, not_scaled, after_scale, evaluated;
  assign after_scale = uses_i.multiplier[SumAt] ? scaled : not_scaled;

  stage_registers #(.Stages(ScaleAt)) u_c (.clk_i, .valid_i(valid[0+:ScaleAt]), .data_i(c_i), .data_o(c));

  float_multiplier u_multiplier (
      .clk_i,
      .valid_i   (uses_i.multiplier[ScaleAt+:LaneScaleLatency]),
      .integers_i(controls_i[ScaleAt].scale == ScaleMul),
      .a_i       (after_widen),
      .b_i       (c),
      .result_o  (scaled)
  );

  stage_registers #(.Stages(LaneScaleLatency)) u_past_multiplier (
      .clk_i,
      .valid_i(valid[ScaleAt+:LaneScaleLatency]),
      .data_i (after_widen),
      .data_o (not_scaled)
  );

  function_unit u_function_unit (
      .clk_i,
      .valid_i   (uses_i.function_unit[ScaleAt+:LaneScaleLatency+LaneSumLatency]),
      .function_i(controls_i[ScaleAt].scale == ScaleExp ? FunctionExp :
                  controls_i[ScaleAt].scale == ScaleReciprocal ? FunctionReciprocal : FunctionRsqrt),
      .value_i   (after_widen),
      .result_o  (evaluated)
  );

  // ---- Sum. Every float operation here is a multiply-add, whose other two operands are prepared a stage ahead ----

  f32_t b, d, factor_q, addend_q;
  // The running value and `b` change places.
  logic adds_onto_q;
  logic [31:0] fused, not_fused, after_sum;
  assign after_sum = uses_i.multiply_add[NarrowAt] ? fused : uses_i.function_unit[NarrowAt] ? evaluated : not_fused;

  stage_registers #(.Width(64), .Stages(SumAt - 1)) u_b_and_d (
      .clk_i,
      .valid_i(valid[0+:SumAt-1]),
      .data_i ({b_i, d_i}),
      .data_o ({b, d})
  );

  always_ff @(posedge clk_i) begin
    if (valid[SumAt-1]) begin
      adds_onto_q <= controls_i[SumAt-1].sum == SumFmaOnto;
      case (controls_i[SumAt-1].sum)
        SumNone:      {factor_q, addend_q} <= {32'b0, b};
        SumFadd:      {factor_q, addend_q} <= {One, b};
        SumFsub:      {factor_q, addend_q} <= {One, b ^ SignBit};
        SumFsubFrom:  {factor_q, addend_q} <= {One ^ SignBit, b};
        // Only -0 leaves the sign of every product alone.
        SumFmul:      {factor_q, addend_q} <= {d, SignBit};
        SumRemainder: {factor_q, addend_q} <= {d ^ SignBit, One[31:23], b.fraction};
        default:      {factor_q, addend_q} <= {d, b};
      endcase
    end
  end

  float_multiply_add u_multiply_add (
      .clk_i,
      .valid_i (uses_i.multiply_add[SumAt+:LaneSumLatency]),
      .a_i     (adds_onto_q ? addend_q : after_scale),
      .b_i     (factor_q),
      .c_i     (adds_onto_q ? after_scale : addend_q),
      .result_o(fused)
  );

  // The integer sum is made on the way past the multiply-add. With no operation it adds zero.
  stage_registers #(.Stages(LaneSumLatency)) u_past_multiply_add (
      .clk_i,
      .valid_i(valid[SumAt+:LaneSumLatency]),
      .data_i (after_scale + factor_q),
      .data_o (not_fused)
  );

  // ---- Narrow ----

  narrow_e narrow;
  logic signed [33:0] narrowed;
  assign narrow = controls_i[NarrowAt].narrow;

  float_narrower u_narrower (
      .clk_i,
      .valid_i    (valid[NarrowAt+:LaneNarrowLatency]),
      .converts_i (!(narrow inside {NarrowNone, NarrowShr})),
      .to_i       (narrow == NarrowF16 ? NumberF16 : narrow == NarrowBf16 ? NumberBf16 : NumberI32),
      .truncates_i(narrow == NarrowTruncate),
      .shift_i    (narrow == NarrowShr ? controls_i[NarrowAt].shift : '0),
      .zero_i     (controls_i[NarrowAt].zero),
      .value_i    (after_sum),
      .result_o   (narrowed)
  );

  // ---- Clamp and wrap ----

  always_ff @(posedge clk_i) begin
    if (valid[ClampAt]) begin
      logic signed [31:0] low, high, clamped;
      low = controls_i[ClampAt].low;
      high = controls_i[ClampAt].high;
      clamped = narrowed[31:0];
      if (controls_i[ClampAt].clamp && narrowed < 34'(low)) clamped = low;
      if (controls_i[ClampAt].clamp && narrowed > 34'(high)) clamped = high;
      case (controls_i[ClampAt].wrap)
        WrapI8:  result_o <= 32'($signed(clamped[7:0]));
        WrapU8:  result_o <= 32'(clamped[7:0]);
        WrapI4:  result_o <= 32'($signed(clamped[3:0]));
        default: result_o <= clamped;
      endcase
    end
  end

  if (ClampAt + LaneClampLatency != LaneLatency) begin : g_wrong_latency
    $error("the sections of a lane must add up to LaneLatency");
  end

  // Each stage reads only its own part of the control.
  logic unused_control;
  assign unused_control = &{1'b0, control_i, controls_i, uses_i};

endmodule
