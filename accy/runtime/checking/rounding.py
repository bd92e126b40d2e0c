"""A statistical model of the rounding error of the operations whose bits a target is free to choose.

These are float sums and products, which add in any order, and transcendental functions. The model leans high: its
deviations are several times those of a float32 accumulator that adds the terms one after another.
"""

import math
from enum import Enum
from typing import NamedTuple, TypeGuard

import numpy as np
from xdsl.ir import Operation

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.reductions import column_blocks, is_unwidened
from accy.dialects.tiny.tolerance import has_factor
from accy.support.comparison import FloatMode
from accy.support.dtypes import Array, DType

F32 = np.finfo(np.float32)
F32_ROUNDOFF, TF32_ROUNDOFF = 2.0**-24, 2.0**-11
# A larger factor may be rounded to infinity.
TF32_MAX = (2 - 2.0**-10) * 2.0**127
# Perturbations that reach an output are magnified by this, so that a few samples enclose every right result.
MARGIN = 8
# Rounding errors that are independent grow with the root of the depth. Targets split longer reductions, or at worst
# use up part of the margin.
DEEPEST_RANDOM_WALK = 1 << 14
# No target adds more terms than this into one accumulator of a `sum`.
LONGEST_ACCUMULATION = 1 << 19
# A product's partial sums are sampled at this many points along its reduction axis.
PARTIAL_SUMS = 8

Accumulation = tiny.Sum | tiny.Matmul | tiny.Conv


class NoiseLevel(Enum):
    """A factor on the model's deviations."""

    # What blocked and pairwise summation give. It resolves some results whose terms nearly cancel.
    LOW = 1 / 8
    USUAL = 1
    # Also the drift of an accumulator whose terms repeat, so that its roundings do too.
    HIGH = 4


class Noise(NamedTuple):
    """An operation's result, and the size of the errors that a target may add to each element."""

    exact: Array
    # The standard deviation of an error that is drawn for each element by itself.
    independent: Array
    # An error that all elements have in the same direction, as when their terms are alike.
    common: Array

    def drawn(self, random: np.random.Generator) -> Array:
        """One error for each element. The error of a sum that may overflow is infinite or NaN."""
        normal = random.standard_normal(self.exact.shape, np.float32)
        error = self.independent * normal + self.common * random.choice((-1, 1))
        return np.where(np.isinf(self.independent) & (abs(normal) < 0.5), np.nan, error)

    @property
    def largest_error(self) -> Array:
        """The largest error that the model accepts."""
        return np.asarray(MARGIN * (self.independent + abs(self.common)))


def is_accumulation(op: Operation) -> TypeGuard[Accumulation]:
    return isinstance(op, Accumulation)


def is_inexact(op: Operation) -> bool:
    """Whether two right targets can give different bits for the same operands."""
    return isinstance(op, tiny.Transcendental) or (is_accumulation(op) and op.spec.dtype.is_float)


def function_noise(op: tiny.Transcendental, operand: Array, level: NoiseLevel) -> Noise:
    exact = np.asarray(op.evaluate(operand))
    ulp = np.where(np.isfinite(exact) & (exact != 0), DType.F32.ulp(exact), 0) * level.value
    return Noise(exact, 2 * ulp, np.copysign(ulp, exact))


def accumulation_noise(op: Accumulation, *operands: Array, float_mode: FloatMode, level: NoiseLevel) -> Noise:
    if isinstance(op, tiny.Matmul) and is_unwidened(operands[1]):
        blocks = column_blocks(operands[1], operands[0].size)
        noises = [accumulation_noise(op, operands[0], block, float_mode=float_mode, level=level) for block in blocks]
        return Noise(*(np.concatenate(parts, -1) for parts in zip(*noises, strict=True)))
    exact, terms = np.asarray(op.evaluate(*operands)), [_finite(operand) for operand in operands]
    depth, size, norm = _depth(op), abs(_finite(exact)), np.sqrt(_accumulated(op, *map(np.square, terms)))
    # Terms in no special order make partial sums of about the result's size, plus a random walk.
    independent = F32_ROUNDOFF * math.sqrt(min(depth, DEEPEST_RANDOM_WALK)) * (norm + size)
    underflow = F32.smallest_normal if float_mode.flushes else F32.smallest_subnormal
    independent += np.where(norm > 0, math.sqrt(depth) * float(underflow), 0)
    independent *= level.value
    common = independent / 2
    if level is NoiseLevel.HIGH:
        common += _drift(op, terms, norm) / MARGIN
    may_overflow = norm * math.sqrt(depth) > F32.max
    has_f32_operand = any(spec_of(each).dtype is DType.F32 for each in op.operands)
    if float_mode.tf32 and has_f32_operand and not isinstance(op, tiny.Sum):
        may_overflow |= has_factor(op, *(abs(factor) > TF32_MAX for factor in terms))
        # No order of additions changes the factors' rounding, so the level changes this part less.
        independent += TF32_ROUNDOFF * norm * (1 / 3 if level is NoiseLevel.LOW else 1)
        common += 2 * TF32_ROUNDOFF * size / MARGIN if level is NoiseLevel.HIGH else 0
    return Noise(exact, np.where(may_overflow, np.inf, independent), np.copysign(common, exact))


def _drift(op: Accumulation, operands: list[Array], norm: Array) -> Array:
    """The error that builds up when an accumulator rounds the same way at each step."""
    if isinstance(op, tiny.Sum):
        # A sum is cheap enough to add up in float32, and so to see whether its terms do repeat.
        rows = np.moveaxis(operands[0], op.record.axes, range(-len(op.record.axes), 0)).reshape(*op.spec.shape, -1)
        parts = np.split(rows, range(LONGEST_ACCUMULATION, rows.shape[-1], LONGEST_ACCUMULATION), axis=-1)
        errors = (_finite(part.cumsum(-1, np.float32) - part.cumsum(-1)) for part in parts)
        return np.asarray(NoiseLevel.HIGH.value * sum(abs(error).max(-1) for error in errors))
    left, right = operands
    positions = np.arange(op.depth).reshape((-1, 1) if isinstance(op, tiny.Matmul) else right.shape[1:])
    peak = np.zeros(norm.shape)
    for end in {op.depth * (part + 1) // PARTIAL_SUMS for part in range(PARTIAL_SUMS)}:
        peak = np.maximum(peak, abs(op.contract(left, right * (positions < end))))
    # The roundings of a random walk cancel. Beyond that, each step loses at most half a unit of the partial sum.
    return np.asarray(F32_ROUNDOFF * op.depth * np.maximum(peak - 2 * norm, 0) / 2)


def _accumulated(op: Accumulation, *operands: Array) -> Array:
    return op.evaluate(*operands) if isinstance(op, tiny.Sum) else op.contract(operands[0], operands[1])


def _depth(op: Accumulation) -> int:
    return spec_of(op.operands[0]).elements // op.spec.elements if isinstance(op, tiny.Sum) else op.depth


def _finite(array: Array) -> Array:
    return np.where(np.isfinite(array), array, 0.0)
