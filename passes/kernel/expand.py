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
from xdsl.rewriter import Rewriter

from accy.dialects.kernel.compute import Combine, Compute, Schedule, Split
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
from accy.dialects.kernel.work import BASELINES
from accy.dialects.records import EMPTY
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.overlaps import Overlap, Overlaps, hoisted
from accy.passes.kernel.utils.staging import SIDE_AXES, Cover, covers, pitch_bytes, staged_dtypes
from accy.passes.kernel.utils.tensor_refs import IndexMap, Reads, TensorRef
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

# How many totals a thread combines between two barriers.
FAN_IN = 16
# A loop with more operations than this is not unrolled, so peeling it would only triple its code.
PEELED_OPS = 64

Totals = Sequence[SSAValue]


@dataclass(frozen=True)
class Expand(ModulePass):
    """Write out each `kernel.compute` as a `kernel.launch`, with the threads and loops of its schedule.

    The code moves and multiplies one element at a time. Later passes find the words and the dot products.

    Each element of memory has one writer. With `duplicate_staging`, spare threads store the same values to shared
    memory as others do, which saves a branch. The SIMT core allows that; in Vulkan and PTX it is a data race.
    """

    name = "kernel-expand"
    duplicate_staging: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for compute in list(op.ops):
            if isinstance(compute, Compute):
                Rewriter.replace_op(compute, _Nest(compute, self.duplicate_staging).launch, [])


class _Nest:
    def __init__(self, compute: Compute, duplicate_staging: bool) -> None:
        self.compute, self.record, self.duplicate_staging = compute, (record := compute.record), duplicate_staging
        is_matrix = record.is_matrix_product and min(record.shape[-2:]) > 1
        name = record.schedule.name if record.schedule else "matrix" if is_matrix else "flat"
        self.schedule = schedule = record.schedule or _baseline(compute, name)
        self.launch = Launch.of(LaunchConfig(block=(), **record.work), compute.operands, location=compute.location)
        for buffer in compute.operands:
            self.launch.body.insert_arg(buffer.type, len(self.launch.body.args)).name_hint = buffer.name_hint
        self.sources, self.operands, (self.output,) = (
            [TensorRef.of(self.launch.body.args, view) for view in views]
            for views in (record.sources, record.operands, [record.output])
        )
        # A thread's points, counted from its first.
        self.points = list(product(*(split.offsets for split in schedule.axes)))
        self.repeats = any(split.rounds > 1 for split in schedule.axes)
        self.own, self.lane = [Linear()] * len(record.shape), Linear()
        emit = Emitter(self.launch.body, compute.location)
        self.shared = self._allocate(emit)
        grid, block = self._flat(emit) if name == "flat" else self._scheduled(emit)
        self.launch.record = LaunchConfig(grid=grid, block=block, schedule=name, **record.work)

    def _allocate(self, emit: Emitter) -> list[TensorRef]:
        """Room for each staged source, or for the totals of a spread reduction."""

        def shared(dtype: DType, elements: int, strides: Sequence[int]) -> TensorRef:
            memory = emit.add(Shared.of(EMPTY, result_type=memory_type(dtype, elements))).results[0]
            return TensorRef(memory, dtype, (IndexMap(tuple(strides)),))

        schedule, places = self.schedule, []
        if schedule.spread > 1:
            apart = 1 if self.record.spreads_across_lanes else schedule.threads // schedule.spread
            return [shared(self.record.accumulator_dtype, schedule.held * schedule.threads, (schedule.threads, apart))]
        for dtype, axis in zip(staged_dtypes(self.record), SIDE_AXES if schedule.depth else (), strict=False):
            strides = [0] * len(self.record.shape)
            strides[axis] = pitch_bytes(dtype, schedule.depth) // dtype.size
            places.append(shared(dtype, schedule.axes[axis].tile * strides[axis], [*strides, 1]))
        return places

    # ---- Who does what ----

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
        self.own = [thread * split.width for thread, split in zip(reversed(ids), splits, strict=True)]
        grid, ids = _ids(
            emit, BlockId, [ceil_div(size, split.span) for size, split in zip(shape, splits, strict=True)][::-1]
        )
        corner, overlaps = [number * split.span for number, split in zip(reversed(ids), splits, strict=True)], {}
        for axis, (split, size) in enumerate(zip(splits, shape, strict=True)):
            if length := -size % split.span:
                unmoved, corner[axis] = corner[axis], emit.apply(arith.MinSIOp, corner[axis], size - split.span)
                overlaps[axis] = Overlap(split, length, unmoved + (corner[axis] + self.own[axis]) * -1, split.rounds)
        self._rounds(emit, corner, overlaps, 0)
        return grid, block

    def _rounds(self, emit: Emitter, corner: list[Linear], overlaps: Overlaps, axis: int) -> None:
        if axis == len(corner):
            self._tile(emit, corner, overlaps)
            return
        split = self.schedule.axes[axis]

        def loop(emit: Emitter, tiles: range, overlaps: Overlaps) -> None:
            def body(emit: Emitter, trip: Linear, _: Totals) -> None:
                tile = trip + tiles.start
                inner = {each: overlaps[each].within(tiles, tile) for each in overlaps.keys() & {axis}}
                moved = [*corner[:axis], corner[axis] + tile * split.tile, *corner[axis + 1 :]]
                self._rounds(emit, moved, overlaps | inner, axis + 1)

            emit.loop(len(tiles), body)

        # A branch in each iteration would keep a streaming loop's loads from being batched across iterations.
        is_streaming = split.rounds > 1 and not self.sources
        if is_streaming:
            emit, overlaps = hoisted(emit, overlaps, axis)
        innermost = max(
            (each for each, overlap in overlaps.items() if each >= axis and overlap.tiles > 1), default=None
        )
        if not is_streaming or axis != innermost or len(self.compute.body.ops) * len(self.points) > PEELED_OPS:
            loop(emit, range(split.rounds), overlaps)
            return
        # So the loop is peeled: the tiles after the overlap, the one in which that ends, and those wholly inside it.
        overlap, others = overlaps[axis], {each: overlaps[each] for each in overlaps if each != axis}
        inside, after = overlap.length // split.tile, ceil_div(overlap.length, split.tile)
        loop(emit, range(after, split.rounds), others)
        loop(emit, range(inside, after), overlaps)
        if inside:
            loop(emit.when(overlap.owns(emit, overlap.length - split.tile)), range(inside), others)

    def _tile(self, emit: Emitter, corner: list[Linear], overlaps: Overlaps) -> None:
        def finish(emit: Emitter, total: Callable[[int], Totals]) -> None:
            *operands, output = (place.at(self.own).at(corner) for place in (*self.operands, self.output))
            read = Reads(emit)

            def result(number: int) -> SSAValue:
                places, point = operands, self.points[number]
                if lookup := self.record.lookup:
                    places = [read.looked_up(operands[0], lookup, read(operands[1], point)), *operands[1:]]
                return emit.inline(self.compute.body, [*total(number), *(read(place, point) for place in places)])

            groups: dict[tuple[int | None, ...], list[int]] = defaultdict(list)
            for number, point in enumerate(self.points):
                groups[tuple(overlap.representative(point[axis]) for axis, overlap in overlaps.items())].append(number)
            for offsets, numbers in groups.items():
                results: Iterable[SSAValue] = map(result, numbers)
                owner = emit
                for overlap, offset in zip(overlaps.values(), offsets, strict=True):
                    if offset is not None:
                        # Only the stores are conditional, so that all of the groups share their operands' loads.
                        results = list(results)
                        owner = owner.when(overlap.owns(owner, offset))
                for number, value in zip(numbers, results, strict=True):
                    owner.store(value, output.memory, output.position(self.points[number]))

        if not self.sources:
            finish(emit, lambda _: ())
            return
        totals: Totals = [self._nothing(emit)] * len(self.points)
        # A block stages its operands together, from its own corner.
        sources = self.sources if self.schedule.depth else [place.at(self.own) for place in self.sources]
        totals = self._reduce(emit, [place.at(corner) for place in sources], totals, 0)
        if self.schedule.spread == 1:
            finish(emit, lambda number: [totals[number]])
            return
        finish(*self._gather(emit, totals))
        if self.repeats:
            emit.add(Barrier.of(EMPTY))

    # ---- Reductions ----

    def _nothing(self, emit: Emitter) -> SSAValue:
        if self.record.accumulator_dtype.is_float:
            return emit.float_constant(-math.inf if self.record.combine is Combine.MAX else -0.0)
        return emit.constant(DType.I32.range.low if self.record.combine is Combine.MAX else 0)

    def _combine(self, emit: Emitter, total: SSAValue, *factors: SSAValue) -> SSAValue:
        is_max = self.record.combine is Combine.MAX
        if self.record.accumulator_dtype.is_integer:
            term = emit.op(arith.MuliOp, *factors) if len(factors) > 1 else factors[0]
            return emit.op(arith.MaxSIOp if is_max else arith.AddiOp, total, term)
        factors = tuple(map(emit.as_float, factors))
        if len(factors) > 1:
            return emit.op(FmaOp, *factors, total)
        return emit.op(arith.MaximumfOp if is_max else arith.AddfOp, total, *factors)

    def _reduce(self, emit: Emitter, sources: list[TensorRef], totals: Totals, number: int) -> Totals:
        """Over the reduced axes from `number` on."""
        reduce = self.record.reduce
        if number == len(reduce) - 1 or self.schedule.unrolled:
            return (self._staged if self.schedule.depth else self._walk)(emit, sources, totals, reduce[-1])

        def body(emit: Emitter, trip: Linear, totals: Totals) -> Totals:
            return self._reduce(
                emit, [place.moved(number - len(reduce), trip) for place in sources], totals, number + 1
            )

        return emit.loop(reduce[number], body, totals)

    def _walk(self, emit: Emitter, sources: list[TensorRef], totals: Totals, length: int) -> Totals:
        """Along the last reduced axis: whole steps, and then what is left one element at a time."""
        spread, step = self.schedule.spread, self.schedule.step

        def body(emit: Emitter, trip: Linear, totals: Totals) -> Totals:
            return self._step(emit, sources, totals, (self.lane + trip * spread) * step, step)

        totals = emit.loop(length // (spread * step), body, totals)
        for first in range(length - length % (spread * step), length, spread):
            position, inside = self.lane + first, None
            if first + spread > length:
                # An element that counts twice changes no maximum.
                inside = None if self.record.combine is Combine.MAX else emit.is_below(position, length)
                position = emit.apply(arith.MinSIOp, position, length - 1)
            totals = self._step(emit, sources, totals, position, 1, inside)
        return totals

    def _step(
        self,
        emit: Emitter,
        sources: list[TensorRef],
        totals: Totals,
        position: Linear,
        count: int,
        inside: SSAValue | None = None,
    ) -> Totals:
        read = Reads(emit, self._nothing(emit) if self.record.combine is Combine.MAX else None)
        totals, order = list(totals), list(enumerate(self.points))
        # The side with fewer elements stays in registers while the other one passes by.
        if self.record.is_matrix_product and self.schedule.axes[-2].held < self.schedule.axes[-1].held:
            order.sort(key=lambda each: each[1][-1])
        taps = self.record.reduce[:-1] if self.schedule.unrolled else ()
        for offset, *tap in product(range(count), *map(range, taps)):
            places = [place.moved(-1, position + offset) for place in sources]
            for number, point in order:
                factors = [read(place, (*point, *tap)) for place in places]
                if inside is not None and self.record.accumulator_dtype.is_integer:
                    factors[0] = emit.op(arith.SelectOp, inside, factors[0], emit.constant(0))
                total = self._combine(emit, totals[number], *factors)
                if inside is not None and self.record.accumulator_dtype.is_float:
                    # Zero times an infinity is not nothing.
                    total = emit.op(arith.SelectOp, inside, total, totals[number])
                totals[number] = total
        return totals

    def _gather(self, emit: Emitter, totals: Totals) -> tuple[Emitter, Callable[[int], Totals]]:
        """A tree through shared memory. Gives the code of the threads that end up with a result."""
        own = IndexMap(self.shared[0].maps[0].strides, Linear.of(emit.pure_op(ThreadId, GridAxis())))
        slots = self.shared[0]._replace(maps=(own,))
        for number, total in enumerate(totals):
            emit.store(total, slots.memory, slots.position((number,)))
        count = self.schedule.spread
        while True:
            left = max(count // FAN_IN, 1)
            emit.add(Barrier.of(EMPTY))
            inner = emit.when(emit.is_below(self.lane, left))

            def gathered(number: int, inner: Emitter = inner, partners: range = range(0, count, left)) -> Totals:
                total = None
                for partner in partners:
                    value = inner.load(slots.memory, slots.position((number, partner)), slots.dtype)
                    total = value if total is None else self._combine(inner, total, value)
                return [total] if total else []

            if left == 1:
                return inner, gathered
            for number in range(len(totals)):
                inner.store(gathered(number)[0], slots.memory, slots.position((number,)))
            count = left

    # ---- Products through shared memory ----

    def _staged(self, emit: Emitter, sources: list[TensorRef], totals: Totals, length: int) -> Totals:
        schedule, rank = self.schedule, len(self.record.shape)
        whole, rest = divmod(length, schedule.depth)

        def chunk(emit: Emitter, first: Linear, depth: int, totals: Totals, *, is_last: bool) -> Totals:
            for side, axis in enumerate(SIDE_AXES):
                source, target = (
                    place.along(rank + axis, -1) for place in (sources[side].moved(-1, first), self.shared[side])
                )
                rows = schedule.axes[axis].tile
                for cover in covers(self.record, side, rows, depth, schedule.threads):
                    self._copy(emit, source, target, cover)
            emit.add(Barrier.of(EMPTY))
            totals = self._walk(emit, [place.at(self.own) for place in self.shared], totals, depth)
            if self.repeats or len(self.record.reduce) > 1 or not is_last:
                emit.add(Barrier.of(EMPTY))
            return totals

        def body(emit: Emitter, trip: Linear, totals: Totals) -> Totals:
            return chunk(emit, trip * schedule.depth, schedule.depth, totals, is_last=length == schedule.depth)

        totals = emit.loop(whole, body, totals)
        return chunk(emit, Linear() + whole * schedule.depth, rest, totals, is_last=True) if rest else totals

    def _copy(self, emit: Emitter, source: TensorRef, target: TensorRef, cover: Cover) -> None:
        """Threads that have no element left to copy skip the copy, or with `duplicate_staging` repeat another's."""
        near, far = cover.threads[cover.near], cover.threads[1 - cover.near]
        thread = Linear.of(emit.pure_op(ThreadId, GridAxis()))
        if near * far < self.schedule.threads and not self.duplicate_staging:
            emit = emit.when(emit.is_below(thread, near * far))
        own = emit.delinearise(thread, [near, far, ceil_div(self.schedule.threads, near * far)])[:2]
        own = own[::-1] if cover.near else own

        def along(emit: Emitter, point: list[Linear], axes: Sequence[int]) -> None:
            if not axes:
                point = [point[0], point[1] * cover.width + cover.first]
                read = Reads(emit)
                for offset in range(cover.width):
                    value = read(source.at(point), (0, offset))
                    value = emit.as_float(value) if target.dtype.is_float else value
                    emit.store(value, target.memory, target.at(point).position((0, offset)))
                return
            axis, count, threads = axes[0], cover.counts[axes[0]], cover.threads[axes[0]]

            def trip_from(emit: Emitter, first: Linear) -> None:
                along(emit, [each + first if number == axis else each for number, each in enumerate(point)], axes[1:])

            emit.loop(count // threads, lambda emit, trip, _: trip_from(emit, trip * threads))
            if (rest := count % threads) and self.duplicate_staging:
                trip_from(emit, Linear() + (count - threads))
            elif rest:
                trip_from(emit.when(emit.is_below(own[axis], rest)), Linear() + (count - rest))

        along(emit, own, [1 - cover.near, cover.near])


def _baseline(compute: Compute, name: str) -> Schedule:
    """A matrix's blocks are as small as they can be without there being more of them."""
    splits = [Split()] * len(compute.record.shape)
    if name == "matrix":
        side = min(BASELINES[name][0], math.isqrt(compute.device.threads))
        splits[-2:] = (Split(ceil_div(size, ceil_div(size, side))) for size in compute.record.shape[-2:])
    return Schedule(tuple(splits))


def _ids(emit: Emitter, kind: type[Id], sizes: Sequence[int]) -> tuple[Shape, list[Linear]]:
    """A geometry for `sizes`, the first of which counts fastest, and the coordinate along each.

    Those that do not fit x and y share z.
    """
    used = [number for number, size in enumerate(sizes) if size > 1]
    geometry, coordinates = [], [Linear()] * len(sizes)
    for axis, group in zip(Axis, (used[:1], used[1:2], used[2:]), strict=False):
        geometry.append(math.prod(shared := [sizes[number] for number in group]))
        if group:
            digits = emit.delinearise(Linear.of(emit.pure_op(kind, GridAxis(axis))), shared)
            for number, digit in zip(group, digits, strict=True):
                coordinates[number] = digit
    return tuple(geometry), coordinates
