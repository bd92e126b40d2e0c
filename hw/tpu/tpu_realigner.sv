// Shifts the beats of a run from the source's alignment to the target's. One register stage.
module tpu_realigner
  import tpu_pkg::*;
#(
    parameter int unsigned BusBytes = 16
) (
    input  logic                        clk_i,
    input  logic                        valid_i,
    input  placement_t                  placement_i,
    input  logic       [8*BusBytes-1:0] data_i,
    output logic       [          31:0] address_o,
    output logic       [  BusBytes-1:0] strobe_o,
    output logic       [8*BusBytes-1:0] data_o,
    output logic                        ends_job_o
);

  localparam int unsigned BusBits = 8 * BusBytes;

  logic [BusBits-1:0] previous_q;

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      previous_q <= data_i;
      address_o <= placement_i.address;
      ends_job_o <= placement_i.ends_job;
      strobe_o <= ({BusBytes{1'b1}} << placement_i.first_byte) & ~({BusBytes{1'b1}} << placement_i.end_byte);
      data_o <= BusBits'({data_i, placement_i.whole_run ? data_i : previous_q} >> (BusBits - 8 * placement_i.rotation));
    end
  end

endmodule
