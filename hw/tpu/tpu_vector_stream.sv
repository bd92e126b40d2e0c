// The vector unit's input stage: widens a scratchpad line to lanes, reduces vectors into one, and can
// reduce across a vector's lanes into one lane of the result. Two register stages.
module tpu_vector_stream
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned LineBytes = 64
) (
    input  logic                       clk_i,
    input  reduction_e                 reduction_i,
    input  logic                       cross_lane_i,
    input  lane_t                      fill_i,
    // First stage.
    input  logic                       valid_i,
    input  logic   [  8*LineBytes-1:0] line_i,
    input  logic   [             19:0] address_i,
    input  element_e                   element_i,
    input  logic                       splat_i,
    input  logic   [        Lanes-1:0] lane_mask_i,
    input  logic                       restart_i,
    output lane_t  [        Lanes-1:0] reduced_o,
    // Second stage.
    input  logic                       pass_i,
    input  logic   [$clog2(Lanes)-1:0] lane_i,
    output lane_t  [        Lanes-1:0] stream_o
);

  function automatic lane_t combine(lane_t left, lane_t right);
    return reduction_i == ReductionMax ? (left > right ? left : right) : left + right;
  endfunction

  int unsigned offset;
  assign offset = 32'(address_i) % LineBytes;

  always_ff @(posedge clk_i) begin
    if (valid_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        lane_t value;
        if (element_i == ElementI32) begin
          value = line_i[32*(splat_i ? offset/4 : offset/(4*Lanes)*Lanes+lane)+:32];
        end else begin
          value = 32'(line_i[8*(splat_i ? offset : offset/Lanes*Lanes+lane)+:8]);
          if (element_i == ElementI8) value = 32'($signed(value[7:0]));
        end
        if (!lane_mask_i[lane]) value = fill_i;
        reduced_o[lane] <= restart_i ? value : combine(reduced_o[lane], value);
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (pass_i && cross_lane_i) begin
      lane_t tree[Lanes];
      for (int lane = 0; lane < Lanes; lane++) tree[lane] = reduced_o[lane];
      for (int width = Lanes / 2; width > 0; width /= 2) begin
        for (int lane = 0; lane < width; lane++) tree[lane] = combine(tree[lane], tree[lane+width]);
      end
      stream_o[lane_i] <= tree[0];
    end else if (pass_i) begin
      stream_o <= reduced_o;
    end
  end

endmodule
