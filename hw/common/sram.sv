// A memory with one synchronous read port and one write port, as an SRAM macro has.
// A read returns a whole line in the next cycle, and the output holds until the next read.
// A write fills one column of a line, with a strobe bit for each `StrobeBytes` bytes. Addresses count bytes.
// Bytes that are written in the cycle of their read are undefined in what it returns, as in a block RAM.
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
  localparam int unsigned Strobes = ColumnBytes / StrobeBytes;
  localparam int unsigned StrobeBits = 8 * StrobeBytes;
  typedef logic [$clog2(Lines)-1:0] line_t;

  line_t write_line;
  assign write_line = line_t'(write_address_i / LineBytes);

  // Each column is a memory of its own, so that every write is to a constant slice. Synthesis takes such slices for
  // a block RAM's byte enables, but gives each bit of a slice at a variable offset an enable of its own.
  for (genvar column = 0; column < LineBytes / ColumnBytes; column++) begin : g_column
    (* no_rw_check *) logic [8*ColumnBytes-1:0] lines_q[Lines];

    always_ff @(posedge clk_i) begin
      if (read_i) read_data_o[8*ColumnBytes*column+:8*ColumnBytes] <= lines_q[line_t'(read_address_i/LineBytes)];
      if (write_i && write_address_i % LineBytes / ColumnBytes == column) begin
        for (int strobe = 0; strobe < Strobes; strobe++) begin
          if (write_strobe_i[strobe]) begin
`ifndef SYNTHESIS
            // A nonblocking write would cost the simulator a test for each strobe in every cycle. Only this process
            // sees the memory, and it reads first, so a blocking one means the same.
            // verilator lint_off BLKSEQ
            lines_q[write_line][StrobeBits*strobe+:StrobeBits] = write_data_i[StrobeBits*strobe+:StrobeBits];
            // verilator lint_on BLKSEQ
`else
            lines_q[write_line][StrobeBits*strobe+:StrobeBits] <= write_data_i[StrobeBits*strobe+:StrobeBits];
`endif
          end
        end
      end
    end
  end

endmodule
