"""Monte Carlo arithmetic: evaluates a program several times, with random rounding errors where a target has its own.

Worst-case bounds compound with depth, since they assume that all errors line up. Samples show how far errors really
spread. Each sample is also evaluated with its errors magnified from the last accumulations on. Those operations, not
a factor on the outputs' deviations, then decide what a right output can be after a ReLU, a rounding or an argmax.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, OpResult

from accy.dialects import tiny
from accy.dialects.tiny.interpreter import apply, output_values
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.reductions import column_blocks, is_unwidened
from accy.runtime.checking.rounding import (
    MARGIN,
    Accumulation,
    Noise,
    NoiseLevel,
    accumulation_noise,
    function_noise,
    is_accumulation,
    is_inexact,
)
from accy.support.comparison import FloatMode
from accy.support.dtypes import Array, DType

# Samples come in pairs with opposite errors, so that one of each pair moves towards any nearby threshold.
PAIRS = 4
SMALLEST_NORMAL = float(np.finfo(np.float32).smallest_normal)
ROUNDING_OPS = (tiny.Add, tiny.Sub, tiny.Mul, tiny.Div, tiny.Sqrt)


class Sample(NamedTuple):
    """A value in one evaluation of a program."""

    # The value with errors of a size that a target could have.
    natural: Array
    # The value with those errors magnified, in both directions. Empty if no error has reached the value, or if it
    # reaches the outputs only through an accumulation.
    magnified: tuple[Array, ...] = ()


def _output_cone(module: ModuleOp) -> set[Operation]:
    """The operations from which an output is reached through no further accumulation."""
    cone: set[Operation] = set()
    for op in reversed(list(module.ops)):
        readers = (use.operation for result in op.results for use in result.uses)
        if isinstance(op, tiny.Output) or any(each in cone and not is_accumulation(each) for each in readers):
            cone.add(op)
    return cone


class Sampler:
    """Samples the outputs of a module that has no fusions."""

    def __init__(self, module: ModuleOp, inputs: Mapping[str, Array], float_mode: FloatMode, level: NoiseLevel) -> None:
        self._module, self._inputs, self._float_mode, self._level = module, inputs, float_mode, level
        self._cone = _output_cone(module)
        # The operations that come after an inexact one, or after one that the device may flush.
        self._perturbed: set[Operation] = set()
        # Whether there is a subnormal for the device to flush. This is known once the samples have been drawn.
        self.has_flushed = False
        # Each accumulation's result on ref, and for floats its noise. Samples differ too little to need their own.
        self._centres: dict[Operation, Array] = {}
        self._noises: dict[Operation, Noise] = {}

    def __iter__(self) -> Iterator[dict[str, Sample]]:
        with np.errstate(all="ignore"):
            output_values(self._module, self._inputs, np.asarray, self._record)
        for pair in range(PAIRS):
            for sign in (1, -1):
                random = np.random.default_rng([list(NoiseLevel).index(self._level), pair])
                step = partial(self._step, random, sign, self._float_mode.flushes and pair % 2 == 1)
                with np.errstate(all="ignore"):
                    outputs = output_values(self._module, self._inputs, Sample, step)
                yield outputs

    @cached_property
    def _ranges(self) -> Ranges:
        return Ranges.of(self._module)

    def _record(self, op: tiny.TinyOp, *operands: Array) -> Array:
        if is_accumulation(op) and is_inexact(op):
            noise = accumulation_noise(op, *operands, float_mode=self._float_mode, level=self._level)
            self._noises[op], result = noise, DType.F32.rounded(noise.exact)
        else:
            result = apply(op, *operands)
        if is_accumulation(op) and op in self._cone:
            self._centres[op] = result
        is_flushed = self._float_mode.flushes and op.computes and any(map(_has_subnormal, (*operands, result)))
        self.has_flushed |= is_flushed
        producers = (operand.op for operand in op.operands if isinstance(operand, OpResult))
        if is_flushed or any(is_inexact(producer) or producer in self._perturbed for producer in producers):
            self._perturbed.add(op)
        return result

    def _step(
        self, random: np.random.Generator, sign: int, flushes: bool, op: tiny.TinyOp, *operands: Sample
    ) -> Sample:
        def flushed(array: Array) -> Array:
            is_due = flushes and op.computes and op in self._perturbed
            if not (is_due and _has_subnormal(array)):
                return array
            return np.where(_is_subnormal(wide := DType.F32.widened(array)), wide * 0, wide)

        natural = [flushed(operand.natural) for operand in operands]
        is_magnified = op in self._cone and (op in self._perturbed or is_inexact(op))
        if is_accumulation(op):
            if noise := self._noises.get(op):
                exact = op.evaluate(*natural) if op in self._perturbed else noise.exact
                result = flushed(DType.F32.rounded(_plus(exact, sign * noise.drawn(random))))
            else:
                result = apply(op, *natural)
            return Sample(result, self._magnified(op, result) if is_magnified else ())

        directions = range(2 if is_magnified else 0)
        extremes = [[flushed(x.magnified[side] if x.magnified else x.natural) for x in operands] for side in directions]
        if isinstance(op, tiny.Transcendental):
            noise = function_noise(op, natural[0], self._level)
            ulps = sign * noise.drawn(random) / DType.F32.ulp(noise.exact)
            exacts = [noise.exact, *(op.evaluate(*each) for each in extremes)]
            results = list(map(partial(_approximated, op), exacts, (ulps, MARGIN * ulps, -MARGIN * ulps)))
        else:
            results = [apply(op, *each) for each in (natural, *extremes)]
            if is_magnified and isinstance(op, ROUNDING_OPS) and op.spec.dtype is DType.F32:
                # An operand that moves at all can change how the result rounds, which few samples may not show. That
                # error is all that remains where the operand's own error cancels later.
                has_moved = reduce(np.logical_or, map(np.not_equal, *extremes))
                ulps = np.where(has_moved, 2 * sign * random.standard_normal(op.spec.shape, np.float32), 0)
                results[1:] = (
                    _approximated(op, x, np.where(x == 0, 0, by))
                    for x, by in zip(results[1:], (ulps, -ulps), strict=True)
                )
        return Sample(flushed(results[0]), tuple(map(flushed, results[1:])))

    def _magnified(self, op: Accumulation, result: Array) -> tuple[Array, ...]:
        centre = self._centres[op]
        deviation = np.where(result == centre, 0, MARGIN * (result - centre))
        extremes = _plus(centre, deviation), _plus(centre, -deviation)
        if op.spec.dtype.is_float:
            return tuple(map(DType.F32.rounded, extremes))
        # The integer may be the index of a gather.
        return tuple(np.clip(each, *self._ranges[op.result].range) for each in extremes)


def _approximated(op: tiny.TinyOp, exact: Array, ulps: Array) -> Array:
    """A result of `op` that is that many units in the last place from `exact` and with its sign."""
    error = np.where(np.isfinite(exact), ulps * DType.F32.ulp(exact), 0)
    return op.spec.dtype.rounded(np.copysign(exact + error, exact))


def _plus(value: Array, error: Array) -> Array:
    """An error of zero keeps the sign of a zero."""
    return np.where(error == 0, value, value + error)


def _has_subnormal(array: Array) -> bool:
    return any(_is_subnormal(block).any() for block in (column_blocks(array) if is_unwidened(array) else [array]))


def _is_subnormal(array: Array) -> Array:
    return np.asarray(array.dtype.kind == "f" and (array != 0) & (abs(array) <= SMALLEST_NORMAL))
