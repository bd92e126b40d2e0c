// The store unit: strided DMA from the scratchpad to memory, a beat a cycle.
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
    output access_t                   read_o,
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
  logic [31:0] source;
  logic [ReadLatency:0] reads_q;
  logic valid, advance, full, read_q, beat_q, ack_q, ends_job, ack_ends_job, empty;

  // The whole pipeline stalls under backpressure from the port.
  assign write_valid_o = beat_q && !full;
  assign advance = !beat_q || (write_ready_i && !full);
  assign busy_o = valid || reads_q != 0 || beat_q || !empty || ack_q;
  assign read_o = '{valid: valid && advance, bank: bank, address: source[19:0]};
  assign read_q = reads_q[ReadLatency];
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
      .bank_bytes_i(in_scratchpad(bank) ? bank_bytes(bank, EighthBytes) : 0),
      .report_o,
      .valid_o     (valid),
      .step_i      (read_o.valid),
      .source_o    (source),
      .placement_o (placement)
  );

  always_ff @(posedge clk_i) begin
    reads_q <= !rst_ni ? '0 : advance ? {reads_q[ReadLatency-1:0], valid} : reads_q;
    beat_q <= rst_ni && (advance ? read_q : beat_q);
    ack_q  <= rst_ni && write_ack_i;
  end

  delay_line #(
      .Width ($bits(placement_t)),
      .Cycles(ReadLatency + 1)
  ) u_placement (
      .clk_i,
      .enable_i(advance),
      .data_i  (placement),
      .data_o  (placement_q)
  );

  // The scratchpad cannot stall, so each beat waits here for its placement.
  logic [8*BusBytes-1:0] beats_q[8];
  logic [2:0] head_q, tail_q;
  logic [ReadLatency-1:0] arriving_q;
  logic [ReadLatency-1:0][31:0] sources_q;
  logic unused_source;
  assign unused_source = ^sources_q;

  always_ff @(posedge clk_i) begin
    arriving_q <= rst_ni ? {arriving_q[ReadLatency-2:0], read_o.valid} : '0;
    sources_q  <= {sources_q[ReadLatency-2:0], source};
    head_q     <= rst_ni ? head_q + 3'(read_q && advance) : '0;
    tail_q     <= rst_ni ? tail_q + 3'(arriving_q[ReadLatency-1]) : '0;
    if (arriving_q[ReadLatency-1]) begin
      beats_q[tail_q] <= read_line_i[8*BusBytes*(sources_q[ReadLatency-1]%LineBytes/BusBytes)+:8*BusBytes];
    end
  end

  tpu_realigner #(
      .BusBytes(BusBytes)
  ) u_realigner (
      .clk_i,
      .valid_i    (read_q && advance),
      .placement_i(placement_q),
      .data_i     (beats_q[head_q]),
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

  // All of the unit's stages but one come before the port.
  always_ff @(posedge clk_i) if (rst_ni && retire_o) assert ($past(write_ack_i, StoreLatency - ReadLatency - 2));

endmodule
