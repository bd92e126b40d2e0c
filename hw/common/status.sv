// The status registers that the host reads after a run: performance counters, and the first fault with its address.
// The counters have 48 bits, restart with each run, and are final from the cycle after the core is done.
// backends/verilator/counters.py has the registers' numbers.
module status #(
    parameter int unsigned BusBytes     = 16,
    // At most 16.
    parameter int unsigned Causes       = 16,
    // The number of core-specific counters, at most 11.
    parameter int unsigned CoreCounters = 1
) (
    input  logic                         clk_i,
    input  logic                         rst_ni,
    input  logic                         starts_i,
    input  logic                         busy_i,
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

  typedef logic [47:0] count_t;

  // The events come from all over the core, so they are registered before they are counted.
  logic counts_q, read_beat_q;
  logic [3:0] cause_q;
  logic [CoreCounters-1:0][7:0] increments_q;
  logic [$clog2(BusBytes):0] written_q;

  always_ff @(posedge clk_i) begin
    counts_q     <= rst_ni && (starts_i || busy_i);
    cause_q      <= cause_i;
    increments_q <= increments_i;
    read_beat_q  <= read_beat_i;
    written_q    <= write_beat_i ? $bits(written_q)'($countones(write_strobe_i)) : '0;
  end

  count_t cycles_q, bytes_read_q, bytes_written_q, core_counters_q[CoreCounters], causes_q[Causes];

  always_ff @(posedge clk_i) begin
    if (!rst_ni || starts_i) begin
      cycles_q        <= '0;
      bytes_read_q    <= '0;
      bytes_written_q <= '0;
      core_counters_q <= '{default: '0};
      causes_q        <= '{default: '0};
    end else if (counts_q) begin
      cycles_q        <= cycles_q + 1'b1;
      bytes_written_q <= bytes_written_q + count_t'(written_q);
      if (read_beat_q) bytes_read_q <= bytes_read_q + count_t'(BusBytes);
      for (int each = 0; each < Causes; each++) if (cause_q == 4'(each)) causes_q[each] <= causes_q[each] + 1'b1;
      for (int each = 0; each < CoreCounters; each++) begin
        core_counters_q[each] <= core_counters_q[each] + count_t'(increments_q[each]);
      end
    end
  end

  always_comb begin
    case (index_i)
      0:       value_o = 64'(cycles_q);
      1:       value_o = 64'(fault_i);
      2:       value_o = 64'(fault_address_i);
      3:       value_o = 64'(bytes_read_q);
      4:       value_o = 64'(bytes_written_q);
      default: value_o = '0;
    endcase
    for (int each = 0; each < CoreCounters; each++) if (index_i == 5'(5 + each)) value_o = 64'(core_counters_q[each]);
    for (int each = 0; each < Causes; each++) if (index_i == 5'(16 + each)) value_o = 64'(causes_q[each]);
  end

  always_ff @(posedge clk_i) if (rst_ni && busy_i) cause_is_counted : assert (32'(cause_i) < Causes);

endmodule
