// Queues a warp's global accesses, and coalesces each into one beat for every line of the bus that it touches.
module gpu_coalescer
  import gpu_isa_pkg::*;
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes       = 16,
    parameter int unsigned BusBytes    = 16,
    parameter int unsigned PayloadBits = 1
) (
    input  logic                    clk_i,
    input  logic                    rst_ni,
    // A queue entry is reserved as the instruction issues, a cycle before its addresses are known.
    input  logic                    reserve_i,
    output logic                    room_o,
    input  logic                    push_i,
    input  logic  [      Lanes-1:0] mask_i,
    input  word_t [      Lanes-1:0] addresses_i,
    input  logic  [PayloadBits-1:0] payload_i,
    output logic                    valid_o,
    input  logic                    ready_i,
    output word_t                   beat_address_o,
    // The lanes in this beat, and whether it is the access's last.
    output logic  [      Lanes-1:0] lanes_o,
    output logic                    last_o,
    output word_t [      Lanes-1:0] addresses_o,
    output logic  [PayloadBits-1:0] payload_o
);

  logic [$clog2(QueueDepth):0] reserved_q;
  logic [Lanes-1:0] mask, done_q, pending;
  logic empty, pop, finishes, unused_full;

  assign room_o = 32'(reserved_q) < QueueDepth;
  assign pending = mask & ~done_q;
  assign last_o = lanes_o == pending;
  assign finishes = valid_o && ready_i && last_o;
  assign pop = !empty && (!valid_o || finishes);

  fifo #(
      .Width(PayloadBits + 33 * Lanes),
      .Depth(QueueDepth)
  ) u_queue (
      .clk_i,
      .rst_ni,
      .push_i,
      .data_i ({mask_i, payload_i, addresses_i}),
      .pop_i  (pop),
      .data_o ({mask, payload_o, addresses_o}),
      .empty_o(empty),
      .full_o (unused_full)
  );

  always_comb begin
    beat_address_o = '0;
    lanes_o = '0;
    if (valid_o) begin
      for (int lane = Lanes - 1; lane >= 0; lane--) begin
        if (pending[lane]) beat_address_o = addresses_o[lane] & ~(BusBytes - 1);
      end
      for (int lane = 0; lane < Lanes; lane++) begin
        lanes_o[lane] = pending[lane] && (addresses_o[lane] & ~(BusBytes - 1)) == beat_address_o;
      end
    end
  end

  always_ff @(posedge clk_i) begin
    valid_o <= rst_ni && (pop || (valid_o && !finishes));
    if (pop) done_q <= '0;
    else if (ready_i) done_q <= done_q | lanes_o;
    if (!rst_ni) reserved_q <= '0;
    else if (reserve_i != finishes) reserved_q <= reserve_i ? reserved_q + 1'b1 : reserved_q - 1'b1;
  end

  beat_holds :
  assert property (@(posedge clk_i) rst_ni && valid_o && !ready_i |=> !rst_ni || (valid_o && $stable(beat_address_o)));

endmodule
