// Converts an i32, or the f16 or bf16 in a word's low half, to f32. Subnormals keep their values. Three stages.
module float_widener
  import float_pkg::*;
(
    input  logic           clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic    [ 2:0] valid_i,
    input  number_e        from_i,
    input  logic    [31:0] value_i,
    output f32_t           result_o
);

  // Each exponent is the result's if the leading one is at bit 31.
  logic negative_0_q, negative_1_q;
  logic [7:0] exponent_0_q, exponent_1_q;
  logic [31:0] magnitude_0_q, magnitude_1_q;

  // Unpack.
  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      negative_0_q <= from_i == NumberI32 ? value_i[31] : value_i[15];
      case (from_i)
        NumberF16: begin
          exponent_0_q  <= &value_i[14:10] ? 8'd255 : value_i[14:10] == 0 ? 8'd113 : 8'(value_i[14:10]) + 8'd112;
          magnitude_0_q <= {value_i[14:10] != 0, value_i[9:0], 21'b0};
        end
        NumberBf16: begin
          exponent_0_q  <= value_i[14:7];
          magnitude_0_q <= {1'b1, value_i[6:0], 24'b0};
        end
        default: begin
          exponent_0_q  <= 8'd158;
          magnitude_0_q <= (value_i ^ {32{value_i[31]}}) + 32'(value_i[31]);
        end
      endcase
    end
  end

  // Normalise by nibbles.
  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic [2:0] nibbles;
      nibbles = '1;
      for (int nibble = 1; nibble < 8; nibble++) if (magnitude_0_q[4*nibble+:4] != 0) nibbles = 3'(7 - nibble);
      negative_1_q  <= negative_0_q;
      exponent_1_q  <= magnitude_0_q == 0 ? 8'd3 : exponent_0_q - 8'({nibbles, 2'b0});
      magnitude_1_q <= magnitude_0_q << {nibbles, 2'b0};
    end
  end

  // Normalise by bits, and round. A zero shifts by three, which leaves an exponent of zero.
  always_ff @(posedge clk_i) begin
    if (valid_i[2]) begin
      logic [1:0] zeros;
      logic [30:0] fraction;
      zeros = magnitude_1_q[31] ? 2'd0 : magnitude_1_q[30] ? 2'd1 : magnitude_1_q[29] ? 2'd2 : 2'd3;
      fraction = magnitude_1_q[30:0] << zeros;
      result_o <= {
        negative_1_q,
        {exponent_1_q - 8'(zeros), fraction[30:8]} + 31'(fraction[7] && (fraction[6:0] != 0 || fraction[8]))
      };
    end
  end

endmodule
