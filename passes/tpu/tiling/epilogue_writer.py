"""Writes the instructions of a tile's epilogue: the loads of its reads, its passes, and the stores of its outputs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.tpu import isa
from accy.dialects.tpu.dag import Kind
from accy.dialects.tpu.isa import Address, Bank, Lookup, Reduction
from accy.dialects.tpu.lane import LaneControl, Logic, Sum
from accy.dialects.views import View
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling import float_sums
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.halo import PaddingMask
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile, Tiles
from accy.passes.tpu.tiling.packing import Domain, Pass
from accy.passes.tpu.tiling.streams import Instruction, Stream, element_of, instruction
from accy.passes.tpu.tiling.temporaries import Slot
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, HardwareLoop, TileBuffer
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

fired = Rewrites("tpu-tile", "temporary beside the accumulators", "last passes in strips", "read held")

STRIPS, SMALLEST_STRIP_VECTORS = 4, 32

ROW_REDUCTIONS = {Kind.ROW_SUM: Reduction.SUM, Kind.ROW_MAX: Reduction.MAX, Kind.ROW_FMAX: Reduction.FMAX}
# How the results of a tiled reduction are combined.
COMBINERS = {
    Reduction.SUM: LaneControl(Logic.ADD),
    Reduction.MAX: LaneControl(Logic.MAX),
    Reduction.FMAX: LaneControl(Logic.FMAX),
}


class Source(NamedTuple):
    """A tile that is streamed in along its axis `lane`, and how it is reduced over `loops`.

    With `cross_lane`, the first loop is along `lane`, and the last picks the lane of each result.
    """

    tile_buffer: TileBuffer
    lane: int
    loops: Sequence[HardwareLoop] = ()
    reduction: Reduction = Reduction.NONE
    cross_lane: bool = False
    masked_lanes: int = 0
    mask: PaddingMask | None = None


# What an operand takes: a stream to reduce, a tile, a constant, or nothing.
Place = Source | TileBuffer | int | None


class _Step(NamedTuple):
    """A pass, with the places of its operands and its result."""

    each: Pass
    operands: Sequence[Place]
    target: TileBuffer


def stream(tile_buffer: TileBuffer, tiles: Tiles, loops: Sequence[HardwareLoop], lane: int) -> Stream:
    """The vectors along axis `lane` of a tile, or its elements to splat if it does not vary along that."""
    element, splat = element_of(tile_buffer.view.dtype), not tile_buffer.strides[lane]
    return Stream(tile_buffer.buffer, tile_buffer.address(tiles, loops), element, splat)


class EpilogueWriter:
    def __init__(self, epilogue: Epilogue, layer: LayerWriter, sizes: Shape, *, from_source: bool) -> None:
        """Declare the buffers for tiles of `sizes`. Unless `from_source`, the source node is in the accumulators."""
        self.epilogue, self.kernel, self.layer, self.lane = epilogue, epilogue.kernel, layer, epilogue.lane
        self.array, self.program = layer.hardware.array, epilogue.program(from_source=from_source)
        self.ports = layer.hardware.vector_ports
        self.temporaries = epilogue.temporaries(sizes, from_source=from_source)
        self.homes: dict[Bank, SSAValue] = {}
        for bank, end in {slot.bank: each.end for slot, each in self.temporaries.items()}.items():
            fired("temporary beside the accumulators", bank is not Bank.ACCUMULATOR)
            self.homes[bank] = (
                layer.accumulator() if bank is Bank.ACCUMULATOR else layer.buffer("temporaries", bank, end)
            )
        self._source_slot = None if from_source else next(iter(self.temporaries))

        loaded = {view: epilogue.layout(view, sizes) for view in epilogue.loaded}
        every_axis = frozenset(range(self.lane + 1))
        held = {
            each.view: replace(each, full_axes=every_axis)
            for each in self._staged("held", Bank.OPERAND, list(epilogue.held), epilogue.held)
        }
        self._not_yet_held = list(held.values())
        reads = self._staged("operands", Bank.OPERAND, self.kernel.reads, loaded)
        self.reads = [held.get(each.view, each) for each in reads]
        stored = {view: epilogue.output_layout(view, sizes) for view in epilogue.stored}
        self.outputs = self._staged("result", Bank.RESULT, self.kernel.outputs, stored)
        tables = dict.fromkeys(self.kernel.tables, ChipLayout((1,), isa.TABLE_BYTES))
        self.tables = self._staged("tables", Bank.OPERAND, self.kernel.tables, tables)
        for table in self.tables:
            table.load(layer, [Tile(0, isa.TABLE_BYTES)])
        if epilogue.keeps_table:
            self._fill_table(0)

    def _staged(
        self, name: str, bank: Bank, views: Sequence[View], layouts: dict[View, ChipLayout]
    ) -> list[TileBuffer]:
        """A tile buffer for each view. Those that have `layouts` share a new buffer, and the rest are used in place."""
        backings, staged, offset = self.epilogue.buffers, {}, 0
        if layouts:
            buffer = self.layer.buffer(name, bank, sum(layout.bytes for layout in layouts.values()))
            for view, layout in layouts.items():
                staged[view] = TileBuffer(view, backings[view.buffer], buffer, layout.strides, offset)
                offset += layout.bytes
        return [staged.get(view) or TileBuffer.in_place(view, backings[view.buffer]) for view in views]

    def _in_slot(self, slot: Slot) -> TileBuffer:
        buffer, (offset, strides, *_) = self.homes[slot.bank], self.temporaries[slot]
        return TileBuffer(View(0, DType.I32, strides), buffer, buffer, strides, offset)

    @property
    def accumulator(self) -> TileBuffer:
        """Where the kernel's instructions must leave the source node."""
        assert self._source_slot is not None
        return self._in_slot(self._source_slot)

    def begin(self) -> None:
        """Start an output tile."""
        if Bank.ACCUMULATOR in self.homes:
            self.layer.rotate(self.homes[Bank.ACCUMULATOR])

    def accumulate(self, tiles: Tiles, source: Source, *, combine: bool) -> None:
        """Reduce `source` into the accumulators, and `combine` it with what they hold."""
        control = LaneControl(sum=Sum.FADD) if self.epilogue.sum_slot else COMBINERS[source.reduction]
        job = isa.Vector(lane=control if combine else LaneControl())
        source, every_axis = self._summed(tiles, source), Domain(range(self.lane + 1))
        self._sweep(tiles, every_axis, job, [source, self.accumulator if combine else None], self.accumulator)

    def multiply_accumulate(
        self, tiles: Tiles, factors: Sequence[TileBuffer], loops: Sequence[HardwareLoop], *, combine: bool
    ) -> None:
        """Sum the products of two f32 tiles over `loops` into the accumulators, at one FMA a lane and a cycle."""
        inner = self._loops(tiles, Domain(range(self.lane + 1)))
        *streams, sums = (stream(each, tiles, [*inner, *loops], self.lane) for each in (*factors, self.accumulator))
        counts = [loop.count for loop in (*inner, *loops)]
        self.layer.job(
            *float_sums.accumulate(counts, len(inner), streams, sums, ports=self.ports, from_zero=not combine)
        )

    def finish(self, tiles: Tiles, source: Source | None = None) -> None:
        """Run the passes on `source`, or on the accumulators, and write the tile out."""
        self._load_held_reads()
        loaded = [each for each in self.reads if each.view in self.epilogue.loaded]
        stored = [each for each in self.outputs if each.is_staged]
        if loaded:
            self.layer.rotate(loaded[0].buffer)
        for tile_buffer in loaded:
            tile_buffer.load(self.layer, tiles)
        if stored:
            self.layer.rotate(stored[0].buffer)
        # Where each value is. A leaf that has a pass of its own moves to its slot with that pass.
        places: dict[int | None, Place] = {None: None}
        for position, (op, _, number) in enumerate(self.kernel.nodes):
            if op is Kind.SOURCE and source:
                places[position] = self._summed(tiles, source) if source.reduction else source.tile_buffer
            elif op is Kind.SOURCE:
                places[position] = self.accumulator
            elif op in (Kind.READ, Kind.CONSTANT):
                places[position] = self.reads[number] if op is Kind.READ else number
        steps = []
        for each in self.program.packing.passes:
            op, _, number = self.kernel.nodes[each.root]
            target = self.outputs[number] if op is Kind.WRITE else self._in_slot(self.program.slots[each.root])
            steps.append(_Step(each, [places[node] for node in each.operands], target))
            places[each.root] = target
        stripped, strips = self._strips(tiles)
        for step in steps[: len(steps) - stripped]:
            self._pass(tiles, *step)
        if not stripped:
            for tile_buffer in stored:
                tile_buffer.store(self.layer, tiles)
        for start in strips:
            row = self.lane - 1
            part = *tiles[:row], tiles[row].part(start, strips.step), tiles[self.lane]
            for each, operands, target in steps[len(steps) - stripped :]:
                moved = [item.from_index(row, start) if isinstance(item, TileBuffer) else item for item in operands]
                self._pass(part, each, moved, target.from_index(row, start))
            for tile_buffer in stored:
                tile_buffer.from_index(row, start).store(self.layer, part)

    def _load_held_reads(self) -> None:
        """They follow the first tile's operands, which are needed sooner, unless that tile is in a loop."""
        with self.layer.before_loops():
            while self._not_yet_held:
                fired("read held")
                self._not_yet_held.pop().load(self.layer, [Tile(0, size) for size in self.kernel.shape])

    def _strips(self, tiles: Tiles) -> tuple[int, range]:
        """How many of the last passes run strip by strip, and the first row of each strip.

        Each strip of a peeled last tile is stored while the next is computed, so that the layer does not end with the
        store of a whole tile. That takes as many passes as a vector takes beats. In an earlier tile, the strips'
        instructions would fill the queue and so hold back the next load.
        """
        if not (self.lane and tiles[self.lane - 1].last and self.epilogue.stored):
            return 0, range(0)
        (passes, domains), axes, rows = self.program.packing, {self.lane - 1, self.lane}, tiles[self.lane - 1].size
        vectors = ceil_div(tiles[self.lane].size, self.array)
        height = max(ceil_div(rows, STRIPS), ceil_div(SMALLEST_STRIP_VECTORS, vectors))
        beats = ceil_div(self.array * self.kernel.output.dtype.size, self.layer.hardware.bus_bytes)
        last = list(takewhile(lambda each: axes <= domains[each.root], reversed(passes)))[:beats]
        if height >= rows or len(last) < 2 or not all(view.strides[self.lane - 1] for view in self.epilogue.stored):
            return 0, range(0)
        fired("last passes in strips")
        return len(last), range(0, rows, height)

    def _pass(self, tiles: Tiles, each: Pass, operands: Sequence[Place], target: TileBuffer) -> None:
        op, domain = self.kernel.nodes[each.root].op, self.program.packing.domains[each.root]
        length = tiles[self.lane].size
        vectors = HardwareLoop(self.lane, ceil_div(length, self.array), self.array)
        if op is Kind.ROW_FSUM or op in ROW_REDUCTIONS:
            rows = [operand for operand in operands if isinstance(operand, TileBuffer)]
            if op is Kind.ROW_FSUM:
                self._sum(
                    tiles, rows, self.lane, self._loops(tiles, domain), [vectors], self.program.slots[each.root], length
                )
            else:
                # A row's result is in lane 0 of a vector of its own.
                loops, reduction = [vectors, HardwareLoop(self.lane, 1)], ROW_REDUCTIONS[Kind(op)]
                source = Source(rows[0], self.lane, loops, reduction, True, -length % self.array)
                self._sweep(tiles, domain, isa.Vector(), [source], target)
            return
        lookup = Lookup.NONE
        if each.lookup is not None:
            table = self.kernel.nodes[each.lookup].number
            lookup = Lookup.I8 if self.kernel.tables[table].dtype is DType.I8 else Lookup.U8
            if not self.epilogue.keeps_table:
                self._fill_table(table)
        self._sweep(tiles, domain, isa.Vector(lane=each.control, lookup=lookup), operands, target)

    def _fill_table(self, number: int) -> None:
        table = self.tables[number]
        words = Stream(table.buffer, Address(table.offset, (4,)), splat=True)
        job, buffers = instruction(isa.Vector((isa.TABLE_BYTES // 4,), lookup=Lookup.FILL), [words], None)
        self.layer.job(replace(job, output=Address(0, (4,))), buffers)

    def _loops(self, tiles: Tiles, domain: Domain) -> list[HardwareLoop]:
        """The loops over the vectors of a value's tile, with the lane axis innermost."""
        loops = [HardwareLoop(axis, tiles[axis].size) for axis in sorted(domain - {self.lane}, reverse=True)]
        if self.lane in domain:
            loops.insert(0, HardwareLoop(self.lane, ceil_div(tiles[self.lane].size, self.array), self.array))
        return [loop for loop in loops if loop.count > 1]

    def _sweep(
        self,
        tiles: Tiles,
        domain: Domain,
        job: isa.Vector,
        operands: Sequence[Place],
        target: TileBuffer,
    ) -> None:
        """Emit one pass, in the loop order that holds the most operands in registers."""
        loops = self._loops(tiles, domain)
        best = self._instruction(tiles, loops, job, operands, target)
        if len(loops) > 1 and any(read.alone for read in best.job.reads.values()):
            lanes_outermost = self._instruction(tiles, [*loops[1:], loops[0]], job, operands, target)
            best = min(best, lanes_outermost, key=lambda each: each.job.issue_cycles(self.array))
        self.layer.job(*best)

    def _instruction(
        self,
        tiles: Tiles,
        outer: Sequence[HardwareLoop],
        job: isa.Vector,
        operands: Sequence[Place],
        target: TileBuffer,
    ) -> Instruction:
        source = next((each for each in operands if isinstance(each, Source)), None)
        inner = source.loops if source else ()
        # Only the source's address advances in the loops that reduce it.
        loops, reduced = [*(replace(loop, step=0) for loop in inner), *outer], None
        job = replace(job, counts=tuple(loop.count for loop in loops))
        if source:
            reduced = stream(source.tile_buffer, tiles, [*inner, *outer], source.lane)
            job = replace(
                job,
                reduction=source.reduction if inner or source.mask else Reduction.NONE,
                inner_axes=len(inner),
                cross_lane=source.cross_lane,
                masked_lanes=source.masked_lanes,
            )
            if mask := source.mask:
                job = replace(
                    job, bounded=True, bounds=mask.bounds, source3=mask.coordinates.address(tiles, [*inner, *outer])
                )
        streams = [
            stream(each, tiles, loops, self.lane)
            if isinstance(each, TileBuffer)
            else reduced
            if isinstance(each, Source)
            else each
            for each in operands
        ]
        output = stream(target, tiles, loops, self.lane)._replace(splat=False)
        job, buffers = instruction(job, streams, output, [reduced] if reduced else [], self.ports)
        if job.cross_lane and len(job.reads) > 1:
            # The other sources must stay in their registers until the tree's result meets them.
            is_read_first = any(read.alone for read in job.reads.values())
            steps_before_read = 0 if is_read_first else math.prod(job.counts[: job.inner_axes]) - 1
            job = replace(job, pause=max(0, isa.tree_cycles(self.array) - steps_before_read))
        return Instruction(job, buffers)

    def _summed(self, tiles: Tiles, source: Source) -> Source:
        """`source` itself, unless it is a sum of floats. That is computed here, and then read from its slot."""
        if (slot := self.epilogue.sum_slot) is None:
            return source
        sums, rows = self._in_slot(slot), self._loops(tiles, Domain(range(self.lane)))
        if not source.cross_lane:
            terms = sorted(source.loops, key=lambda loop: -loop.count) or [HardwareLoop(self.lane, 1)]
            self._sum(tiles, [source.tile_buffer], source.lane, self._loops(tiles, slot.domain), terms, slot)
            return Source(sums, self.lane)
        *terms, pick = source.loops
        outputs = [HardwareLoop(self.lane, tiles[self.lane].size), *rows]
        self._sum(tiles, [source.tile_buffer], source.lane, outputs, terms, slot, tiles[source.lane].size)
        # An integer sum with one live lane gathers the results, each in lane 0 of its own vector, into whole vectors.
        return Source(sums, self.lane, [HardwareLoop(self.lane, 1), pick], Reduction.SUM, True, self.array - 1)

    def _sum(
        self,
        tiles: Tiles,
        factors: Sequence[TileBuffer],
        lane: int,
        outer: Sequence[HardwareLoop],
        terms: Sequence[HardwareLoop],
        slot: Slot,
        row_length: int | None = None,
    ) -> None:
        counts = tuple(loop.count for loop in outer), terms[0].count, tuple(loop.count for loop in terms[1:])
        streams = [stream(each, tiles, [*outer, *terms], lane) for each in factors]
        sums, temporary = (
            stream(self._in_slot(slot), tiles, outer, self.lane)._replace(splat=False),
            self.temporaries[slot],
        )
        for each in float_sums.FloatSum(*counts, streams, self.ports, row_length).instructions(
            sums, temporary.partials, temporary.pitch, self.array
        ):
            self.layer.job(*each)
