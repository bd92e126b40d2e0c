// The sequencer's counters. One is read in each cycle, and if it steps, it is written in the next.
module tpu_loop_counters
  import tpu_isa_pkg::*;
(
    input  logic                        clk_i,
    input  logic                        rst_ni,
    input  logic [$clog2(Counters)-1:0] counter_i,
    input  logic                        step_i,
    input  logic [                31:0] modulus_i,
    // In the next cycle: the counter's value before any step, and whether the step takes it back to zero.
    output logic [                31:0] value_o,
    output logic                        wraps_o
);

  // A flag says whether a counter is zero, so that the values need no reset and fit a register file.
  logic [31:0] values_q[Counters];
  logic [Counters-1:0] nonzero_q;
  logic [$clog2(Counters)-1:0] counter_q;
  logic signed [32:0] last_q;
  logic step_q;

  assign wraps_o = $signed(33'(value_o)) >= last_q;

  always_ff @(posedge clk_i) begin
    step_q    <= rst_ni && step_i;
    counter_q <= counter_i;
    if (step_i) last_q <= 33'(modulus_i) - 1'b1;
    if (step_q && counter_q == counter_i) value_o <= wraps_o ? '0 : value_o + 1;
    else value_o <= nonzero_q[counter_i] ? values_q[counter_i] : '0;
    if (step_q) begin
      values_q[counter_q]  <= value_o + 1;
      nonzero_q[counter_q] <= !wraps_o;
    end
    if (!rst_ni) nonzero_q <= '0;
  end

endmodule
