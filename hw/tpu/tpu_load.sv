// The load unit: strided DMA from memory into the scratchpad, the code bank or the index bank, a beat a cycle.
module tpu_load
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned Outstanding = 128,
    parameter int unsigned BankBytes   = 32768
) (
    input  logic                           clk_i,
    input  logic                           rst_ni,
    input  logic                           start_i,
    input  job_t                           job_i,
    output logic                           ready_next_o,
    output logic                           retire_o,
    output report_t                        report_o,
    input  logic          [          31:0] memory_bytes_i,
    // The port is not ready while `Outstanding` requests are in flight.
    output logic                           request_valid_o,
    input  logic                           port_ready_next_i,
    output logic          [          31:0] request_address_o,
    input  logic                           response_valid_i,
    input  logic          [8*BusBytes-1:0] response_data_i,
    output access_t                        write_o,
    output logic          [  BusBytes-1:0] write_strobe_o,
    output logic          [8*BusBytes-1:0] write_data_o,
    output offset_write_t                  offset_write_o
);

  // ---- Request ----

  typedef struct packed {
    bank_e      bank;
    placement_t placement;
  } request_t;

  request_t request;
  report_t splitter_report, index_report;
  logic splitter_ready_next, port_ready, indexing_q, indexed_q, unused_busy;

  assign ready_next_o = splitter_ready_next && (!indexing_q || indexed_q);
  assign report_o = index_report.fault != FaultNone ? index_report : splitter_report;

  tpu_beat_splitter #(
      .BusBytes   (BusBytes),
      .BankBytes  (BankBytes),
      .ToChip     (1'b1)
  ) u_splitter (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_next_o  (splitter_ready_next),
      .busy_o        (unused_busy),
      .report_o      (splitter_report),
      .memory_bytes_i,
      .offset_write_i(offset_write_o),
      .advance_next_i(port_ready_next_i),
      .advance_o     (port_ready),
      .valid_o       (request_valid_o),
      .bank_o        (request.bank),
      .source_o      (request_address_o),
      .placement_o   (request.placement)
  );

  // ---- Response ----

  request_t oldest, answered_q;
  logic [1:0][8*BusBytes-1:0] data_q;
  logic [1:0] responses_q;
  logic [31:0] address;
  bank_e bank_q;
  logic arrived_q, ends_job, unused_empty, unused_full, unused_address;

  // The port responds in order, so each response finds its placement at the head of this queue.
  fifo #(
      .Width($bits(request_t)),
      .Depth(Outstanding)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (request_valid_o && port_ready),
      .data_i (request),
      .pop_i  (response_valid_i),
      .data_o (oldest),
      .empty_o(unused_empty),
      .full_o (unused_full)
  );

  // The queue is a block RAM on an FPGA, whose output is too late for the realigner's shifter without a register.
  always_ff @(posedge clk_i) begin
    {arrived_q, responses_q} <= rst_ni ? {responses_q, response_valid_i} : '0;
    if (response_valid_i) data_q[0] <= response_data_i;
    if (responses_q[0]) begin
      data_q[1]  <= data_q[0];
      answered_q <= oldest;
    end
    if (responses_q[1]) bank_q <= answered_q.bank;
  end

  tpu_realigner #(
      .BusBytes(BusBytes)
  ) u_realigner (
      .clk_i,
      .valid_i    (responses_q[1]),
      .placement_i(answered_q.placement),
      .data_i     (data_q[1]),
      .address_o  (address),
      .strobe_o   (write_strobe_o),
      .data_o     (write_data_o),
      .ends_job_o (ends_job)
  );

  assign write_o = '{valid: arrived_q, bank: bank_q, address: address[ChipAddressBits-1:0]};
  assign retire_o = arrived_q && ends_job;
  assign unused_address = ^address;

  // ---- Indices ----

  transfer_t next_transfer;
  logic starts_indices, has_index, unused_fields;

  assign next_transfer = job_i.body[$bits(transfer_t)-1:0];
  assign starts_indices = start_i && next_transfer.bank == BankIndex;
  assign has_index = arrived_q && bank_q == BankIndex;
  assign unused_fields = ^next_transfer;

  // The unit takes nothing more until a load of indices has finished, so the next load can use them with no wait.
  always_ff @(posedge clk_i) begin
    indexed_q  <= rst_ni && has_index && ends_job;
    indexing_q <= rst_ni && (starts_indices || (indexing_q && !indexed_q));
  end

  tpu_indexer u_indexer (
      .clk_i,
      .rst_ni,
      .start_i (starts_indices),
      .job_i,
      .valid_i (has_index),
      .entry_i (index_entry_t'(address / BusBytes)),
      .data_i  (write_data_o[31:0]),
      .report_o(index_report),
      .write_o (offset_write_o)
  );

  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      load_latency : assert (!arrived_q || $past(response_valid_i, LoadLatency - SplitLatency));
      indices_hold_the_unit : assert (!has_index || indexing_q);
    end
  end

endmodule
