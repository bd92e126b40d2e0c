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
    logic [Cycles*Width-1:0] stages_q;
    assign data_o = stages_q[Cycles*Width-1-:Width];
    always_ff @(posedge clk_i) if (enable_i) stages_q <= (Cycles * Width)'({stages_q, data_i});
  end

endmodule
