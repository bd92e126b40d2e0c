// Carries a value past the stages of a pipeline. Each stage's register has an enable of its own.
module stage_registers #(
    parameter int unsigned Width  = 32,
    parameter int unsigned Stages = 1
) (
    input  logic              clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic [Stages-1:0] valid_i,
    input  logic [ Width-1:0] data_i,
    output logic [ Width-1:0] data_o
);

  for (genvar stage = 0; stage < Stages; stage++) begin : g_stage
    logic [Width-1:0] data_q;
    if (stage == 0) begin : g_first
      always_ff @(posedge clk_i) if (valid_i[stage]) data_q <= data_i;
    end else begin : g_later
      always_ff @(posedge clk_i) if (valid_i[stage]) data_q <= g_stage[stage-1].data_q;
    end
  end

  assign data_o = g_stage[Stages-1].data_q;

endmodule
