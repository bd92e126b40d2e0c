// Delays a value by a fixed number of enabled cycles, which may be zero.
module delay_line #(
    parameter int unsigned Width  = 8,
    parameter int unsigned Cycles = 1
) (
    input  logic             clk_i,
    input  logic             enable_i,
    input  logic [Width-1:0] data_i,
    output logic [Width-1:0] data_o
);

  if (Cycles == 0) begin : g_wire
    logic unused_clock;
    assign unused_clock = clk_i ^ enable_i;
    assign data_o = data_i;
  end else begin : g_registers
    // Each stage is a register of its own. The simulator would copy one long register twice a cycle, enabled or not.
    for (genvar stage = 0; stage < Cycles; stage++) begin : g_stage
      logic [Width-1:0] data_q;

      if (stage == 0) begin : g_first
        always_ff @(posedge clk_i) if (enable_i) data_q <= data_i;
      end else begin : g_later
        always_ff @(posedge clk_i) if (enable_i) data_q <= g_stage[stage-1].data_q;
      end
    end

    assign data_o = g_stage[Cycles-1].data_q;
  end

endmodule
