// The status registers that the host reads after a run: performance counters, and the first fault with its address.
// backends/verilator/counters.py has the registers' numbers.
module status #(
    parameter int unsigned BusBytes     = 16,
    // The number of core-specific counters, at most 11.
    parameter int unsigned CoreCounters = 1
) (
    input  logic                         clk_i,
    input  logic                         rst_ni,
    input  logic                         start_i,
    input  logic                         halt_i,
    output logic                         done_o,
    // Zero is no fault.
    input  logic [             2:0]      fault_i,
    input  logic [            31:0]      fault_address_i,
    // Each cycle counts for exactly one cause.
    input  logic [             3:0]      cause_i,
    // What this cycle adds to each core-specific counter.
    input  logic [CoreCounters-1:0][7:0] increments_i,
    input  logic                         read_beat_i,
    input  logic                         write_beat_i,
    input  logic [    BusBytes-1:0]      write_strobe_i,
    input  logic [             4:0]      index_i,
    output logic [            63:0]      value_o
);

  logic running_q;
  logic [2:0] fault_q;
  logic [31:0] fault_address_q;
  logic [63:0] cycles_q, bytes_read_q, bytes_written_q, core_counters_q[CoreCounters], causes_q[16];

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      running_q       <= 1'b0;
      done_o          <= 1'b0;
      fault_q         <= '0;
      cycles_q        <= '0;
      bytes_read_q    <= '0;
      bytes_written_q <= '0;
      core_counters_q <= '{default: '0};
      causes_q        <= '{default: '0};
    end else if (running_q || start_i) begin
      running_q         <= !halt_i && fault_i == 0;
      done_o            <= halt_i || fault_i != 0;
      fault_q           <= fault_i;
      fault_address_q   <= fault_address_i;
      cycles_q          <= cycles_q + 1;
      causes_q[cause_i] <= causes_q[cause_i] + 1;
      for (int each = 0; each < CoreCounters; each++) begin
        core_counters_q[each] <= core_counters_q[each] + 64'(increments_i[each]);
      end
      if (read_beat_i) bytes_read_q <= bytes_read_q + 64'(BusBytes);
      if (write_beat_i) bytes_written_q <= bytes_written_q + 64'($countones(write_strobe_i));
    end
  end

  always_comb begin
    case (index_i)
      0:       value_o = cycles_q;
      1:       value_o = 64'(fault_q);
      2:       value_o = 64'(fault_address_q);
      3:       value_o = bytes_read_q;
      4:       value_o = bytes_written_q;
      default: value_o = index_i[4] ? causes_q[index_i[3:0]] : '0;
    endcase
    for (int each = 0; each < CoreCounters; each++) if (index_i == 5'(5 + each)) value_o = core_counters_q[each];
  end

endmodule
