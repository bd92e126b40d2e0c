"""Mixed-input GEMM: converts an i8, u8 or i4 A from a pipeline stage into `wgmma` fragments of 16-bit floats.

It avoids `cvt`, which runs at an eighth of the rate, with the magic-number conversion: the integer goes into the
mantissa of a float whose ulp is 1, and that float's own value is then subtracted.
"""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import i32
from xdsl.ir import Operation, SSAValue

from accy.dialects.hopper.designs import WGMMA_K_BYTES
from accy.dialects.hopper.wgmma import Pack, PackedArith, PackedArithSpec, PackedOpcode, PackedType, Permute
from accy.dialects.kernel.launch import WORD_BYTES, LoadWord
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.context import CHUNK_BYTES, FRAGMENT_ROW_OFFSETS, QUAD, GemmContext, swizzled
from accy.passes.hopper.utils.pipeline import PipelineState
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.tensor_refs import TensorRef
from accy.support.dtypes import DType

WGMMA_K = WGMMA_K_BYTES // 2
# The smallest power of two whose ulp is 1.
MAGIC_NUMBER = {DType.F16: 1024, DType.BF16: 128}
# The (k, row) offset of each of a fragment's packed registers, from the thread's first element.
FRAGMENT_OFFSETS = list(product((0, WGMMA_K // 2), FRAGMENT_ROW_OFFSETS))


class Widening:
    def __init__(self, gemm: GemmContext, emit: Emitter) -> None:
        self.gemm, self.source, self.dtype = gemm, gemm.record.sources[0], gemm.design.dtype
        self.is_packed = self.source.dtype is DType.I4
        self.row, self.quad_lane = gemm.fragment_position(emit)
        # A pair of elements is one or two bytes of a word. The `prmt` selector moves those to the low bytes of the two
        # halves, and puts a filler in the high bytes.
        if self.is_packed:
            self.word, selector = Linear(), self.quad_lane + 0x4440
        else:
            half, word = emit.delinearise(self.quad_lane, [2, 2])
            self.word, selector = word * WORD_BYTES, half * 0x0202 + 0x4140
        self.selector = emit.op(arith.IndexCastOp, emit.index(selector), result=i32)

    def load(self, emit: Emitter, state: PipelineState, first: Linear, k_tile: Linear, k_block: int) -> list[SSAValue]:
        """Loads the word that holds each element pair of a k-block's fragment, for the 64 rows from `first` on."""
        operand, words = self.gemm.lhs, []
        start = Linear.of(state.stage) * operand.stage_bytes + first * operand.row_bytes + self.word
        if self.is_packed and self.gemm.design.tile_k // 2 < CHUNK_BYTES:
            start += emit.apply(arith.RemUIOp, k_tile, 2) * (CHUNK_BYTES // 2)
        for k_offset, row_offset in FRAGMENT_OFFSETS:
            chunk, within = divmod((k_block * WGMMA_K + k_offset) >> self.is_packed, CHUNK_BYTES)
            index = swizzled(emit, self.row, Linear() + chunk, operand.row_bytes) + start + within
            words.append(emit.effect_op(LoadWord, EMPTY, operand.memory, index + row_offset * operand.row_bytes).result)
        return words

    def fragment(self, emit: Emitter, words: Sequence[SSAValue], scales: Sequence[SSAValue]) -> list[SSAValue]:
        filler = emit.constant(0 if self.is_packed else self._bits(MAGIC_NUMBER[self.dtype]) >> 8)
        pairs = [self._floats(emit, emit.pure_op(Permute, EMPTY, word, filler, self.selector)) for word in words]
        if not scales:
            return pairs
        return [self._apply(emit, PackedOpcode.MUL, *each) for each in zip(pairs, scales, strict=True)]

    def _floats(self, emit: Emitter, halves: SSAValue) -> SSAValue:
        def bitwise(kind: type[Operation], value: SSAValue, bits: int) -> SSAValue:
            return emit.op(kind, value, _splat(emit, bits))

        base, minimum = MAGIC_NUMBER[self.dtype], self.source.dtype.range.low
        if self.is_packed or self.dtype is DType.F16:
            # Flipping the sign bit biases the value, so that the type's minimum becomes 0.
            if self.is_packed:
                nibbles = bitwise(arith.AndIOp, emit.op(arith.MuliOp, halves, emit.constant(0x1001)), 0xF)
                halves = bitwise(arith.XOrIOp, nibbles, self._bits(base) | -minimum)
            elif minimum:
                halves = bitwise(arith.XOrIOp, halves, -minimum)
            return self._apply(emit, PackedOpcode.SUB, halves, _splat(emit, self._bits(base - minimum)))
        # A bf16 mantissa has seven bits. The eighth falls on the exponent, and turns 128 into 256.
        low, top = (bitwise(arith.AndIOp, halves, self._bits(base) | bits) for bits in (0x7F, 0x80))
        if minimum:
            return self._apply(emit, PackedOpcode.SUB, low, top)
        low = self._apply(emit, PackedOpcode.SUB, low, _splat(emit, self._bits(2 * base)))
        return self._apply(emit, PackedOpcode.ADD, low, top)

    def _bits(self, number: int) -> int:
        return int(np.array(number, self.dtype.numpy).view(np.uint16))

    def _apply(self, emit: Emitter, op: PackedOpcode, left: SSAValue, right: SSAValue) -> SSAValue:
        return emit.pure_op(PackedArith, PackedArithSpec(op, self.dtype), left, right)

    def scales(
        self, emit: Emitter, origin: list[Linear], first: Linear, k_tile: Linear, k_block: int
    ) -> list[SSAValue]:
        """Loads the packed scales of each fragment register from global memory. Empty if A has no scales."""
        if not self.source.scale:
            return []
        ref, pairs = self.gemm.tensor_ref(self.source.scale), []
        for k_offset, row_offset in FRAGMENT_OFFSETS:
            row = emit.apply(arith.MinSIOp, origin[-2] + first + self.row + row_offset, self.gemm.record.shape[-2] - 1)
            row_scales = ref.at([*origin[:-2], row])
            scales = (
                self._scale(emit, row_scales, k_tile, k_block * WGMMA_K + k_offset, element) for element in (0, 1)
            )
            pairs.append(emit.pure_op(Pack, PackedType(self.dtype), *scales))
        return pairs

    def _scale(self, emit: Emitter, ref: TensorRef, k_tile: Linear, k_offset: int, element: int) -> SSAValue:
        gemm, tile_k = self.gemm, self.gemm.design.tile_k
        reduce, strides = gemm.record.reduce, ref.maps[0].strides[len(gemm.record.shape) :]
        # Aligned runs of this many elements along K have one scale in every k-tile, so they share its load.
        run = math.gcd(tile_k, 1 if strides[-1] else reduce[-1])
        position = k_tile * tile_k + (k_offset - k_offset % run)
        if run < 2 * QUAD:
            position += emit.apply(arith.AndIOp, self.quad_lane * 2, -run) + element * (run == 1)
        inside = emit.apply(arith.MinSIOp, position, gemm.k - 1) if gemm.k % tile_k else position
        index = ref.maps[0].start
        for digit, stride in zip(emit.delinearise(inside, reduce[::-1]), strides[::-1], strict=True):
            index += digit * stride
        scale = emit.load_once(ref.memory, index, ref.dtype)
        if not gemm.k % tile_k:
            return scale
        # The zero padding of K must stay zero, even if the last scale is infinite or NaN.
        return emit.op(arith.SelectOp, emit.is_below(position, gemm.k), scale, emit.float_constant(0))


def _splat(emit: Emitter, bits: int) -> SSAValue:
    return emit.constant(bits << 16 | bits)
