"""A tile's epilogue: packs a kernel's elementwise stages into vector instructions, and stores their result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Alu, Bank, Element, OperandSource, Reduction, ScaleSource
from accy.dialects.tpu.kernels import Kernel, Stage
from accy.dialects.views import View
from accy.passes.tpu.tiling.halo import PaddingMask
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tiles
from accy.passes.tpu.tiling.tile_buffer import (
    ChipLayout,
    HardwareLoop,
    TileBuffer,
    chip_layout,
    is_resident,
    vector_axis,
)
from accy.support.dtypes import DType, Interval
from accy.support.rounding import ceil_div, round_up

ELEMENTS = {DType.I8: Element.I8, DType.U8: Element.U8, DType.I32: Element.I32, DType.F32: Element.I32}


class _PipelineStage(IntEnum):
    """The stages of the vector pipeline, in order."""

    NOTHING = 0
    BIAS = 1
    ALU = 2
    CLAMP = 3
    REQUANT = 4


@dataclass
class _VectorPass:
    """One vector instruction, which takes a kernel's stages for as long as they come in the pipeline's order."""

    from_source: bool = False
    reached: _PipelineStage = _PipelineStage.NOTHING
    # The fields that the stages set. Addresses and loops are added for each tile.
    job: isa.Vector = field(default_factory=isa.Vector)
    stream: View | None = None
    bias: View | None = None
    scale: View | None = None

    def take(self, stage: Stage, per_channel: bool) -> bool:
        """Add `stage` to this instruction if it can go there, and return whether it could."""
        if stage.requant and not stage.quantised_add:
            return self._requant(stage, stage.requant, per_channel)
        if stage.op in (Alu.MIN, Alu.MAX) and not (stage.view or stage.same):
            return self._clamp(min if stage.op is Alu.MIN else max, stage.immediate)
        if stage.op is Alu.ADD and per_channel and self.reached < _PipelineStage.BIAS:
            self.bias, self.reached = stage.view, _PipelineStage.BIAS
            return True
        if self.reached >= _PipelineStage.ALU or not self._take_stream(stage.view):
            return False
        other = OperandSource.STREAM if stage.view else OperandSource.SAME if stage.same else OperandSource.IMMEDIATE
        self.job = replace(self.job, op=stage.op, other=other, immediate=stage.immediate)
        self.reached = _PipelineStage.ALU
        if stage.requant and stage.quantised_add:
            self.job = replace(self.job, quantised_add=stage.quantised_add)
            self._saturate(stage.requant)
        return True

    def _saturate(self, dtype: DType) -> None:
        self.job = replace(self.job, saturate_low=dtype.range.low, saturate_high=dtype.range.high)
        self.reached = _PipelineStage.REQUANT

    def _take_stream(self, view: View | None) -> bool:
        if view and (self.from_source or self.stream):
            return False
        self.stream = view or self.stream
        return True

    def _clamp(self, limit: Callable[[int, int], int], bound: int) -> bool:
        job = self.job
        if self.reached is _PipelineStage.REQUANT:
            low, high = limit(job.saturate_low, bound), limit(job.saturate_high, bound)
            if not Interval(low, high).within(isa.OPERAND_RANGE):
                return False
            self.job = replace(job, saturate_low=low, saturate_high=high)
            return True
        low, high = (job.low, job.high) if job.clamp else DType.I32.range
        self.job = replace(job, clamp=True, low=limit(low, bound), high=limit(high, bound))
        self.reached = _PipelineStage.CLAMP
        return True

    def _requant(self, stage: Stage, dtype: DType, per_channel: bool) -> bool:
        if self.reached is _PipelineStage.REQUANT or not (per_channel or self._take_stream(stage.view)):
            return False
        self.scale = stage.view if per_channel else None
        scale_from = ScaleSource.CHANNEL if per_channel else ScaleSource.STREAM if stage.view else ScaleSource.IMMEDIATE
        self.job = replace(self.job, scale_from=scale_from, scale=stage.immediate % (1 << 32), zero=stage.zero)
        self._saturate(dtype)
        return True


class Source(NamedTuple):
    """The tile that the first vector instruction streams in, and how it is reduced over `loops`."""

    tile_buffer: TileBuffer
    lane: int
    loops: Sequence[HardwareLoop] = ()
    # These five become the instruction's fields of the same names.
    reduction: Reduction = Reduction.NONE
    reduce_axes: int = 0
    cross_lane: bool = False
    masked_lanes: int = 0
    fill: int = 0
    mask: PaddingMask | None = None


class Footprint(NamedTuple):
    """The bytes that one tile's epilogue takes in each bank."""

    operand: int
    accumulator: int
    result: int


class Epilogue:
    def __init__(self, kernel: Kernel, buffers: Sequence[SSAValue], hardware: Hardware) -> None:
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.lane = len(kernel.shape) - 1
        self.loaded = [view for view in dict.fromkeys(kernel.stage_views) if not is_resident(buffers[view.buffer])]
        # If the result is not stored although its buffer is in memory, the caller sets the writer's `output`.
        self.stored = not is_resident(buffers[kernel.output.buffer])
        self.drain = self.passes(from_source=False)

    def passes(self, *, from_source: bool) -> list[_VectorPass]:
        stages = self.kernel.stages
        if stages and stages[-1].op in (Alu.WRAP_I8, Alu.WRAP_U8) and self.kernel.output.dtype.size == 1:
            # A narrow write keeps the low byte anyway.
            stages = stages[:-1]
        passes = [_VectorPass(from_source)]
        for stage in stages:
            view = stage.view
            per_channel = bool(
                view
                and view in self.loaded
                and view.dtype.size == 4
                and view.strides[-1]
                and not any(view.strides[:-1])
            )
            while not passes[-1].take(stage, per_channel):
                passes.append(_VectorPass())
        return passes

    def footprint(self, sizes: Sequence[int]) -> Footprint:
        return Footprint(
            sum(self._layout(view, sizes).bytes for view in self.loaded),
            math.prod(sizes[: self.lane]) * round_up(sizes[self.lane], self.hardware.array) * 4,
            chip_layout(self.kernel.output, sizes, self.lane, self.hardware).bytes if self.stored else 0,
        )

    def _layout(self, view: View, sizes: Sequence[int]) -> ChipLayout:
        return chip_layout(view, sizes, vector_axis(view, self.lane), self.hardware)

    def writer(self, layer: LayerWriter, sizes: Sequence[int], *, from_source: bool) -> "EpilogueWriter":
        """Declare the buffers for tiles of `sizes`."""
        kernel, passes, footprint = self.kernel, self.passes(from_source=from_source), self.footprint(sizes)
        tile_buffers = {
            view: TileBuffer.in_place(view, self.buffers[view.buffer]) for view in (*kernel.stage_views, kernel.output)
        }
        accumulator = None
        if len(passes) > 1 or not from_source:
            buffer = layer.accumulator()
            strides = [
                4 * round_up(sizes[self.lane], self.hardware.array) * math.prod(sizes[axis + 1 : self.lane])
                for axis in range(self.lane)
            ]
            accumulator = TileBuffer(kernel.output, buffer, buffer, (*strides, 4))
        if self.loaded:
            buffer, offset = layer.buffer("operands", Bank.OPERAND, footprint.operand), 0
            for view in self.loaded:
                layout = self._layout(view, sizes)
                tile_buffers[view] = TileBuffer(view, self.buffers[view.buffer], buffer, layout.strides, offset)
                offset += layout.bytes
        if self.stored:
            strides = list(chip_layout(kernel.output, sizes, self.lane, self.hardware).strides)
            buffer = layer.buffer("result", Bank.RESULT, footprint.result)
            tile_buffers[kernel.output] = TileBuffer(
                kernel.output, self.buffers[kernel.output.buffer], buffer, tuple(strides)
            )
        return EpilogueWriter(layer, self.lane, passes, tile_buffers, tile_buffers.pop(kernel.output), accumulator)


@dataclass
class EpilogueWriter:
    layer: LayerWriter
    lane: int
    passes: list[_VectorPass]
    tile_buffers: dict[View, TileBuffer]
    output: TileBuffer
    accumulator: TileBuffer | None

    def accumulate(self, tiles: Tiles, source: Source, op: Alu | None) -> None:
        """Combine `source` into the accumulators with `op`, or initialise them from it if `op` is None."""
        step = _VectorPass(job=isa.Vector(op=op, other=OperandSource.STREAM)) if op else _VectorPass(from_source=True)
        self._vector(tiles, step, source, self.accumulator)

    def finish(self, tiles: Tiles, source: Source | None = None) -> None:
        """Run the stages on `source`, or on the accumulators, and write the tile out."""
        loaded = [tile_buffer for tile_buffer in self.tile_buffers.values() if tile_buffer.is_staged]
        if loaded:
            self.layer.rotate(loaded[0].buffer)
        for tile_buffer in loaded:
            tile_buffer.load(self.layer, tiles)
        if self.output.is_staged:
            self.layer.rotate(self.output.buffer)
        for each in self.passes:
            stream = (
                source
                if each.from_source
                else Source(self.tile_buffers[each.stream], self.lane)
                if each.stream
                else None
            )
            self._vector(tiles, each, stream, self.output if each is self.passes[-1] else self.accumulator)
        if self.output.is_staged:
            self.output.store(self.layer, tiles)

    def _vector(self, tiles: Tiles, each: _VectorPass, stream: Source | None, target: TileBuffer | None) -> None:
        assert target is not None
        array = self.layer.hardware.array
        channel = [self.tile_buffers[view] for view in (each.bias, each.scale) if view]
        outer = [HardwareLoop(axis, tiles[axis].size) for axis in reversed(range(self.lane)) if tiles[axis].size > 1]
        if channel or tiles[self.lane].size > array:
            outer.append(HardwareLoop(self.lane, ceil_div(tiles[self.lane].size, array), array))
        reduced = list(stream.loops) if stream else []
        # Only the stream's address advances in the loops that reduce it.
        loops = [replace(loop, step=0) for loop in reduced] + outer
        counts = tuple(loop.count for loop in loops)
        job, buffers = replace(each.job, counts=counts, from_stream=each.from_source, bias=bool(each.bias)), []
        if stream:
            source = stream.tile_buffer
            job = replace(
                job,
                stream_at=source.address(tiles, reduced + outer),
                stream_bank=source.bank,
                element=ELEMENTS[source.view.dtype],
                splat=not source.view.strides[stream.lane],
                reduction=stream.reduction,
                reduce_axes=stream.reduce_axes,
                cross_lane=stream.cross_lane,
                masked_lanes=stream.masked_lanes,
                fill=stream.fill,
            )
            if mask := stream.mask:
                window = mask.coordinates.address(tiles, reduced + outer)
                job = replace(job, bounded=True, bounds=mask.bounds, window=window)
            buffers.append(source.buffer)
        if channel:
            scale = (channel[-1].offset - channel[0].offset) % (1 << isa.STREAM_BITS["b"]) if each.scale else job.scale
            job = replace(job, channel_at=channel[0].address(tiles, loops), channel_bank=channel[0].bank, scale=scale)
            buffers.append(channel[0].buffer)
        if self.accumulator and (target is self.accumulator or not job.from_stream):
            job = replace(job, accumulator=self.accumulator.address(tiles, loops))
            buffers.append(self.accumulator.buffer)
        if target is not self.accumulator:
            narrow = target.view.dtype.size == 1
            job = replace(job, output_at=target.address(tiles, loops), output_bank=target.bank, narrow=narrow)
            buffers.append(target.buffer)
        self.layer.job(job, buffers)
