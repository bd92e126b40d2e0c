// A lane's first section: integer sums, bitwise operations, comparisons and what they select, and the first and last
// steps of a division. Two stages: the first makes two candidates and compares, and the second picks one.
module tpu_lane_logic
  import float_pkg::*;
  import tpu_isa_pkg::*;
(
    input  logic          clk_i,
    // Bit n is high when the input of stage n is valid.
    input  logic   [ 1:0] valid_i,
    input  logic_e        op_i,
    // The operation and the outcomes that select `c_i`, a cycle later.
    input  logic_e        late_op_i,
    input  logic   [ 3:0] late_outcomes_i,
    input  f32_t          a_i,
    input  f32_t          b_i,
    input  f32_t          c_i,
    input  f32_t          d_i,
    output logic   [31:0] result_o
);

  logic [31:0] first_q, second_q;
  logic is_less_q, is_equal_q, both_negative_q, both_zero_q, a_is_nan_q, b_is_nan_q;
  class_t quotient_class_q;
  wide_exponent_t quotient_exponent_q;

  always_ff @(posedge clk_i) begin
    if (valid_i[0]) begin
      logic negates_a, negates_b;
      logic [31:0] left, right, sum;
      negates_a = op_i == LogicSubFrom || (op_i == LogicAbs && a_i.negative);
      negates_b = op_i == LogicSub;
      left = negates_a ? ~a_i : a_i;
      right = negates_b ? ~b_i : op_i == LogicAbs ? '0 : b_i;
      sum = 32'(({left, 1'b1} + {right, negates_a || negates_b}) >> 1);
      case (op_i)
        LogicAdd, LogicSub, LogicSubFrom, LogicAbs: first_q <= sum;
        LogicAnd:                                   first_q <= a_i & b_i;
        LogicOr:                                    first_q <= a_i | b_i;
        LogicXor:                                   first_q <= a_i ^ b_i;
        LogicSelect, LogicFselect:                  first_q <= c_i;
        LogicSignificand:                           first_q <= {9'd127, a_i.fraction};
        default:                                    first_q <= a_i;
      endcase
      second_q <= op_i inside {LogicSelect, LogicFselect} ? d_i : b_i;

      is_less_q <= $signed(a_i) < $signed(b_i);
      is_equal_q <= a_i == b_i;
      both_negative_q <= a_i.negative && b_i.negative;
      both_zero_q <= (a_i[30:0] | b_i[30:0]) == 0;
      a_is_nan_q <= is_nan(a_i[30:0]);
      b_is_nan_q <= is_nan(b_i[30:0]);

      if (op_i == LogicQuotient) begin
        quotient_class_q <= product_class(classify(b_i), reciprocal_class(classify(c_i)));
        quotient_exponent_q <= 10'(a_i.exponent) + 10'(b_i.exponent) - 10'(c_i.exponent);
      end
    end
  end

  always_ff @(posedge clk_i) begin
    if (valid_i[1]) begin
      logic precedes, takes_first;
      outcome_e outcome;
      // Negative floats are in the opposite order to their bits. This puts -0 before +0.
      precedes = both_negative_q ? !is_less_q && !is_equal_q : is_less_q;
      if (late_op_i == LogicSelect) outcome = is_equal_q ? OutcomeEqual : is_less_q ? OutcomeLess : OutcomeGreater;
      else if (a_is_nan_q || b_is_nan_q) outcome = OutcomeUnordered;
      else outcome = is_equal_q || both_zero_q ? OutcomeEqual : precedes ? OutcomeLess : OutcomeGreater;
      case (late_op_i)
        LogicMin:                  takes_first = is_less_q;
        LogicMax:                  takes_first = !is_less_q;
        LogicFmin:                 takes_first = a_is_nan_q || (!b_is_nan_q && precedes);
        LogicFmax:                 takes_first = a_is_nan_q || (!b_is_nan_q && !precedes);
        LogicSelect, LogicFselect: takes_first = (outcome & late_outcomes_i) != 0;
        default:                   takes_first = 1'b1;
      endcase
      if (late_op_i == LogicQuotient) begin
        class_t kind;
        kind = quotient_class_q;
        // Below 1, a fraction of all ones has been rounded up, so the quotient is not quite the smallest normal.
        if (quotient_exponent_q == 0 && !first_q[23]) kind.is_zero = 1'b1;
        result_o <= rounded_f32(kind, quotient_exponent_q, first_q[22:0], 1'b0, 1'b0);
      end else begin
        result_o <= takes_first ? first_q : second_q;
      end
    end
  end

endmodule
