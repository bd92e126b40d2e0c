// The vector unit's lanes, and the control that travels beside their data. They take new operands and a new control
// word in any cycle, and `result_o` has the answer `LaneLatency` cycles later.
module tpu_lanes
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes = 16
) (
    input  logic                            clk_i,
    input  logic                            rst_ni,
    input  logic                            valid_i,
    input  lane_control_t                   control_i,
    input  logic          [Lanes-1:0][31:0] a_i,
    input  logic          [Lanes-1:0][31:0] b_i,
    input  logic          [Lanes-1:0][31:0] c_i,
    input  logic          [Lanes-1:0][31:0] d_i,
    output logic          [Lanes-1:0][31:0] result_o
);

  lane_uses_t uses_q;
  lane_control_t [LaneLatency-1:1] controls_q;
  logic active;

  assign active = valid_i || uses_q.lane != 0;

  function automatic lane_stages_t advanced(lane_stages_t stages, logic enters);
    return rst_ni ? stages << 1 | lane_stages_t'(valid_i && enters) : '0;
  endfunction

  always_ff @(posedge clk_i) begin
    if (!rst_ni || active) begin
      uses_q <= '{
          lane: advanced(uses_q.lane, 1'b1),
          widener: advanced(uses_q.widener, control_i.widen != WidenNone),
          multiplier: advanced(uses_q.multiplier, control_i.scale inside {ScaleMul, ScaleFmul}),
          function_unit: advanced(uses_q.function_unit, control_i.scale inside {ScaleExp, ScaleReciprocal, ScaleRsqrt}),
          multiply_add: advanced(uses_q.multiply_add, !(control_i.sum inside {SumNone, SumAdd}))
      };
    end
  end

  // A stage's control word counts only while the stage is valid, so all of them shift together.
  always_ff @(posedge clk_i) begin
    if (active) controls_q <= {controls_q[LaneLatency-2:1], control_i};
  end

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    tpu_lane u_lane (
        .clk_i,
        .valid_i,
        .control_i,
        .uses_i    (uses_q),
        .controls_i(controls_q),
        .a_i       (a_i[lane]),
        .b_i       (b_i[lane]),
        .c_i       (c_i[lane]),
        .d_i       (d_i[lane]),
        .result_o  (result_o[lane])
    );
  end

endmodule
