"""Canonicalisation of `tiny` IR."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.rewriting import RangePattern, apply_patterns
from accy.support.dtypes import DType, Interval, compact

fired = Rewrites(
    "canonicalise",
    *(f"needless {name}" for name in ("add", "sub", "mul", "div", "shl", "shr", "abs", "maximum", "minimum", "neg")),
    *(f"needless {name}" for name in ("wrap", "cast", "layout", "sum", "max", "pad", "concat")),
    "times zero",
    "minus itself",
    "constant last",
    "subtraction to addition",
    "constants merged",
    "transposes merged",
    "slices merged",
    "reshapes, broadcasts or casts merged",
)
FLOAT_ONE = 0x3F80_0000


@dataclass(frozen=True)
class Canonicalise(ModulePass):
    """Apply algebraic identities, and put equivalent expressions in one form.

    A result keeps its type, so `x + 0` on i8 becomes a cast to i32. Floats get only the identities that hold for
    every value: those of layouts, `--x`, and `x * 1`.
    """

    name = "canonicalise"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        ranges = Ranges.of(op)
        apply_patterns(op, [pattern(ranges) for pattern in PATTERNS])


def _forward(op: tiny.TinyOp, build: Builder, value: SSAValue) -> SSAValue:
    """The replacement for an operation whose result has the same elements as `value`."""
    fired("needless layout" if isinstance(op, tiny.Layout | tiny.Slice) else f"needless {op.name.partition('.')[2]}")
    return build.cast(value, op.spec.dtype)


def _is(ranges: Ranges, value: SSAValue, number: int) -> bool:
    """Whether `value` is an integer tensor whose elements all equal `number`."""
    return ranges[value].range == Interval(number, number)


class AddZero(RangePattern):
    """x + 0 -> x, and x - 0 -> x. Not on floats, where -0 + 0 is not -0."""

    def rewrite(self, op: tiny.Add | tiny.Sub, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.lhs) if _is(self.ranges, op.rhs, 0) else None


class MulOne(RangePattern):
    """x * 1 -> x, and x / 1 -> x."""

    def rewrite(self, op: tiny.Mul | tiny.Div, build: Builder) -> SSAValue | None:
        one = FLOAT_ONE if op.spec.dtype.is_float else 1
        return _forward(op, build, op.lhs) if self.ranges.uniform_bits(op.rhs) == one else None


class ShiftByZero(RangePattern):
    """x << 0 -> x, and x >> 0 -> x."""

    def rewrite(self, op: tiny.Shift, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if op.record.amount == 0 else None


class DoubleNegation(RangePattern):
    """--x -> x."""

    def rewrite(self, op: tiny.Neg, build: Builder) -> SSAValue | None:
        return _forward(op, build, inner.input) if isinstance(inner := op.input.owner, tiny.Neg) else None


class AbsOfNonNegative(RangePattern):
    """abs(x) -> x, if x is never negative."""

    def rewrite(self, op: tiny.Abs, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if self.ranges[op.input].range.low >= 0 else None


class ExtremumIsLhs(RangePattern):
    """maximum(x, y) -> x, if the integer x is never below y. Likewise for minimum."""

    def rewrite(self, op: tiny.Maximum | tiny.Minimum, build: Builder) -> SSAValue | None:
        lhs, rhs = self.ranges[op.lhs].range, self.ranges[op.rhs].range
        wins = lhs.low >= rhs.high if isinstance(op, tiny.Maximum) else lhs.high <= rhs.low
        return _forward(op, build, op.lhs) if op.spec.dtype.is_integer and (wins or op.lhs is op.rhs) else None


class WrapInRange(RangePattern):
    """wrap(x, T) -> cast(x, T), if x fits T."""

    def rewrite(self, op: tiny.Wrap, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if self.ranges[op.input].range.within(op.spec.dtype.range) else None


class SameType(RangePattern):
    """A cast, reshape or broadcast of x to its own type -> x."""

    def rewrite(self, op: tiny.Cast | tiny.Reshape | tiny.Broadcast, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if spec_of(op.input) == op.spec else None


class NothingAppended(RangePattern):
    """A pad or concat that adds no element to x -> x."""

    def rewrite(self, op: tiny.Pad | tiny.Concat, build: Builder) -> SSAValue | None:
        return _forward(op, build, first) if spec_of(first := op.operands[0]).shape == op.spec.shape else None


class WholeSlice(RangePattern):
    """x[:] -> x."""

    def rewrite(self, op: tiny.Slice, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if op.ranges == [*map(range, spec_of(op.input).shape)] else None


class IdentityTranspose(RangePattern):
    """transpose(x, [0, 1, ...]) -> x."""

    def rewrite(self, op: tiny.Transpose, build: Builder) -> SSAValue | None:
        return _forward(op, build, op.input) if list(op.record.axes) == sorted(op.record.axes) else None


class ReduceNoAxes(RangePattern):
    """A sum or max of x over no axes -> x."""

    def rewrite(self, op: tiny.Reduction, build: Builder) -> SSAValue | None:
        return None if op.record.axes else _forward(op, build, op.input)


class MergeTransposes(RangePattern):
    """transpose(transpose(x, p), q) -> transpose(x, p[q])."""

    def rewrite(self, op: tiny.Transpose, build: Builder) -> SSAValue | None:
        if not isinstance(inner := op.input.owner, tiny.Transpose):
            return None
        fired("transposes merged")
        axes = tuple(inner.record.axes[axis] for axis in op.record.axes)
        return build.op(tiny.Transpose, inner.input, record=tiny.Axes(axes))


class MergeSlices(RangePattern):
    """x[a][b] -> one slice of x."""

    def rewrite(self, op: tiny.Slice, build: Builder) -> SSAValue | None:
        if not isinstance(inner := op.input.owner, tiny.Slice):
            return None
        fired("slices merged")
        pairs = zip(inner.ranges, op.ranges, strict=True)
        return build.slice(inner.input, [first[then.start :: then.step][: len(then)] for first, then in pairs])


class MergeRepeated(RangePattern):
    """reshape(reshape(x)) -> reshape(x). Likewise for broadcast, cast and stop_gradient."""

    def rewrite(
        self, op: tiny.Reshape | tiny.Broadcast | tiny.Cast | tiny.StopGradient, build: Builder
    ) -> SSAValue | None:
        if not isinstance(inner := op.input.owner, type(op)):
            return None
        fired("reshapes, broadcasts or casts merged")
        return build.like(op, inner.input)


class MulZero(RangePattern):
    """x * 0 -> 0, on integers."""

    def rewrite(self, op: tiny.Mul, build: Builder) -> SSAValue | None:
        if not _is(self.ranges, op.rhs, 0):
            return None
        fired("times zero")
        return build.broadcast(build.splat(0, DType.I32), op.spec.shape)


class SubSelf(RangePattern):
    """x - x -> 0, on integers."""

    def rewrite(self, op: tiny.Sub, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float or op.lhs is not op.rhs:
            return None
        fired("minus itself")
        return build.broadcast(build.splat(0, DType.I32), op.spec.shape)


class ConstantToRhs(RangePattern):
    """c + x -> x + c, and the same for the other commutative operations on integers."""

    def rewrite(self, op: tiny.Elementwise, build: Builder) -> SSAValue | None:
        if not op.commutative or op.spec.dtype.is_float:
            return None
        lhs, rhs = op.operands
        if self.ranges[lhs].elements is None or self.ranges[rhs].elements is not None:
            return None
        fired("constant last")
        return build.like(op, rhs, lhs)


class SubConstant(RangePattern):
    """x - c -> x + (-c), on integers."""

    def rewrite(self, op: tiny.Sub, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float or (constant := self.ranges[op.rhs].constant) is None:
            return None
        fired("subtraction to addition")
        negated = build.constant(np.asarray(-compact(constant)), DType.I32)
        return build.op(tiny.Add, op.lhs, build.broadcast(negated, op.spec.shape))


class MergeConstants(RangePattern):
    """(x + a) + b -> x + (a + b), and the same for multiplication, on integers."""

    def rewrite(self, op: tiny.Add | tiny.Mul, build: Builder) -> SSAValue | None:
        if op.spec.dtype.is_float or not isinstance(inner := op.lhs.owner, type(op)) or not op.lhs.has_one_use():
            return None
        earlier, later = self.ranges[inner.rhs].constant, self.ranges[op.rhs].constant
        if earlier is None or later is None:
            return None
        parts = compact(earlier), compact(later)
        # Two constants along different axes would merge into one as large as both together.
        if parts[0].shape != parts[1].shape and min(part.size for part in parts) > 1:
            return None
        fired("constants merged")
        merged = build.constant(np.asarray(op.evaluate(*parts)), DType.I32)
        return build.op(type(op), inner.lhs, build.broadcast(merged, op.spec.shape))


# Those that remove an operation come first, since the first match wins.
PATTERNS = (
    *(AddZero, MulOne, ShiftByZero, DoubleNegation, AbsOfNonNegative, ExtremumIsLhs, WrapInRange),
    *(SameType, NothingAppended, WholeSlice, IdentityTranspose, ReduceNoAxes),
    *(MergeTransposes, MergeSlices, MergeRepeated, MulZero, SubSelf, ConstantToRhs, SubConstant, MergeConstants),
)
