// Two banks of 32-bit sums. The matrix unit fills one while the vector unit drains the other;
// the program's waits keep them apart, and `conflict_o` says when they did not.
module tpu_accumulators #(
    parameter int unsigned Lanes = 16,
    parameter int unsigned Bytes = 32768
) (
    input  logic                clk_i,
    output logic                conflict_o,
    input  logic                matrix_read_i,
    input  logic [        19:0] matrix_read_address_i,
    output logic [32*Lanes-1:0] matrix_read_data_o,
    input  logic                matrix_write_i,
    input  logic [        19:0] matrix_write_address_i,
    input  logic [32*Lanes-1:0] matrix_write_data_i,
    input  logic                vector_read_i,
    input  logic [        19:0] vector_read_address_i,
    output logic [32*Lanes-1:0] vector_read_data_o,
    input  logic                vector_write_i,
    input  logic [        19:0] vector_write_address_i,
    input  logic [32*Lanes-1:0] vector_write_data_i
);

  localparam int unsigned BankBytes = Bytes / 2;

  function automatic logic bank_of(logic [19:0] address);
    return 32'(address) >= BankBytes;
  endfunction

  logic matrix_bank_q, vector_bank_q;

  always_ff @(posedge clk_i) begin
    matrix_bank_q <= bank_of(matrix_read_address_i);
    vector_bank_q <= bank_of(vector_read_address_i);
  end

  for (genvar bank = 0; bank < 2; bank++) begin : g_bank
    logic matrix_reads, matrix_writes, vector_reads, vector_writes, conflict;
    logic [19:0] read_address, write_address;
    logic [32*Lanes-1:0] read_data;

    assign matrix_reads = matrix_read_i && bank_of(matrix_read_address_i) == 1'(bank);
    assign matrix_writes = matrix_write_i && bank_of(matrix_write_address_i) == 1'(bank);
    assign vector_reads = vector_read_i && bank_of(vector_read_address_i) == 1'(bank);
    assign vector_writes = vector_write_i && bank_of(vector_write_address_i) == 1'(bank);
    assign read_address = matrix_reads ? matrix_read_address_i : vector_read_address_i;
    assign write_address = matrix_writes ? matrix_write_address_i : vector_write_address_i;
    assign conflict = (matrix_reads && vector_reads) || (matrix_writes && vector_writes);

    sram #(
        .Bytes    (BankBytes),
        .LineBytes(4 * Lanes)
    ) u_sram (
        .clk_i,
        .read_i         (matrix_reads || vector_reads),
        .read_address_i (32'(read_address) - bank * BankBytes),
        .read_data_o    (read_data),
        .write_i        (matrix_writes || vector_writes),
        .write_address_i(32'(write_address) - bank * BankBytes),
        .write_strobe_i (1'b1),
        .write_data_i   (matrix_writes ? matrix_write_data_i : vector_write_data_i)
    );
  end

  assign matrix_read_data_o = matrix_bank_q ? g_bank[1].read_data : g_bank[0].read_data;
  assign vector_read_data_o = vector_bank_q ? g_bank[1].read_data : g_bank[0].read_data;

  // Adding to a row in the cycle after the last addition to it would read a stale sum: there is no forwarding.
  logic stale_read;
  assign stale_read = matrix_read_i && matrix_write_i && matrix_read_address_i == matrix_write_address_i;
  assign conflict_o = g_bank[0].conflict || g_bank[1].conflict || stale_read;

endmodule
