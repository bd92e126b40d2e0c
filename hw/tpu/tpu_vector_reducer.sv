// The register of the vector unit's source 0, which can reduce the vectors that pass through it, and a pipelined tree
// that reduces that register's lanes into one lane of `packed_o`. Float sums go through the lanes' adders instead.
module tpu_vector_reducer
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes = 16
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    input  logic                   valid_i,
    input  reduction_e             reduction_i,
    input  logic                   restart_i,
    // A lane that is not live takes the reduction's identity, or with none that of a float sum.
    input  logic       [Lanes-1:0] live_lanes_i,
    input  logic                   splat_i,
    input  lane_t                  scalar_i,
    input  lane_t      [Lanes-1:0] vector_i,
    output lane_t      [Lanes-1:0] running_o,
    // Reduces `running_o` across its lanes, in log2(Lanes) cycles, throughout which `tree_reduction_i` must hold.
    // Results fill `packed_o` from lane 0, and `last_row_i` makes the next one start there again.
    input  logic                   row_i,
    input  logic                   last_row_i,
    input  reduction_e             tree_reduction_i,
    output lane_t      [Lanes-1:0] packed_o
);

  localparam int unsigned Levels = $clog2(Lanes);
  localparam lane_t LeastInteger = 32'h8000_0000;
  localparam lane_t MinusInfinity = 32'hff80_0000;

  function automatic lane_t identity(reduction_e reduction);
    case (reduction)
      ReductionSum:  return '0;
      ReductionMax:  return LeastInteger;
      ReductionFmax: return MinusInfinity;
      default:       return MinusZero;
    endcase
  endfunction

  function automatic logic is_nan(logic [30:0] magnitude);
    return &magnitude[30:23] && |magnitude[22:0];
  endfunction

  // Floats are in the order of their bits as signed integers, but reversed where both are negative. A NaN wins.
  function automatic lane_t combined(reduction_e reduction, lane_t left, lane_t right);
    logic takes_right;
    takes_right = right > left;
    if (reduction == ReductionFmax)
      takes_right = is_nan(right[30:0]) || (!is_nan(left[30:0]) && takes_right != (left[31] && right[31]));
    return reduction == ReductionSum ? left + right : takes_right ? right : left;
  endfunction

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        lane_t value;
        value = splat_i ? scalar_i : vector_i[lane];
        if (live_lanes_i[lane]) running_o[lane] <= restart_i ? value : combined(reduction_i, running_o[lane], value);
        else if (restart_i) running_o[lane] <= identity(reduction_i);
      end
    end
  end

  // Level n holds Lanes >> n partial results. The last level is `packed_o`.
  logic [Levels-1:1] valid_q, last_q;
  logic [Levels-1:0] pick_q;

  for (genvar level = 1; level < Levels; level++) begin : g_level
    localparam int unsigned Width = Lanes >> level;
    lane_t [Width-1:0] partial_q;

    if (level == 1) begin : g_first
      always_ff @(posedge clk_i)
        if (row_i)
          for (int lane = 0; lane < Width; lane++)
            partial_q[lane] <= combined(tree_reduction_i, running_o[2*lane], running_o[2*lane+1]);
    end else begin : g_next
      always_ff @(posedge clk_i)
        if (valid_q[level-1])
          for (int lane = 0; lane < Width; lane++)
            partial_q[lane] <= combined(
                tree_reduction_i, g_level[level-1].partial_q[2*lane], g_level[level-1].partial_q[2*lane+1]
            );
    end
  end

  always_ff @(posedge clk_i) begin
    valid_q <= rst_ni ? (Levels - 1)'({valid_q, row_i}) : '0;
    last_q  <= (Levels - 1)'({last_q, last_row_i});
    if (!rst_ni) pick_q <= '0;
    else if (valid_q[Levels-1]) pick_q <= last_q[Levels-1] ? '0 : pick_q + 1'b1;
  end

  always_ff @(posedge clk_i) begin
    if (valid_q[Levels-1]) begin
      lane_t total;
      total = combined(tree_reduction_i, g_level[Levels-1].partial_q[0], g_level[Levels-1].partial_q[1]);
      for (int lane = 0; lane < Lanes; lane++) if (pick_q == Levels'(lane)) packed_o[lane] <= total;
    end
  end

endmodule
