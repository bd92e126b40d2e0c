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
  localparam logic [BusBytes-1:0] AllBytes = '1;

  // The last beat, rotated. The bytes that wrapped around belong to this beat's word.
  logic [BusBits-1:0] previous_q;

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      logic [BusBits-1:0] rotated, wrapped;
      rotated = data_i;
      for (int level = 0; level < $clog2(BusBytes); level++) begin
        if (placement_i.rotation[level]) rotated = rotated << (8 << level) | rotated >> BusBits - (8 << level);
      end
      wrapped = placement_i.whole_run ? '0 : ~({BusBits{1'b1}} << {placement_i.rotation, 3'b000});
      previous_q <= rotated;
      data_o     <= previous_q & wrapped | rotated & ~wrapped;
      address_o  <= placement_i.address;
      ends_job_o <= placement_i.ends_job;
      strobe_o   <= placement_i.is_empty ? '0 :
          AllBytes << placement_i.first_byte & ~(AllBytes << 1 << placement_i.last_byte);
    end
  end

endmodule
