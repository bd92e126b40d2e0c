// Divergence and reconvergence. Each warp has a mask of active lanes, and a stack of the masks to return to.
module gpu_mask_stack
  import gpu_isa_pkg::*;
#(
    parameter int unsigned Lanes = 16,
    parameter int unsigned Slots = 16
) (
    input  logic                      clk_i,
    input  logic                      launch_i,
    input  logic  [$clog2(Slots)-1:0] launch_warp_i,
    input  logic  [        Lanes-1:0] launch_mask_i,
    // The running warp and its instruction, which takes effect with `step_i`.
    input  logic  [$clog2(Slots)-1:0] warp_i,
    input  kind_e                     kind_i,
    input  logic  [        Lanes-1:0] condition_i,
    input  logic                      step_i,
    output logic  [        Lanes-1:0] mask_o,
    output logic                      jumps_o,
    output logic                      fault_o
);

  typedef logic [Lanes-1:0] mask_t;

  mask_t masks_q[Slots], mask_d, top;
  // The top of each stack is its lowest entry.
  mask_t [StackDepth-1:0] stacks_q[Slots];
  logic [$clog2(StackDepth):0] depths_q[Slots];
  logic pushes, pops;

  assign mask_o = masks_q[warp_i];
  assign top = stacks_q[warp_i][0];
  assign pushes = kind_i inside {KindIf, KindLoop};
  assign pops = kind_i == KindEnd || (kind_i == KindWhile && !jumps_o);
  assign fault_o = pushes ? 32'(depths_q[warp_i]) == StackDepth :
      kind_i inside {KindElse, KindEnd, KindWhile} && depths_q[warp_i] == 0;

  // A side that no lane takes is jumped over, and a loop repeats while any lane is left in it.
  always_comb begin
    case (kind_i)
      KindIf, KindWhile: mask_d = mask_o & condition_i;
      KindElse:          mask_d = top & ~mask_o;
      default:           mask_d = mask_o;
    endcase
    jumps_o = kind_i == KindWhile ? mask_d != 0 : kind_i inside {KindIf, KindElse} && mask_d == 0;
  end

  always_ff @(posedge clk_i) begin
    if (launch_i) begin
      masks_q[launch_warp_i]  <= launch_mask_i;
      depths_q[launch_warp_i] <= '0;
    end else if (step_i) begin
      masks_q[warp_i] <= pops ? top : mask_d;
      if (pushes || pops) begin
        stacks_q[warp_i] <= pushes ? {stacks_q[warp_i][StackDepth-2:0], mask_o} : stacks_q[warp_i] >> Lanes;
        depths_q[warp_i] <= pushes ? depths_q[warp_i] + 1'b1 : depths_q[warp_i] - 1'b1;
      end
    end
  end

endmodule
