// What the host reads after a run: the counters, and the first fault with its instruction.
module tpu_status
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes = 16,
    parameter int unsigned Reports  = 6
) (
    input  logic                   clk_i,
    input  logic                   rst_ni,
    input  logic                   start_i,
    input  logic                   halt_i,
    output logic                   done_o,
    input  report_t                reports_i      [Reports],
    input  cause_e                 cause_i,
    input  logic                   read_beat_i,
    input  logic                   write_beat_i,
    input  logic    [BusBytes-1:0] write_strobe_i,
    input  logic    [         3:0] index_i,
    output logic    [        63:0] value_o
);

  logic running_q;
  report_t report, report_q;
  logic [63:0] cycles_q, bytes_read_q, bytes_written_q, causes_q[Causes];

  always_comb begin
    report = reports_i[0];
    for (int each = 1; each < Reports; each++) if (report.fault == FaultNone) report = reports_i[each];
  end

  always_ff @(posedge clk_i) begin
    if (!rst_ni) begin
      running_q       <= 1'b0;
      done_o          <= 1'b0;
      report_q        <= '0;
      cycles_q        <= '0;
      bytes_read_q    <= '0;
      bytes_written_q <= '0;
      causes_q        <= '{default: '0};
    end else if (running_q || start_i) begin
      running_q         <= !halt_i && report.fault == FaultNone;
      done_o            <= halt_i || report.fault != FaultNone;
      report_q          <= report;
      cycles_q          <= cycles_q + 1;
      causes_q[cause_i] <= causes_q[cause_i] + 1;
      if (read_beat_i) bytes_read_q <= bytes_read_q + 64'(BusBytes);
      if (write_beat_i) bytes_written_q <= bytes_written_q + 64'($countones(write_strobe_i));
    end
  end

  always_comb begin
    case (index_i)
      StatusCycles:       value_o = cycles_q;
      StatusBytesRead:    value_o = bytes_read_q;
      StatusBytesWritten: value_o = bytes_written_q;
      StatusFault:        value_o = 64'(report_q.fault);
      StatusFaultWord:    value_o = 64'(report_q.word);
      default:            value_o = index_i >= StatusCauses ? causes_q[3'(index_i-StatusCauses)] : '0;
    endcase
  end

endmodule
