// The SIMT core: a dispatcher, a single-issue warp scheduler, the lanes' datapath, and the load and store units.
//
// A run starts with a cycle of `start_i`, and `done_o` rises after the last kernel, a fault or an abort:
// see device_shell.sv. The ports are those of the systolic core, so one harness drives both.
module gpu_core
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes       = 16,
    parameter int unsigned Warps       = 16,
    parameter int unsigned Registers   = 32,
    parameter int unsigned SharedKib   = 16,
    parameter int unsigned BusBytes    = 16,
    // Read beats in flight: a power of two above the port's latency.
    parameter int unsigned Outstanding = 128
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    input  logic                  start_i,
    input  logic                  abort_i,
    input  logic [          31:0] base_address_i,
    // The first kernel's address, and its length in chunks. Loads and stores reach only what lies below it.
    input  logic [          31:0] boot_address_i,
    input  logic [          16:0] boot_words_i,
    input  logic [          31:0] memory_bytes_i,
    output logic                  done_o,
    // High for a cycle as a kernel finishes.
    output logic                  events_o,
    // The running warp, counted from 1, in the high bits, and this cycle's cause in the low bits.
    output logic [           9:0] activity_o,
    input  logic [           4:0] status_index_i,
    output logic [          63:0] status_o,
    output logic                  read_valid_o,
    input  logic                  read_ready_i,
    output logic [          31:0] read_address_o,
    input  logic                  read_data_valid_i,
    input  logic [8*BusBytes-1:0] read_data_i,
    output logic                  write_valid_o,
    input  logic                  write_ready_i,
    output logic [          31:0] write_address_o,
    output logic [  BusBytes-1:0] write_strobe_o,
    output logic [8*BusBytes-1:0] write_data_o,
    input  logic                  write_ack_i
);

  localparam int unsigned SharedBytes = 1024 * SharedKib;
  typedef logic [Lanes-1:0] mask_t;
  typedef word_t [Lanes-1:0] row_t;

  logic halt, fetching, fetch_valid, load_valid, launch, running, exited, stores_landed;
  logic issue, hold, writes, bad_address, load, store, load_room, store_room, load_landed, executes;
  logic [4:0] launch_warp;
  word_t kernel_address, shared_bytes, fetch_address, load_address;
  pc_t kernel_slots, next_pc;
  encoded_t instruction;
  origin_t launch_origin, origin;
  mask_t launch_mask, mask, condition, access_mask, loaded_mask;
  issue_t issued, current;
  register_t written, loaded_register;
  row_t addresses, store_data, loaded;
  fault_e dispatch_fault, issue_fault;
  cause_e issue_cause, cause;

  logic core_running, kernel_done, read_ready, write_ready, store_valid;
  word_t store_address;
  logic [BusBytes-1:0] store_strobe;
  logic [8*BusBytes-1:0] store_beat;

  assign events_o = core_running && kernel_done;
  assign executes = issue && !issued.is_writeback;

  gpu_dispatcher #(
      .Lanes      (Lanes),
      .Warps      (Warps),
      .SharedBytes(SharedBytes),
      .BusBytes   (BusBytes)
  ) u_dispatcher (
      .clk_i,
      .rst_ni(core_running),
      .boot_address_i,
      .boot_chunks_i    (boot_words_i),
      .memory_bytes_i,
      .halt_o           (halt),
      .kernel_done_o    (kernel_done),
      .fault_o          (dispatch_fault),
      .kernel_address_o (kernel_address),
      .kernel_slots_o   (kernel_slots),
      .shared_bytes_o   (shared_bytes),
      .fetching_o       (fetching),
      .request_valid_o  (fetch_valid),
      .request_ready_i  (read_ready),
      .request_address_o(fetch_address),
      .response_valid_i (read_data_valid_i),
      .response_data_i  (read_data_i),
      .pc_i             (next_pc),
      .instruction_o    (instruction),
      .launch_o         (launch),
      .launch_warp_o    (launch_warp),
      .launch_origin_o  (launch_origin),
      .launch_mask_o    (launch_mask),
      .running_o        (running),
      .wave_done_i      (exited && stores_landed)
  );

  gpu_scheduler #(
      .Lanes    (Lanes),
      .Warps    (Warps),
      .Registers(Registers)
  ) u_scheduler (
      .clk_i,
      .rst_ni(core_running),
      .launch_i            (launch),
      .launch_warp_i       (launch_warp),
      .launch_origin_i     (launch_origin),
      .launch_mask_i       (launch_mask),
      .running_i           (running),
      .exited_o            (exited),
      .kernel_slots_i      (kernel_slots),
      .next_pc_o           (next_pc),
      .instruction_i       (decoded(instruction)),
      .issue_o             (issue),
      .issued_o            (issued),
      .origin_o            (origin),
      .mask_o              (mask),
      .fault_o             (issue_fault),
      .cause_o             (issue_cause),
      .hold_i              (hold),
      .in_flight_writes_i  (writes),
      .in_flight_register_i(written),
      .condition_i         (condition),
      .load_landed_i       (load_landed),
      .load_room_i         (load_room),
      .store_room_i        (store_room),
      .stores_landed_i     (stores_landed)
  );

  gpu_datapath #(
      .Lanes      (Lanes),
      .Warps      (Warps),
      .Registers  (Registers),
      .SharedBytes(SharedBytes)
  ) u_datapath (
      .clk_i,
      .rst_ni(core_running),
      .issue_i          (issue),
      .issued_i         (issued),
      .origin_i         (origin),
      .mask_i           (mask),
      .data_bytes_i     (boot_address_i),
      .shared_bytes_i   (shared_bytes),
      .current_o        (current),
      .hold_o           (hold),
      .bad_address_o    (bad_address),
      .writes_o         (writes),
      .register_o       (written),
      .condition_o      (condition),
      .load_o           (load),
      .store_o          (store),
      .mask_o           (access_mask),
      .addresses_o      (addresses),
      .store_data_o     (store_data),
      .loaded_register_i(loaded_register),
      .loaded_mask_i    (loaded_mask),
      .loaded_i         (loaded)
  );

  gpu_load #(
      .Lanes      (Lanes),
      .Warps      (Warps),
      .BusBytes   (BusBytes),
      .Outstanding(Outstanding)
  ) u_load (
      .clk_i,
      .rst_ni(core_running),
      .reserve_i        (executes && issued.form.kind == KindLoad),
      .room_o           (load_room),
      .push_i           (load),
      .size_i           (current.form.size),
      .is_signed_i      (current.instruction.opcode == OpcodeLdI8),
      .register_i       (current.instruction.d),
      .mask_i           (access_mask),
      .addresses_i      (addresses),
      .request_valid_o  (load_valid),
      .request_ready_i  (read_ready),
      .request_address_o(load_address),
      .response_valid_i (read_data_valid_i && !fetching),
      .response_data_i  (read_data_i),
      .landed_o         (load_landed),
      .pop_i            (issue && issued.is_writeback),
      .register_o       (loaded_register),
      .mask_o           (loaded_mask),
      .data_o           (loaded)
  );

  gpu_store #(
      .Lanes   (Lanes),
      .BusBytes(BusBytes)
  ) u_store (
      .clk_i,
      .rst_ni         (core_running),
      .reserve_i      (executes && issued.form.kind == KindStore),
      .room_o         (store_room),
      .push_i         (store),
      .size_i         (current.form.size),
      .mask_i         (access_mask),
      .addresses_i    (addresses),
      .data_i         (store_data),
      .landed_o       (stores_landed),
      .write_valid_o  (store_valid),
      .write_ready_i  (write_ready),
      .write_address_o(store_address),
      .write_strobe_o (store_strobe),
      .write_data_o   (store_beat),
      .write_ack_i
  );

  // ---- Run control, counters and faults ----

  logic [7:0] threads;
  fault_e fault;
  pc_t fault_pc;
  logic has_turn, unused_fields;

  assign threads = core_running && executes ? 8'($countones(mask)) : '0;
  assign fault = bad_address ? FaultBadAddress : dispatch_fault != FaultNone ? dispatch_fault : issue_fault;
  assign fault_pc = bad_address ? current.pc : running ? issued.pc : '0;
  assign unused_fields = ^current;
  assign has_turn = running && !exited && cause != CauseSwitch && cause != CauseBarrier;
  assign activity_o = {has_turn ? 6'(issued.warp) + 6'd1 : 6'd0, cause};

  always_comb begin
    if (!running) cause = launch ? CauseDispatch : CauseFetch;
    else if (hold) begin
      cause = current.form.kind == KindRequant ? CauseRequant : current.form.kind == KindDivide ? CauseDivide : CauseBanks;
    end
    else cause = issue_cause;
  end

  logic starts, busy;
  logic [2:0] first_fault;
  word_t first_fault_address;

  logic unused_read_ready_next;

  device_shell #(
      .BusBytes   (BusBytes),
      .Outstanding(Outstanding),
      .BadBase    (FaultBadBase),
      .Aborted    (FaultAborted)
  ) u_shell (
      .*,
      .starts_o         (starts),
      .busy_o           (busy),
      .fault_o          (first_fault),
      .fault_address_o  (first_fault_address),
      .running_o        (core_running),
      .halt_i           (halt),
      .fault_i          (fault),
      .fault_address_i  (kernel_address + InstructionBytes * 32'(fault_pc)),
      .read_valid_i     (fetching ? fetch_valid : load_valid),
      .read_ready_o     (read_ready),
      .read_ready_next_o(unused_read_ready_next),
      .read_offset_i    (fetching ? fetch_address : load_address),
      .write_valid_i    (store_valid),
      .write_ready_o    (write_ready),
      .write_offset_i   (store_address),
      .write_strobe_i   (store_strobe),
      .write_data_i     (store_beat)
  );

  status #(
      .BusBytes    (BusBytes),
      .Causes      (int'(CauseFetch) + 1),
      .CoreCounters(3)
  ) u_status (
      .clk_i,
      .rst_ni,
      .starts_i       (starts),
      .busy_i         (busy),
      .fault_i        (first_fault),
      .fault_address_i(first_fault_address),
      .cause_i        (cause),
      // Instructions, loads and stores, each summed over threads.
      .increments_i   ({issued.form.kind == KindStore ? threads : 8'd0, issued.form.kind == KindLoad ? threads : 8'd0, threads}),
      .read_beat_i    (read_valid_o && read_ready_i),
      .write_beat_i   (write_valid_o && write_ready_i),
      .write_strobe_i (write_strobe_o),
      .index_i        (status_index_i),
      .value_o        (status_o)
  );

endmodule
