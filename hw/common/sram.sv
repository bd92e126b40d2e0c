// A memory with one synchronous read port and one write port, as an SRAM macro has.
// A read returns a whole line in the next cycle, and the output holds until the next read.
// A write fills one column of a line, with a strobe bit for each `StrobeBytes` bytes. Addresses count bytes.
module sram #(
    parameter int unsigned Bytes       = 1024,
    parameter int unsigned LineBytes   = 16,
    parameter int unsigned ColumnBytes = LineBytes,
    parameter int unsigned StrobeBytes = ColumnBytes
) (
    input  logic                               clk_i,
    input  logic                               read_i,
    input  logic [                       31:0] read_address_i,
    output logic [            8*LineBytes-1:0] read_data_o,
    input  logic                               write_i,
    input  logic [                       31:0] write_address_i,
    input  logic [ColumnBytes/StrobeBytes-1:0] write_strobe_i,
    input  logic [          8*ColumnBytes-1:0] write_data_i
);

  localparam int unsigned Lines = Bytes / LineBytes;
  localparam int unsigned StrobeBits = 8 * StrobeBytes;
  typedef logic [$clog2(Lines)-1:0] line_t;

  logic [8*LineBytes-1:0] lines_q[Lines];

  int unsigned column_bit;
  assign column_bit = write_address_i % LineBytes / ColumnBytes * ColumnBytes * 8;

  always_ff @(posedge clk_i) begin
    if (read_i) read_data_o <= lines_q[line_t'(read_address_i/LineBytes)];
    if (write_i) begin
      for (int strobe = 0; strobe < ColumnBytes / StrobeBytes; strobe++) begin
        if (write_strobe_i[strobe]) begin
          lines_q[line_t'(write_address_i/LineBytes)][column_bit+StrobeBits*strobe+:StrobeBits] <=
              write_data_i[StrobeBits*strobe+:StrobeBits];
        end
      end
    end
  end

endmodule
