// The vector unit's last two stages: looks each lane's low byte up in the table, and narrows the lanes for writing.
// Every lane has its own copy of the table, as a memory has one read port. They are filled together, a word a cycle.
module tpu_vector_write
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes = 16
) (
    input  logic                    clk_i,
    input  logic                    rst_ni,
    input  access_t                 write_i,
    input  element_e                element_i,
    input  lookup_e                 lookup_i,
    input  logic     [32*Lanes-1:0] data_i,
    output access_t                 write_o,
    output logic     [         3:0] strobe_o,
    output logic     [32*Lanes-1:0] data_o
);

  logic looks_up, fills;
  logic [31:0] entries[Lanes];

  assign looks_up = write_i.valid && lookup_i inside {LookupI8, LookupU8};
  assign fills = write_i.valid && lookup_i == LookupFill;

  for (genvar lane = 0; lane < Lanes; lane++) begin : g_lane
    sram #(
        .Bytes    (TableBytes),
        .LineBytes(4)
    ) u_table (
        .clk_i,
        .read_i         (looks_up),
        .read_address_i (32'(data_i[32*lane+:8])),
        .read_data_o    (entries[lane]),
        .write_i        (fills),
        .write_address_i(32'(write_i.address)),
        .write_strobe_i (1'b1),
        .write_data_i   (data_i[31:0])
    );
  end

  access_t write_q;
  element_e element_q;
  lookup_e lookup_q;
  logic [32*Lanes-1:0] data_q;

  always_ff @(posedge clk_i) begin
    write_q <= '{valid: rst_ni && write_i.valid && !fills, bank: write_i.bank, address: write_i.address};
    write_o <= '{valid: rst_ni && write_q.valid, bank: write_q.bank, address: write_q.address};
    if (write_i.valid) begin
      element_q <= element_i;
      lookup_q  <= lookup_i;
      data_q    <= data_i;
    end
  end

  logic [Lanes-1:0][31:0] words_q;
  logic halves_q, bytes_q;

  always_ff @(posedge clk_i) begin
    halves_q <= write_q.valid && element_q == ElementHalf;
    bytes_q  <= write_q.valid && element_q inside {ElementI8, ElementU8};
    if (write_q.valid) begin
      logic [1:0] quarter;
      for (int lane = 0; lane < Lanes; lane++) begin
        logic [31:0] value;
        logic [7:0] entry;
        value = data_q[32*lane+:32];
        entry = entries[lane][8*value[1:0]+:8];
        words_q[lane] <= lookup_q == LookupNone ? value : {{24{entry[7] && lookup_q == LookupI8}}, entry};
      end
      quarter = write_q.address[$clog2(Lanes)+:2];
      strobe_o <= (element_q == ElementWord ? 4'b1111 : element_q == ElementHalf ? 4'b0011 : 4'b0001) << quarter;
    end
  end

  // A narrow vector is repeated across the port, and the strobes pick the copy at its address. This follows the
  // register, as a block RAM's output is too late for it.
  always_comb begin
    data_o = words_q;
    if (halves_q) begin
      for (int word = 0; word < Lanes; word++)
        data_o[32*word+:32] = {words_q[2*word%Lanes+1][15:0], words_q[2*word%Lanes][15:0]};
    end
    if (bytes_q) begin
      for (int word = 0; word < Lanes; word++) begin
        data_o[32*word+:32] = {
          words_q[4*word%Lanes+3][7:0],
          words_q[4*word%Lanes+2][7:0],
          words_q[4*word%Lanes+1][7:0],
          words_q[4*word%Lanes][7:0]
        };
      end
    end
  end

endmodule
