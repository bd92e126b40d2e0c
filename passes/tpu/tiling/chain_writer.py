"""Emits a chain's layer: the prologue, the steady-state loop and the epilogue of its software pipeline."""

from collections.abc import Mapping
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
    "tiles followed one by one",
    "halo moved",
    "halo moved after the last stripe",
)


class ChainWriter:
    def __init__(self, chain: ChainPlanner, plan: ChainPlan, layer: LayerWriter) -> None:
        """Declare the rolling buffers, and each stage's own."""
        self.chain, self.plan, self.layer = chain, plan, layer
        self.geometry, self.sliced = chain.geometry(plan.height, plan.lanes), plan.lanes is not None
        self.rows = self.geometry.rows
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
        for outside in first.loops(first.plan.order[: first.plan.order.index(axis)], {}):
            for nest, stage in zip(self.nests, chain.stages, strict=True):
                nest.before_loop(stage.axis, outside)
            for iteration, counter in self.rows.iterations(self.layer):
                fired("stripes in a loop", counter is not None)
                # A rolling buffer needs no rotation to be overwritten safely. Only the vector unit writes it, and does
                # so after the consumer's last epilogue, which has waited for every read by the array.
                for index in chain.order:
                    if index in chain.leaders and 0 <= (step := iteration - chain.lags[index]) < self.rows.steps:
                        self._step(index, outside, step, counter)

    def _step(self, leader: int, outside: Position, step: int, counter: int | None) -> None:
        """Emit one stripe of a leader, and of its follower."""
        follower, stage = self.chain.follower(leader, self.geometry), self.chain.stages[leader]
        stripes = {
            index: self._begin(index, outside, step, counter) for index in range(leader, leader + 1 + bool(follower))
        }
        due = {index: stripe for index, stripe in stripes.items() if stripe}
        # Only a stripe's first tile has to wait for the stages before it.
        self.layer.peel_next_tile()
        if not (follower and len(due) > 1):
            for index, stripe in due.items():
                self._tiles(stage.axis, outside, step, {index: {stage.axis: stripe}})
            return
        column = stage.problem.rows[-1]
        columns = follower.pipeline(stage.problem, self.nests[leader + 1].plan.sizes[column])
        fired("tiles followed one by one", columns.steps > 1)
        for iteration, inner in columns.iterations(self.layer):
            tiles = zip(due, (each.tile(iteration, inner) for each in columns.stripes), strict=True)
            own = {index: {stage.axis: due[index], column: tile} for index, tile in tiles if tile}
            self._tiles(column, outside, step, own)

    def _begin(self, index: int, outside: Position, step: int, counter: int | None) -> Tile | None:
        """Point a stage at its rows of the rolling buffers, and return its stripe, if it has one in this step."""
        nest, stripe = self.nests[index], self.rows.stripes[index].tile(step, counter)
        if stripe is None:
            if self._moves_halo(index, step):
                fired("halo moved after the last stripe")
                self._move_halo(
                    index, {axis: Tile(0, size) for axis, size in enumerate(nest.problem.shape)} | {**outside}
                )
            return None
        if index:
            stride, low, _ = self.chain.links[index - 1].rows
            nest.read_from(self._from_row(self.sources, index - 1, step, stripe.start * stride - low))
        if index < len(self.targets):
            nest.write_to(self._from_row(self.targets, index, step, stripe.start))
        return stripe

    def _tiles(self, axis: int, outside: Position, step: int, own: Mapping[int, Position]) -> None:
        """Emit the loops inside `axis`, and in them a tile of each stage that has its `own` position in the others."""
        for leader in list(own)[:1]:
            order = self.nests[leader].plan.order
            for position in self.nests[leader].loops(order[order.index(axis) + 1 :], {**outside, **own[leader]}):
                for index in own:
                    if self._moves_halo(index, step):
                        # Moved tile by tile, the halo takes the vector unit while the array computes that tile.
                        self._move_halo(index, {**position, **own[index]})
                    self.nests[index].write((), {**position, **own[index]})

    def _moves_halo(self, index: int, step: int) -> bool:
        """Whether a stage's rolling buffer has rows from before this step that its consumer still needs."""
        stripes, (_, halo_rows) = self.rows.stripes[index], self.geometry.tiles[index]
        return halo_rows > 0 and 0 < stripes.top(step) < stripes.extent + halo_rows

    def _from_row(self, ends: list[TileBuffer], index: int, step: int, row: int) -> TileBuffer:
        """One end of rolling buffer `index`, from where the producer's `row` lies in this `step`."""
        rolling = self.geometry.buffers[index]
        top = self.rows.stripes[index].top(step) - rolling.halo_rows if self.rows.steps > 1 else 0
        pitch = rolling.strides[self.chain.stages[index].axis]
        return replace(ends[index], offset=ends[index].offset + (row - top) * pitch)

    def _move_halo(self, index: int, position: Position) -> None:
        """Copy the last rows of rolling buffer `index` to its top, for the columns and lanes of one tile."""
        stage, halo_rows, top = self.chain.stages[index], self.geometry.buffers[index].halo_rows, self.targets[index]
        fired("halo moved")
        lane, array = stage.problem.lane, self.layer.hardware.array
        tiles = [position[axis] for axis in range(lane + 1)]
        loops = [
            HardwareLoop(lane, ceil_div(tiles[lane].size, array), array),
            *(HardwareLoop(axis, tiles[axis].size) for axis in range(lane - 1, stage.axis, -1)),
            HardwareLoop(stage.axis, halo_rows),
        ]
        bottom = top.from_index(stage.axis, self.rows.stripes[index].size)
        source, target = (stream(each, tiles, loops, lane) for each in (bottom, top))
        self.layer.job(*instruction(isa.Vector(tuple(loop.count for loop in loops)), [source], target))
