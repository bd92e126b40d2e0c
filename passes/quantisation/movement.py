"""Patterns that move `dequantise` down and `quantise` up, past the operations that only select elements."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.quantised import BYTES
from accy.dialects.tiny.values import Value
from accy.passes.quantisation.operators import OperatorPattern, compares_with_zero
from accy.passes.quantisation.utils.folding import (
    Constant,
    FoldingBuilder,
    like,
    scalar_of,
    unbroadcast,
    unbroadcast_array,
    with_rank,
)
from accy.passes.quantisation.utils.values import Parameters, Quantised
from accy.passes.tiny.rewriting import Pattern
from accy.support.dtypes import Array, DType, compact


class Selection(NamedTuple):
    """A float operation that takes each element from one of `sources`, so it commutes with increasing functions."""

    sources: Sequence[SSAValue]
    # Builds the same operation on the sources' integers.
    on_integers: Callable[..., Value]

    @staticmethod
    def of(value: SSAValue, build: FoldingBuilder) -> "Selection | None":
        match op := value.owner:
            case tiny.Reshape() | tiny.Transpose() | tiny.Broadcast() | tiny.Slice() | tiny.Pad() | tiny.Concat():
                return Selection(op.operands, partial(like, op))
            case tiny.Gather():
                return Selection([op.input], lambda x: like(op, x, build.value(op.indices)))
            case tiny.MaxPool() | tiny.Max():
                return Selection([op.input], partial(like, op))
            case tiny.Extremum():
                return Selection(op.operands, partial(_extremum, type(op)))
            case tiny.Where() if scalar_of(build.value(op.if_true)) == 0:
                is_relu = compares_with_zero(op, op.if_false, tiny.Relation.LE, build)
                return Selection([op.if_false, op.if_true], partial(_extremum, tiny.Maximum)) if is_relu else None
            case tiny.Neg():
                inner = op.input.owner.input.owner if isinstance(op.input.owner, tiny.Reshape) else op.input.owner
                if isinstance(inner, tiny.Max) and isinstance(negated := inner.input.owner, tiny.Neg):
                    return Selection([negated.input], lambda x: _min(x, inner.record.axes).reshape(op.spec.shape))
        return None


def _extremum(kind: type[tiny.Extremum], x: Value, bound: Value) -> Value:
    """A maximum or a minimum, which is left out if saturation does its work."""
    return x if scalar_of(bound) == x.dtype.range[kind is tiny.Minimum] else x.apply(kind, bound)


def _min(x: Value, axes: Sequence[int]) -> Value:
    """A minimum over axes, as the maximum of the bytes with their bits inverted."""
    ones = sum(x.dtype.range)
    return (ones - x.build.max((ones - x).cast(x.dtype), axes)).cast(x.dtype)


@dataclass
class FoldConversion(Pattern):
    """A `quantise` of a constant, as some exporters write weights, or a `dequantise` of one -> a constant."""

    kind: type[tiny.QuantisationOp]

    def rewrite(self, op: tiny.QuantisationOp, builder: Builder) -> SSAValue | None:
        operands = [*map(FoldingBuilder(builder).value, op.operands)] if isinstance(op, self.kind) else []
        return like(op, *operands).ssa if {*map(type, operands)} == {Constant} else None


class SinkDequantise(Pattern):
    """f(dequantise(x)) -> dequantise(f(x)), where f selects elements. No bit changes."""

    def rewrite(self, op: tiny.TinyOp, builder: Builder) -> SSAValue | None:
        build = FoldingBuilder(builder)
        # A broadcast takes no memory, as a dequantise of one would. The patterns on its readers look through it.
        if isinstance(op, tiny.Broadcast) and not any(isinstance(use.operation, tiny.Output) for use in op.result.uses):
            return None
        if op.spec.dtype is not DType.F32 or not (selection := Selection.of(op.result, build)):
            return None
        dtypes = BYTES if op.computes else (*BYTES, DType.I32)
        found = [Quantised.match(each, build, dtypes) for each in selection.sources]
        if not (first := next(filter(None, found), None)):
            return None
        sources = [
            _broadcast(each, floats) if each else _exactly_quantised(build.value(floats), first.parameters)
            for each, floats in zip(found, selection.sources, strict=True)
        ]
        parts = [each for each in sources if each and each.zero.dtype is first.zero.dtype]
        if len(parts) < len(sources) or not (parameters := _parameters_after(op, parts)):
            return None
        return parameters.dequantise(selection.on_integers(*(each.integers for each in parts))).ssa


def _broadcast(x: Quantised, floats: SSAValue) -> Quantised:
    return x._replace(integers=x.integers.broadcast(spec_of(floats).shape))


def _exactly_quantised(floats: Value, parameters: Parameters) -> Quantised | None:
    """A constant, such as a pad's zero, as integers that `parameters` dequantise to the same bits."""
    if not (isinstance(floats, Constant) and parameters.are_static and parameters.zero.dtype in BYTES):
        return None
    if not parameters.key:
        # Only zero is the same integer under every scale.
        if scalar_of(floats) != 0 or scalar_of(parameters.zero) is None:
            return None
        parameters = Parameters(floats.build.splat(1, DType.F32), parameters.zero.reshape(()))
    quantised = Quantised(parameters.quantise(floats), parameters)
    again = quantised.floats()
    assert isinstance(again, Constant)
    is_exact = (compact(again.array).view(np.int32) == compact(floats.array).view(np.int32)).all()
    return quantised if is_exact else None


def _parameters_after(op: tiny.TinyOp, sources: Sequence[Quantised]) -> Parameters | None:
    """The parameters of the result of the selection `op`, or None if it mixes elements whose parameters differ."""
    x, key = sources[0], sources[0].parameters.key
    if key and all(each.parameters.key == key for each in sources):
        return Parameters(*(each.reshape(()) for each in x.parameters))
    if isinstance(op, tiny.Concat):
        # Activations with a scale each are better left for the `quantise` after them, which rescales each.
        if any(each.parameters.key and not isinstance(each.integers, Constant) for each in sources):
            return None
        return Parameters(
            *(_concatenated(op, side) for side in zip(*(each.parameters for each in sources), strict=True))
        )
    # Comparisons need positive scales, and a second source must be the constant zero.
    has_zero = all(
        scalar_of(each.integers) == scalar_of(each.zero) == scalar_of(x.zero) is not None for each in sources[1:]
    )
    if not has_zero or (op.computes and not x.parameters.are_static):
        return None
    scale, zero = (_moved(op, with_rank(each, len(x.integers.shape)), x.integers.shape) for each in x.parameters)
    return Parameters(scale, zero) if scale and zero else None


def _concatenated(op: tiny.Concat, parameters: Sequence[Value]) -> Value:
    ranked, axis = [with_rank(each, len(op.spec.shape)) for each in parameters], op.record.axis
    shape = [*map(max, zip(*(each.shape for each in ranked), strict=True))]
    parts = (
        each.broadcast((*shape[:axis], spec_of(part).shape[axis], *shape[axis + 1 :]))
        for each, part in zip(ranked, op.operands, strict=True)
    )
    return unbroadcast(ranked[0].build.op(tiny.Concat, *parts, record=op.record))


def _moved(op: tiny.TinyOp, parameter: Value, shape: tuple[int, ...]) -> Value | None:
    """A scale or zero point of a tensor of `shape`, rearranged to follow its elements through `op`."""
    build, sizes = parameter.build, parameter.shape
    if parameter.spec.elements == 1:
        return parameter.reshape(())
    # Running the operation on each parameter's position tells which one each element of the result has.
    positions: Array = np.arange(parameter.spec.elements, dtype=np.int32).reshape(sizes)
    match op:
        case tiny.Gather() if sizes[op.record.axis] > 1:
            return build.op(tiny.Gather, parameter, build.value(op.indices), record=op.record)
        case tiny.Gather():
            axis, added = op.record.axis, len(spec_of(op.indices).shape)
            positions = positions.reshape(*sizes[:axis], *[1] * added, *sizes[axis + 1 :])
        case tiny.Layout() | tiny.Slice():
            positions = unbroadcast_array(op.evaluate(np.broadcast_to(positions, shape)))
        case tiny.Pad():
            for axis, (start, step) in enumerate(zip(op.record.starts, op.record.steps, strict=True)):
                if sizes[axis] > 1:
                    positions = positions.take((np.arange(op.spec.shape[axis]) - start) // step, axis, mode="clip")
        case tiny.Max() if all(sizes[axis] == 1 for axis in op.record.axes):
            positions = positions.squeeze(op.record.axes)
        case tiny.MaxPool() if set(sizes[2:]) == {1}:
            return parameter
        case tiny.Extremum() | tiny.Where():
            return parameter
        case _:
            return None
    if np.array_equal(positions.ravel(), np.arange(parameter.spec.elements)):
        return parameter.reshape(positions.shape)
    flat = parameter.reshape([parameter.spec.elements])
    return build.op(tiny.Gather, flat, build.indices(positions), record=tiny.Axis(0))


@dataclass
class HoistQuantise(Pattern):
    """quantise(f(x)) -> f(quantise(x)), where f selects elements, if that leads to integers, inputs and constants only.

    Equal quantisations of one value are merged.
    """

    operators: Sequence[OperatorPattern]
    # The quantised form of each float value under each set of parameters.
    forms: dict[tuple[SSAValue, Hashable], SSAValue] = field(default_factory=dict)
    # The values and parameters that are known to need no float arithmetic, so that a long chain is searched once.
    proven: set[tuple[SSAValue, Hashable]] = field(default_factory=set)

    def rewrite(self, op: tiny.Quantise, builder: Builder) -> SSAValue | None:
        build = FoldingBuilder(builder)
        parameters = Parameters.of(op, build)
        if not (key := parameters.key):
            return None
        if (form := self.forms.get((op.input, key))) and form.first_use:
            return form
        selection = Selection.of(op.input, build)
        if not (selection and self._needs_no_floats(op)):
            self.forms[op.input, key] = op.result
            return None
        sources = [parameters.quantise(build.value(each)) for each in selection.sources]
        assert isinstance(op.input.owner, tiny.TinyOp)
        builder.location = op.input.owner.location
        form = self.forms[op.input, key] = selection.on_integers(*sources).ssa
        return form

    def _needs_no_floats(self, op: tiny.Quantise) -> bool:
        """Whether `op` can be hoisted until it meets only inputs, constants, a `dequantise` or what fuses.

        The operators' patterns are tried in a scratch block.
        """
        build = FoldingBuilder(Builder(scratch := Block()))
        parameters = Parameters.of(op, build)
        pending, seen, key = [op.input], set[tuple[SSAValue, Hashable]](), parameters.key
        try:
            while pending:
                if (value := pending.pop(), key) in seen or (value, key) in self.proven:
                    continue
                seen.add((value, key))
                if isinstance(constant := build.value(value), Constant):
                    if np.isnan(compact(constant.array)).any():
                        return False
                elif selection := Selection.of(value, build):
                    pending += selection.sources
                elif not isinstance(producer := value.owner, tiny.Input | tiny.Dequantise):
                    tried = (
                        each.fused(producer, parameters, build)
                        for each in self.operators
                        if isinstance(producer, tiny.TinyOp)
                    )
                    if not any(tried):
                        return False
        finally:
            scratch.drop_all_references()
        self.proven |= seen
        return True
