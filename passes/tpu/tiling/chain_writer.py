"""Emits a chain's layer: the prologue, the steady-state loop and the epilogue of its software pipeline."""

from dataclasses import replace

from accy.dialects.tpu import isa
from accy.dialects.tpu.isa import Bank, Unit
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.chain import ChainPlan, ChainPlanner
from accy.passes.tpu.tiling.epilogue_writer import stream
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile
from accy.passes.tpu.tiling.loop_nest import LoopNest, Position
from accy.passes.tpu.tiling.problem import Reuse
from accy.passes.tpu.tiling.streams import instruction
from accy.passes.tpu.tiling.tile_buffer import HardwareLoop, TileBuffer
from accy.support.rounding import ceil_div

fired = Rewrites(
    "tpu-tile",
    "stripes shared",
    "chain of three or more",
    "chain sliced",
    "chain skewed",
    "chain's weights streamed",
    "stripes in a loop",
    "halo moved",
    "halo moved after the last stripe",
)


class ChainWriter:
    def __init__(self, chain: ChainPlanner, plan: ChainPlan, layer: LayerWriter) -> None:
        """Declare the rolling buffers, and each stage's own."""
        self.chain, self.plan, self.layer = chain, plan, layer
        self.geometry, self.sliced = chain.geometry(plan.height, plan.lanes), plan.lanes is not None
        # Each rolling buffer as its producer and as its consumer address it, from its top row.
        self.targets: list[TileBuffer] = []
        self.sources: list[TileBuffer] = []
        for stage, link, rolling in zip(chain.stages, chain.links, self.geometry.buffers, strict=False):
            buffer = layer.buffer("stripe", Bank.RESIDENT, rolling.bytes, rolling.address)
            full_axes = frozenset(range(stage.axis + 1, stage.problem.rank - self.sliced))
            self.targets.append(TileBuffer(link.producer.output, buffer, buffer, rolling.strides, 0, full_axes))
            self.sources.append(link.source(buffer, rolling.strides, sliced=self.sliced))
        self.nests = [
            LoopNest(problem, own, layer, source)
            for problem, own, source in zip(chain.problems, plan.plans, [None, *self.sources], strict=True)
        ]

    def write(self) -> None:
        chain, first, axis = self.chain, self.nests[0], self.chain.stages[0].axis
        fired("stripes shared")
        fired("chain of three or more", len(self.nests) > 2)
        fired("chain sliced", self.sliced)
        fired("chain skewed", any(chain.lags))
        on_array = (nest.plan for nest in self.nests if nest.problem.unit is Unit.MATRIX)
        fired("chain's weights streamed", any(plan.reuse[-1] is Reuse.NONE for plan in on_array))
        lagged = list(zip(self.geometry.stripes, chain.lags, strict=True))
        start = max(stripes.steady_steps.start + lag for stripes, lag in lagged)
        stop = max(start, min(stripes.steady_steps.stop + lag for stripes, lag in lagged))
        for outside in first.loops(first.plan.order[: first.plan.order.index(axis)], {}):
            for nest, stage in zip(self.nests, chain.stages, strict=True):
                nest.before_loop(stage.axis, outside)
            for iteration in range(start):
                self._iteration(outside, iteration)
            for tile in self.layer.tiles(stop - start, 1) if stop > start else ():
                fired("stripes in a loop", tile.counter is not None)
                self._iteration(outside, start + tile.start, tile.counter)
            for iteration in range(stop, self.geometry.steps + chain.lags[-1]):
                self._iteration(outside, iteration)

    def _iteration(self, outside: Position, iteration: int, counter: int | None = None) -> None:
        # A rolling buffer needs no rotation to be overwritten safely. Only the vector unit writes it, and does so after
        # the consumer's last epilogue, which has waited for every read by the array.
        for index in self.chain.order:
            if 0 <= (step := iteration - self.chain.lags[index]) < self.geometry.steps:
                self._stripe(index, outside, step, counter)

    def _stripe(self, index: int, outside: Position, step: int, counter: int | None) -> None:
        """Emit one stage's tiles for one step."""
        nest, axis, stripes = self.nests[index], self.chain.stages[index].axis, self.geometry.stripes[index]
        rows, is_producer = stripes.rows(step), index < len(self.targets)
        moves_halo = is_producer and 0 < stripes.top(step) < stripes.extent + self.geometry.buffers[index].halo_rows
        if not rows:
            if moves_halo:
                fired("halo moved after the last stripe")
                whole = {each: Tile(0, size) for each, size in enumerate(nest.problem.shape)}
                self._move_halo(index, {**whole, **outside})
            return
        if index:
            link = self.chain.links[index - 1]
            nest.read_from(self._from_row(self.sources, index - 1, step, rows.start * link.stride - link.low))
        if is_producer:
            nest.write_to(self._from_row(self.targets, index, step, rows.start))
        stripe = Tile(rows.start, len(rows), counter, first=step == stripes.first_step)
        # Only a stripe's first tile has to wait for the stages before it.
        self.layer.peel_next_tile()
        for position in nest.loops(nest.plan.order[nest.plan.order.index(axis) + 1 :], {**outside, axis: stripe}):
            if moves_halo:
                # Moved tile by tile, the halo fills the vector unit's idle time while the array computes that tile.
                self._move_halo(index, position)
            nest.write((), position)

    def _from_row(self, ends: list[TileBuffer], index: int, step: int, row: int) -> TileBuffer:
        """One end of rolling buffer `index`, from where the producer's `row` lies in this `step`."""
        rolling = self.geometry.buffers[index]
        top = self.geometry.stripes[index].top(step) - rolling.halo_rows if self.geometry.steps > 1 else 0
        pitch = rolling.strides[self.chain.stages[index].axis]
        return replace(ends[index], offset=ends[index].offset + (row - top) * pitch)

    def _move_halo(self, index: int, position: Position) -> None:
        """Copy the last rows of rolling buffer `index` to its top, for the columns and lanes of one tile."""
        stage, halo_rows, top = self.chain.stages[index], self.geometry.buffers[index].halo_rows, self.targets[index]
        if not halo_rows:
            return
        fired("halo moved")
        lane, array = stage.problem.lane, self.layer.hardware.array
        tiles = [position[axis] for axis in range(lane + 1)]
        loops = [
            HardwareLoop(lane, ceil_div(tiles[lane].size, array), array),
            *(HardwareLoop(axis, tiles[axis].size) for axis in range(lane - 1, stage.axis, -1)),
            HardwareLoop(stage.axis, halo_rows),
        ]
        bottom = top.from_index(stage.axis, self.geometry.stripes[index].height)
        source, target = (stream(each, tiles, loops, lane) for each in (bottom, top))
        self.layer.job(*instruction(isa.Vector(tuple(loop.count for loop in loops)), [source], target))
