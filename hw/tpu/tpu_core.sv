// The systolic core: a sequencer, four units behind their queues, and the memories between them.
//
//   memory -> load -> scratchpad -> matrix -> accumulators -> vector -> scratchpad -> store -> memory
//                         '-------------------------------------^
//
// A run starts with a cycle of `start_i`, and `done_o` rises after a halt, a fault or an abort: see device_shell.sv.
module tpu_core
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Array          = 16,
    parameter int unsigned ScratchpadKib  = 256,
    parameter int unsigned AccumulatorKib = 32,
    parameter int unsigned Depthwise      = 1,
    parameter int unsigned VectorCycles   = 1,
    parameter int unsigned VectorPorts    = 3,
    parameter int unsigned BusBytes       = 16,
    // Beats in flight on each side of the port: a power of two above its latency.
    parameter int unsigned Outstanding    = 128
) (
    input  logic                  clk_i,
    input  logic                  rst_ni,
    input  logic                  start_i,
    input  logic                  abort_i,
    input  logic [          31:0] base_address_i,
    input  logic [          31:0] boot_address_i,
    input  logic [          16:0] boot_words_i,
    input  logic [          31:0] memory_bytes_i,
    output logic                  done_o,
    // Bit n is high in the cycle after an instruction of unit n retires, and bit Units + n as one starts.
    output logic [   2*Units-1:0] events_o,
    // What the array does in this cycle, as a cause_e.
    output logic [           3:0] activity_o,
    input  logic [           4:0] status_index_i,
    output logic [          63:0] status_o,
    // Reads. The core asks only for what it has room for, so it accepts each response at once.
    output logic                  read_valid_o,
    input  logic                  read_ready_i,
    output logic [          31:0] read_address_o,
    input  logic                  read_data_valid_i,
    input  logic [8*BusBytes-1:0] read_data_i,
    // Writes. `write_ack_i` pulses once for each beat, in order, when memory has been updated.
    output logic                  write_valid_o,
    input  logic                  write_ready_i,
    output logic [          31:0] write_address_o,
    output logic [  BusBytes-1:0] write_strobe_o,
    output logic [8*BusBytes-1:0] write_data_o,
    input  logic                  write_ack_i
);

  localparam int unsigned LineBytes = 4 * Array > BusBytes ? 4 * Array : BusBytes;
  localparam int unsigned BankBytes = 1024 * ScratchpadKib / ScratchpadBanks;
  localparam int unsigned AccumulatorBytes = 1024 * AccumulatorKib;
  typedef logic [8*LineBytes-1:0] line_t;
  typedef logic [32*Array-1:0] sums_t;

  // Everything but the shell and the status registers is held in reset between runs.
  logic running;

  // ---- Memories ----

  access_t [LineBytes/Array-1:0] lhs_reads;
  access_t [VectorPorts-1:0] vector_reads;
  access_t rhs_read, store_read, sums_read, sums_write, load_write, vector_write;
  line_t [VectorPorts-1:0] vector_lines;
  line_t lhs_line, rhs_line, store_line;
  sums_t old_sums, new_sums, vector_write_data;
  logic [3:0] vector_write_strobe;
  logic [BusBytes-1:0] load_write_strobe;
  logic [8*BusBytes-1:0] load_write_data;
  logic conflict;

  tpu_memories #(
      .Lanes           (Array),
      .VectorPorts     (VectorPorts),
      .LineBytes       (LineBytes),
      .BusBytes        (BusBytes),
      .BankBytes       (BankBytes),
      .AccumulatorBytes(AccumulatorBytes)
  ) u_memories (
      .clk_i,
      .rst_ni         (running),
      .conflict_o     (conflict),
      .lhs_reads_i    (lhs_reads),
      .lhs_line_o     (lhs_line),
      .rhs_read_i     (rhs_read),
      .rhs_line_o     (rhs_line),
      .store_read_i   (store_read),
      .store_line_o   (store_line),
      .vector_reads_i (vector_reads),
      .vector_lines_o (vector_lines),
      .sums_read_i    (sums_read),
      .sums_o         (old_sums),
      .sums_write_i   (sums_write),
      .sums_i         (new_sums),
      .load_write_i   (load_write),
      .load_strobe_i  (load_write_strobe),
      .load_data_i    (load_write_data),
      .vector_write_i (vector_write),
      .vector_strobe_i(vector_write_strobe),
      .vector_data_i  (vector_write_data)
  );

  // ---- Sequencer and queues ----

  logic halt, fetching;
  logic [Units-1:0] full, reserve, push;
  waits_t waits;
  job_t new_job;
  tickets_t finished_q;
  report_t sequencer_report, load_report, matrix_report, vector_report, store_report, conflict_report;

  tpu_sequencer #(
      .BusBytes(BusBytes)
  ) u_sequencer (
      .clk_i,
      .rst_ni        (running),
      .boot_address_i,
      .boot_words_i,
      .halt_o        (halt),
      .fetching_o    (fetching),
      .report_o      (sequencer_report),
      .code_write_i  (load_write.valid && load_write.bank == BankCode),
      .code_address_i(load_write.address),
      .code_strobe_i (load_write_strobe),
      .code_data_i   (load_write_data),
      .full_i        (full),
      .reserve_o     (reserve),
      .waits_o       (waits),
      .push_o        (push),
      .job_o         (new_job),
      .finished_i    (finished_q)
  );

  for (genvar unit = 0; unit < Units; unit++) begin : g_unit
    logic ready_next, start, retire, retired_q;
    logic [Units-1:0] blocked;
    job_t job;

    tpu_queue #(
        .UsedBodyBits  (UnitBodyBits[unit]),
        .UsedStreamBits(UnitStreamBits[unit])
    ) u_queue (
        .clk_i,
        .rst_ni           (running),
        .full_o           (full[unit]),
        .reserve_i        (reserve[unit]),
        .waits_i          (waits),
        .push_i           (push[unit]),
        .job_i            (new_job),
        .finished_i       (finished_q),
        .unit_ready_next_i(ready_next),
        .start_o          (start),
        .job_o            (job),
        .blocked_o        (blocked)
    );

    assign {events_o[Units+unit], events_o[unit]} = {running && start, retired_q};

    always_ff @(posedge clk_i) begin
      retired_q <= running && retire;
      if (!running) finished_q[unit] <= '0;
      else if (retire) finished_q[unit] <= finished_q[unit] + 1;
    end

    // Only the assertions read this count.
    logic [31:0] started_q;

    always_ff @(posedge clk_i) begin
      started_q <= running ? started_q + 32'(start) : '0;
      if (rst_ni && running) begin
        retires_what_started : assert (!retire || started_q != finished_q[unit]);
        halts_when_idle : assert (!halt || (started_q == finished_q[unit] && !$past(retire, WakeLatency - 1)));
      end
    end

    logic unused_blocked;
    assign unused_blocked = ^blocked;
  end

  // ---- Units ----

  logic load_valid, read_ready_next;
  logic [31:0] load_address;
  offset_write_t offset_write;

  tpu_load #(
      .BusBytes   (BusBytes),
      .Outstanding(Outstanding),
      .BankBytes  (BankBytes)
  ) u_load (
      .clk_i,
      .rst_ni(running),
      .start_i          (g_unit[UnitLoad].start),
      .job_i            (g_unit[UnitLoad].job),
      .ready_next_o     (g_unit[UnitLoad].ready_next),
      .retire_o         (g_unit[UnitLoad].retire),
      .report_o         (load_report),
      .memory_bytes_i,
      .request_valid_o  (load_valid),
      .port_ready_next_i(read_ready_next),
      .request_address_o(load_address),
      .response_valid_i (read_data_valid_i),
      .response_data_i  (read_data_i),
      .write_o          (load_write),
      .write_strobe_o   (load_write_strobe),
      .write_data_o     (load_write_data),
      .offset_write_o   (offset_write)
  );

  logic matrix_busy, takes_row, draining;

  tpu_matrix #(
      .Size            (Array),
      .LineBytes       (LineBytes),
      .BankBytes       (BankBytes),
      .AccumulatorBytes(AccumulatorBytes),
      .Depthwise       (Depthwise != 0)
  ) u_matrix (
      .clk_i,
      .rst_ni(running),
      .start_i     (g_unit[UnitMatrix].start),
      .job_i       (g_unit[UnitMatrix].job),
      .ready_next_o(g_unit[UnitMatrix].ready_next),
      .retire_o    (g_unit[UnitMatrix].retire),
      .report_o    (matrix_report),
      .busy_o      (matrix_busy),
      .takes_row_o (takes_row),
      .draining_o  (draining),
      .lhs_reads_o (lhs_reads),
      .lhs_line_i  (lhs_line),
      .rhs_read_o  (rhs_read),
      .rhs_line_i  (rhs_line),
      .sums_read_o (sums_read),
      .sums_i      (old_sums),
      .sums_write_o(sums_write),
      .sums_o      (new_sums)
  );

  logic vector_busy;

  tpu_vector #(
      .Lanes           (Array),
      .StepCycles      (VectorCycles),
      .Ports           (VectorPorts),
      .LineBytes       (LineBytes),
      .BankBytes       (BankBytes),
      .AccumulatorBytes(AccumulatorBytes)
  ) u_vector (
      .clk_i,
      .rst_ni(running),
      .start_i       (g_unit[UnitVector].start),
      .job_i         (g_unit[UnitVector].job),
      .ready_next_o  (g_unit[UnitVector].ready_next),
      .retire_o      (g_unit[UnitVector].retire),
      .busy_o        (vector_busy),
      .report_o      (vector_report),
      .reads_o       (vector_reads),
      .lines_i       (vector_lines),
      .write_o       (vector_write),
      .write_strobe_o(vector_write_strobe),
      .write_data_o  (vector_write_data)
  );

  logic storing, store_valid, write_ready;
  logic [31:0] store_address;
  logic [BusBytes-1:0] store_strobe;
  logic [8*BusBytes-1:0] store_beat;

  tpu_store #(
      .BusBytes   (BusBytes),
      .LineBytes  (LineBytes),
      .Outstanding(Outstanding),
      .BankBytes  (BankBytes)
  ) u_store (
      .clk_i,
      .rst_ni         (running),
      .start_i        (g_unit[UnitStore].start),
      .job_i          (g_unit[UnitStore].job),
      .ready_next_o   (g_unit[UnitStore].ready_next),
      .retire_o       (g_unit[UnitStore].retire),
      .report_o       (store_report),
      .busy_o         (storing),
      .memory_bytes_i,
      .offset_write_i (offset_write),
      .read_o         (store_read),
      .read_line_i    (store_line),
      .write_valid_o  (store_valid),
      .write_ready_i  (write_ready),
      .write_address_o(store_address),
      .write_strobe_o (store_strobe),
      .write_data_o   (store_beat),
      .write_ack_i
  );

  // ---- Run control, counters and faults ----

  cause_e cause;

  always_comb begin
    if (takes_row) cause = CauseBusy;
    else if (matrix_busy) cause = CauseWeights;
    else if (g_unit[UnitMatrix].blocked[UnitLoad] && !g_unit[UnitLoad].blocked[UnitStore]) cause = CauseLoad;
    else if (vector_busy) cause = CauseVector;
    else if (draining) cause = CauseDrain;
    else if (fetching) cause = CauseFetch;
    else if (storing) cause = CauseStore;
    else if (g_unit[UnitVector].blocked[UnitLoad]) cause = CauseLoad;
    else cause = CauseIssue;
  end

  assign activity_o = cause;
  // The matrix unit or the vector unit has a part in every conflict.
  assign conflict_report.word = draining ? matrix_report.word : vector_report.word;
  assign conflict_report.fault = conflict ? FaultPortConflict : FaultNone;

  report_t report_q;

  always_ff @(posedge clk_i) begin
    if (load_report.fault != FaultNone) report_q <= load_report;
    else if (matrix_report.fault != FaultNone) report_q <= matrix_report;
    else if (vector_report.fault != FaultNone) report_q <= vector_report;
    else if (store_report.fault != FaultNone) report_q <= store_report;
    else if (conflict_report.fault != FaultNone) report_q <= conflict_report;
    else report_q <= sequencer_report;
    if (!running) report_q.fault <= FaultNone;
  end

  logic starts, busy, unused_read_ready;
  logic [2:0] first_fault;
  logic [31:0] first_fault_address;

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
      .running_o        (running),
      .halt_i           (halt),
      .fault_i          (report_q.fault),
      .fault_address_i  (report_q.word),
      .read_valid_i     (load_valid),
      .read_ready_o     (unused_read_ready),
      .read_ready_next_o(read_ready_next),
      .read_offset_i    (load_address),
      .write_valid_i    (store_valid),
      .write_ready_o    (write_ready),
      .write_offset_i   (store_address),
      .write_strobe_i   (store_strobe),
      .write_data_i     (store_beat)
  );

  status #(
      .BusBytes(BusBytes),
      .Causes  (int'(CauseIssue) + 1)
  ) u_status (
      .clk_i,
      .rst_ni,
      .starts_i       (starts),
      .busy_i         (busy),
      .fault_i        (first_fault),
      .fault_address_i(first_fault_address),
      .increments_i   ('0),
      .cause_i        (cause),
      .read_beat_i    (read_valid_o && read_ready_i),
      .write_beat_i   (write_valid_o && write_ready_i),
      .write_strobe_i (write_strobe_o),
      .index_i        (status_index_i),
      .value_o        (status_o)
  );

endmodule
