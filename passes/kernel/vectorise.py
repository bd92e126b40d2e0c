"""`kernel-vectorise`: merges adjacent scalar loads and stores into wider ones."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel.launch import (
    LOADS,
    STORES,
    VECTOR_LANES,
    WORD_BYTES,
    Barrier,
    Byte,
    ByteIndex,
    Lane,
    LoadVector,
    LoadWord,
    Number,
    Pack,
    StoreVector,
    StoreWord,
    is_shared,
    vector_type,
)
from accy.dialects.kernel.memory import element_bytes
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.bodies import LaunchPass, blocks, replace
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-vectorise", "load", "store", "word copied", "vector load", "vector store")

# The accesses to the four bytes of a word, or the four words of a vector, keyed by lane and in program order.
Quad = dict[int, Operation]


@dataclass(frozen=True)
class Vectorise(LaunchPass):
    """Load or store four neighbouring bytes as one word, where their index is provably a multiple of 4.

    With `words`, do the same for a buffer's words, as a vector.
    """

    name = "kernel-vectorise"
    words: bool = False

    def rewrite(self, body: Block) -> None:
        indices = IndexAnalysis()
        for block in blocks(body):
            for quad in list(_quads(block, memref.LoadOp, indices, self._can_merge)):
                (_load_word if _is_of_bytes(quad[0]) else _load_vector)(quad)
            for quad in list(_quads(block, memref.StoreOp, indices, self._can_merge)):
                (_store_word if _is_of_bytes(quad[0]) else _store_vector)(quad)

    def _can_merge(self, op: Operation) -> bool:
        if _is_of_bytes(op):
            return _holds_a_widened_byte(op)
        return self.words and element_bytes(op.operands[-2]) == WORD_BYTES and not is_shared(op.operands[-2])


def _quads(
    block: Block, kind: type[Operation], indices: IndexAnalysis, can_merge: Callable[[Operation], bool]
) -> Iterator[Quad]:
    open_quads: dict[SSAValue, dict[Linear, Quad]] = defaultdict(dict)
    for op in block.ops:
        if op.regions or type(op) is Barrier:
            open_quads.clear()
        if type(op) not in LOADS + STORES:
            continue
        memory, index = op.operands[-2], indices.linear(op.operands[-1])
        word, quads = index + -(lane := index.constant % VECTOR_LANES), open_quads[memory]
        fits = type(op) is kind and can_merge(op) and indices.divisor(word) % VECTOR_LANES == 0
        # Loads may be reordered with each other. No other access to the same memory may come between a word's accesses.
        if not (kind is memref.LoadOp and type(op) in LOADS) and not (fits and word in quads):
            quads.clear()
        if fits:
            if lane in quads.setdefault(word, {}):
                quads[word] = {}
            quads[word][lane] = op
            if len(quads[word]) == VECTOR_LANES:
                yield quads.pop(word)


def _is_of_bytes(op: Operation) -> bool:
    return element_bytes(op.operands[-2]) == 1


def _holds_a_widened_byte(op: Operation) -> bool:
    if isinstance(op, memref.StoreOp):
        return isinstance(narrowing := op.value.owner, arith.TruncIOp) and narrowing.input.type == i32
    users = [use.operation for use in op.results[0].uses]
    return all(type(user) in (arith.ExtSIOp, arith.ExtUIOp) and user.results[0].type == i32 for user in users)


def _load_vector(quad: Quad) -> None:
    fired("vector load")
    lane, first = next(iter(quad.items()))
    emit, (memory, index) = Emitter.ahead_of(first), first.operands
    vector = emit.add(LoadVector.of(EMPTY, [memory, emit.index(Linear.of(index) + -lane)], vector_type(memory)))
    for lane, load in quad.items():
        replace(load, Emitter.ahead_of(load).add(Lane.of(Number(lane), vector.results, load.results[0].type)).results)


def _store_vector(quad: Quad) -> None:
    fired("vector store")
    values = [quad[lane].operands[0] for lane in sorted(quad)]
    Emitter.ahead_of(next(reversed(quad.values()))).add(StoreVector.of(EMPTY, [*values, *quad[0].operands[1:]]))
    for store in quad.values():
        replace(store)


def _load_word(quad: Quad) -> None:
    fired("load")
    lane, first = next(iter(quad.items()))
    emit, (memory, index) = Emitter.ahead_of(first), first.operands
    word = emit.pure_op(LoadWord, EMPTY, memory, emit.index(Linear.of(index) + -lane))
    for lane, load in quad.items():
        for user in [use.operation for use in load.results[0].uses]:
            replace(user, [Emitter.ahead_of(user).pure_op(Byte, ByteIndex(lane, type(user) is arith.ExtSIOp), word)])


def _store_word(quad: Quad) -> None:
    emit = Emitter.ahead_of(next(reversed(quad.values())))
    values = [op.operands[0] for lane in sorted(quad) if isinstance(op := quad[lane].operands[0].owner, Operation)]
    origins = [(op.operands[0], op.record.index) if isinstance(op := each.owner, Byte) else None for each in values]
    if origins[0] and origins == [(origins[0][0], lane) for lane in range(WORD_BYTES)]:
        fired("word copied")
        word = origins[0][0]
    else:
        fired("store")
        word = emit.pure_op(Pack, EMPTY, *values)
    emit.add(StoreWord.of(EMPTY, [word, *quad[0].operands[1:]]))
    for store in quad.values():
        replace(store)
