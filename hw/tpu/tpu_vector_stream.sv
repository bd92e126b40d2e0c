// The vector unit's way in from the scratchpad: widens a line to lanes, folds vectors into one, and can
// fold a vector's lanes into one lane of the result. Two register stages.
module tpu_vector_stream
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Lanes     = 16,
    parameter int unsigned LineBytes = 64
) (
    input  logic                       clk_i,
    input  fold_e                      fold_i,
    input  logic                       across_i,
    input  lane_t                      fill_i,
    // First stage.
    input  logic                       take_i,
    input  logic   [  8*LineBytes-1:0] line_i,
    input  logic   [             19:0] address_i,
    input  element_e                   element_i,
    input  logic                       splat_i,
    input  logic   [        Lanes-1:0] live_i,
    input  logic                       restart_i,
    output lane_t  [        Lanes-1:0] folded_o,
    // Second stage.
    input  logic                       pass_i,
    input  logic   [$clog2(Lanes)-1:0] lane_i,
    output lane_t  [        Lanes-1:0] stream_o
);

  function automatic lane_t combine(lane_t left, lane_t right);
    return fold_i == FoldMax ? (left > right ? left : right) : left + right;
  endfunction

  int unsigned offset;
  assign offset = 32'(address_i) % LineBytes;

  always_ff @(posedge clk_i) begin
    if (take_i) begin
      for (int lane = 0; lane < Lanes; lane++) begin
        lane_t value;
        if (element_i == ElementI32) begin
          value = line_i[32*(splat_i ? offset/4 : offset/(4*Lanes)*Lanes+lane)+:32];
        end else begin
          value = 32'(line_i[8*(splat_i ? offset : offset/Lanes*Lanes+lane)+:8]);
          if (element_i == ElementI8) value = 32'($signed(value[7:0]));
        end
        if (!live_i[lane]) value = fill_i;
        folded_o[lane] <= restart_i ? value : combine(folded_o[lane], value);
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (pass_i && across_i) begin
      lane_t tree[Lanes];
      for (int lane = 0; lane < Lanes; lane++) tree[lane] = folded_o[lane];
      for (int width = Lanes / 2; width > 0; width /= 2) begin
        for (int lane = 0; lane < width; lane++) tree[lane] = combine(tree[lane], tree[lane+width]);
      end
      stream_o[lane_i] <= tree[0];
    end else if (pass_i) begin
      stream_o <= folded_o;
    end
  end

endmodule
