// IEEE 754 arithmetic in integer logic: round to nearest even, with subnormals. Every NaN that it makes is the same.
//
// Each operation gives an `exact_t`, which `rounded` then packs, so all operations share one rounder.
package gpu_float_pkg;
  import float_pkg::*;

  typedef logic signed [11:0] exponent_t;

  // An unrounded result, magnitude * 2^exponent. The magnitude's lowest bit is sticky: set if any lower bit was lost.
  typedef struct packed {
    logic        is_nan;
    logic        is_infinite;
    logic        negative;
    exponent_t   exponent;
    logic [63:0] magnitude;
  } exact_t;

  typedef enum logic [1:0] {
    FormatF32,
    FormatF16,
    FormatBf16
  } format_e;

  function automatic exact_t from_f32(logic [31:0] word);
    return '{
        is_nan: is_nan(word[30:0]),
        is_infinite: word[30:0] == 31'h7f80_0000,
        negative: word[31],
        exponent: (word[30:23] == 0 ? 12'sd1 : 12'(word[30:23])) - 12'sd150,
        magnitude: 64'({word[30:23] != 0, word[22:0]})
    };
  endfunction

  function automatic exact_t from_f16(logic [15:0] half);
    return '{
        is_nan: half[14:0] > 15'h7c00,
        is_infinite: half[14:0] == 15'h7c00,
        negative: half[15],
        exponent: (half[14:10] == 0 ? 12'sd1 : 12'(half[14:10])) - 12'sd25,
        magnitude: 64'({half[14:10] != 0, half[9:0]})
    };
  endfunction

  function automatic exact_t from_i32(logic [31:0] word);
    return '{negative: word[31], magnitude: {32'b0, word[31] ? -word : word}, default: '0};
  endfunction

  function automatic logic [5:0] leading_zeros(logic [63:0] bits);
    logic [5:0] zeros;
    logic [63:0] rest;
    rest = bits;
    for (int step = 5; step >= 0; step--) begin
      zeros[step] = rest >> (64 - 2 ** step) == 0;
      if (zeros[step]) rest = rest << 2 ** step;
    end
    return zeros;
  endfunction

  // Shifts right, and sets the lowest bit, the sticky bit, if any set bit is shifted out.
  function automatic logic [63:0] shift_sticky(logic [63:0] bits, exponent_t distance);
    if (distance > 63) return 64'(bits != 0);
    return bits >> distance[5:0] | 64'((bits & ~({64{1'b1}} << distance[5:0])) != 0);
  endfunction

  // a * b + c. Both terms start with their leading one at bit 61. The smaller can lose bits only if it is so much
  // smaller that the sum moves by at most one position, so the sticky bit stays far below the rounding bit.
  function automatic exact_t multiply_add(logic [31:0] a, logic [31:0] b, logic [31:0] c);
    exact_t x, y, z, sum;
    logic [63:0] product, addend;
    logic [5:0] product_zeros, addend_zeros;
    exponent_t product_exponent, addend_exponent;
    logic negative, infinite;
    x = from_f32(a);
    y = from_f32(b);
    z = from_f32(c);
    negative = x.negative ^ y.negative;
    infinite = x.is_infinite || y.is_infinite;
    product = 64'(24'(x.magnitude)) * 64'(24'(y.magnitude));
    product_zeros = leading_zeros(product) - 6'd2;
    addend_zeros = leading_zeros(z.magnitude) - 6'd2;
    product_exponent = x.exponent + y.exponent - 12'(product_zeros);
    addend_exponent = z.exponent - 12'(addend_zeros);

    sum.is_nan = x.is_nan || y.is_nan || z.is_nan ||
        (infinite && (product == 0 || (z.is_infinite && z.negative != negative)));
    sum.is_infinite = infinite || z.is_infinite;
    sum.exponent = z.magnitude == 0 || (product != 0 && product_exponent > addend_exponent) ?
        product_exponent : addend_exponent;
    product = shift_sticky(product << product_zeros, sum.exponent - product_exponent);
    addend = shift_sticky(z.magnitude << addend_zeros, sum.exponent - addend_exponent);
    if (negative == z.negative) sum.magnitude = product + addend;
    else sum.magnitude = product > addend ? product - addend : addend - product;
    if (sum.is_infinite) sum.negative = infinite ? negative : z.negative;
    else if (product == addend) sum.negative = negative && z.negative;
    else sum.negative = product > addend ? negative : z.negative;
    return sum;
  endfunction

  // Rounds to nearest even, and packs in `format`. A 16-bit result is in the low half.
  function automatic logic [31:0] rounded(exact_t value, format_e format);
    logic [4:0] fraction_bits;
    logic [5:0] zeros;
    exponent_t bias, biased;
    logic [31:0] infinity, sign, kept, result;
    fraction_bits = format == FormatF32 ? 5'd23 : format == FormatF16 ? 5'd10 : 5'd7;
    bias = format == FormatF16 ? 12'sd15 : 12'sd127;
    infinity = 32'({bias, 1'b1}) << fraction_bits;
    sign = !value.negative ? '0 : format == FormatF32 ? SignBit : SignBit >> 16;
    zeros = leading_zeros(value.magnitude);
    biased = value.exponent + 12'sd63 - 12'(zeros) + bias;
    // Two more bits than the result has: the round bit and the sticky bit.
    kept = 32'(shift_sticky(value.magnitude << zeros,
                            12'sd61 - 12'(fraction_bits) + (biased < 1 ? 12'sd1 - biased : 12'sd0)));
    // The leading one adds to the exponent, and so does a carry out of the fraction, up to infinity.
    result = (biased < 1 ? '0 : (32'(biased) - 1) << fraction_bits) + ((kept + 1 + 32'(kept[2])) >> 2);
    if (value.is_nan) return infinity | 32'd1 << fraction_bits - 1;
    if (value.is_infinite) return sign | infinity;
    if (value.magnitude == 0) return sign;
    return sign | (biased > 2 * bias ? infinity : result);
  endfunction

  // Converts to i32, rounding towards zero and saturating. NaN gives zero.
  function automatic logic [31:0] to_i32(logic [31:0] word);
    logic [31:0] magnitude;
    if (is_nan(word[30:0]) || word[30:23] < 127) return '0;
    if (word[30:23] >= 127 + 31) return word[31] ? SignBit : ~SignBit;
    magnitude = {1'b1, word[22:0], 8'b0} >> 5'(8'd158 - word[30:23]);
    return word[31] ? -magnitude : magnitude;
  endfunction

  // Whether `a` comes first, with -0 before +0. Neither is NaN.
  function automatic logic precedes(logic [31:0] a, logic [31:0] b);
    return (a[31] ? ~a : a ^ SignBit) < (b[31] ? ~b : b ^ SignBit);
  endfunction

endpackage
