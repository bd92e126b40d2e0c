// What the host reads after a run: the counters, and the first fault with where it happened.
// backends/verilator/counters.py has the registers' numbers.
module status #(
    parameter int unsigned BusBytes = 16,
    // Counters of the core's own, at most 11.
    parameter int unsigned Tallies  = 1
) (
    input  logic                     clk_i,
    input  logic                     rst_ni,
    input  logic                     start_i,
    input  logic                     halt_i,
    output logic                     done_o,
    // Zero is no fault.
    input  logic [         2:0]      fault_i,
    input  logic [        31:0]      fault_place_i,
    // Each cycle counts for exactly one cause.
    input  logic [         3:0]      cause_i,
    input  logic [ Tallies-1:0][7:0] tallies_i,
    input  logic                     read_beat_i,
    input  logic                     write_beat_i,
    input  logic [BusBytes-1:0]      write_strobe_i,
    input  logic [         4:0]      index_i,
    output logic [        63:0]      value_o
);

  logic running_q;
  logic [2:0] fault_q;
  logic [31:0] fault_place_q;
  logic [63:0] cycles_q, bytes_read_q, bytes_written_q, tallies_q[Tallies], causes_q[16];

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      running_q       <= 1'b0;
      done_o          <= 1'b0;
      fault_q         <= '0;
      cycles_q        <= '0;
      bytes_read_q    <= '0;
      bytes_written_q <= '0;
      tallies_q       <= '{default: '0};
      causes_q        <= '{default: '0};
    end else if (running_q || start_i) begin
      running_q         <= !halt_i && fault_i == 0;
      done_o            <= halt_i || fault_i != 0;
      fault_q           <= fault_i;
      fault_place_q     <= fault_place_i;
      cycles_q          <= cycles_q + 1;
      causes_q[cause_i] <= causes_q[cause_i] + 1;
      for (int each = 0; each < Tallies; each++) tallies_q[each] <= tallies_q[each] + 64'(tallies_i[each]);
      if (read_beat_i) bytes_read_q <= bytes_read_q + 64'(BusBytes);
      if (write_beat_i) bytes_written_q <= bytes_written_q + 64'($countones(write_strobe_i));
    end
  end

  always_comb begin
    case (index_i)
      0:       value_o = cycles_q;
      1:       value_o = 64'(fault_q);
      2:       value_o = 64'(fault_place_q);
      3:       value_o = bytes_read_q;
      4:       value_o = bytes_written_q;
      default: value_o = index_i[4] ? causes_q[index_i[3:0]] : '0;
    endcase
    for (int each = 0; each < Tallies; each++) if (index_i == 5'(5 + each)) value_o = tallies_q[each];
  end

endmodule
