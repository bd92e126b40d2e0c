// The store unit: strided DMA from the result bank to memory, a beat a cycle.
// A store retires when its last write is acknowledged.
module tpu_store
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned LineBytes   = 64,
    parameter int unsigned Outstanding = 128,
    parameter int unsigned EighthBytes = 32768
) (
    input  logic                      clk_i,
    input  logic                      rst_ni,
    input  logic                      start_i,
    input  job_t                      job_i,
    output logic                      ready_o,
    output logic                      retire_o,
    output report_t                   report_o,
    output logic                      busy_o,
    input  logic    [           31:0] memory_bytes_i,
    output logic                      read_o,
    output logic    [           31:0] read_address_o,
    input  logic    [8*LineBytes-1:0] read_line_i,
    output logic                      write_valid_o,
    input  logic                      write_ready_i,
    output logic    [           31:0] write_address_o,
    output logic    [   BusBytes-1:0] write_strobe_o,
    output logic    [ 8*BusBytes-1:0] write_data_o,
    input  logic                      write_ack_i
);

  bank_e bank;
  placement_t placement, placement_q;
  int unsigned column_q;
  logic valid, advance, full, read_q, beat_q, ack_q, ends_job, ack_ends_job, empty;

  // The whole pipeline stalls under backpressure from the port.
  assign write_valid_o = beat_q && !full;
  assign advance = !beat_q || (write_ready_i && !full);
  assign busy_o = valid || read_q || beat_q || !empty || ack_q;
  assign read_o = valid && advance;
  assign retire_o = ack_q && ack_ends_job;

  tpu_beat_splitter #(
      .BusBytes(BusBytes),
      .ToChip  (1'b0)
  ) u_splitter (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_o,
      .bank_o      (bank),
      .memory_bytes_i,
      .bank_bytes_i(bank == BankResult ? ResultEighths * EighthBytes : 0),
      .report_o,
      .valid_o     (valid),
      .step_i      (read_o),
      .source_o    (read_address_o),
      .placement_o (placement)
  );

  always_ff @(posedge clk_i) begin
    read_q <= rst_ni && (advance ? valid : read_q);
    beat_q <= rst_ni && (advance ? read_q : beat_q);
    ack_q  <= rst_ni && write_ack_i;
    if (read_o) begin
      placement_q <= placement;
      column_q    <= read_address_o % LineBytes / BusBytes;
    end
  end

  tpu_realigner #(
      .BusBytes(BusBytes)
  ) u_realigner (
      .clk_i,
      .valid_i    (read_q && advance),
      .placement_i(placement_q),
      .data_i     (read_line_i[8*BusBytes*column_q+:8*BusBytes]),
      .address_o  (write_address_o),
      .strobe_o   (write_strobe_o),
      .data_o     (write_data_o),
      .ends_job_o (ends_job)
  );

  fifo #(
      .Width(1),
      .Depth(Outstanding)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (write_valid_o && write_ready_i),
      .data_i (ends_job),
      .pop_i  (write_ack_i),
      .data_o (ack_ends_job),
      .empty_o(empty),
      .full_o (full)
  );

  write_holds :
  assert property (@(posedge clk_i) rst_ni && write_valid_o && !write_ready_i |=>
                   !rst_ni || (write_valid_o && $stable(write_address_o)));

  // Two of the unit's stages come before the port.
  always_ff @(posedge clk_i) if (rst_ni && retire_o) assert ($past(write_ack_i, StoreLatency - 2));

endmodule
