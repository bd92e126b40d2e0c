// The address generator of every unit: nested counters, and five address streams that follow them.
// Every output but `next_is_last_o` is a register, and all are valid from the cycle after `start_i`.
module tpu_address_generator
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic                clk_i,
    input  logic                start_i,
    input  loop_nest_t          loop_nest_i,
    input  logic                step_i,
    output streams_t            addresses_o,
    // For each axis, whether its index is the first or the last.
    output axis_mask_t          first_o,
    output axis_mask_t          last_o,
    // Bit n is set if the innermost n axes are all at their last index. The top bit marks the nest's last step.
    output logic       [Axes:0] wraps_o,
    // The step after this one is the nest's last.
    output logic                next_is_last_o
);

  address_word_t [Axes-1:0] axes_q;
  logic [Axes-1:0][15:0] remaining_q;
  // The innermost axis that is not at its end. That axis steps next, and those inside it restart.
  logic [2:0] stepping_q;
  // For each axis: whether it has only one index, whether its index is the last but one, and `last_o` after a step.
  axis_mask_t single_q, nearly_last_q, next_last;

  assign next_last = wraps_o[Axes-1:0] & (last_o & single_q | nearly_last_q) | ~wraps_o[Axes-1:0] & last_o;
  assign next_is_last_o = &next_last;

  always_ff @(posedge clk_i) if (start_i) axes_q <= loop_nest_i.axes;

  always_ff @(posedge clk_i) begin
    axis_mask_t last;
    last = next_last;
    if (start_i) begin
      addresses_o <= loop_nest_i.base;
      first_o     <= '1;
      for (int axis = 0; axis < Axes; axis++) begin
        remaining_q[axis]   <= loop_nest_i.axes[axis].tag;
        nearly_last_q[axis] <= loop_nest_i.axes[axis].tag == 1;
        last[axis] = loop_nest_i.axes[axis].tag == 0;
      end
      single_q <= last;
    end else if (step_i) begin
      addresses_o <= add_streams(addresses_o, axes_q[stepping_q].streams);
      for (int axis = 0; axis < Axes; axis++) begin
        if (wraps_o[axis]) begin
          first_o[axis]       <= last_o[axis];
          remaining_q[axis]   <= last_o[axis] ? axes_q[axis].tag : remaining_q[axis] - 1'b1;
          nearly_last_q[axis] <= last_o[axis] ? axes_q[axis].tag == 1 : remaining_q[axis] == 2;
        end
      end
    end
    if (start_i || step_i) begin
      last_o     <= last;
      stepping_q <= 3'(Axes - 1);
      for (int axis = Axes - 2; axis >= 0; axis--) if (!last[axis]) stepping_q <= 3'(axis);
      for (int count = 0; count <= Axes; count++) wraps_o[count] <= all_below(last, 3'(count));
    end
  end

endmodule
