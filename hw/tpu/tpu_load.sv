// The load unit: strided DMA from memory into a scratchpad bank or the code bank, a beat a cycle.
module tpu_load
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned Outstanding = 128,
    parameter int unsigned EighthBytes = 32768
) (
    input  logic                     clk_i,
    input  logic                     rst_ni,
    input  logic                     start_i,
    input  job_t                     job_i,
    output logic                     ready_o,
    output logic                     retire_o,
    output report_t                  report_o,
    input  logic    [          31:0] memory_bytes_i,
    output logic                     request_valid_o,
    input  logic                     request_ready_i,
    output logic    [          31:0] request_address_o,
    input  logic                     response_valid_i,
    input  logic    [8*BusBytes-1:0] response_data_i,
    output logic                     write_o,
    output bank_e                    write_bank_o,
    output logic    [          31:0] write_address_o,
    output logic    [  BusBytes-1:0] write_strobe_o,
    output logic    [8*BusBytes-1:0] write_data_o
);

  bank_e bank;
  logic [$bits(bank_e)-1:0] response_bank;
  placement_t placement, response_placement;
  logic [8*BusBytes-1:0] response_data_q;
  logic valid, step, full, response_q, ends_job, unused_empty;

  assign request_valid_o = valid && !full;
  assign step = request_valid_o && request_ready_i;
  assign retire_o = write_o && ends_job;

  tpu_beat_splitter #(
      .BusBytes(BusBytes),
      .ToChip  (1'b1)
  ) u_splitter (
      .clk_i,
      .rst_ni,
      .start_i,
      .job_i,
      .ready_o,
      .bank_o      (bank),
      .memory_bytes_i,
      .bank_bytes_i(bank_bytes(bank, EighthBytes)),
      .report_o,
      .valid_o     (valid),
      .step_i      (step),
      .source_o    (request_address_o),
      .placement_o (placement)
  );

  // The port responds in order, so each response finds its placement at the head of this queue.
  fifo #(
      .Width($bits(placement_t) + $bits(bank_e)),
      .Depth(Outstanding)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (step),
      .data_i ({bank, placement}),
      .pop_i  (response_valid_i),
      .data_o ({response_bank, response_placement}),
      .empty_o(unused_empty),
      .full_o (full)
  );

  always_ff @(posedge clk_i) begin
    response_q <= rst_ni && response_valid_i;
    write_o    <= rst_ni && response_q;
    if (response_valid_i) response_data_q <= response_data_i;
    if (response_q) write_bank_o <= bank_e'(response_bank);
  end

  tpu_realigner #(
      .BusBytes(BusBytes)
  ) u_realigner (
      .clk_i,
      .valid_i    (response_q),
      .placement_i(response_placement),
      .data_i     (response_data_q),
      .address_o  (write_address_o),
      .strobe_o   (write_strobe_o),
      .data_o     (write_data_o),
      .ends_job_o (ends_job)
  );

  request_holds :
  assert property (@(posedge clk_i) rst_ni && request_valid_o && !request_ready_i |=>
                   !rst_ni || (request_valid_o && $stable(request_address_o)));

  always_ff @(posedge clk_i) if (rst_ni && write_o) assert ($past(response_valid_i, LoadLatency));

endmodule
