from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.dialects import arith, memref
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel.launch import LOADS, STORES, WORD_BYTES, Barrier, Byte, LoadWord, Pack, Position, StoreWord
from accy.dialects.kernel.memory import element_bytes
from accy.dialects.records import EMPTY
from accy.passes.kernel.bodies import LaunchPass, blocks, replace
from accy.passes.kernel.emitter import Emitter
from accy.passes.kernel.indices import Indices, Linear
from accy.passes.rewrites import Rewrites

fired = Rewrites("kernel-vectorise", "load", "store", "word copied")

# The accesses to the bytes of one word, by their place in it, in program order.
Quad = dict[int, Operation]


@dataclass(frozen=True)
class Vectorise(LaunchPass):
    """Load or store four neighbouring bytes as one word, where their index is provably a multiple of 4."""

    name = "kernel-vectorise"

    def rewrite(self, body: Block) -> None:
        indices = Indices()
        for block in blocks(body):
            for quad in list(_quads(block, memref.LoadOp, indices)):
                _merge_loads(quad)
            for quad in list(_quads(block, memref.StoreOp, indices)):
                _merge_stores(quad)


def _quads(block: Block, kind: type[Operation], indices: Indices) -> Iterator[Quad]:
    open_quads: dict[SSAValue, dict[Linear, Quad]] = defaultdict(dict)
    for op in block.ops:
        if op.regions or type(op) is Barrier:
            open_quads.clear()
        if type(op) not in LOADS + STORES:
            continue
        memory, index = op.operands[-2], indices.linear(op.operands[-1])
        word, quads = index + -(place := index.constant % WORD_BYTES), open_quads[memory]
        fits = type(op) is kind and _holds_a_widened_byte(op) and indices.divisor(word) % WORD_BYTES == 0
        # Loads may pass each other. Nothing else on the same memory may come between a word's accesses.
        if not (kind is memref.LoadOp and type(op) in LOADS) and not (fits and word in quads):
            quads.clear()
        if fits:
            if place in quads.setdefault(word, {}):
                quads[word] = {}
            quads[word][place] = op
            if len(quads[word]) == WORD_BYTES:
                yield quads.pop(word)


def _holds_a_widened_byte(op: Operation) -> bool:
    if element_bytes(op.operands[-2]) != 1:
        return False
    if isinstance(op, memref.StoreOp):
        return isinstance(narrowing := op.value.owner, arith.TruncIOp) and narrowing.input.type == i32
    users = [use.operation for use in op.results[0].uses]
    return all(type(user) in (arith.ExtSIOp, arith.ExtUIOp) and user.results[0].type == i32 for user in users)


def _merge_loads(quad: Quad) -> None:
    fired("load")
    place, first = next(iter(quad.items()))
    emit, (memory, index) = Emitter.ahead_of(first), first.operands
    word = emit.ours(LoadWord, EMPTY, memory, emit.index(Linear.of(index) + -place))
    for place, load in quad.items():
        for user in [use.operation for use in load.results[0].uses]:
            replace(user, [Emitter.ahead_of(user).ours(Byte, Position(place, type(user) is arith.ExtSIOp), word)])


def _merge_stores(quad: Quad) -> None:
    emit = Emitter.ahead_of(next(reversed(quad.values())))
    values = [op.operands[0] for place in sorted(quad) if isinstance(op := quad[place].operands[0].owner, Operation)]
    origins = [(op.operands[0], op.record.index) if isinstance(op := each.owner, Byte) else None for each in values]
    if origins[0] and origins == [(origins[0][0], place) for place in range(WORD_BYTES)]:
        fired("word copied")
        word = origins[0][0]
    else:
        fired("store")
        word = emit.ours(Pack, EMPTY, *values)
    emit.add(StoreWord.of(EMPTY, [word, *quad[0].operands[1:]]))
    for store in quad.values():
        replace(store)
