"""The end of every tile: a kernel's stages as vector instructions, and the store of their result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Alu, Bank, Element, OperandSource, ScaleSource
from accy.dialects.tpu.kernels import Kernel, Stage
from accy.dialects.views import View
from accy.passes.tpu.tiling.blocks import Block, ChipLayout, Step, is_resident, lay_out, splat_or
from accy.passes.tpu.tiling.loop_nest import LayerWriter, Tiles
from accy.support.dtypes import DType, Interval
from accy.support.rounding import ceil_div, round_up

ELEMENTS = {DType.I8: Element.I8, DType.U8: Element.U8, DType.I32: Element.I32, DType.F32: Element.I32}


class _Reached(IntEnum):
    """How far along the vector pipeline an instruction's stages go so far."""

    NOTHING = 0
    BIAS = 1
    ALU = 2
    CLAMP = 3
    REQUANT = 4


@dataclass
class _Pass:
    """One trip through the vector pipeline, which takes as many stages as come in its order."""

    from_source: bool = False
    reached: _Reached = _Reached.NOTHING
    fields: dict[str, Any] = field(default_factory=dict)
    stream: View | None = None
    bias: View | None = None
    scale: View | None = None

    def take(self, stage: Stage, per_channel: bool) -> bool:
        if stage.requant and not stage.quantised_add:
            return self._requant(stage, stage.requant, per_channel)
        if stage.op in (Alu.MIN, Alu.MAX) and not (stage.view or stage.same):
            return self._clamp(min if stage.op is Alu.MIN else max, stage.immediate)
        if stage.op is Alu.ADD and per_channel and self.reached < _Reached.BIAS:
            self.bias, self.reached = stage.view, _Reached.BIAS
            return True
        if self.reached >= _Reached.ALU or not self._take_stream(stage.view):
            return False
        other = OperandSource.STREAM if stage.view else OperandSource.SAME if stage.same else OperandSource.IMMEDIATE
        self.fields |= {"op": stage.op, "other": other, "immediate": stage.immediate}
        self.reached = _Reached.ALU
        if stage.requant:
            self.fields["quantised_add"] = stage.quantised_add
            self._saturate(stage.requant)
        return True

    def _saturate(self, dtype: DType) -> None:
        self.fields |= {"saturate_low": dtype.range.low, "saturate_high": dtype.range.high}
        self.reached = _Reached.REQUANT

    def _take_stream(self, view: View | None) -> bool:
        if view and (self.from_source or self.stream):
            return False
        self.stream = view or self.stream
        return True

    def _clamp(self, limit: Any, bound: int) -> bool:
        after_requant = self.reached is _Reached.REQUANT
        names = ("saturate_low", "saturate_high") if after_requant else ("low", "high")
        bounds = [limit(self.fields.get(name, end), bound) for name, end in zip(names, DType.I32.range, strict=True)]
        if after_requant and not Interval(*bounds).within(isa.OPERAND_RANGE):
            return False
        self.fields |= dict(zip(names, bounds, strict=True)) | ({} if after_requant else {"clamp": True})
        self.reached = max(self.reached, _Reached.CLAMP)
        return True

    def _requant(self, stage: Stage, dtype: DType, per_channel: bool) -> bool:
        if self.reached is _Reached.REQUANT or not (per_channel or self._take_stream(stage.view)):
            return False
        self.scale = stage.view if per_channel else None
        self.fields |= {
            "scale_from": ScaleSource.CHANNEL
            if per_channel
            else ScaleSource.STREAM
            if stage.view
            else ScaleSource.IMMEDIATE,
            "scale": stage.immediate % (1 << 32),
            "zero": stage.zero,
        }
        self._saturate(dtype)
        return True


class Source(NamedTuple):
    """A block that the first vector instruction reads, folding it over the axes of `walk`."""

    block: Block
    lane: int
    walk: Sequence[Step] = ()
    fields: dict[str, Any] | None = None
    # The coordinates by which `fields` bound it, if they do.
    window: Block | None = None


class Needs(NamedTuple):
    """The bytes that one tile's epilogue takes in each bank."""

    operand: int
    accumulator: int
    result: int


class Epilogue:
    def __init__(self, kernel: Kernel, buffers: Sequence[SSAValue], hardware: Hardware, *, kept: bool = False) -> None:
        """A result that is `kept` goes to whatever block on chip the writer is then given for its output."""
        self.kernel, self.buffers, self.hardware = kernel, buffers, hardware
        self.lane = len(kernel.shape) - 1
        self.loaded = [view for view in dict.fromkeys(kernel.stage_views) if not is_resident(buffers[view.buffer])]
        self.stored = not (kept or is_resident(buffers[kernel.output.buffer]))
        self.drain = self.passes(from_source=False)

    def passes(self, *, from_source: bool) -> list[_Pass]:
        stages = self.kernel.stages
        if stages and stages[-1].op in (Alu.WRAP_I8, Alu.WRAP_U8) and self.kernel.output.dtype.size == 1:
            # A narrow write keeps the low byte anyway.
            stages = stages[:-1]
        passes = [_Pass(from_source)]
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
                passes.append(_Pass())
        return passes

    def needs(self, sizes: Sequence[int]) -> Needs:
        return Needs(
            sum(self._layout(view, sizes).bytes for view in self.loaded),
            math.prod(sizes[: self.lane]) * round_up(sizes[self.lane], self.hardware.array) * 4,
            lay_out(self.kernel.output, sizes, self.lane, self.hardware).bytes if self.stored else 0,
        )

    def fits(self, sizes: Sequence[int], slots: int, source_bytes: int = 0) -> bool:
        """Whether the banks hold that many tiles, each with a source of so many bytes among its operands."""
        needs, capacity = self.needs(sizes), self.hardware.bytes_in
        return (
            needs.accumulator <= capacity(Bank.ACCUMULATOR)
            and slots * (source_bytes + needs.operand) <= capacity(Bank.OPERAND)
            and slots * needs.result <= capacity(Bank.RESULT)
        )

    def _layout(self, view: View, sizes: Sequence[int]) -> ChipLayout:
        return lay_out(view, sizes, splat_or(view, self.lane), self.hardware)

    def writer(self, layer: LayerWriter, sizes: Sequence[int], *, from_source: bool) -> "EpilogueWriter":
        """Declare the buffers for tiles of `sizes`."""
        kernel, passes, needs = self.kernel, self.passes(from_source=from_source), self.needs(sizes)
        blocks = {
            view: Block.in_place(view, self.buffers[view.buffer]) for view in (*kernel.stage_views, kernel.output)
        }
        sums = None
        if len(passes) > 1 or not from_source:
            buffer = layer.buffer("sums", Bank.ACCUMULATOR, needs.accumulator)
            strides = [
                4 * round_up(sizes[self.lane], self.hardware.array) * math.prod(sizes[axis + 1 : self.lane])
                for axis in range(self.lane)
            ]
            sums = Block(kernel.output, buffer, buffer, (*strides, 4))
        if self.loaded:
            buffer, offset = layer.buffer("operands", Bank.OPERAND, needs.operand), 0
            for view in self.loaded:
                layout = self._layout(view, sizes)
                blocks[view] = Block(view, self.buffers[view.buffer], buffer, layout.strides, offset)
                offset += layout.bytes
        if self.stored:
            strides = list(lay_out(kernel.output, sizes, self.lane, self.hardware).strides)
            buffer = layer.buffer("result", Bank.RESULT, needs.result)
            blocks[kernel.output] = Block(kernel.output, self.buffers[kernel.output.buffer], buffer, tuple(strides))
        return EpilogueWriter(layer, self.lane, passes, blocks, blocks.pop(kernel.output), sums)


@dataclass
class EpilogueWriter:
    layer: LayerWriter
    lane: int
    passes: list[_Pass]
    blocks: dict[View, Block]
    output: Block
    sums: Block | None

    def accumulate(self, tiles: Tiles, source: Source, op: Alu | None) -> None:
        """Fold `source` into the accumulators with `op`, or with None start them from it."""
        fields = {"op": op, "other": OperandSource.STREAM} if op else {"from_stream": True}
        self._vector(tiles, _Pass(fields=fields), source, self.sums)

    def finish(self, tiles: Tiles, source: Source | None = None) -> None:
        """Run the stages on `source`, or on the accumulators, and write the tile out."""
        loaded = [block for block in self.blocks.values() if block.moves]
        if loaded:
            self.layer.rotate(loaded[0].buffer)
        for block in loaded:
            block.load(self.layer, tiles)
        if self.output.moves:
            self.layer.rotate(self.output.buffer)
        for each in self.passes:
            stream = (
                source if each.from_source else Source(self.blocks[each.stream], self.lane) if each.stream else None
            )
            self._vector(tiles, each, stream, self.output if each is self.passes[-1] else self.sums)
        if self.output.moves:
            self.output.store(self.layer, tiles)

    def _vector(self, tiles: Tiles, each: _Pass, stream: Source | None, target: Block | None) -> None:
        assert target is not None
        array = self.layer.hardware.array
        channel = [self.blocks[view] for view in (each.bias, each.scale) if view]
        outer = [Step(axis, tiles[axis].size) for axis in reversed(range(self.lane)) if tiles[axis].size > 1]
        if channel or tiles[self.lane].size > array:
            outer.append(Step(self.lane, ceil_div(tiles[self.lane].size, array), array))
        folded = list(stream.walk) if stream else []
        # Only the stream moves along the axes that it is folded over.
        walk = [replace(step, by=0) for step in folded] + outer
        fields: dict[str, Any] = {"from_stream": each.from_source, "bias": bool(each.bias)} | each.fields
        buffers = []
        if stream:
            block = stream.block
            fields |= (stream.fields or {}) | {
                "stream_at": block.address(tiles, folded + outer),
                "stream_bank": block.bank,
                "element": ELEMENTS[block.view.dtype],
                "splat": not block.view.strides[stream.lane],
            }
            if stream.window:
                fields["window"] = stream.window.address(tiles, folded + outer)
            buffers.append(block.buffer)
        if channel:
            fields["channel_at"] = channel[0].address(tiles, walk)
            if each.scale:
                fields["scale"] = (channel[-1].offset - channel[0].offset) % (1 << isa.STREAM_BITS["b"])
            buffers.append(channel[0].buffer)
        if self.sums and (target is self.sums or not fields["from_stream"]):
            fields["accumulator"] = self.sums.address(tiles, walk)
            buffers.append(self.sums.buffer)
        if target is not self.sums:
            narrow = target.view.dtype.size == 1
            fields |= {"output_at": target.address(tiles, walk), "output_bank": target.bank, "narrow": narrow}
            buffers.append(target.buffer)
        self.layer.job(isa.Vector(tuple(step.count for step in walk), **fields), buffers)
