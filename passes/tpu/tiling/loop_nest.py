"""Emits the loop nest of any kernel for a given plan: its loops, its loads, and where its instruction goes."""

from collections.abc import Iterator, Mapping

from accy.passes.rewrites import Rewrites
from accy.passes.tpu.tiling.epilogue_writer import EpilogueWriter
from accy.passes.tpu.tiling.layer_writer import LayerWriter, Tile, Tiles
from accy.passes.tpu.tiling.problem import Buffers, Plan, Problem, Reuse
from accy.passes.tpu.tiling.tile_buffer import TileBuffer
from accy.support.dtypes import Shape

fired = Rewrites(
    "tpu-tile",
    *(reuse.value for reuse in Reuse if reuse is not Reuse.NONE),
    "lanes outermost",
    "reduction tiled",
    "zero tiles left out",
)

# The current tile of each axis whose loop is open.
Position = Mapping[int, Tile]


class LoopNest:
    def __init__(self, problem: Problem, plan: Plan, layer: LayerWriter, source: TileBuffer | None = None) -> None:
        """Declare the kernel's buffers. `source` is where to read an operand that another kernel leaves on chip."""
        self.problem, self.plan, self.layer = problem, plan, layer
        staged = []
        for operand, reuse in zip(problem.operands, plan.reuse, strict=True):
            if operand.on_chip:
                staged.append(source or operand.in_place())
            else:
                full_axes = problem.full_axes(plan.order, operand, reuse)
                staged.append(operand.declare(layer, problem.held(plan.sizes, full_axes), full_axes))
            if reuse is not Reuse.NONE:
                fired(reuse.value)
        from_source = problem.bypasses_accumulators(plan.sizes)
        epilogue = EpilogueWriter(problem.epilogue, layer, plan.sizes, from_source=from_source)
        self.buffers = Buffers(layer, plan, staged, epilogue)
        self._operands = list(zip(problem.operands, plan.reuse, staged, strict=True))
        self._peeled = {
            axis
            for operand, reuse, _ in self._operands
            if reuse in (Reuse.PEELED, Reuse.PANEL)
            for axis in operand.invariant
        }
        self._sparse = problem.operands[not problem.live.lhs] if problem.live and plan.sparse else None
        fired("lanes outermost", plan.order != problem.lanes_inner)
        fired("reduction tiled", plan.sizes[problem.rank :] != problem.reduce)
        fired("zero tiles left out", plan.sparse)

    def read_from(self, source: TileBuffer) -> None:
        """From now on, read the first operand at another position on chip."""
        self.buffers = self.buffers._replace(operands=[source, *self.buffers.operands[1:]])

    def write_to(self, target: TileBuffer) -> None:
        """From now on, write the first output at this position on chip."""
        self.buffers.epilogue.outputs[0] = target

    def write(self, axes: Shape, outside: Position) -> None:
        """Emit the loops over `axes`, and the output tiles in them. `outside` has all the other axes of `shape`."""
        for position in self.loops(axes, outside):
            self._output_tile(tuple(position[axis] for axis in range(self.problem.rank)))

    def loops(self, axes: Shape, outside: Position) -> Iterator[Position]:
        """Yield each position along `axes`, with their loops around the caller's code."""
        if not axes:
            yield outside
            return
        axis, sparse = axes[0], self._sparse
        self.before_loop(axis, outside)
        unroll = sparse is not None and axis not in (*self.problem.batch, *sparse.invariant)
        extent, size = self.problem.extents[axis], self.plan.sizes[axis]
        peel_last = self.plan.strips and axis == self.problem.lane - 1
        for tile in self.layer.tiles(extent, size, peel=axis in self._peeled, unroll=unroll, peel_last=peel_last):
            yield from self.loops(axes[1:], {**outside, axis: tile})

    def before_loop(self, axis: int, outside: Position) -> None:
        """Start a new slot of each operand that is kept throughout the loop over `axis`, and load a hoisted one."""
        for operand, reuse, tile_buffer in self._operands:
            if reuse in (Reuse.HOISTED, Reuse.PANEL) and operand.invariant[0] == axis:
                self.layer.rotate(tile_buffer.buffer)
                if reuse is Reuse.HOISTED:
                    tiles = [outside.get(each, Tile(0, size)) for each, size in enumerate(self.plan.sizes)]
                    tile_buffer.load(self.layer, tiles)

    def _output_tile(self, outer: tuple[Tile, ...]) -> None:
        problem, plan = self.problem, self.plan
        self.buffers.epilogue.begin()
        computed: set[Tiles] = set()
        for inner in self.layer.nest(problem.reduce, plan.sizes[problem.rank :], peel=True, unroll=plan.sparse):
            parts = problem.parts(plan, tiles := outer + inner)
            # Weights, the last operand, first: they seldom wait for the layer before, and loads run in order.
            for operand, reuse, tile_buffer in reversed(self._operands):
                is_due = parts if reuse is Reuse.NONE else all(tiles[axis].first for axis in operand.invariant)
                if is_due and not operand.on_chip and reuse is not Reuse.HOISTED:
                    if reuse is not Reuse.PANEL:
                        self.layer.rotate(tile_buffer.buffer)
                    for part in parts if operand is self._sparse else [tiles]:
                        tile_buffer.load(self.layer, tiles, part)
            for part in parts:
                problem.instruction(self.buffers, tiles, part, accumulate=part[: problem.rank] in computed)
                computed.add(part[: problem.rank])
        problem.finish(self.buffers, outer, computed)
