// The store unit: strided DMA from the scratchpad to memory, a beat a cycle.
// A store retires when its last write is acknowledged.
module tpu_store
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned LineBytes   = 64,
    parameter int unsigned Outstanding = 128,
    parameter int unsigned BankBytes   = 32768
) (
    input  logic                            clk_i,
    input  logic                            rst_ni,
    input  logic                            start_i,
    input  job_t                            job_i,
    output logic                            ready_next_o,
    output logic                            retire_o,
    output report_t                         report_o,
    output logic                            busy_o,
    input  logic          [           31:0] memory_bytes_i,
    input  offset_write_t                   offset_write_i,
    output access_t                         read_o,
    input  logic          [8*LineBytes-1:0] read_line_i,
    // The port is not ready while `Outstanding` writes are in flight.
    output logic                            write_valid_o,
    input  logic                            write_ready_i,
    output logic          [           31:0] write_address_o,
    output logic          [   BusBytes-1:0] write_strobe_o,
    output logic          [ 8*BusBytes-1:0] write_data_o,
    input  logic                            write_ack_i
);

  // ---- Read ----

  // The scratchpad cannot stall, so a beat is read only when the queue before the port has room for it.
  logic [$clog2(StoreQueueDepth):0] unsent_q;
  logic has_room_next, has_room, splitting, valid, sends;

  typedef struct packed {
    placement_t placement;
    logic [7:0] column;
  } read_t;

  read_t read, arriving;
  bank_e bank;
  logic [31:0] source;
  logic [ReadLatency:0] reads_q;

  // The count lags by a cycle, so one entry is kept spare.
  assign has_room_next = !rst_ni || 32'(unsent_q) < StoreQueueDepth - 1;
  assign read_o = '{valid: valid && has_room, bank: bank, address: source[ChipAddressBits-1:0]};
  assign read.column = 8'(source % LineBytes / BusBytes);
  assign sends = write_valid_o && write_ready_i;

  tpu_beat_splitter #(
      .BusBytes   (BusBytes),
      .BankBytes  (BankBytes),
      .ToChip     (1'b0)
  ) u_splitter (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_next_o,
      .busy_o        (splitting),
      .report_o,
      .memory_bytes_i,
      .offset_write_i,
      .advance_next_i(has_room_next),
      .advance_o     (has_room),
      .valid_o       (valid),
      .bank_o        (bank),
      .source_o      (source),
      .placement_o   (read.placement)
  );

  always_ff @(posedge clk_i) begin
    reads_q <= rst_ni ? {reads_q[ReadLatency-1:0], read_o.valid} : '0;
    if (!rst_ni) unsent_q <= '0;
    else if (read_o.valid != sends) unsent_q <= sends ? unsent_q - 1'b1 : unsent_q + 1'b1;
  end

  read_t reading_q[ReadLatency];
  assign arriving = reading_q[ReadLatency-1];

  always_ff @(posedge clk_i) begin
    if (valid) reading_q[0] <= read;
    for (int stage = 1; stage < ReadLatency; stage++) if (reads_q[stage-1]) reading_q[stage] <= reading_q[stage-1];
  end

  // ---- Realign and send ----

  typedef struct packed {
    logic [31:0]           address;
    logic [BusBytes-1:0]   strobe;
    logic [8*BusBytes-1:0] data;
    logic                  ends_job;
  } write_t;

  write_t realigned, write;
  logic no_beats, pops, unused_beats_full;

  tpu_realigner #(
      .BusBytes(BusBytes)
  ) u_realigner (
      .clk_i,
      .valid_i    (reads_q[ReadLatency-1]),
      .placement_i(arriving.placement),
      .data_i     (read_line_i[8*BusBytes*arriving.column+:8*BusBytes]),
      .address_o  (realigned.address),
      .strobe_o   (realigned.strobe),
      .data_o     (realigned.data),
      .ends_job_o (realigned.ends_job)
  );

  assign pops = !no_beats && (!write_valid_o || write_ready_i);
  assign {write_address_o, write_strobe_o, write_data_o} = {write.address, write.strobe, write.data};
  always_ff @(posedge clk_i) write_valid_o <= rst_ni && (pops || (write_valid_o && !write_ready_i));

  fifo #(
      .Width($bits(write_t)),
      .Depth(StoreQueueDepth)
  ) u_beats (
      .clk_i,
      .rst_ni,
      .push_i (reads_q[ReadLatency]),
      .data_i (realigned),
      .pop_i  (pops),
      .data_o (write),
      .empty_o(no_beats),
      .full_o (unused_beats_full)
  );

  // ---- Acknowledge ----

  logic ack_q, ack_ends_job, all_acknowledged, unused_in_flight_full;

  assign retire_o = ack_q && ack_ends_job;
  assign busy_o = splitting || unsent_q != 0 || !all_acknowledged || ack_q;
  always_ff @(posedge clk_i) ack_q <= rst_ni && write_ack_i;

  fifo #(
      .Width(1),
      .Depth(Outstanding)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (sends),
      .data_i (write.ends_job),
      .pop_i  (write_ack_i),
      .data_o (ack_ends_job),
      .empty_o(all_acknowledged),
      .full_o (unused_in_flight_full)
  );

  // From a read to the port. The unit's last stage comes after the acknowledgement.
  localparam int unsigned SendLatency = StoreLatency - SplitLatency - 1;

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      write_holds : assert (!$past(rst_ni && write_valid_o && !write_ready_i) || (write_valid_o && write == $past(write)));
      within_credit : assert (32'(unsent_q) + 32'(has_room) <= StoreQueueDepth);
      send_latency : assert (!write_valid_o || $past(write_valid_o) || $past(read_o.valid, SendLatency));
    end
  end

endmodule
