// The scratchpad's banks, the two accumulator banks, and the pipelined crossbar between them and the units.
//
//   request -> decoded request -> SRAM -> the bank's line register -> the port's line register
//
// A bank has one read port and one write port. The program's waits keep their users apart, and `conflict_o` says when
// they did not. Reads and writes take equally long to reach the SRAM, so a read sees every write of an earlier cycle.
//
// A scratchpad bank is an SRAM for each column of `Lanes` bytes. The activation port addresses each column by itself,
// and so can gather vectors from several lines in one cycle.
module tpu_memories
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter  int unsigned Lanes            = 16,
    parameter  int unsigned VectorPorts      = 3,
    parameter  int unsigned LineBytes        = 64,
    parameter  int unsigned BusBytes         = 16,
    parameter  int unsigned BankBytes        = 32768,
    parameter  int unsigned AccumulatorBytes = 32768,
    localparam int unsigned Columns          = LineBytes / Lanes
) (
    input  logic                                       clk_i,
    input  logic                                       rst_ni,
    output logic                                       conflict_o,
    // These reads return a line after `ReadLatency` cycles, and hold it. Only the vector unit's reach the accumulators,
    // whose rows repeat across a wider line.
    input  access_t [    Columns-1:0]                  lhs_reads_i,
    output logic    [8*LineBytes-1:0]                  lhs_line_o,
    input  access_t                                    rhs_read_i,
    output logic    [8*LineBytes-1:0]                  rhs_line_o,
    input  access_t                                    store_read_i,
    output logic    [8*LineBytes-1:0]                  store_line_o,
    input  access_t [VectorPorts-1:0]                  vector_reads_i,
    output logic    [VectorPorts-1:0][8*LineBytes-1:0] vector_lines_o,
    // The matrix unit's read of the accumulators has no register of its own, and is a cycle shorter.
    input  access_t                                    sums_read_i,
    output logic    [   32*Lanes-1:0]                  sums_o,
    input  access_t                                    sums_write_i,
    input  logic    [   32*Lanes-1:0]                  sums_i,
    // A beat, with a strobe for each byte.
    input  access_t                                    load_write_i,
    input  logic    [   BusBytes-1:0]                  load_strobe_i,
    input  logic    [ 8*BusBytes-1:0]                  load_data_i,
    // A vector of 32-bit lanes, with a strobe for each quarter.
    input  access_t                                    vector_write_i,
    input  logic    [            3:0]                  vector_strobe_i,
    input  logic    [   32*Lanes-1:0]                  vector_data_i
);

  localparam int unsigned Banks = ScratchpadBanks + 2;
  localparam int unsigned HalfBytes = AccumulatorBytes / 2;
  localparam int unsigned RowBytes = 4 * Lanes;
  localparam int unsigned ColumnBits = 8 * Lanes;
  localparam int unsigned BankLines = BankBytes / LineBytes;
  localparam int unsigned HalfRows = HalfBytes / RowBytes;
  // The readers of whole lines, after the vector unit's.
  localparam int unsigned Rhs = VectorPorts, Store = Rhs + 1, Sums = Store + 1, Readers = Sums + 1;

  typedef logic [8*LineBytes-1:0] line_t;
  typedef logic [$clog2(BankLines > HalfRows ? BankLines : HalfRows)-1:0] row_t;
  typedef logic [Banks-1:0] bank_set_t;

  localparam bank_set_t Scratchpad = bank_set_t'({ScratchpadBanks{1'b1}}), Accumulators = ~Scratchpad;

  // A decoded request. `banks` has one bit set, or none if the port is idle or the address is outside its reach.
  typedef struct packed {
    bank_set_t banks;
    row_t      row;
  } request_t;

  function automatic request_t decode(access_t access, bank_set_t reach);
    if (reach == Accumulators || (reach != Scratchpad && access.bank == BankAccumulator)) begin
      decode.banks = bank_set_t'(access.valid) << ScratchpadBanks + 32'(32'(access.address) >= HalfBytes);
      decode.row   = row_t'(32'(access.address) / RowBytes % HalfRows);
    end else begin
      decode.banks = bank_set_t'(access.valid) << access.bank << 32'(access.address) / LineBytes / BankLines & Scratchpad;
      decode.row   = row_t'(32'(access.address) / LineBytes % BankLines);
    end
  endfunction

  // ---- Decode ----

  access_t [Readers-1:0] reads;
  assign reads = {sums_read_i, store_read_i, rhs_read_i, vector_reads_i};

  request_t line_requests[Readers], column_requests[Columns], load_q, vector_q, sums_q;
  logic [LineBytes-1:0] load_strobe_q;
  logic [Columns-1:0] vector_strobe_q;
  line_t load_data_q;
  logic [32*Lanes-1:0] vector_data_q, sums_data_q;

  always_ff @(posedge clk_i) begin
    {load_q.banks, vector_q.banks, sums_q.banks} <= '0;
    if (load_write_i.valid) begin
      load_strobe_q <= LineBytes'(load_strobe_i) << 32'(load_write_i.address) % LineBytes / BusBytes * BusBytes;
      load_data_q   <= {LineBytes / BusBytes{load_data_i}};
      if (rst_ni) load_q <= decode(load_write_i, Scratchpad);
    end
    if (vector_write_i.valid) begin
      vector_strobe_q <= Columns'(vector_strobe_i) << 32'(vector_write_i.address) % LineBytes / RowBytes * 4;
      vector_data_q   <= vector_data_i;
      if (rst_ni) vector_q <= decode(vector_write_i, '1);
    end
    if (sums_write_i.valid) begin
      sums_data_q <= sums_i;
      if (rst_ni) sums_q <= decode(sums_write_i, Accumulators);
    end
  end

  // ---- Banks ----

  line_t [Banks-1:0] bank_line_q;
  bank_set_t requested, read_q;

  always_comb begin
    requested = '0;
    for (int reader = 0; reader < Readers; reader++) requested |= line_requests[reader].banks;
  end

  for (genvar bank = 0; bank < Banks; bank++) begin : g_bank
    row_t row;
    logic read;
    line_t data;

    always_comb begin
      read = requested[bank];
      row  = '0;
      if (read) begin
        for (int reader = 0; reader < Readers; reader++) begin
          if (line_requests[reader].banks[bank]) row |= line_requests[reader].row;
        end
      end
    end

    if (bank < ScratchpadBanks) begin : g_scratchpad
      for (genvar column = 0; column < Columns; column++) begin : g_column
        logic gathers, loads;
        assign gathers = column_requests[column].banks[bank];
        assign loads   = load_q.banks[bank];

        sram #(
            .Bytes      (BankBytes / Columns),
            .LineBytes  (Lanes),
            .StrobeBytes(1)
        ) u_sram (
            .clk_i,
            .read_i         (read || gathers),
            .read_address_i (Lanes * (gathers ? 32'(column_requests[column].row) : 32'(row))),
            .read_data_o    (data[ColumnBits*column+:ColumnBits]),
            .write_i        (loads ? load_strobe_q[Lanes*column+:Lanes] != 0 :
                                     vector_q.banks[bank] && vector_strobe_q[column]),
            .write_address_i(Lanes * (loads ? 32'(load_q.row) : 32'(vector_q.row))),
            .write_strobe_i (loads ? load_strobe_q[Lanes*column+:Lanes] : '1),
            .write_data_i   (loads ? load_data_q[ColumnBits*column+:ColumnBits] :
                                     vector_data_q[ColumnBits*(column%4)+:ColumnBits])
        );
      end
    end else begin : g_accumulators
      logic sums;
      logic [3:0] quarters;
      logic [32*Lanes-1:0] row_data;

      assign sums = sums_q.banks[bank];
      assign data = {LineBytes / RowBytes{row_data}};

      always_comb begin
        quarters = '0;
        for (int column = 0; column < Columns; column++) quarters[column%4] |= vector_strobe_q[column];
      end

      sram #(
          .Bytes      (HalfBytes),
          .LineBytes  (RowBytes),
          .StrobeBytes(Lanes)
      ) u_sram (
          .clk_i,
          .read_i         (read),
          .read_address_i (RowBytes * 32'(row)),
          .read_data_o    (row_data),
          .write_i        (sums || vector_q.banks[bank]),
          .write_address_i(RowBytes * (sums ? 32'(sums_q.row) : 32'(vector_q.row))),
          .write_strobe_i (sums ? '1 : quarters),
          .write_data_i   (sums ? sums_data_q : vector_data_q)
      );
    end

    always_ff @(posedge clk_i) if (read_q[bank]) bank_line_q[bank] <= data;
  end

  always_ff @(posedge clk_i) begin
    bank_set_t taken, twice;
    taken = '0;
    twice = vector_q.banks & (load_q.banks | sums_q.banks);
    for (int column = 0; column < Columns; column++) taken |= column_requests[column].banks;
    for (int reader = 0; reader < Readers; reader++) begin
      twice |= taken & line_requests[reader].banks;
      taken |= line_requests[reader].banks;
    end
    read_q     <= taken;
    conflict_o <= rst_ni && twice != 0;
  end

  // ---- Read ports ----

  // A port for each reader of whole lines, and then one for each column of the activations.
  for (genvar port = 0; port < Readers + Columns; port++) begin : g_port
    localparam bank_set_t Reach = port < VectorPorts ? '1 : port == Sums ? Accumulators : Scratchpad;

    access_t access;
    request_t request_q;
    // The request as it passes the SRAM and the bank's register.
    bank_set_t at_sram_q, at_register_q;

    always_ff @(posedge clk_i) begin
      at_register_q   <= at_sram_q;
      at_sram_q       <= request_q.banks & Reach;
      request_q.banks <= '0;
      if (rst_ni && access.valid) request_q <= decode(access, Reach);
    end

    if (port < Readers) begin : g_line
      assign access = reads[port];
      assign line_requests[port] = request_q;
    end else begin : g_column
      assign access = lhs_reads_i[port-Readers];
      assign column_requests[port-Readers] = request_q;
    end

    if (port == Sums) begin : g_sums
      assign sums_o = at_register_q[Banks-1] ? bank_line_q[Banks-1][32*Lanes-1:0] : bank_line_q[Banks-2][32*Lanes-1:0];
    end else begin : g_register
      localparam int unsigned Low = port < Readers ? 0 : ColumnBits * (port - Readers);
      localparam int unsigned Bits = port < Readers ? 8 * LineBytes : ColumnBits;
      logic [Bits-1:0] data_q;

      always_ff @(posedge clk_i) begin
        if (at_register_q != 0) begin
          logic [Bits-1:0] selected;
          selected = '0;
          for (int bank = 0; bank < Banks; bank++) if (at_register_q[bank]) selected |= bank_line_q[bank][Low+:Bits];
          data_q <= selected;
        end
      end

      if (port >= Readers) begin : g_lhs
        assign lhs_line_o[Low+:Bits] = data_q;
      end else if (port == Rhs) begin : g_rhs
        assign rhs_line_o = data_q;
      end else if (port == Store) begin : g_store
        assign store_line_o = data_q;
      end else begin : g_vector
        assign vector_lines_o[port] = data_q;
      end
    end

    always_ff @(posedge clk_i) begin
      if (rst_ni && $past(rst_ni, 2) && at_register_q != 0) assert ($past(access.valid, ReadLatency - 1));
    end
  end

endmodule
