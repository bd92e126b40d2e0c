// The weight-stationary systolic array, with the delays that skew its inputs and deskew its sums.
//
// Weight vector n of a tile is given n cycles after the tile's first row. Each weight then reaches its
// element just as the last row of the tile before leaves it, so a wavefront along the diagonals swaps tiles
// with no idle cycle and no second weight register. A row's sums appear 2 * Size + ArrayLatency cycles after it.
//
// In depthwise mode each column works on one channel. Its elements form `DepthwiseRows` groups, one for each row of the
// window. All the elements of a group take the same pixel at once, while the partial sums move down past them: a FIR
// filter in transposed form, whose last element weighs the latest pixel.
module tpu_array
  import tpu_isa_pkg::*;
  import tpu_pkg::*;
#(
    parameter int unsigned Size      = 16,
    parameter int unsigned SumBits   = 22,
    parameter bit          Depthwise = 1'b1
) (
    input  logic                   clk_i,
    input  logic                   enable_i,
    // A vector for each row of a depthwise window. Otherwise only the first counts.
    input  operand_t [   Size-1:0] activations_i[DepthwiseRows],
    input  logic                   depthwise_i,
    // Whether any depthwise row may be in the array.
    input  logic                   depthwise_enable_i,
    input  operand_t [   Size-1:0] weights_i,
    input  logic                   new_tile_i,
    // Weight vector n is column n of the tile, not row n.
    input  logic                   transposed_i,
    output logic     [SumBits-1:0] sums_o[Size]
);

  localparam int unsigned Taps = Size / DepthwiseRows;

  // Bit n of each flag belongs to the row that has reached diagonal n.
  logic [2*Size-3:0] new_tile_q, transposed_q, depthwise_q;
  logic [2*Size-2:0] new_tile, transposed, depthwise;
  assign depthwise  = Depthwise ? {depthwise_q, depthwise_i} : '0;
  assign new_tile   = {new_tile_q, new_tile_i};
  assign transposed = {transposed_q, transposed_i};

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      new_tile_q   <= new_tile[2*Size-3:0];
      transposed_q <= transposed[2*Size-3:0];
      depthwise_q  <= depthwise[2*Size-3:0];
    end
  end

  for (genvar lane = 0; lane < Size; lane++) begin : g_lane
    operand_t activation, weight;

    delay_line #(
        .Width (OperandBits),
        .Cycles(lane)
    ) u_activation_skew (
        .clk_i,
        .enable_i,
        .data_i(activations_i[0][lane]),
        .data_o(activation)
    );

    delay_line #(
        .Width (OperandBits),
        .Cycles(lane)
    ) u_weight_skew (
        .clk_i,
        .enable_i,
        .data_i(weights_i[lane]),
        .data_o(weight)
    );

    for (genvar group = 0; group < DepthwiseRows; group++) begin : g_group
      operand_t pixel;

      // A pixel reaches its group as the sum that it completes reaches the group's last element.
      delay_line #(
          .Width (OperandBits),
          .Cycles(Taps * (group + 1) - 1 + lane)
      ) u_pixel_skew (
          .clk_i,
          .enable_i(depthwise_enable_i),
          .data_i  (activations_i[group][lane]),
          .data_o  (pixel)
      );
    end
  end

  for (genvar row = 0; row < Size; row++) begin : g_row
    for (genvar column = 0; column < Size; column++) begin : g_column
      factor_t from_left, activation;
      logic [SumBits-1:0] from_above, sum;

      if (column == 0) begin : g_left_edge
        assign from_left = factor_t'(g_lane[row].activation);
      end else begin : g_right_of_edge
        assign from_left = g_column[column-1].activation;
      end

      if (row == 0) begin : g_top_edge
        assign from_above = '0;
      end else begin : g_below_edge
        assign from_above = g_row[row-1].g_column[column].sum;
      end

      tpu_pe #(
          .SumBits(SumBits)
      ) u_pe (
          .clk_i,
          .enable_i,
          .load_i      (new_tile[row+column]),
          .weight_i    (transposed[row+column] ? factor_t'(g_lane[row].weight) : factor_t'(g_lane[column].weight)),
          .activation_i(depthwise[row+column] ? factor_t'(g_lane[column].g_group[row/Taps].pixel) : from_left),
          .sum_i       (from_above),
          .activation_o(activation),
          .sum_o       (sum)
      );
    end

    factor_t unused_activation;
    assign unused_activation = g_column[Size-1].activation;
  end

  for (genvar column = 0; column < Size; column++) begin : g_sum
    delay_line #(
        .Width (SumBits),
        .Cycles(Size - 1 - column)
    ) u_deskew (
        .clk_i,
        .enable_i,
        .data_i(g_row[Size-1].g_column[column].sum),
        .data_o(sums_o[column])
    );
  end

endmodule
