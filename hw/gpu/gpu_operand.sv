// One read port of the register file: a replica of the file, with the forwarding that keeps its operand current.
// R0, R5, R6 and R7 are not stored: they are computed from the warp's origin, so nothing can overwrite them.
module gpu_operand
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned Warps     = 16,
    parameter int unsigned Registers = 32
) (
    input  logic                  clk_i,
    // Issue stage.
    input  logic                  read_i,
    input  logic      [      4:0] warp_i,
    input  register_t             register_i,
    input  origin_t               origin_i,
    // Address stage, which may last several cycles. The value lacks only the result of the instruction ahead.
    input  logic                  addressing_i,
    output word_t     [Lanes-1:0] early_o,
    // Execute stage.
    output word_t     [Lanes-1:0] late_o,
    // The latest result. It is written in the cycle after it was computed.
    input  logic                  result_fresh_i,
    input  logic      [      4:0] result_warp_i,
    input  register_t             result_register_i,
    input  logic      [Lanes-1:0] result_mask_i,
    input  word_t     [Lanes-1:0] result_i
);

  localparam int unsigned RowBytes = 4 * Lanes;

  function automatic word_t row_of(logic [4:0] warp, register_t number);
    return 32'(warp) * Registers + 32'(number);
  endfunction

  word_t row, result_row, row_q, late_row_q, first_lane_q;
  word_t [Lanes-1:0] stored, held_q, bypass_q;
  logic [Lanes-1:0] bypass_mask_q;
  logic first_cycle_q, special_q, adds_lane_q;

  assign row = row_of(warp_i, register_i);
  assign result_row = row_of(result_warp_i, result_register_i);

  sram #(
      .Bytes      (Warps * Registers * RowBytes),
      .LineBytes  (RowBytes),
      .StrobeBytes(4)
  ) u_copy (
      .clk_i,
      .read_i         (read_i && !is_read_only(register_i)),
      .read_address_i (row * RowBytes),
      .read_data_o    (stored),
      .write_i        (result_fresh_i),
      .write_address_i(result_row * RowBytes),
      .write_strobe_i (result_mask_i),
      .write_data_i   (result_i)
  );

  always_ff @(posedge clk_i) begin
    first_cycle_q <= read_i;
    if (read_i) begin
      row_q <= row;
      special_q <= is_read_only(register_i);
      adds_lane_q <= 32'(register_i) inside {ThreadIndex, GlobalIndex};
      case (32'(register_i))
        BlockIndex:  first_lane_q <= origin_i.block;
        ThreadIndex: first_lane_q <= origin_i.thread;
        GlobalIndex: first_lane_q <= origin_i.global_thread;
        default:     first_lane_q <= '0;
      endcase
      // The SRAM's read misses a write in the same cycle, so a bypass register forwards that write.
      bypass_mask_q <= result_fresh_i && result_row == row ? result_mask_i : '0;
      if (result_fresh_i && result_row == row) bypass_q <= result_i;
    end
    if (addressing_i) begin
      held_q     <= early_o;
      late_row_q <= row_q;
    end
  end

  always_comb begin
    early_o = first_cycle_q ? stored : held_q;
    if (special_q) begin
      for (int lane = 0; lane < Lanes; lane++) early_o[lane] = first_lane_q + (adds_lane_q ? lane : 0);
    end
    if (first_cycle_q && bypass_mask_q != 0) begin
      for (int lane = 0; lane < Lanes; lane++) if (bypass_mask_q[lane]) early_o[lane] = bypass_q[lane];
    end
    if (result_fresh_i && result_row == row_q) begin
      for (int lane = 0; lane < Lanes; lane++) if (result_mask_i[lane]) early_o[lane] = result_i[lane];
    end
  end

  always_comb begin
    late_o = held_q;
    if (result_fresh_i && result_row == late_row_q) begin
      for (int lane = 0; lane < Lanes; lane++) if (result_mask_i[lane]) late_o[lane] = result_i[lane];
    end
  end

  logic unused_base;
  assign unused_base = ^origin_i.shared_base;

endmodule
