"""A left operand of bytes or of i4, on its way from a stage to the tensor cores as pairs of 16-bit floats.

No conversion instruction is used, as those run at an eighth of the rate. An integer goes into the fraction of a
float whose last place is 1, and that float's own value is then taken off.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from accy.dialects.hopper.cores import Arithmetic, Halves, OnHalves, Pair, Pairwise, Permute
from accy.dialects.hopper.designs import MMA_DEPTH_BYTES
from accy.dialects.kernel.launch import WORD_BYTES, LoadWord
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.frame import CHUNK_BYTES, QUAD, ROW_HALVES, Frame, swizzled
from accy.passes.hopper.utils.ring import Turn
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.tensor_refs import TensorRef
from accy.support.dtypes import DType

STEP_DEPTH = MMA_DEPTH_BYTES // 2
# The smallest power of two whose last place is 1.
WHOLE_FROM = {DType.F16: 1024, DType.BF16: 128}
# A fragment's pairs, as how far each is along the depth and down the rows from the thread's first.
PAIRS = list(product((0, STEP_DEPTH // 2), ROW_HALVES))


class Widening:
    def __init__(self, frame: Frame, emit: Emitter) -> None:
        self.frame, self.source, self.dtype = frame, frame.record.sources[0], frame.design.dtype
        self.is_packed = self.source.dtype is DType.I4
        self.row, self.quad = frame.thread_in_tile(emit)
        # A pair is one byte of a word, or two. The picks move those to the low ends of the halves, beside a filler.
        if self.is_packed:
            self.word, picks = Linear(), self.quad + 0x4440
        else:
            half, word = emit.delinearise(self.quad, [2, 2])
            self.word, picks = word * WORD_BYTES, half * 0x0202 + 0x4140
        self.picks = emit.op(arith.IndexCastOp, emit.index(picks), result=i32)

    def load(self, emit: Emitter, turn: Turn, first: Linear, trip: Linear, step: int) -> list[SSAValue]:
        """The word that holds each of a step's pairs, for the 64 rows from `first` on."""
        operand, words = self.frame.lhs, []
        start = Linear.of(turn.stage) * operand.stage_bytes + first * operand.line_bytes + self.word
        if self.is_packed and self.frame.design.tile_k // 2 < CHUNK_BYTES:
            start += emit.apply(arith.RemUIOp, trip, 2) * (CHUNK_BYTES // 2)
        for along, down in PAIRS:
            chunk, within = divmod((step * STEP_DEPTH + along) >> self.is_packed, CHUNK_BYTES)
            index = swizzled(emit, self.row, Linear() + chunk, operand.line_bytes) + start + within
            words.append(emit.effect_op(LoadWord, EMPTY, operand.memory, index + down * operand.line_bytes).result)
        return words

    def pairs(self, emit: Emitter, words: Sequence[SSAValue], scales: Sequence[SSAValue]) -> list[SSAValue]:
        filler = emit.constant(0 if self.is_packed else self._bits(WHOLE_FROM[self.dtype]) >> 8)
        pairs = [self._floats(emit, emit.pure_op(Permute, EMPTY, word, filler, self.picks)) for word in words]
        if not scales:
            return pairs
        return [self._apply(emit, Arithmetic.MUL, *each) for each in zip(pairs, scales, strict=True)]

    def _floats(self, emit: Emitter, halves: SSAValue) -> SSAValue:
        def bitwise(kind: type[Operation], value: SSAValue, bits: int) -> SSAValue:
            return emit.op(kind, value, _twice(emit, bits))

        base, least = WHOLE_FROM[self.dtype], self.source.dtype.range.low
        if self.is_packed or self.dtype is DType.F16:
            # Flipping the sign bit counts from the least value.
            if self.is_packed:
                nibbles = bitwise(arith.AndIOp, emit.op(arith.MuliOp, halves, emit.constant(0x1001)), 0xF)
                halves = bitwise(arith.XOrIOp, nibbles, self._bits(base) | -least)
            elif least:
                halves = bitwise(arith.XOrIOp, halves, -least)
            return self._apply(emit, Arithmetic.SUB, halves, _twice(emit, self._bits(base - least)))
        # A bf16 has room for seven bits. The eighth falls on its exponent, and turns 128 into 256.
        low, top = (bitwise(arith.AndIOp, halves, self._bits(base) | bits) for bits in (0x7F, 0x80))
        if least:
            return self._apply(emit, Arithmetic.SUB, low, top)
        low = self._apply(emit, Arithmetic.SUB, low, _twice(emit, self._bits(2 * base)))
        return self._apply(emit, Arithmetic.ADD, low, top)

    def _bits(self, number: int) -> int:
        return int(np.array(number, self.dtype.numpy).view(np.uint16))

    def _apply(self, emit: Emitter, op: Arithmetic, left: SSAValue, right: SSAValue) -> SSAValue:
        return emit.pure_op(Pairwise, OnHalves(op, self.dtype), left, right)

    def scales(self, emit: Emitter, corner: list[Linear], first: Linear, trip: Linear, step: int) -> list[SSAValue]:
        """A pair of them for each of a step's pairs, straight from their buffer. There are none if it has none."""
        if not self.source.scale:
            return []
        place, pairs = self.frame.place_of(self.source.scale), []
        for along, down in PAIRS:
            row = emit.apply(arith.MinSIOp, corner[-2] + first + self.row + down, self.frame.record.shape[-2] - 1)
            own = place.at([*corner[:-2], row])
            scales = (self._scale(emit, own, trip, step * STEP_DEPTH + along, element) for element in (0, 1))
            pairs.append(emit.pure_op(Pair, Halves(self.dtype), *scales))
        return pairs

    def _scale(self, emit: Emitter, place: TensorRef, trip: Linear, along: int, element: int) -> SSAValue:
        frame, tile_k = self.frame, self.frame.design.tile_k
        reduce, strides = frame.record.reduce, place.maps[0].strides[len(frame.record.shape) :]
        # So many neighbours along the depth have one scale, wherever they are in a stage. They share its load.
        run = math.gcd(tile_k, 1 if strides[-1] else reduce[-1])
        position = trip * tile_k + (along - along % run)
        if run < 2 * QUAD:
            position += emit.apply(arith.AndIOp, self.quad * 2, -run) + element * (run == 1)
        inside = emit.apply(arith.MinSIOp, position, frame.depth - 1) if frame.depth % tile_k else position
        index = place.maps[0].start
        for digit, stride in zip(emit.delinearise(inside, reduce[::-1]), strides[::-1], strict=True):
            index += digit * stride
        scale = emit.load_once(place.memory, index, place.dtype)
        if not frame.depth % tile_k:
            return scale
        # What pads the depth must stay zero, whatever the last scale is.
        return emit.op(arith.SelectOp, emit.is_below(position, frame.depth), scale, emit.float_constant(0))


def _twice(emit: Emitter, bits: int) -> SSAValue:
    return emit.constant(bits << 16 | bits)
