// The store unit. A warp does not wait for its stores; `landed_o` is high when none is in flight.
module gpu_store
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes    = 16,
    parameter int unsigned BusBytes = 16
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    input  logic                   reserve_i,
    output logic                   room_o,
    input  logic                   push_i,
    input  logic  [           2:0] size_i,
    input  logic  [     Lanes-1:0] mask_i,
    input  word_t [     Lanes-1:0] addresses_i,
    input  word_t [     Lanes-1:0] data_i,
    output logic                   landed_o,
    output logic                   write_valid_o,
    input  logic                   write_ready_i,
    output word_t                  write_address_o,
    output logic  [  BusBytes-1:0] write_strobe_o,
    output logic  [8*BusBytes-1:0] write_data_o,
    input  logic                   write_ack_i
);

  word_t [Lanes-1:0] addresses, data;
  logic [Lanes-1:0] lanes;
  logic [2:0] size;
  logic last, sends;
  word_t unsent_q, unlanded_q;

  assign sends = write_valid_o && write_ready_i;
  assign landed_o = unsent_q == 0 && unlanded_q == 0;

  gpu_coalescer #(
      .Lanes      (Lanes),
      .BusBytes   (BusBytes),
      .PayloadBits(3 + 32 * Lanes)
  ) u_coalescer (
      .clk_i,
      .rst_ni,
      .reserve_i,
      .room_o,
      .push_i,
      .mask_i,
      .addresses_i,
      .payload_i     ({size_i, data_i}),
      .valid_o       (write_valid_o),
      .ready_i       (write_ready_i),
      .beat_address_o(write_address_o),
      .lanes_o       (lanes),
      .last_o        (last),
      .addresses_o   (addresses),
      .payload_o     ({size, data})
  );

  // Where lanes write the same byte, the highest wins.
  always_comb begin
    write_strobe_o = '0;
    write_data_o   = '0;
    if (write_valid_o) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        if (lanes[lane] && size == 1) begin
          write_strobe_o[addresses[lane]%BusBytes] = 1'b1;
          write_data_o[8*(addresses[lane]%BusBytes)+:8] = data[lane][7:0];
        end else if (lanes[lane] && size == 2) begin
          write_strobe_o[2*(addresses[lane]%BusBytes/2)+:2] = '1;
          write_data_o[16*(addresses[lane]%BusBytes/2)+:16] = data[lane][15:0];
        end else if (lanes[lane]) begin
          write_strobe_o[4*(addresses[lane]%BusBytes/4)+:4] = '1;
          write_data_o[32*(addresses[lane]%BusBytes/4)+:32] = data[lane];
        end
      end
    end
  end

  always_ff @(posedge clk_i) begin
    unsent_q   <= rst_ni ? unsent_q + 32'(reserve_i) - 32'(sends && last) : '0;
    unlanded_q <= rst_ni ? unlanded_q + 32'(sends) - 32'(write_ack_i) : '0;
  end

endmodule
