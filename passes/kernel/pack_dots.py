"""`kernel-pack-dots`: forms 4-way dot products (dp4a) from scalar byte arithmetic."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel.launch import WORD_BYTES, Byte, Dot4, Signs
from accy.passes.kernel.utils.bodies import LaunchPass, blocks, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import constant_of
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-pack-dots", "products", "sum")


@dataclass(frozen=True)
class PackDots(LaunchPass):
    """Turn sums over the bytes of words into 4-way dot products.

    t + a0 * b0 + a1 * b1 + a2 * b2 + a3 * b3   ->   dot4(a, b, t)          t + a0 + a2   ->   dot4(a, 0x010001, t)
    """

    name = "kernel-pack-dots"

    def rewrite(self, body: Block) -> None:
        for block in blocks(body):
            for op in list(block.ops):
                if type(op) is arith.AddiOp and not _is_partial_sum(op.results[0]) and op.results[0].type == i32:
                    _pack(op)


class _Words(NamedTuple):
    lhs: SSAValue
    # None where the bytes of `lhs` are only added up.
    rhs: SSAValue | None
    signs: Signs


def _is_partial_sum(value: SSAValue) -> bool:
    """Whether nothing but one longer sum uses `value`."""
    user = value.get_user_of_unique_use()
    return type(user) is arith.AddiOp and user.parent is value.owner.parent


def _terms(root: Operation) -> list[SSAValue]:
    terms, worklist = [], list(reversed(root.operands))
    while worklist:
        value = worklist.pop()
        if type(op := value.owner) is arith.AddiOp and _is_partial_sum(value):
            worklist += reversed(op.operands)
        else:
            terms.append(value)
    return terms


def _in_words(term: SSAValue) -> tuple[_Words, int] | None:
    op = term.owner
    if isinstance(op, Byte) and term.has_one_use():
        return _Words(op.operands[0], None, Signs(op.record.signed)), op.record.index
    if type(op) is arith.MuliOp:
        left, right = (operand.owner for operand in op.operands)
        if isinstance(left, Byte) and isinstance(right, Byte) and left.record.index == right.record.index:
            signs = Signs(left.record.signed, right.record.signed)
            return _Words(left.operands[0], right.operands[0], signs), left.record.index
    return None


def _pack(op: Operation) -> None:
    groups: dict[_Words, dict[int, SSAValue]] = defaultdict(dict)
    others = []
    for term in _terms(op):
        if (found := _in_words(term)) and found[1] not in groups[found[0]]:
            groups[found[0]][found[1]] = term
        elif constant_of(term) != 0:
            others.append(term)
    for words in [words for words, terms in groups.items() if words.rhs and len(terms) < WORD_BYTES]:
        others += groups.pop(words).values()
    if not groups:
        return
    emit = Emitter.ahead_of(op)
    accumulator = others[0] if others else emit.constant(0)
    for term in others[1:]:
        accumulator = emit.op(arith.AddiOp, accumulator, term)
    for words, terms in groups.items():
        fired("products" if words.rhs else "sum")
        rhs = words.rhs or emit.constant(sum(1 << 8 * index for index in terms))
        accumulator = emit.pure_op(Dot4, words.signs, words.lhs, rhs, accumulator)
    replace(op, [accumulator])
