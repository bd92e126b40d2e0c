// The address generator of every unit: nested counters, and five address streams that follow them.
module tpu_walker
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
(
    input  logic       clk_i,
    input  logic       start_i,
    input  walk_t      walk_i,
    input  logic       step_i,
    output streams_t   at_o,
    // For each axis, whether its index is the first or the last.
    output axis_mask_t first_o,
    output axis_mask_t last_o
);

  address_word_t [Axes-1:0] axes_q;
  logic [Axes-1:0][15:0] left_q;

  // The innermost axis that is not at its end moves on; those inside it start again.
  function automatic logic [2:0] moving_axis(axis_mask_t last);
    moving_axis = 3'(Axes - 1);
    for (int axis = Axes - 2; axis >= 0; axis--) if (!last[axis]) moving_axis = 3'(axis);
  endfunction

  always_ff @(posedge clk_i) if (start_i) axes_q <= walk_i.axes;

  always_ff @(posedge clk_i) begin
    if (start_i) begin
      at_o    <= walk_i.origin;
      first_o <= '1;
      for (int axis = 0; axis < Axes; axis++) begin
        left_q[axis] <= walk_i.axes[axis].tag;
        last_o[axis] <= walk_i.axes[axis].tag == 0;
      end
    end else if (step_i) begin
      at_o <= add_streams(at_o, axes_q[moving_axis(last_o)].streams);
      for (int axis = 0; axis < Axes; axis++) begin
        if (all_below(last_o, 3'(axis))) begin
          first_o[axis] <= last_o[axis];
          left_q[axis]  <= last_o[axis] ? axes_q[axis].tag : left_q[axis] - 1'b1;
          last_o[axis]  <= last_o[axis] ? axes_q[axis].tag == 0 : left_q[axis] == 1;
        end
      end
    end
  end

endmodule
