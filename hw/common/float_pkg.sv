// Types and helpers of the pipelined float units. They round to nearest even, read subnormal operands as zeros, and
// flush a result to zero where IEEE 754 gives a subnormal. Every NaN that they make is the same.
package float_pkg;

  localparam logic [31:0] One = 32'h3f80_0000;
  localparam logic [31:0] SignBit = 32'h8000_0000;
  localparam logic [31:0] QuietNan = 32'h7fc0_0000;

  typedef struct packed {
    logic        negative;
    logic [7:0]  exponent;
    logic [22:0] fraction;
  } f32_t;

  // A biased exponent that may lie outside the range of an f32.
  typedef logic signed [9:0] wide_exponent_t;

  // A value's sign and class. Where several flags are set, the first one counts.
  typedef struct packed {
    logic negative;
    logic is_nan;
    logic is_infinite;
    logic is_zero;
  } class_t;

  typedef enum logic [1:0] {
    NumberI32,
    NumberF16,
    NumberBf16
  } number_e;

  typedef enum logic [1:0] {
    FunctionExp,
    FunctionReciprocal,
    FunctionRsqrt
  } function_e;

  // The products of the 16-bit halves of two words, each of which fits an FPGA's multiplier. They hold the low 32 bits
  // of any product, and all 48 bits of a product of significands.
  typedef struct packed {
    logic [15:0] high;
    logic [23:0] left;
    logic [23:0] right;
    logic [31:0] low;
  } partial_products_t;

  function automatic logic is_nan(logic [30:0] magnitude);
    return &magnitude[30:23] && magnitude[22:0] != 0;
  endfunction

  function automatic class_t classify(f32_t value);
    return '{
        negative: value.negative,
        is_nan: is_nan(value[30:0]),
        is_infinite: &value.exponent,
        is_zero: value.exponent == 0
    };
  endfunction

  function automatic class_t product_class(class_t a, class_t b);
    return '{
        negative: a.negative != b.negative,
        is_nan: a.is_nan || b.is_nan || (a.is_infinite && b.is_zero) || (a.is_zero && b.is_infinite),
        is_infinite: a.is_infinite || b.is_infinite,
        is_zero: a.is_zero || b.is_zero
    };
  endfunction

  function automatic class_t reciprocal_class(class_t a);
    return '{negative: a.negative, is_nan: a.is_nan, is_infinite: a.is_zero, is_zero: a.is_infinite};
  endfunction

  function automatic partial_products_t partial_products(logic [31:0] a, logic [31:0] b);
    return '{
        high: 16'(a[23:16]) * 16'(b[23:16]),
        left: 24'(a[31:16]) * 24'(b[15:0]),
        right: 24'(a[15:0]) * 24'(b[31:16]),
        low: 32'(a[15:0]) * 32'(b[15:0])
    };
  endfunction

  function automatic logic [47:0] product_of(partial_products_t parts);
    return {{parts.high, parts.low[31:16]} + 32'(parts.left) + 32'(parts.right), parts.low[15:0]};
  endfunction

  // Rounds and packs 1.fraction * 2^(exponent - 127). `round` is the next bit, and `sticky` the OR of all below it.
  function automatic f32_t rounded_f32(class_t kind, wide_exponent_t exponent, logic [22:0] fraction, logic round,
                                       logic sticky);
    if (kind.is_nan) return QuietNan;
    if (kind.is_infinite || (!kind.is_zero && exponent >= 255)) return {kind.negative, 31'h7f80_0000};
    // Among the subnormals, a fraction of all ones is at least halfway to the smallest normal number.
    if (kind.is_zero || exponent <= 0) return {kind.negative, 7'b0, !kind.is_zero && exponent == 0 && &fraction, 23'b0};
    // A carry out of the fraction adds to the exponent, up to infinity.
    return {kind.negative, {exponent[7:0], fraction} + 31'(round && (sticky || fraction[0]))};
  endfunction

endpackage
