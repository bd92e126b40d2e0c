"""The tiling problem of a float matmul or convolution, whose multiply-adds run on the vector unit's lanes.

An output tile stays in the accumulators while the factors stream past it. Each element that is loaded meets a whole row
or column of that tile, so the loads keep up without any reuse between tiles.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.isa import Bank, Unit
from accy.dialects.tpu.lane import LaneControl, Narrow, Scale, Widen
from accy.dialects.views import View
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.epilogue_writer import stream
from accy.passes.tpu.tiling.float_sums import TURNAROUND
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Buffers, Plan, Problem, box
from accy.passes.tpu.tiling.streams import instruction
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop, TileBuffer, chip_layout, vector_axis
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

WIDEN = {DType.F32: Widen.NONE, DType.F16: Widen.F16, DType.BF16: Widen.BF16}
NARROW = {DType.F32: Narrow.NONE, DType.F16: Narrow.F16, DType.BF16: Narrow.BF16}
# The numbers of terms to try for one step of the reduction.
STEP_TERMS = (1024, 256, 64, 32, 16, 4, 1)


class FloatProductProblem(Problem):
    unit = Unit.VECTOR
    vectors = 1, 2, 4, 8, 16, 32, 64
    shortlist, near_peak = 4, 1.01

    def __init__(self, kernel: kernels.FloatProduct, epilogue: Epilogue) -> None:
        self.kernel = kernel
        operands = [
            _factor("lhs", Bank.LHS, kernel.lhs, epilogue, epilogue.lane),
            _factor("rhs", Bank.RHS, kernel.rhs, epilogue, epilogue.lane),
        ]
        super().__init__(epilogue, operands, rows=tuple(range(epilogue.lane))[-2:])
        self.reduction_tiles = [[*dict.fromkeys(box(kernel.reduce, terms) for terms in STEP_TERMS)]]

    def output_tiles(self) -> Iterator[Shape]:
        return self.boxes()

    def step_cycles(self, sizes: Shape, vectors: int) -> float:
        """The unit also widens the factors and runs the epilogue, of which each step takes its share."""
        terms = math.prod(sizes[self.rank :])
        widening = sum(each.widening_cycles(sizes) for each in self.operands if isinstance(each, _WidenedFactor))
        steps = math.prod(map(ceil_div, self.reduce, sizes[self.rank :]))
        products = max(vectors * self.hardware.vector_cycles, TURNAROUND) * terms
        return products + widening + self.epilogue.cycles(sizes[: self.rank]) / steps

    def macs(self, plan: Plan) -> int:
        return self.kernel.macs

    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        loops = [HardwareLoop(axis, tiles[axis].size) for axis in reversed(range(self.rank, len(tiles)))]
        loops = [loop for loop in loops if loop.count > 1]
        buffers.epilogue.multiply_accumulate(tiles, buffers.operands, loops, combine=accumulate)


def _factor(name: str, bank: Bank, factor: kernels.Factor, epilogue: Epilogue, lane: int) -> Operand:
    """A factor that is read as f32: in vectors along the axis `lane`, or by element if it is constant along that."""
    view, hardware, strides = factor.elements, epilogue.hardware, _varying(factor)
    backing = epilogue.buffers[view.buffer]
    if factor.scale is None and view.dtype is DType.F32:
        return Operand(name, bank, view, backing, hardware, lane=vector_axis(view, lane))
    varying = (axis for axis, stride in enumerate(strides) if stride)
    along = lane if strides[lane] else min(varying, key=strides.__getitem__, default=lane)
    scale = _factor(f"{name}_scale", bank, kernels.Factor(factor.scale), epilogue, along) if factor.scale else None
    return _WidenedFactor(
        name, bank, view, backing, hardware, lane=vector_axis(view, along), factor=factor, along=along, scale=scale
    )


def _varying(factor: kernels.Factor) -> tuple[int, ...]:
    """The strides of a factor's elements, or of its scale along the axes that only that varies with."""
    own = factor.elements.strides
    return tuple(each or other for each, other in zip(own, (factor.scale or factor.elements).strides, strict=True))


@dataclass(eq=False, kw_only=True)
class _WidenedFactor(Operand):
    """A factor that is narrow or scaled. Each tile is converted to f32 on chip, in vectors along the axis `along`."""

    factor: kernels.Factor
    along: int
    scale: Operand | None

    @cached_property
    def wide(self) -> View:
        return View(self.view.buffer, DType.F32, _varying(self.factor))

    @cached_property
    def passes(self) -> list[LaneControl]:
        """A scaled element is rounded to the scale's type, as the program says, and so is widened a second time."""
        first = LaneControl(widen=WIDEN.get(self.view.dtype, Widen.I32))
        if self.factor.scale is None:
            return [first]
        dtype = self.factor.scale.dtype
        rounded = replace(first, scale=Scale.FMUL, narrow=NARROW[dtype])
        return [rounded] if dtype is DType.F32 else [rounded, LaneControl(widen=WIDEN[dtype])]

    def wide_layout(self, sizes: Shape) -> ChipLayout:
        return chip_layout(self.wide, sizes, self.along, self.hardware)

    def bytes(self, sizes: Shape) -> int:
        return super().bytes(sizes) + self.wide_layout(sizes).bytes + (self.scale.bytes(sizes) if self.scale else 0)

    def beats(self, sizes: Shape) -> int:
        return super().beats(sizes) + (self.scale.beats(sizes) if self.scale else 0)

    def widening_cycles(self, sizes: Shape) -> int:
        own = len(self.passes) * max(self.wide_layout(sizes).bytes // self.hardware.wide_bytes, TURNAROUND)
        return own + (self.scale.widening_cycles(sizes) if isinstance(self.scale, _WidenedFactor) else 0)

    def declare(self, layer: LayerWriter, sizes: Shape, full_axes: frozenset[int]) -> TileBuffer:
        staged = [super().declare(layer, sizes, full_axes)]
        staged += [self.scale.declare(layer, sizes, full_axes)] if self.scale else []
        layout = self.wide_layout(sizes)
        buffer = layer.buffer(f"{self.name}_f32", self.bank, layout.bytes)
        return _WidenedTile(self.wide, self.backing, buffer, layout.strides, operand=self, staged=staged)


@dataclass(kw_only=True)
class _WidenedTile(TileBuffer):
    """The f32 tile of a factor, which is made from the tiles of its elements and its scale when those are loaded."""

    operand: _WidenedFactor
    staged: Sequence[TileBuffer]

    def load(self, writer: LayerWriter, tiles: Tiles, part: Tiles | None = None) -> None:
        along, array = self.operand.along, writer.hardware.array
        for tile_buffer in self.staged:
            writer.rotate(tile_buffer.buffer)
            tile_buffer.load(writer, tiles)
        loops = [
            HardwareLoop(axis, ceil_div(tiles[axis].size, step := array if axis == along else 1), step)
            for _, axis in sorted((stride, axis) for axis, stride in enumerate(self.strides) if stride)
        ]
        elements, *scale, wide = (stream(each, tiles, loops, along) for each in (*self.staged, self))
        operands = [elements, None, *scale]
        for control in self.operand.passes:
            job = isa.Vector(tuple(loop.count for loop in loops), lane=control)
            writer.job(*instruction(job, operands, wide, ports=writer.hardware.vector_ports))
            operands = [wide]
