// Shared memory: a bank of 32-bit words for each lane, interleaved. In a cycle each bank serves one word,
// to all the lanes that want it, so an access takes as many cycles as its busiest bank has words.
// Read data appears in the cycle after the access's last.
module gpu_shared
  import gpu_pkg::*;
#(
    parameter int unsigned Lanes = 16,
    parameter int unsigned Bytes = 16384
) (
    input  logic              clk_i,
    input  logic              access_i,
    input  logic              first_cycle_i,
    input  logic              write_i,
    input  logic  [      2:0] size_i,
    input  logic  [Lanes-1:0] mask_i,
    input  word_t [Lanes-1:0] addresses_i,
    input  word_t [Lanes-1:0] data_i,
    output logic              conflict_o,
    output word_t [Lanes-1:0] words_o
);

  typedef logic [$clog2(Lanes)-1:0] bank_t;

  logic [Lanes-1:0] pending, served, replay_q, served_q, claimed;
  word_t rows[Lanes], written[Lanes], read[Lanes];
  logic [3:0] strobes[Lanes];
  bank_t [Lanes-1:0] banks, banks_q;
  word_t [Lanes-1:0] gathered_q;

  assign pending = first_cycle_i ? mask_i : replay_q;
  assign conflict_o = access_i && served != pending;

  // The lowest lane at a bank picks its word. Where lanes write the same byte, the highest wins.
  always_comb begin
    served  = '0;
    claimed = '0;
    banks   = '0;
    rows    = '{default: '0};
    written = '{default: '0};
    strobes = '{default: '0};
    if (access_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        banks[lane] = bank_t'(addresses_i[lane] / 4);
        if (pending[lane] && (!claimed[banks[lane]] || rows[banks[lane]] == addresses_i[lane] / (4 * Lanes))) begin
          served[lane] = 1'b1;
          claimed[banks[lane]] = 1'b1;
          rows[banks[lane]] = addresses_i[lane] / (4 * Lanes);
          if (write_i && size_i == 1) begin
            written[banks[lane]][8*addresses_i[lane][1:0]+:8] = data_i[lane][7:0];
            strobes[banks[lane]][addresses_i[lane][1:0]] = 1'b1;
          end else if (write_i && size_i == 2) begin
            written[banks[lane]][16*addresses_i[lane][1]+:16] = data_i[lane][15:0];
            strobes[banks[lane]][2*addresses_i[lane][1]+:2] = '1;
          end else if (write_i) begin
            written[banks[lane]] = data_i[lane];
            strobes[banks[lane]] = '1;
          end
        end
      end
    end
  end

  for (genvar bank = 0; bank < Lanes; bank++) begin : g_bank
    sram #(
        .Bytes      (Bytes / Lanes),
        .LineBytes  (4),
        .StrobeBytes(1)
    ) u_sram (
        .clk_i,
        .read_i         (claimed[bank] && !write_i),
        .read_address_i (4 * rows[bank]),
        .read_data_o    (read[bank]),
        .write_i        (claimed[bank] && write_i),
        .write_address_i(4 * rows[bank]),
        .write_strobe_i (strobes[bank]),
        .write_data_i   (written[bank])
    );
  end

  always_comb begin
    words_o = gathered_q;
    if (served_q != 0) begin
      for (int lane = 0; lane < Lanes; lane++) if (served_q[lane]) words_o[lane] = read[banks_q[lane]];
    end
  end

  always_ff @(posedge clk_i) begin
    served_q <= served;
    replay_q <= pending & ~served;
    banks_q  <= banks;
    if (access_i && !first_cycle_i) gathered_q <= words_o;
  end

endmodule
