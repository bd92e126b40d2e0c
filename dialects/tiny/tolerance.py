"""Interval arithmetic for floats: for each output element, the least and the most that a correct target can give.

Rounding is monotonic, so a correctly rounded operation maps its operands' endpoints to its result's, and a point to a
point. Only sums, whose order is unspecified, and transcendental functions widen an interval.
"""

import math
from collections.abc import Mapping
from functools import partial, reduce
from itertools import product

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import apply, output_values
from accy.dialects.tiny.reductions import column_blocks, is_unwidened
from accy.support.comparison import STRICT, Enclosure, FloatMode
from accy.support.dtypes import Array, DType
from accy.support.ieee import identical, maximum, minimum

F32 = np.finfo(np.float32)
TF32_BITS, TF32_DROPPED, F16_NORMAL = 0xFFFF_E000, 0x1FFF, 2.0**-14


def enclosures(module: ModuleOp, inputs: Mapping[str, Array], float_mode: FloatMode = STRICT) -> dict[str, Enclosure]:
    with np.errstate(all="ignore"):
        return output_values(module, inputs, Enclosure.exactly, partial(enclose, float_mode))


def enclose(float_mode: FloatMode, op: tiny.TinyOp, *operands: Enclosure) -> Enclosure:
    """The bounds on one operation's result."""
    if isinstance(op, tiny.Composite):
        return op.interpret(partial(enclose, float_mode), *operands)
    if isinstance(op, tiny.Matmul) and op.spec.dtype.is_float and is_unwidened(operands[1].low):
        blocks = map(Enclosure.exactly, column_blocks(operands[1].low, operands[0].low.size))
        bounds = [enclose(float_mode, op, operands[0], block) for block in blocks]
        return Enclosure(*(np.concatenate(ends, -1) for ends in zip(*bounds, strict=True)))
    if not (float_mode.flushes and op.computes):
        return _enclose(float_mode, op, *operands)
    found = _enclose(float_mode, op, *map(_allow_flush, operands))
    if op.spec.dtype.is_float and isinstance(op, tiny.Sum | tiny.Product):
        # Each term and each partial sum may be flushed.
        terms = op.depth if isinstance(op, tiny.Product) else operands[0].low.size // op.spec.elements
        lost = 2 * terms * float(F32.smallest_normal)
        found = Enclosure(found.low - lost, found.high + lost)
    return _allow_flush(found)


def _allow_flush(x: Enclosure) -> Enclosure:
    """Extends `x` to zero where a device may flush it as a subnormal."""
    # The smallest normal number too, since a device may flush a result before it rounds it up to that.
    below, above = (x.low > 0) & (x.low <= F32.smallest_normal), (x.high < 0) & (x.high >= -F32.smallest_normal)
    return Enclosure(np.where(below, 0.0, x.low), np.where(above, -0.0, x.high)) if (below | above).any() else x


def _enclose(float_mode: FloatMode, op: tiny.TinyOp, *operands: Enclosure) -> Enclosure:
    is_float = op.spec.dtype.is_float
    if is_float and isinstance(op, tiny.Sum):
        return _sum(op, *operands)
    if is_float and isinstance(op, tiny.Product):
        return _product(
            op, *map(_allow_tf32, operands) if float_mode.tf32 else operands, truncates=float_mode.tensor_cores
        )
    if isinstance(op, tiny.Transcendental):
        ends = [op.evaluate(end) for end in operands[0]]
        slack = [np.where(np.isfinite(end), op.ULPS * DType.F32.ulp(end), 0) for end in ends]
        # No approximation changes a sign.
        low, high = (
            np.copysign(np.maximum(abs(end) + np.copysign(by, end) * sign, 0), end)
            for end, by, sign in zip(ends, slack, (-1, 1), strict=True)
        )
        found = Enclosure(op.spec.dtype.rounded(low), op.spec.dtype.rounded(high))
        return _unbounded_where(found, operands[0].is_unbounded | (np.isnan(low) != np.isnan(high)), op)
    if all(each.low is each.high for each in operands):
        return Enclosure.exactly(apply(op, *(each.low for each in operands)))
    if isinstance(op, tiny.Gather):
        table, (low, high) = operands
        is_open = (low != high).reshape(low.shape + (1,) * (table.low.ndim - 1 - op.record.axis))
        return _unbounded_where(Enclosure(*(apply(op, end, low) for end in table)), is_open, op)
    if isinstance(op, tiny.Layout | tiny.Indexing):
        return Enclosure(*(apply(op, *ends) for ends in zip(*operands, strict=True)))
    if isinstance(op, tiny.MaxPool):
        found = Enclosure(*(apply(op, end) for end in operands[0]))
        return _unbounded_where(found, op.evaluate(1.0 * operands[0].is_unbounded) > 0, op)
    if isinstance(op, tiny.Max):
        found = Enclosure(*(apply(op, end) for end in operands[0]))
        return _unbounded_where(found, np.asarray(operands[0].is_unbounded.any(op.record.axes)), op)
    if isinstance(op, tiny.Elementwise):
        return _at_corners(op, operands)
    if isinstance(op, tiny.Sum):
        return _wrapped(Enclosure(*map(op.evaluate, operands[0])), op)
    # Integer products, and calls: exact if their operands are.
    exact = all(identical(*each).all() for each in operands)
    return _unbounded_where(Enclosure.exactly(apply(op, *(each.low for each in operands))), np.array(not exact), op)


def _at_corners(op: tiny.Elementwise, operands: tuple[Enclosure, ...]) -> Enclosure:
    """Bounds an elementwise operation by its values at every combination of its operands' endpoints."""
    corners = [op.exact(*corner) for corner in product(*(each[: 1 + (each.low is not each.high)] for each in operands))]
    low, high = reduce(minimum, corners), reduce(maximum, corners)
    last, unknown = operands[-1], np.isnan(low) & ~reduce(np.logical_and, map(np.isnan, corners))
    if isinstance(op, tiny.Where):
        unknown |= ((operands[0].high == 1) & operands[1].is_unbounded) | ((operands[0].low == 0) & last.is_unbounded)
    else:
        unknown |= reduce(np.logical_or, (each.is_unbounded for each in operands))
    if op.even:
        low = np.where(last.spans_zero, 0, low)
    elif isinstance(op, tiny.Div | tiny.Quantise) and operands[1:]:
        unknown |= operands[1].spans_zero
    elif isinstance(op, tiny.Wrap):
        unknown |= high - low != last.high - last.low
        unknown |= op.exact(last.low) != low
    elif isinstance(op, tiny.Compare) and op.record.relation in (tiny.Relation.EQ, tiny.Relation.NE):
        first = operands[0]
        unknown |= (
            (first.low <= last.high) & (last.low <= first.high) & ((first.low < first.high) | (last.low < last.high))
        )
    return _unbounded_where(_wrapped(Enclosure(low, high), op), unknown, op)


def _wrapped(exact: Enclosure, op: tiny.TinyOp) -> Enclosure:
    if op.spec.dtype.is_float:
        return exact
    low, high = (end.astype(op.spec.dtype.numpy).astype(np.int64) for end in exact)
    return _unbounded_where(Enclosure(low, high), high - low != exact.high - exact.low, op)


def _unbounded_where(found: Enclosure, unknown: Array, op: tiny.TinyOp) -> Enclosure:
    """Widens `found` to the whole range of the result's type wherever `unknown` is set."""
    lowest, highest = (-np.inf, np.inf) if op.spec.dtype.is_float else op.spec.dtype.range
    return Enclosure(np.where(unknown, lowest, found.low), np.where(unknown, highest, found.high))


def _sum(op: tiny.Sum, x: Enclosure) -> Enclosure:
    count = math.prod(spec_of(op.input).shape[axis] for axis in op.record.axes)
    size = op.evaluate(np.maximum(*(abs(_finite(end)) for end in x)))
    exact = Enclosure(*map(op.evaluate, x))
    unknown = np.asarray(x.is_unbounded.any(op.record.axes) | (np.isnan(exact.low) != np.isnan(exact.high)))
    return _accumulated(exact, _growth(count - 1) * size, size, unknown, op)


def _allow_tf32(x: Enclosure) -> Enclosure:
    """Extends `x` to the tf32 values on either side of it, since a factor may be rounded to either."""
    patterns = [np.asarray(end, np.float32).view(np.uint32) for end in x]
    rounded = [(bits + np.uint32(carry)) & TF32_BITS for bits in patterns for carry in (0, TF32_DROPPED)]
    ends = [*x, *(bits.view(np.float32).astype(np.float64) for bits in rounded)]
    low, high = reduce(minimum, ends), reduce(maximum, ends)
    # A NaN whose payload is all in the dropped bits becomes an infinity.
    return Enclosure(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))


def _product(op: tiny.Product, *operands: Enclosure, truncates: bool) -> Enclosure:
    """Bounds a float contraction. An accumulator that `truncates` can lose a whole ulp at each step, not half."""
    a, b = operands
    midpoints = [np.where(identical(*each), each.low, (each.low + each.high) / 2) for each in (a, b)]
    radii = [_finite((each.high - each.low) / 2) for each in (a, b)]
    sizes = [abs(_finite(midpoint)) for midpoint in midpoints]
    size, depth = op.contract(sizes[0] + radii[0], sizes[1] + radii[1]), op.depth
    spread, midpoint = (
        op.contract(sizes[0], radii[1]) + op.contract(radii[0], sizes[1] + radii[1]),
        op.evaluate(*midpoints),
    )
    # A product with an infinity is known only if the other factor's sign is.
    unsure_infinity = [~identical(*each) & ~(np.isfinite(each.low) & np.isfinite(each.high)) for each in (a, b)]
    unknown = np.zeros(midpoint.shape, bool)
    if unsure_infinity[0].any() or unsure_infinity[1].any():
        unknown |= has_factor(op, *unsure_infinity)
    if not np.isfinite(midpoint).all():
        infinite = [1.0 * np.isinf(each) for each in midpoints]
        unknown |= op.contract(infinite[0], b.spans_zero) + op.contract(a.spans_zero, infinite[1]) > 0
    roundings = depth * (1 + truncates)
    if truncates:
        # Terms are aligned by their factors' exponents, which for a subnormal is that of the least normal number.
        floors = (F16_NORMAL if spec_of(each).dtype is DType.F16 else F32.smallest_normal for each in op.operands)
        largest = map(np.add, sizes, radii)
        left, right = (np.where(x > 0, np.maximum(x, floor), 0) for x, floor in zip(largest, floors, strict=True))
        size = op.contract(left, right)
    underflow = np.where((size > 0) | truncates, roundings * float(F32.smallest_subnormal), 0)
    exact = Enclosure(midpoint, midpoint)
    if not size.all():
        # A zero times a factor whose sign is unknown is either zero.
        is_unsigned = (size == 0) & (midpoint == 0) & has_factor(op, a.spans_zero, b.spans_zero)
        exact = Enclosure(np.where(is_unsigned, -0.0, midpoint), np.where(is_unsigned, 0.0, midpoint))
    return _accumulated(exact, spread + _growth(roundings) * size + underflow, size, unknown, op)


def has_factor(op: tiny.Product, left: Array, right: Array) -> Array:
    """Whether each element of a product has a factor that the mask of its left or of its right operand marks."""
    return op.contract(1.0 * left, np.ones(right.shape)) + op.contract(np.ones(left.shape), 1.0 * right, 1) > 0


def _accumulated(exact: Enclosure, error: Array, size: Array, unknown: Array, op: tiny.TinyOp) -> Enclosure:
    low, high = (np.where(error == 0, end, end + sign * error) for end, sign in zip(exact, (-1, 1), strict=True))
    overflows = ~(size + error <= F32.max) & (error != 0)
    return _unbounded_where(Enclosure(DType.F32.rounded(low), DType.F32.rounded(high)), unknown | overflows, op)


def _growth(roundings: int) -> float:
    """The largest relative error that so many successive roundings to float32 can give a term."""
    return math.expm1(roundings * 2.0**-24)


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)
