"""`kernel-expand`: generates each kernel's loop nest and thread code from its schedule."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.math import FmaOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects.kernel.compute import Combine, Compute, Schedule, Split, register_type
from accy.dialects.kernel.launch import (
    Axis,
    Barrier,
    BlockId,
    GlobalId,
    GridAxis,
    Id,
    Launch,
    LaunchConfig,
    Shared,
    ThreadId,
)
from accy.dialects.kernel.memory import memory_type
from accy.dialects.kernel.rows import Rows
from accy.dialects.kernel.work import BASELINES
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.overlaps import Overlap, Overlaps, unswitch
from accy.passes.kernel.utils.reductions import FAN_IN, accumulate, identity
from accy.passes.kernel.utils.relaunches import expand_kernels
from accy.passes.kernel.utils.row_nest import RowNest
from accy.passes.kernel.utils.staging import OPERAND_AXES, TiledCopy, pitch_bytes, staged_dtypes, tiled_copies
from accy.passes.kernel.utils.tensor_refs import IndexMap, Loader, TensorRef
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

# A loop with more operations than this is not unrolled, so peeling it would only triple its code.
PEELED_OPS = 64

Accumulators = Sequence[SSAValue]


@dataclass(frozen=True)
class Expand(ModulePass):
    """Expand each `kernel.compute` and `kernel.rows` into a `kernel.launch`, with its schedule's threads and loops.

    The code is scalar. Later passes vectorise its loads and stores, and form dot products. A kernel that differs from
    an earlier one only in its name and its buffers becomes a `kernel.relaunch` of that one.

    Each element of memory has one writer. With `duplicate_staging`, spare threads store the same values to shared
    memory as others do, which saves a branch. The SIMT core allows that; in Vulkan and PTX it is a data race.
    """

    name = "kernel-expand"
    duplicate_staging: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        expand_kernels(op, Compute, lambda compute: _LoopNest(compute, self.duplicate_staging).launch)
        expand_kernels(op, Rows, lambda rows: RowNest(rows).launch)


class _LoopNest:
    """Builds the `launch` for one `kernel.compute`."""

    def __init__(self, compute: Compute, duplicate_staging: bool) -> None:
        self.compute, self.record, self.duplicate_staging = compute, (record := compute.record), duplicate_staging
        is_matrix = record.is_matrix_product and min(record.shape[-2:]) > 1
        name = record.schedule.name if record.schedule else "matrix" if is_matrix else "flat"
        self.schedule = schedule = record.schedule or _baseline(compute, name)
        self.launch = Launch.around(LaunchConfig(block=(), **record.work), compute)
        self.sources, self.operands, self.outputs = (
            [TensorRef.of(self.launch.body.args, view) for view in views]
            for views in (record.sources, record.operands, record.outputs)
        )
        # The coordinates of a thread's outputs, relative to its first.
        self.points = list(product(*(split.offsets for split in schedule.axes)))
        self.has_tile_loop = any(split.iterations > 1 for split in schedule.axes)
        self.thread_offset, self.lane = [Linear()] * len(record.shape), Linear()
        emit = Emitter(self.launch.body, compute.location)
        self.shared = self._allocate(emit)
        grid, block = self._flat(emit) if name == "flat" else self._scheduled(emit)
        self.launch.record = LaunchConfig(grid=grid, block=block, schedule=name, **record.work)

    def _allocate(self, emit: Emitter) -> list[TensorRef]:
        """Shared memory for each staged source, or for the partial results of a spread reduction."""

        def shared(dtype: DType, elements: int, strides: Sequence[int]) -> TensorRef:
            memory = emit.add(Shared.of(EMPTY, result_type=memory_type(dtype, elements))).results[0]
            return TensorRef(memory, dtype, (IndexMap(tuple(strides)),))

        schedule, refs = self.schedule, []
        if schedule.spread > 1:
            lane_stride = 1 if self.record.spreads_across_lanes else schedule.threads // schedule.spread
            elements = schedule.per_thread * schedule.threads
            return [shared(self.record.accumulator_dtype, elements, (schedule.threads, lane_stride))]
        for dtype, axis in zip(staged_dtypes(self.record), OPERAND_AXES if schedule.depth else (), strict=False):
            strides = [0] * len(self.record.shape)
            strides[axis] = pitch_bytes(dtype, schedule.depth) // dtype.size
            refs.append(shared(dtype, schedule.axes[axis].tile * strides[axis], [*strides, 1]))
        return refs

    # ---- Mapping outputs to threads ----

    def _flat(self, emit: Emitter) -> tuple[Shape, Shape]:
        points, device = self.record.points, self.compute.device
        threads = min(points, BASELINES["flat"][0], device.threads)
        number = Linear.of(emit.pure_op(GlobalId, EMPTY))
        if points % threads:
            emit = emit.when(emit.is_below(number, points))
        self._tile(emit, emit.delinearise(number, self.record.shape[::-1])[::-1], {})
        return (ceil_div(points, threads), 1, 1), (threads, 1, 1)

    def _scheduled(self, emit: Emitter) -> tuple[Shape, Shape]:
        splits, shape, spread = self.schedule.axes, self.record.shape, self.schedule.spread
        sizes = [split.threads for split in reversed(splits)]
        lane_at = 0 if self.record.spreads_across_lanes else len(sizes)
        sizes.insert(lane_at, spread)
        block, ids = _ids(emit, ThreadId, sizes)
        self.lane = ids.pop(lane_at)
        self.thread_offset = [thread * split.width for thread, split in zip(reversed(ids), splits, strict=True)]
        grid, ids = _ids(
            emit, BlockId, [ceil_div(size, split.span) for size, split in zip(shape, splits, strict=True)][::-1]
        )
        origin, overlaps = [number * split.span for number, split in zip(reversed(ids), splits, strict=True)], {}
        for axis, (split, size) in enumerate(zip(splits, shape, strict=True)):
            if length := -size % split.span:
                unshifted, origin[axis] = origin[axis], emit.apply(arith.MinSIOp, origin[axis], size - split.span)
                overlaps[axis] = Overlap(
                    split, length, unshifted + (origin[axis] + self.thread_offset[axis]) * -1, split.iterations
                )
        self._tile_loops(emit, origin, overlaps, 0)
        return grid, block

    def _tile_loops(self, emit: Emitter, origin: list[Linear], overlaps: Overlaps, axis: int) -> None:
        if axis == len(origin):
            self._tile(emit, origin, overlaps)
            return
        split = self.schedule.axes[axis]

        def loop(emit: Emitter, tiles: range, overlaps: Overlaps) -> None:
            def body(emit: Emitter, iteration: Linear, _: Accumulators) -> None:
                tile = iteration + tiles.start
                inner = {each: overlaps[each].within(tiles, tile) for each in overlaps.keys() & {axis}}
                shifted = [*origin[:axis], origin[axis] + tile * split.tile, *origin[axis + 1 :]]
                self._tile_loops(emit, shifted, overlaps | inner, axis + 1)

            emit.loop(len(tiles), body)

        # A branch in each iteration would keep a streaming loop's loads from being batched across iterations.
        is_streaming = split.iterations > 1 and not self.sources
        if is_streaming:
            emit, overlaps = unswitch(emit, overlaps, axis)
        innermost = max(
            (each for each, overlap in overlaps.items() if each >= axis and overlap.tiles > 1), default=None
        )
        if not is_streaming or axis != innermost or len(self.compute.body.ops) * len(self.points) > PEELED_OPS:
            loop(emit, range(split.iterations), overlaps)
            return
        # Peel the loop into three: the tiles after the overlap, the tile in which it ends, and those wholly inside it.
        overlap, others = overlaps[axis], {each: overlaps[each] for each in overlaps if each != axis}
        inside, after = overlap.length // split.tile, ceil_div(overlap.length, split.tile)
        loop(emit, range(after, split.iterations), others)
        loop(emit, range(inside, after), overlaps)
        if inside:
            loop(emit.when(overlap.owns(emit, overlap.length - split.tile)), range(inside), others)

    def _tile(self, emit: Emitter, origin: list[Linear], overlaps: Overlaps) -> None:
        def epilogue(emit: Emitter, accumulator: Callable[[int], Accumulators]) -> None:
            operands, outputs = (
                [ref.at(self.thread_offset).at(origin) for ref in refs] for refs in (self.operands, self.outputs)
            )
            read = Loader(emit)

            def result(number: int) -> list[SSAValue]:
                refs, point = operands, self.points[number]
                if lookup := self.record.lookup:
                    refs = [read.gathered(operands[0], lookup, read(operands[1], point)), *operands[1:]]
                return emit.inline(self.compute.body, [*accumulator(number), *(read(ref, point) for ref in refs)])

            groups: dict[tuple[int | None, ...], list[int]] = defaultdict(list)
            for number, point in enumerate(self.points):
                groups[tuple(overlap.representative(point[axis]) for axis, overlap in overlaps.items())].append(number)
            for offsets, numbers in groups.items():
                results: Iterable[list[SSAValue]] = map(result, numbers)
                owner = emit
                for overlap, offset in zip(overlaps.values(), offsets, strict=True):
                    if offset is not None:
                        # Only the stores are conditional, so that all of the groups share their operands' loads.
                        results = list(results)
                        owner = owner.when(overlap.owns(owner, offset))
                for number, values in zip(numbers, results, strict=True):
                    for value, output in zip(values, outputs, strict=True):
                        owner.store(value, output.memory, output.position(self.points[number]))

        if not self.sources:
            epilogue(emit, lambda _: ())
            return
        accumulators: Accumulators = [self._identity(emit)] * len(self.points)
        # A block stages its operands cooperatively, from the block's origin.
        sources = self.sources if self.schedule.depth else [ref.at(self.thread_offset) for ref in self.sources]
        accumulators = self._reduce(emit, [ref.at(origin) for ref in sources], accumulators, 0)
        if self.schedule.spread == 1:
            epilogue(emit, lambda number: [accumulators[number]])
            return
        epilogue(*self._tree_reduce(emit, accumulators))
        if self.has_tile_loop:
            emit.add(Barrier.of(EMPTY))

    # ---- Reductions ----

    def _identity(self, emit: Emitter) -> SSAValue:
        return identity(emit, self.record.combine, register_type(self.record.accumulator_dtype))

    def _combine(self, emit: Emitter, accumulator: SSAValue, *factors: SSAValue) -> SSAValue:
        if self.record.accumulator_dtype.is_float:
            factors = tuple(map(emit.as_float, factors))
            if len(factors) > 1:
                return emit.op(FmaOp, *factors, accumulator)
        term = emit.op(arith.MuliOp, *factors) if len(factors) > 1 else factors[0]
        return accumulate(emit, self.record.combine, accumulator, term)

    def _reduce(self, emit: Emitter, sources: list[TensorRef], accumulators: Accumulators, number: int) -> Accumulators:
        """Emit the loops over the reduced axes from axis `number` on."""
        reduce = self.record.reduce
        if number == len(reduce) - 1 or self.schedule.unrolled:
            innermost = self._staged if self.schedule.depth else self._reduce_last_axis
            return innermost(emit, sources, accumulators, reduce[-1])

        def body(emit: Emitter, iteration: Linear, accumulators: Accumulators) -> Accumulators:
            return self._reduce(
                emit, [ref.shifted(number - len(reduce), iteration) for ref in sources], accumulators, number + 1
            )

        return emit.loop(reduce[number], body, accumulators)

    def _reduce_last_axis(
        self, emit: Emitter, sources: list[TensorRef], accumulators: Accumulators, length: int
    ) -> Accumulators:
        """Emit the loop over the last reduced axis: whole steps, and then the remainder one element at a time."""
        spread, step = self.schedule.spread, self.schedule.step

        def body(emit: Emitter, iteration: Linear, accumulators: Accumulators) -> Accumulators:
            return self._step(emit, sources, accumulators, (self.lane + iteration * spread) * step, step)

        accumulators = emit.loop(length // (spread * step), body, accumulators)
        for first in range(length - length % (spread * step), length, spread):
            position, inside = self.lane + first, None
            if first + spread > length:
                # An element that counts twice changes no maximum.
                inside = None if self.record.combine is Combine.MAX else emit.is_below(position, length)
                position = emit.apply(arith.MinSIOp, position, length - 1)
            accumulators = self._step(emit, sources, accumulators, position, 1, inside)
        return accumulators

    def _step(
        self,
        emit: Emitter,
        sources: list[TensorRef],
        accumulators: Accumulators,
        position: Linear,
        count: int,
        inside: SSAValue | None = None,
    ) -> Accumulators:
        read = Loader(emit, self._identity(emit) if self.record.combine is Combine.MAX else None)
        accumulators, order = list(accumulators), list(enumerate(self.points))
        # The operand with fewer elements stays in registers while the other one streams past.
        if self.record.is_matrix_product and self.schedule.axes[-2].per_thread < self.schedule.axes[-1].per_thread:
            order.sort(key=lambda each: each[1][-1])
        taps = self.record.reduce[:-1] if self.schedule.unrolled else ()
        for offset, *tap in product(range(count), *map(range, taps)):
            refs = [ref.shifted(-1, position + offset) for ref in sources]
            for number, point in order:
                factors = [read(ref, (*point, *tap)) for ref in refs]
                if inside is not None and self.record.accumulator_dtype.is_integer:
                    factors[0] = emit.op(arith.SelectOp, inside, factors[0], emit.constant(0))
                accumulator = self._combine(emit, accumulators[number], *factors)
                if inside is not None and self.record.accumulator_dtype.is_float:
                    # Masking a float factor would not do, since zero times infinity is NaN.
                    accumulator = emit.op(arith.SelectOp, inside, accumulator, accumulators[number])
                accumulators[number] = accumulator
        return accumulators

    def _tree_reduce(self, emit: Emitter, accumulators: Accumulators) -> tuple[Emitter, Callable[[int], Accumulators]]:
        """Combine the threads' partial results by a tree reduction through shared memory.

        Returns the branch of the threads that end up with a result, and a function that emits each result there.
        """
        thread_offset = IndexMap(self.shared[0].maps[0].strides, Linear.of(emit.pure_op(ThreadId, GridAxis())))
        slots = self.shared[0]._replace(maps=(thread_offset,))
        for number, accumulator in enumerate(accumulators):
            emit.store(accumulator, slots.memory, slots.position((number,)))
        count = self.schedule.spread
        while True:
            remaining = max(count // FAN_IN, 1)
            emit.add(Barrier.of(EMPTY))
            inner = emit.when(emit.is_below(self.lane, remaining))

            def combined(
                number: int, inner: Emitter = inner, partners: range = range(0, count, remaining)
            ) -> Accumulators:
                accumulator = None
                for partner in partners:
                    value = inner.load(slots.memory, slots.position((number, partner)), slots.dtype)
                    accumulator = value if accumulator is None else self._combine(inner, accumulator, value)
                return [accumulator] if accumulator else []

            if remaining == 1:
                return inner, combined
            for number in range(len(accumulators)):
                inner.store(combined(number)[0], slots.memory, slots.position((number,)))
            count = remaining

    # ---- Products through shared memory ----

    def _staged(self, emit: Emitter, sources: list[TensorRef], accumulators: Accumulators, length: int) -> Accumulators:
        schedule, rank = self.schedule, len(self.record.shape)
        whole, rest = divmod(length, schedule.depth)

        def chunk(
            emit: Emitter, first: Linear, depth: int, accumulators: Accumulators, *, is_last: bool
        ) -> Accumulators:
            for side, axis in enumerate(OPERAND_AXES):
                source, target = (
                    ref.along(rank + axis, -1) for ref in (sources[side].shifted(-1, first), self.shared[side])
                )
                rows = schedule.axes[axis].tile
                for copy in tiled_copies(self.record, side, rows, depth, schedule.threads):
                    self._copy(emit, source, target, copy)
            emit.add(Barrier.of(EMPTY))
            accumulators = self._reduce_last_axis(
                emit, [ref.at(self.thread_offset) for ref in self.shared], accumulators, depth
            )
            if self.has_tile_loop or len(self.record.reduce) > 1 or not is_last:
                emit.add(Barrier.of(EMPTY))
            return accumulators

        def body(emit: Emitter, iteration: Linear, accumulators: Accumulators) -> Accumulators:
            return chunk(
                emit, iteration * schedule.depth, schedule.depth, accumulators, is_last=length == schedule.depth
            )

        accumulators = emit.loop(whole, body, accumulators)
        return (
            chunk(emit, Linear() + whole * schedule.depth, rest, accumulators, is_last=True) if rest else accumulators
        )

    def _copy(self, emit: Emitter, source: TensorRef, target: TensorRef, copy: TiledCopy) -> None:
        """Copy a chunk to shared memory. Spare threads skip the copy, or with `duplicate_staging` repeat another's."""
        inner, outer = copy.threads[copy.contiguous], copy.threads[1 - copy.contiguous]
        thread = Linear.of(emit.pure_op(ThreadId, GridAxis()))
        if inner * outer < self.schedule.threads and not self.duplicate_staging:
            emit = emit.when(emit.is_below(thread, inner * outer))
        thread_offset = emit.delinearise(thread, [inner, outer, ceil_div(self.schedule.threads, inner * outer)])[:2]
        thread_offset = thread_offset[::-1] if copy.contiguous else thread_offset

        def along(emit: Emitter, point: list[Linear], axes: Sequence[int]) -> None:
            if not axes:
                point = [point[0], point[1] * copy.width + copy.first]
                read = Loader(emit)
                for offset in range(copy.width):
                    value = read(source.at(point), (0, offset))
                    value = emit.as_float(value) if target.dtype.is_float else value
                    emit.store(value, target.memory, target.at(point).position((0, offset)))
                return
            axis, count, threads = axes[0], copy.counts[axes[0]], copy.threads[axes[0]]

            def iteration_from(emit: Emitter, first: Linear) -> None:
                along(emit, [each + first if number == axis else each for number, each in enumerate(point)], axes[1:])

            emit.loop(count // threads, lambda emit, iteration, _: iteration_from(emit, iteration * threads))
            if (rest := count % threads) and self.duplicate_staging:
                iteration_from(emit, Linear() + (count - threads))
            elif rest:
                iteration_from(emit.when(emit.is_below(thread_offset[axis], rest)), Linear() + (count - rest))

        along(emit, thread_offset, [1 - copy.contiguous, copy.contiguous])


def _baseline(compute: Compute, name: str) -> Schedule:
    """The schedule of an untuned kernel. A matrix gets the smallest blocks that do not increase their number."""
    splits = [Split()] * len(compute.record.shape)
    if name == "matrix":
        side = min(BASELINES[name][0], math.isqrt(compute.device.threads))
        splits[-2:] = (Split(ceil_div(size, ceil_div(size, side))) for size in compute.record.shape[-2:])
    return Schedule(tuple(splits))


def _ids(emit: Emitter, kind: type[Id], sizes: Sequence[int]) -> tuple[Shape, list[Linear]]:
    """Map axes of `sizes`, fastest first, to x, y and z. Returns the launch's dimensions and each axis's coordinate.

    The axes that do not fit x and y share z.
    """
    used = [number for number, size in enumerate(sizes) if size > 1]
    dimensions, coordinates = [], [Linear()] * len(sizes)
    for axis, group in zip(Axis, (used[:1], used[1:2], used[2:]), strict=False):
        dimensions.append(math.prod(shared := [sizes[number] for number in group]))
        if group:
            delinearised = emit.delinearise(Linear.of(emit.pure_op(kind, GridAxis(axis))), shared)
            for number, coordinate in zip(group, delinearised, strict=True):
                coordinates[number] = coordinate
    return tuple(dimensions), coordinates
