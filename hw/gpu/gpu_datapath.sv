// The two stages after issue, for all lanes.
//
//   address: operands arrive; addresses, branch conditions, shared memory, requantisation and division.
//   execute: the integer and float units, whose second operand can be what shared memory just read.
//
// Anything that takes longer than a cycle holds the address stage.
module gpu_datapath
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
  import gpu_float_pkg::exact_t;
#(
    parameter int unsigned Lanes       = 16,
    parameter int unsigned Warps       = 16,
    parameter int unsigned Registers   = 32,
    parameter int unsigned SharedBytes = 16384
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    input  logic                  issue_i,
    input  issue_t                issued_i,
    input  origin_t               origin_i,
    input  logic      [Lanes-1:0] mask_i,
    input  word_t                 data_bytes_i,
    input  word_t                 shared_bytes_i,
    // The address stage.
    output issue_t                current_o,
    output logic                  hold_o,
    output logic                  bad_address_o,
    output logic                  writes_o,
    output register_t             register_o,
    output logic      [Lanes-1:0] condition_o,
    output logic                  load_o,
    output logic                  store_o,
    output logic      [Lanes-1:0] mask_o,
    output word_t     [Lanes-1:0] addresses_o,
    output word_t     [Lanes-1:0] store_data_o,
    input  register_t             loaded_register_i,
    input  logic      [Lanes-1:0] loaded_mask_i,
    input  word_t     [Lanes-1:0] loaded_i
);

  typedef word_t [Lanes-1:0] row_t;

  // ---- Operands ----

  logic addressing_q, first_cycle_q, executing_q, result_fresh_q;
  logic [4:0] warp_q, result_warp_q;
  register_t register_q, result_register_q;
  logic [Lanes-1:0] mask_q, result_mask_q;
  row_t result;
  register_t [2:0] sources;
  logic [2:0] reads;

  assign sources = {issued_i.instruction.c, issued_i.instruction.b, issued_i.instruction.a};
  assign reads = {issued_i.form.has_c, issued_i.form.has_b, issued_i.form.has_a};

  for (genvar port = 0; port < 3; port++) begin : g_operand
    row_t early, late;

    gpu_operand #(
        .Lanes    (Lanes),
        .Warps    (Warps),
        .Registers(Registers)
    ) u_operand (
        .clk_i,
        .read_i           (issue_i && !issued_i.is_writeback && reads[port]),
        .warp_i           (issued_i.warp),
        .register_i       (sources[port]),
        .origin_i,
        .addressing_i     (addressing_q),
        .early_o          (early),
        .late_o           (late),
        .result_fresh_i   (result_fresh_q),
        .result_warp_i    (result_warp_q),
        .result_register_i(result_register_q),
        .result_mask_i    (result_mask_q),
        .result_i         (result)
    );
  end

  // ---- Address stage ----

  instruction_t instruction;
  kind_e kind;
  word_t shared_base_q;
  logic [$clog2(DivideCycles)-1:0] held_cycles_q;
  logic uses_shared, uses_memory, conflict, requantising, dividing;
  row_t shared_words, quantised;

  assign instruction = current_o.instruction;
  assign kind = addressing_q && !current_o.is_writeback ? current_o.form.kind : KindIllegal;
  assign uses_memory = kind inside {KindLoad, KindStore};
  assign uses_shared = kind != KindIllegal && !uses_memory && is_address(instruction.mode);
  assign requantising = kind == KindRequant;
  assign dividing = kind == KindDivide;
  assign hold_o = conflict || ((requantising || dividing) &&
      32'(held_cycles_q) < (dividing ? DivideCycles : RequantCycles) - 1);
  assign writes_o = addressing_q && (current_o.is_writeback || (current_o.form.has_d && kind != KindLoad));
  assign register_o = current_o.is_writeback ? loaded_register_i : instruction.d;
  assign load_o = kind == KindLoad && !bad_address_o;
  assign store_o = kind == KindStore && !bad_address_o;
  assign store_data_o = g_operand[0].early;

  always_ff @(posedge clk_i) begin
    addressing_q  <= rst_ni && (issue_i || hold_o);
    first_cycle_q <= issue_i;
    held_cycles_q <= hold_o ? held_cycles_q + 1'b1 : '0;
    if (issue_i) begin
      current_o     <= issued_i;
      mask_o        <= mask_i;
      shared_base_q <= origin_i.shared_base;
    end
  end

  always_comb begin
    addresses_o   = '0;
    bad_address_o = 1'b0;
    if (uses_shared || uses_memory) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        case (instruction.mode)
          ModeAddress:     addresses_o[lane] = instruction.immediate + g_operand[1].early[lane];
          ModeWordAddress: addresses_o[lane] = instruction.immediate + 4 * g_operand[1].early[lane];
          // A spill slot has a word for each resident thread.
          default:         addresses_o[lane] = instruction.immediate + 4 * (32'(current_o.warp) * Lanes + lane);
        endcase
        if (mask_o[lane] && (addresses_o[lane] >= (uses_shared ? shared_bytes_i : data_bytes_i) ||
                             (addresses_o[lane][2:0] & (current_o.form.size - 3'd1)) != 0))
          bad_address_o = 1'b1;
        if (uses_shared) addresses_o[lane] += shared_base_q;
      end
    end
  end

  always_comb begin
    condition_o = '0;
    if (kind inside {KindIf, KindWhile}) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        if (instruction.opcode inside {OpcodeIfLt, OpcodeWhileLt}) begin
          condition_o[lane] = $signed(g_operand[0].early[lane]) < $signed(early_b_of(lane));
        end else begin
          condition_o[lane] = g_operand[0].early[lane] != early_b_of(lane);
        end
      end
    end
  end

  function automatic word_t early_b_of(int lane);
    return instruction.mode == ModeImmediate ? instruction.immediate : g_operand[1].early[lane];
  endfunction

  gpu_shared #(
      .Lanes(Lanes),
      .Bytes(SharedBytes)
  ) u_shared (
      .clk_i,
      .access_i     (uses_shared),
      .first_cycle_i(first_cycle_q),
      .write_i      (kind == KindSharedStore),
      .size_i       (current_o.form.size),
      .mask_i       (mask_o),
      .addresses_i  (addresses_o),
      .data_i       (g_operand[0].early),
      .conflict_o   (conflict),
      .words_o      (shared_words)
  );

  // ---- Execute stage ----

  typedef enum logic [1:0] {
    FromRegister,
    FromShared,
    FromSharedPart,
    FromLatched
  } b_source_e;

  opcode_e opcode_q;
  b_source_e b_source_q;
  logic [2:0] size_q;
  logic is_float_q, result_is_float_q;
  // Latched from the address stage: an immediate, a loaded row, a requantised row, or the addresses of the
  // bytes that shared memory is reading.
  row_t latched_q, integer_result, float_result;

  assign result = result_is_float_q ? float_result : integer_result;

  always_ff @(posedge clk_i) begin
    executing_q    <= rst_ni && writes_o && !hold_o;
    result_fresh_q <= rst_ni && executing_q;
    if (writes_o) begin
      opcode_q   <= current_o.is_writeback ? OpcodeMov : instruction.opcode;
      is_float_q <= !current_o.is_writeback && current_o.form.is_float;
      size_q     <= current_o.form.size;
      warp_q     <= current_o.warp;
      register_q <= register_o;
      mask_q     <= current_o.is_writeback ? loaded_mask_i : mask_o;
      b_source_q <= FromLatched;
      if (current_o.is_writeback) latched_q <= loaded_i;
      else if (requantising) latched_q <= quantised;
      else if (instruction.mode == ModeImmediate) latched_q <= {Lanes{instruction.immediate}};
      else if (kind == KindSharedLoad) {b_source_q, latched_q} <= {FromSharedPart, addresses_o};
      else b_source_q <= uses_shared ? FromShared : FromRegister;
    end
    if (executing_q) begin
      result_is_float_q <= is_float_q;
      result_warp_q     <= warp_q;
      result_register_q <= register_q;
      result_mask_q     <= mask_q;
    end
  end

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    word_t operand_b;
    exact_t divided;
    logic signed [8:0] narrow;
    word_t early_b;

    assign early_b = instruction.mode == ModeImmediate ? instruction.immediate : g_operand[1].early[lane];
    assign quantised[lane] = 32'(narrow);

    requantiser u_requantiser (
        .clk_i,
        .valid_i (requantising ? 3'b001 << held_cycles_q : '0),
        .value_i (g_operand[0].early[lane]),
        .scale_i (early_b[30:0]),
        .zero_i  (g_operand[2].early[lane]),
        .low_i   (instruction.opcode == OpcodeRequantI8 ? -9'sd128 : 9'sd0),
        .high_i  (instruction.opcode == OpcodeRequantI8 ? 9'sd127 : 9'sd255),
        .result_o(narrow)
    );

    gpu_divider u_divider (
        .clk_i,
        .start_i  (dividing && first_cycle_q),
        .step_i   (dividing),
        .is_root_i(instruction.opcode == OpcodeFsqrt),
        .a_i      (g_operand[0].early[lane]),
        .b_i      (early_b),
        .result_o (divided)
    );

    always_comb begin
      case (b_source_q)
        FromRegister:   operand_b = g_operand[1].late[lane];
        FromShared:     operand_b = shared_words[lane];
        FromSharedPart: operand_b = widen(shared_words[lane], latched_q[lane][1:0], size_q, opcode_q == OpcodeLdsI8);
        default:        operand_b = latched_q[lane];
      endcase
    end

    gpu_alu u_alu (
        .clk_i,
        .valid_i (executing_q && !is_float_q),
        .opcode_i(opcode_q),
        .a_i     (g_operand[0].late[lane]),
        .b_i     (operand_b),
        .c_i     (g_operand[2].late[lane]),
        .result_o(integer_result[lane])
    );

    gpu_fpu u_fpu (
        .clk_i,
        .valid_i  (executing_q && is_float_q),
        .opcode_i (opcode_q),
        .a_i      (g_operand[0].late[lane]),
        .b_i      (operand_b),
        .c_i      (g_operand[2].late[lane]),
        .divided_i(divided),
        .result_o (float_result[lane])
    );
  end

  logic unused_fields;
  assign unused_fields = ^{instruction.a, instruction.b, instruction.c};

endmodule
