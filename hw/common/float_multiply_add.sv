// The fused multiply-add a * b + c in f32, rounded once. Seven stages.
//
// The terms meet in a 75-bit field. The product is at bits 48 to 1. The addend starts at bits 74 to 51 and is shifted
// right, and what it loses sets bit 0, the sticky bit. An addend that belongs further left stays where it starts, since
// the product is already less than a quarter of its last place there, and cannot change it.
module float_multiply_add
  import float_pkg::*;
(
    input  logic       clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic [6:0] valid_i,
    input  f32_t       a_i,
    input  f32_t       b_i,
    input  f32_t       c_i,
    output f32_t       result_o
);

  localparam int unsigned FieldBits = 75;

  // What a sum carries beside its magnitude. The exponent is that of the magnitude's top bit, and the sign of a finite
  // sum starts as the product's.
  typedef struct packed {
    class_t         kind;
    wide_exponent_t exponent;
  } scale_t;

  // ---- Multiply the halves, and compare the exponents ----

  class_t product_class_q, addend_class_q;
  wide_exponent_t product_exponent_q, distance_q;
  logic [7:0] addend_exponent_q;
  logic [23:0] addend_q;
  partial_products_t parts_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      product_class_q <= product_class(classify(a_i), classify(b_i));
      addend_class_q <= classify(c_i);
      product_exponent_q <= 10'(a_i.exponent) + (10'(b_i.exponent) - 10'd100);
      distance_q <= 10'(a_i.exponent) + (10'(b_i.exponent) - 10'd100 - 10'(c_i.exponent));
      addend_exponent_q <= c_i.exponent;
      addend_q <= c_i.exponent == 0 ? '0 : {1'b1, c_i.fraction};
      parts_q <= partial_products({9'b1, a_i.fraction}, {9'b1, b_i.fraction});
    end
  end

  // ---- Finish the product, and align the addend ----

  scale_t aligned_scale_q;
  logic subtracts_1_q, subtracts_2_q;
  logic [47:0] product_q;
  logic [FieldBits-1:0] aligned_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic subtracts, addend_leads;
      logic [6:0] distance;
      logic [23:0] lost;
      subtracts = product_class_q.negative != addend_class_q.negative;
      // The significands of a product that is zero are not, so it too goes where it cannot change the addend.
      addend_leads = product_class_q.is_zero || (distance_q < 0 && !addend_class_q.is_zero);
      distance = addend_leads ? '0 : distance_q[8:7] != 0 ? '1 : distance_q[6:0];
      lost = addend_q & ~24'({74{1'b1}} << distance >> 50);
      subtracts_1_q <= subtracts;
      product_q <= product_of(parts_q);
      aligned_q <= {{addend_q, 50'b0} >> distance, lost != 0};
      aligned_scale_q.exponent <= addend_leads ? 10'(addend_exponent_q) : product_exponent_q;
      aligned_scale_q.kind <= '{
          negative: product_class_q.is_infinite ? product_class_q.negative :
              addend_class_q.is_infinite ? addend_class_q.negative :
              product_class_q.negative && !(product_class_q.is_zero && addend_class_q.is_zero && subtracts),
          is_nan: product_class_q.is_nan || addend_class_q.is_nan ||
              (product_class_q.is_infinite && addend_class_q.is_infinite && subtracts),
          is_infinite: product_class_q.is_infinite || addend_class_q.is_infinite,
          is_zero: product_class_q.is_zero && addend_class_q.is_zero
      };
    end
  end

  // ---- Add. A difference is in ones' complement, so one less than the true one ----

  scale_t sum_scale_q;
  logic [FieldBits:0] sum_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[2]) begin
      sum_scale_q   <= aligned_scale_q;
      subtracts_2_q <= subtracts_1_q;
      sum_q         <= 76'({product_q, 1'b0}) + (subtracts_1_q ? ~76'(aligned_q) : 76'(aligned_q));
    end
  end

  // ---- Take the magnitude ----

  scale_t magnitude_scale_q;
  logic [FieldBits-1:0] magnitude_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[3]) begin
      logic is_negative;
      is_negative = sum_q[FieldBits];
      magnitude_scale_q <= sum_scale_q;
      if (!sum_scale_q.kind.is_infinite && !sum_scale_q.kind.is_zero)
        magnitude_scale_q.kind.negative <= sum_scale_q.kind.negative != is_negative;
      // A difference is positive only if the addend lies under the product, so this carry stops at the product's top.
      magnitude_q <= is_negative ? ~sum_q[FieldBits-1:0] : {sum_q[FieldBits-1:49], sum_q[48:0] + 49'(subtracts_2_q)};
    end
  end

  // ---- Normalise by groups of 16 bits. The lowest bit of what is kept is sticky ----

  scale_t coarse_scale_q;
  logic [40:0] coarse_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[4]) begin
      logic [2:0] groups;
      logic [FieldBits-1:0] shifted;
      groups = 3'd4;
      for (int group = 3; group >= 0; group--) if (magnitude_q[FieldBits-1-16*group-:16] != 0) groups = 3'(group);
      shifted = groups[2] ? magnitude_q << 64 : magnitude_q << {groups[1:0], 4'b0};
      coarse_scale_q <= '{kind: magnitude_scale_q.kind, exponent: magnitude_scale_q.exponent - 10'({groups, 4'b0})};
      coarse_q <= {shifted[FieldBits-1-:40], shifted[FieldBits-41:0] != 0};
    end
  end

  // ---- Normalise by bits ----

  scale_t fine_scale_q;
  logic [23:0] fraction_and_round_q;
  logic sticky_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[5]) begin
      logic [3:0] zeros;
      logic [39:0] shifted;
      zeros = '1;
      for (int position = 14; position >= 0; position--) if (coarse_q[40-position]) zeros = 4'(position);
      shifted = coarse_q[39:0] << zeros;
      fine_scale_q <= '{kind: coarse_scale_q.kind, exponent: coarse_scale_q.exponent - 10'(zeros)};
      // Terms that cancel give +0.
      if (coarse_q[40:25] == 0 && !coarse_scale_q.kind.is_infinite && !coarse_scale_q.kind.is_zero) begin
        fine_scale_q.kind.is_zero  <= 1'b1;
        fine_scale_q.kind.negative <= 1'b0;
      end
      fraction_and_round_q <= shifted[39:16];
      sticky_q <= shifted[15:0] != 0;
    end
  end

  // ---- Round ----

  always_ff @(posedge clk_i) begin
    if (valid_i[6])
      result_o <= rounded_f32(
          fine_scale_q.kind, fine_scale_q.exponent, fraction_and_round_q[23:1], fraction_and_round_q[0], sticky_q
      );
  end

endmodule
