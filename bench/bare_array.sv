// The yardstick for simulation speed: a 16 x 16 array of 8-bit multipliers and nothing around it.
module bare_array (
    input  logic         clk_i,
    input  logic         load_i,
    input  logic [127:0] activations_i,
    input  logic [127:0] weights_i,
    output logic [511:0] sums_o
);

  for (genvar row = 0; row < 16; row++) begin : g_row
    for (genvar column = 0; column < 16; column++) begin : g_column
      logic signed [7:0] from_left, weight_above, activation_q, weight_q;
      logic signed [31:0] sum_above, sum_q;

      if (column == 0) begin : g_left_edge
        assign from_left = activations_i[8*row+:8];
      end else begin : g_right_of_edge
        assign from_left = g_column[column-1].activation_q;
      end

      if (row == 0) begin : g_top_edge
        assign {weight_above, sum_above} = {weights_i[8*column+:8], 32'd0};
      end else begin : g_below_edge
        assign weight_above = g_row[row-1].g_column[column].weight_q;
        assign sum_above    = g_row[row-1].g_column[column].sum_q;
      end

      always_ff @(posedge clk_i) begin
        if (load_i) weight_q <= weight_above;
        activation_q <= from_left;
        sum_q <= sum_above + from_left * weight_q;
      end

      if (row == 15) begin : g_bottom_edge
        assign sums_o[32*column+:32] = sum_q;
      end
    end
  end

endmodule
