"""Recognises softmax, layer norm, GELU and attention where a program spells them out in primitives."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import ClassVar, TypeVar

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import ValueBuilder
from accy.passes.dead_code import erase_dead
from accy.passes.layouts import readers, root_of
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.equivalence import Equivalence, number_of
from accy.passes.tiny.rewriting import RangePattern, apply_patterns, ops_between
from accy.support.dtypes import DType

fired = Rewrites("recognise-composites", "softmax", "layer_norm", "gelu", "attention")
K = TypeVar("K", bound=Operation)
# A composite's operand and its record.
Candidate = tuple[SSAValue, object]


@dataclass(frozen=True)
class RecogniseComposites(ModulePass):
    """Replace a softmax, layer norm, GELU or attention that is spelled out in f32 by its composite operation.

    The composite's record keeps the source's constants and order of operations, so no value changes.
    """

    name = "recognise-composites"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        recognise(op, tiny.COMPOSITES)


def recognise(module: ModuleOp, kinds: Collection[type[tiny.Composite]]) -> None:
    # An attention is found around its softmax.
    wanted = {*kinds, tiny.Softmax} if tiny.Attention in kinds else kinds
    ranges = Ranges.of(module)
    apply_patterns(module, [pattern(ranges) for pattern in PATTERNS if pattern.kind in wanted])


def _producers(kind: type[K], value: SSAValue, depth: int) -> Iterator[K]:
    """The operations of `kind` among the last `depth` that compute `value`, not counting layout operations."""
    if depth and isinstance(op := root_of(value).owner, tiny.TinyOp):
        if isinstance(op, kind):
            yield op
        for operand in op.operands:
            yield from _producers(kind, operand, depth - 1)


class Recogniser(RangePattern):
    kind: ClassVar[type[tiny.Composite]]

    def composite(self, build: Builder, record: object, *operands: SSAValue) -> SSAValue:
        fired(self.kind.name.removeprefix("tiny."))
        return build.op(self.kind, *operands, record=record)

    def numbers(self, op: Operation) -> list[float]:
        return [number for each in op.operands if (number := number_of(self.ranges, each)) is not None]


class ByDecomposition(Recogniser):
    """Recognises a unary composite: a subclass proposes candidates, and the one whose decomposition matches wins."""

    def candidates(self, op: tiny.Mul | tiny.Div) -> Iterator[Candidate]:
        raise NotImplementedError

    def rewrite(self, op: tiny.Mul | tiny.Div, build: Builder) -> SSAValue | None:
        for x, record in dict.fromkeys(self.candidates(op) if op.spec.dtype is DType.F32 else ()):
            if spec_of(x) != op.spec:
                continue
            previous, values = op.prev_op, ValueBuilder(build)
            result = self.kind.decompose(values, record, values.value(x)).ssa
            trial = ops_between(previous, op)
            matched = Equivalence(self.ranges, set(trial)).matched(result, op.result)
            erase_dead(trial)
            # An intermediate value that something else reads would be computed twice.
            if matched and all(reader in matched for each in matched - {op} for reader in readers(each.results[0])):
                return self.composite(build, record, x)
        return None


class RecogniseSoftmax(ByDecomposition):
    """e / sum(e), or e * (1 / sum(e)), with e = exp(x - max(x)) -> softmax(x)."""

    kind = tiny.Softmax

    def candidates(self, op: tiny.Mul | tiny.Div) -> Iterator[Candidate]:
        for exp in _producers(tiny.Exp, op.result, 2):
            for maximum in _producers(tiny.Max, exp.input, 2):
                yield maximum.input, tiny.SoftmaxParams(maximum.record.axes, reciprocal=isinstance(op, tiny.Mul))


class RecogniseLayerNorm(ByDecomposition):
    """d / sqrt(mean(d * d) + epsilon), or d times the reciprocal, with d = x - mean(x) or d = x -> layer_norm(x)."""

    kind = tiny.LayerNorm

    def candidates(self, op: tiny.Mul | tiny.Div) -> Iterator[Candidate]:
        for root in _producers(tiny.Sqrt, op.result, 3):
            for shift, summed in product(_producers(tiny.Add, root.input, 1), _producers(tiny.Sum, root.input, 3)):
                for epsilon, centred in product(self.numbers(shift), op.operands):
                    if math.isfinite(epsilon) and spec_of(summed.input).shape == op.spec.shape:
                        record = tiny.LayerNormParams(summed.record.axes, epsilon, reciprocal=isinstance(op, tiny.Mul))
                        if isinstance(centred.owner, tiny.Sub):
                            yield centred.owner.lhs, record
                        yield centred, replace(record, rms=True)


class RecogniseGelu(ByDecomposition):
    """x / 2 * (1 + erf(x / sqrt(2))), or the form with tanh, with the half in any place -> gelu(x)."""

    kind = tiny.Gelu

    def candidates(self, op: tiny.Mul | tiny.Div) -> Iterator[Candidate]:
        factors = [operand for each in _producers(tiny.Elementwise, op.result, 2) for operand in each.operands]
        for curve in (*_producers(tiny.Erf, op.result, 4), *_producers(tiny.Tanh, op.result, 4)):
            forms: list[tiny.Cubic | None] = [*tiny.Cubic] if isinstance(curve, tiny.Tanh) else [None]
            scalings = list(_producers(tiny.Elementwise, curve.input, 2))
            # The operand is a factor of the result that the argument of erf or tanh reads too.
            read = {operand for each in _producers(tiny.Elementwise, curve.input, 5) for operand in each.operands}
            for scaling, form, halved in product(scalings, forms, tiny.Halved):
                for scale in self.numbers(scaling):
                    record = tiny.GeluParams(form, scale, isinstance(scaling, tiny.Div), halved)
                    if record.is_gelu:
                        if np.float32(scale) == np.float32(record.exact_scale):
                            record = replace(record, scale=None)
                        yield from ((x, record) for x in factors if x in read)


class RecogniseAttention(Recogniser):
    """softmax(q @ k.mT) @ v, where the scores may be scaled and then masked -> attention(q, k, v, mask)."""

    kind = tiny.Attention

    def rewrite(self, op: tiny.Matmul, build: Builder) -> SSAValue | None:
        weights = without_nans(self.ranges, op.lhs)
        softmax, is_guarded = weights.owner, weights is not op.lhs
        over_keys = tiny.SoftmaxParams((len(op.spec.shape) - 1,))
        if not (isinstance(softmax, tiny.Softmax) and softmax.record == over_keys and op.lhs.has_one_use()):
            return None
        for masked, mask, fill, inverted in self._unmasked(softmax.input):
            scores, scale, divides = self._unscaled(masked)
            first = scores.owner
            is_unshared = all(each.has_one_use() for each in (softmax.input, masked, scores))
            if is_unshared and isinstance(first, tiny.Matmul) and _is_of_floats(first) and _is_of_floats(op):
                values = ValueBuilder(build)
                if mask and inverted:
                    mask = values.compare(values.value(mask), tiny.Relation.EQ, 0).ssa
                key = _transposed(first.rhs, build)
                record = tiny.AttentionParams(scale, divides, fill=fill, nan_to_zero=is_guarded)
                return self.composite(build, record, first.lhs, key, op.rhs, *filter(None, [mask]))
        return None

    def _unmasked(self, scores: SSAValue) -> Iterator[tuple[SSAValue, SSAValue | None, float, bool]]:
        """Each reading of `scores`: those before the mask, the mask, its fill, and whether true means masked out."""
        op = scores.owner
        if isinstance(op, tiny.Add):
            yield op.lhs, op.rhs, -math.inf, False
            yield op.rhs, op.lhs, -math.inf, False
        elif isinstance(op, tiny.Where):
            for kept, other, inverted in ((op.if_true, op.if_false, False), (op.if_false, op.if_true, True)):
                if (fill := number_of(self.ranges, other)) is not None and fill < math.inf:
                    yield kept, op.condition, fill, inverted
        else:
            yield scores, None, -math.inf, False

    def _unscaled(self, scores: SSAValue) -> tuple[SSAValue, float, bool]:
        """The scores before their scaling, the scale, and whether it divides."""
        if isinstance(op := scores.owner, tiny.Mul | tiny.Div):
            for value, factor in [(op.lhs, op.rhs), *[(op.rhs, op.lhs)] * op.commutative]:
                if (scale := number_of(self.ranges, factor)) is not None and math.isfinite(scale):
                    return value, scale, isinstance(op, tiny.Div)
        return scores, 1.0, False


def without_nans(ranges: Ranges, value: SSAValue) -> SSAValue:
    """The p of `where(p != p, 0, p)`, if nothing else reads p or the comparison. Otherwise `value` itself."""
    if isinstance(op := value.owner, tiny.Where) and isinstance(test := op.condition.owner, tiny.Compare):
        is_nan = test.record.relation is tiny.Relation.NE and test.lhs is test.rhs is op.if_false
        is_unshared = op.condition.has_one_use() and {use.operation for use in op.if_false.uses} == {op, test}
        if is_nan and is_unshared and ranges.uniform_bits(op.if_true) == 0:
            return op.if_false
    return value


def _transposed(value: SSAValue, build: Builder) -> SSAValue:
    """`value` with its last two axes swapped, by undoing a transpose that swapped them if there is one."""
    *batch, rows, columns = range(len(spec_of(value).shape))
    swap, op = (*batch, columns, rows), value.owner
    return op.input if isinstance(op, tiny.Transpose) and op.record.axes == swap else build.transpose(value, swap)


def _is_of_floats(op: tiny.Matmul) -> bool:
    return not op.record.moves_only and all(spec_of(each).dtype.is_float for each in op.operands)


PATTERNS = (RecogniseSoftmax, RecogniseLayerNorm, RecogniseGelu, RecogniseAttention)
