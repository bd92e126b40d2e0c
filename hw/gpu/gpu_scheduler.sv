// The issue stage: one instruction a cycle, from warps that take turns round-robin.
//
// A warp runs until it needs the result of a load from this turn. The others then run while its loads are in
// flight, and at its next turn their results are written back first. The order of turns never depends on
// how long anything takes, which is what lets the compiler predict the cycles.
module gpu_scheduler
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned Warps     = 16,
    parameter int unsigned Registers = 32
) (
    input  logic                     clk_i,
    input  logic                     rst_ni,
    input  logic                     launch_i,
    input  logic         [      4:0] launch_warp_i,
    input  origin_t                  launch_origin_i,
    input  logic         [Lanes-1:0] launch_mask_i,
    input  logic                     running_i,
    output logic                     exited_o,
    input  pc_t                      kernel_slots_i,
    output pc_t                      next_pc_o,
    input  instruction_t             instruction_i,
    output logic                     issue_o,
    output issue_t                   issued_o,
    output origin_t                  origin_o,
    output logic         [Lanes-1:0] mask_o,
    output fault_e                   fault_o,
    output cause_e                   cause_o,
    // The address stage: whether it needs another cycle, what it will write, and how a branch there goes.
    input  logic                     hold_i,
    input  logic                     in_flight_writes_i,
    input  register_t                in_flight_register_i,
    input  logic         [Lanes-1:0] condition_i,
    input  logic                     load_landed_i,
    input  logic                     load_room_i,
    input  logic                     store_room_i,
    input  logic                     stores_landed_i
);

  localparam int unsigned WarpBits = Warps > 1 ? $clog2(Warps) : 1;
  localparam int unsigned Slots = 2 ** WarpBits;
  typedef logic [WarpBits-1:0] warp_t;

  typedef enum logic [1:0] {
    Choose,
    Issue,
    Branch
  } state_e;

  // ---- Warps ----

  state_e state_q;
  warp_t warp_q, next_warp;
  pc_t pc_q, pcs_q[Slots];
  origin_t origins_q[Slots];
  logic [$clog2(LoadsPerTurn):0] loads_q[Slots];
  logic [Slots-1:0] live_q, waiting_q, runnable, same_block;
  // The registers that this turn's loads will write. While there are none, `loads_q` counts the last turn's loads.
  logic [63:0] scoreboard_q;
  logic after_barrier_q;

  assign runnable = live_q & ~waiting_q;
  assign exited_o = live_q == 0;
  assign origin_o = origins_q[warp_q];

  always_comb begin
    next_warp = warp_q;
    for (int step = Slots - 1; step > 0; step--) begin
      if (runnable[warp_q+warp_t'(step)]) next_warp = warp_q + warp_t'(step);
    end
    // The blocks of a wave are consecutive, so their low bits tell them apart.
    for (int each = 0; each < Slots; each++) same_block[each] = origins_q[each].block[4:0] == origin_o.block[4:0];
  end

  // ---- Decode ----

  form_t form;
  logic [63:0] reads, early_reads, writes;
  logic decoding, owes_writeback, writes_back, ends_turn, hazard, awaits_stores, queue_full, executes, jumps;
  logic stack_fault;
  pc_t target;

  assign form = form_of(instruction_i.opcode);
  assign target = pc_t'({instruction_i.d, instruction_i.c});

  always_comb begin
    reads = 64'(form.has_a) << instruction_i.a | 64'(form.has_c) << instruction_i.c |
        64'(form.has_b && instruction_i.mode != ModeImmediate) << instruction_i.b;
    early_reads = form.kind != KindAlu ? reads : 64'(is_address(instruction_i.mode)) << instruction_i.b;
    writes = 64'(form.has_d) << instruction_i.d;
  end

  assign owes_writeback = loads_q[warp_q] != 0 && scoreboard_q == 0;
  assign writes_back = state_q == Issue && !hold_i && owes_writeback && load_landed_i;
  assign decoding = state_q == Issue && !hold_i && !owes_writeback;
  // Loads and stores queue apart, so a store would otherwise be able to overtake a load of its address.
  assign ends_turn = decoding && (((reads | writes) & scoreboard_q) != 0 ||
      (form.kind inside {KindStore, KindBarrier, KindExit} && scoreboard_q != 0) ||
      (form.kind == KindLoad && 32'(loads_q[warp_q]) == LoadsPerTurn));
  assign hazard = in_flight_writes_i && early_reads[in_flight_register_i];
  assign awaits_stores = (form.kind == KindFence || instruction_i.opcode == OpcodeReload) && !stores_landed_i;
  assign queue_full = (form.kind == KindLoad && !load_room_i) || (form.kind == KindStore && !store_room_i);
  assign executes = decoding && !ends_turn && !hazard && !awaits_stores && !queue_full && fault_o == FaultNone;

  assign issue_o = executes || writes_back;
  assign issued_o = '{instruction: instruction_i, form: form, is_writeback: owes_writeback, warp: 5'(warp_q), pc: pc_q};

  always_comb begin
    fault_o = FaultNone;
    if (decoding) begin
      if (pc_q >= kernel_slots_i || !form.modes[instruction_i.mode] || (reads | writes) >> Registers != 0)
        fault_o = FaultIllegalInstruction;
      else if (form.has_d && is_read_only(instruction_i.d)) fault_o = FaultWriteToReadOnlyRegister;
      else if (stack_fault) fault_o = FaultMaskStack;
    end
  end

  always_comb begin
    if (issue_o) cause_o = owes_writeback ? CauseWriteback : CauseBusy;
    else if (state_q == Branch) cause_o = CauseBranch;
    else if (state_q == Choose) cause_o = after_barrier_q ? CauseBarrier : exited_o ? CauseStore : CauseSwitch;
    else if (owes_writeback) cause_o = CauseLoad;
    else if (ends_turn) cause_o = CauseSwitch;
    else if (hazard) cause_o = CauseHazard;
    else cause_o = awaits_stores ? CauseStore : CauseQueue;
  end

  // ---- Control flow ----

  logic switches, suspends, advances;

  // A branch's word stays on the code memory's output while the address stage compares its operands.
  gpu_mask_stack #(
      .Lanes(Lanes),
      .Slots(Slots)
  ) u_masks (
      .clk_i,
      .launch_i,
      .launch_warp_i(warp_t'(launch_warp_i)),
      .launch_mask_i,
      .warp_i       (warp_q),
      .kind_i       (form.kind),
      .condition_i,
      .step_i       (advances),
      .mask_o,
      .jumps_o      (jumps),
      .fault_o      (stack_fault)
  );

  assign switches = ends_turn || (state_q == Choose && running_i && runnable != 0);
  assign suspends = executes && form.kind inside {KindBarrier, KindExit};
  assign advances = state_q == Branch || (executes && !(form.kind inside {KindIf, KindWhile}));

  always_comb begin
    if (switches) next_pc_o = ends_turn && next_warp == warp_q ? pc_q : pcs_q[next_warp];
    else if (advances) next_pc_o = jumps ? target : pc_q + 1'b1;
    else next_pc_o = pc_q;
  end

  always_ff @(posedge clk_i) begin
    pc_q <= next_pc_o;
    after_barrier_q <= suspends && form.kind == KindBarrier;
    if (launch_i) begin
      live_q[warp_t'(launch_warp_i)]    <= 1'b1;
      pcs_q[warp_t'(launch_warp_i)]     <= pc_t'(HeaderSlots);
      origins_q[warp_t'(launch_warp_i)] <= launch_origin_i;
      loads_q[warp_t'(launch_warp_i)]   <= '0;
      // The first turn then goes to warp 0.
      warp_q                            <= '1;
    end else if (switches) begin
      if (ends_turn) pcs_q[warp_q] <= pc_q;
      warp_q       <= next_warp;
      scoreboard_q <= '0;
      state_q      <= Issue;
    end else if (suspends) begin
      pcs_q[warp_q] <= next_pc_o;
      state_q       <= Choose;
      if (form.kind == KindExit) live_q[warp_q] <= 1'b0;
      // The last of a block's warps to arrive, or to exit, lets the others go.
      if ((runnable & same_block) == Slots'(1) << warp_q) waiting_q <= waiting_q & ~same_block;
      else waiting_q[warp_q] <= form.kind == KindBarrier;
    end else if (writes_back) begin
      loads_q[warp_q] <= loads_q[warp_q] - 1'b1;
    end else if (executes) begin
      if (form.kind inside {KindIf, KindWhile}) state_q <= Branch;
      if (form.kind == KindLoad) begin
        loads_q[warp_q] <= loads_q[warp_q] + 1'b1;
        scoreboard_q    <= scoreboard_q | writes;
      end
    end else if (state_q == Branch) begin
      state_q <= Issue;
    end
    if (!rst_ni) begin
      state_q   <= Choose;
      live_q    <= '0;
      waiting_q <= '0;
    end
  end

  logic unused_warp_bits;
  assign unused_warp_bits = ^launch_warp_i;

endmodule
