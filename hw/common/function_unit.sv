// exp(x), 1 / x and 1 / sqrt(x) in f32, to within two units in the last place. Ten stages.
//
// Each reduces its argument to one of up to 128 intervals, and evaluates that interval's quadratic in fixed point,
// which gives a value near [1, 2]. dialects/function_tables.py makes the tables, and defines the reduced functions.
module function_unit
  import float_pkg::*;
  import function_tables_pkg::*;
(
    input  logic            clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic      [9:0] valid_i,
    input  function_e       function_i,
    input  f32_t            value_i,
    output f32_t            result_o
);

  // ---- Unpack. The argument of exp becomes fixed point with 26 fraction bits, in ones' complement ----

  function_e function_0_q, function_1_q;
  class_t class_0_q, class_1_q;
  logic [7:0] argument_exponent_q;
  logic signed [33:0] argument_0_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      class_t kind;
      logic [32:0] magnitude;
      logic is_huge;
      kind = classify(value_i);
      is_huge = value_i.exponent > 133;
      magnitude = value_i.exponent < 102 ? '0 : {1'b1, value_i.fraction, 9'b0} >> 5'(8'd133 - value_i.exponent);
      function_0_q <= function_i;
      argument_exponent_q <= value_i.exponent;
      if (function_i == FunctionExp) begin
        argument_0_q <= kind.negative ? ~34'(magnitude) : 34'(magnitude);
        class_0_q <= '{negative: 1'b0, is_nan: kind.is_nan, is_infinite: is_huge && !kind.negative, is_zero: is_huge};
      end else begin
        argument_0_q <= 34'(value_i[23:0]);
        class_0_q <= reciprocal_class(kind);
        if (function_i == FunctionRsqrt && kind.negative && !kind.is_zero) class_0_q.is_nan <= 1'b1;
      end
    end
  end

  // ---- Find the result's exponent. For exp it is n = floor(x / ln 2), or one more where that is close ----

  wide_exponent_t exponent_q;
  logic [25:0] argument_1_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic signed [19:0] x, estimate;
      // Both have ten fraction bits. The shifts make 1.44238, and the 33 / 1024 covers all that this falls short by.
      x = 20'($signed(argument_0_q[33:16]));
      estimate = x + (x >>> 1) - (x >>> 4) + (x >>> 8) + (x >>> 10) + 20'sd1024 * 20'sd127 + 20'sd33;
      function_1_q <= function_0_q;
      class_1_q <= class_0_q;
      argument_1_q <= argument_0_q[25:0];
      case (function_0_q)
        FunctionExp:        exponent_q <= 10'(estimate >> 10);
        FunctionReciprocal: exponent_q <= 10'd253 - 10'(argument_exponent_q);
        default:            exponent_q <= (10'd380 - 10'(argument_exponent_q)) >> 1;
      endcase
    end
  end

  // ---- Reduce the argument to an interval and an offset in it. A falling function's offset counts from the right ----

  logic [8:0] address_q;
  logic [17:0] offset_2_q, offset_3_q, offset_4_q, offset_6;

  always_ff @(posedge clk_i) begin
    if (valid_i[2]) begin
      logic [24:0] reduced;
      case (function_1_q)
        // x - n ln 2, modulo 1.
        FunctionExp:
        reduced = 25'((argument_1_q + MinusLn2High[exponent_q[7:4]] + MinusLn2Low[exponent_q[3:0]]) >> 1);
        FunctionReciprocal: reduced = {argument_1_q[22:16], ~argument_1_q[15:0], 2'b0};
        default: reduced = {argument_1_q[23:17], ~argument_1_q[16:0], 1'b0};
      endcase
      address_q  <= {function_1_q, reduced[24:18]};
      offset_2_q <= reduced[17:0];
    end
  end

  // ---- Look up the coefficients. A block RAM's output is slow, so it gets a stage to itself ----

  quadratic_t quadratics[$size(Quadratics)] = Quadratics;
  quadratic_t read_q, quadratic_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) begin
      read_q     <= quadratics[address_q];
      offset_3_q <= offset_2_q;
    end
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[4]) begin
      quadratic_q <= read_q;
      offset_4_q  <= offset_3_q;
    end
  end

  // ---- Horner's rule. The slope has 24 fraction bits, and the other values 26 ----

  logic [13:0] bend_q;
  logic [19:0] linear_q, rise_q;
  logic [17:0] slope_q;
  logic [26:0] constant_7;
  logic [27:0] value_q;

  stage_registers #(.Width(18), .Stages(2)) u_offset (
      .clk_i,
      .valid_i(valid_i[6:5]),
      .data_i (offset_4_q),
      .data_o (offset_6)
  );

  stage_registers #(.Width(27), .Stages(3)) u_constant (
      .clk_i,
      .valid_i(valid_i[7:5]),
      .data_i (quadratic_q.constant),
      .data_o (constant_7)
  );

  always_ff @(posedge clk_i) begin
    if (valid_i[5]) begin
      bend_q   <= 14'((26'(quadratic_q.square) * 26'(offset_4_q[17:4])) >> 12);
      linear_q <= quadratic_q.linear;
    end
  end

  always_ff @(posedge clk_i) if (valid_i[6]) slope_q <= 18'((linear_q + 20'(bend_q)) >> 2);
  always_ff @(posedge clk_i) if (valid_i[7]) rise_q <= 20'((36'(slope_q) * 36'(offset_6)) >> 16);
  always_ff @(posedge clk_i) if (valid_i[8]) value_q <= 28'(constant_7) + 28'(rise_q);

  // ---- Normalise and round. A value passes 2 only by its error, so it is taken for 2 ----

  class_t class_8;
  wide_exponent_t exponent_8;

  stage_registers #(.Width($bits(class_t) + $bits(wide_exponent_t)), .Stages(7)) u_scale (
      .clk_i,
      .valid_i(valid_i[8:2]),
      .data_i ({class_1_q, exponent_q}),
      .data_o ({class_8, exponent_8})
  );

  always_ff @(posedge clk_i) begin
    if (valid_i[9]) begin
      logic [25:0] fraction;
      wide_exponent_t exponent;
      fraction = value_q[27] ? '0 : value_q[26] ? value_q[25:0] : value_q[25:0] << 1;
      exponent = exponent_8 + (value_q[27] ? 10'sd1 : value_q[26] ? 10'sd0 : -10'sd1);
      result_o <= rounded_f32(class_8, exponent, fraction[25:3], fraction[2], fraction[1:0] != 0);
    end
  end

endmodule
