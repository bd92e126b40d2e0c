"""`kernel-simplify-indices`: canonical affine indices, folding by bounds, and common subexpression elimination."""

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel.launch import INDEX, GlobalId, Id
from accy.passes.kernel.utils.bodies import LaunchPass, is_pure, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear, constant_of, is_linear
from accy.passes.rewrites import Rewrites
from accy.support.dtypes import Interval

fired = Rewrites("kernel-simplify-indices", "value replaced", "decided by bounds")


@dataclass(frozen=True)
class SimplifyIndices(LaunchPass):
    """Canonicalise indices, drop the divisions and clamps that bounds decide, and compute each value once.

        (i + 1) * 8 + t + 4   ->   t + 8 * i + 12          (16 * b + t) / 16   ->   b, if t < 16

    Terms that change in inner loops come late, so that the sum before them can be hoisted.
    """

    name = "kernel-simplify-indices"

    def rewrite(self, body: Block) -> None:
        _Simplifier().block(body, {}, 0)


class _Simplifier:
    def __init__(self) -> None:
        self.indices = IndexAnalysis()
        # For each value: the depth of the innermost loop in which it changes, and its position in the program.
        self.ranks: dict[SSAValue, tuple[int, int]] = {}

    def block(self, block: Block, known: dict[Hashable, SSAValue], depth: int) -> None:
        self._rank(block.args, depth)
        ops = list(block.ops)
        if not ops:
            return
        emit = Emitter(block, ops[0].location, known=known)
        for op in ops:
            emit.move_to(op)
            if op.regions:
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.block(inner, emit.known, depth + isinstance(op, scf.ForOp))
                self._rank(op.results, depth)
            elif not is_pure(type(op)):
                self._rank(op.results, depth)
            elif (value := self._rewritten(op, emit)) is not None and value is not op.results[0]:
                fired("value replaced")
                replace(op, [value])

    def _rank(self, values: tuple[SSAValue, ...], depth: int) -> None:
        for value in values:
            self.ranks[value] = depth, len(self.ranks)

    def _rank_of(self, value: SSAValue) -> tuple[int, int]:
        if value not in self.ranks:
            assert isinstance(value.owner, Operation)
            self._rank((value,), max((self._rank_of(operand)[0] for operand in value.owner.operands), default=0))
        return self.ranks[value]

    def _index(self, index: Linear, emit: Emitter) -> SSAValue:
        return emit.index(Linear(tuple(sorted(index.terms, key=lambda term: self._rank_of(term[0]))), index.constant))

    def _rewritten(self, op: Operation, emit: Emitter) -> SSAValue | None:
        result = op.results[0]
        if (constant := constant_of(result)) is not None and str(result.type) in ("index", "i32"):
            return emit.known.setdefault((constant, result.type == INDEX), result)
        if is_linear(op):
            index = self.indices.linear(result)
            # A part of a longer sum is rebuilt with that sum.
            is_part = all(use.operation.parent is op.parent and is_linear(use.operation) for use in result.uses)
            return None if is_part else self._index(index, emit)
        if result.type == INDEX and (simpler := self._folded_by_bounds(op, emit)) is not None:
            fired("decided by bounds")
            return self._index(simpler, emit)
        self._rank_of(result)
        if isinstance(op, arith.ConstantOp):
            # Keyed by its text, since 0.0 and -0.0 compare equal.
            return emit.known.setdefault(str(op.value), result)
        return emit.known.setdefault((type(op), tuple(op.operands), result.type, *op.properties.values()), result)

    def _folded_by_bounds(self, op: Operation, emit: Emitter) -> Linear | None:
        indices = self.indices
        if isinstance(op, Id | GlobalId):
            return Linear() if op.count == 1 else None
        if isinstance(op, arith.MinSIOp | arith.MaxSIOp):
            left, right = map(indices.linear, op.operands)
            difference = indices.bounds((left + right * -1) * (1 if isinstance(op, arith.MinSIOp) else -1))
            return left if difference.high <= 0 else right if difference.low >= 0 else None
        if not isinstance(op, arith.DivUIOp | arith.RemUIOp) or (divisor := constant_of(op.rhs) or 0) < 1:
            return None
        index = indices.linear(op.lhs)
        whole = Linear(tuple((v, f // divisor) for v, f in index.terms if not f % divisor), index.constant // divisor)
        rest = index + whole * -divisor
        if indices.bounds(index).low >= 0 and indices.bounds(rest).within(Interval(0, divisor - 1)):
            return whole if isinstance(op, arith.DivUIOp) else rest
        return None
