// The load unit. Results wait in a queue until their warp's next turn: loads return in order and
// warps take turns in order, so the oldest result always belongs to the next warp that is owed one.
module gpu_load
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes       = 16,
    parameter int unsigned Warps       = 16,
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned Outstanding = 128
) (
    input  logic                       clk_i,
    input  logic                       rst_ni,
    input  logic                       reserve_i,
    output logic                       room_o,
    input  logic                       push_i,
    input  logic      [           2:0] size_i,
    input  logic                       is_signed_i,
    input  register_t                  register_i,
    input  logic      [     Lanes-1:0] mask_i,
    input  word_t     [     Lanes-1:0] addresses_i,
    output logic                       request_valid_o,
    input  logic                       request_ready_i,
    output word_t                      request_address_o,
    input  logic                       response_valid_i,
    input  logic      [8*BusBytes-1:0] response_data_i,
    output logic                       landed_o,
    // The oldest result appears in the cycle after `pop_i`.
    input  logic                       pop_i,
    output register_t                  register_o,
    output logic      [     Lanes-1:0] mask_o,
    output word_t     [     Lanes-1:0] data_o
);

  typedef logic [$clog2(BusBytes)-1:0] offset_t;

  typedef struct packed {
    logic [2:0] size;
    logic       is_signed;
    register_t  destination;
  } load_t;

  typedef struct packed {
    load_t                load;
    logic                 last;
    logic [Lanes-1:0]     lanes;
    offset_t [Lanes-1:0]  offsets;
  } beat_t;

  load_t load;
  beat_t request, response;
  word_t [Lanes-1:0] addresses, gathered_q;
  logic [Lanes-1:0] gathered_mask_q;
  register_t gathered_register_q;
  logic [8*BusBytes-1:0] data_q;
  logic valid, full, response_q, complete_q, empty, unused_empty, unused_full, unused_addresses;

  assign load = '{size: size_i, is_signed: is_signed_i, destination: register_i};
  assign request_valid_o = valid && !full;
  assign landed_o = !empty;
  assign unused_addresses = ^addresses;

  gpu_coalescer #(
      .Lanes      (Lanes),
      .BusBytes   (BusBytes),
      .PayloadBits($bits(load_t))
  ) u_coalescer (
      .clk_i,
      .rst_ni,
      .reserve_i,
      .room_o,
      .push_i,
      .mask_i,
      .addresses_i,
      .payload_i     (load),
      .valid_o       (valid),
      .ready_i       (request_ready_i && !full),
      .beat_address_o(request_address_o),
      .lanes_o       (request.lanes),
      .last_o        (request.last),
      .addresses_o   (addresses),
      .payload_o     (request.load)
  );

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_offset
    assign request.offsets[lane] = offset_t'(addresses[lane]);
  end

  fifo #(
      .Width($bits(beat_t)),
      .Depth(Outstanding)
  ) u_in_flight (
      .clk_i,
      .rst_ni,
      .push_i (request_valid_o && request_ready_i),
      .data_i (request),
      .pop_i  (response_valid_i),
      .data_o (response),
      .empty_o(unused_empty),
      .full_o (full)
  );

  always_ff @(posedge clk_i) begin
    response_q <= rst_ni && response_valid_i;
    complete_q <= rst_ni && response_q && response.last;
    if (response_valid_i) data_q <= response_data_i;
    gathered_mask_q <= (complete_q || !rst_ni ? '0 : gathered_mask_q) | (response_q ? response.lanes : '0);
    if (response_q) begin
      gathered_register_q <= response.load.destination;
      for (int lane = 0; lane < Lanes; lane++) begin
        if (response.lanes[lane]) begin
          word_t word;
          word = data_q[32*(32'(response.offsets[lane])/4)+:32];
          gathered_q[lane] <= widen(word, response.offsets[lane][1:0], response.load.size, response.load.is_signed);
        end
      end
    end
  end

  // The result queue has room for a full turn of every warp.
  fifo #(
      .Width($bits(register_t) + 33 * Lanes),
      .Depth(2 ** $clog2(Warps * LoadsPerTurn))
  ) u_results (
      .clk_i,
      .rst_ni,
      .push_i (complete_q),
      .data_i ({gathered_register_q, gathered_mask_q, gathered_q}),
      .pop_i,
      .data_o ({register_o, mask_o, data_o}),
      .empty_o(empty),
      .full_o (unused_full)
  );

endmodule
