"""Generates the thread code of a `kernel.rows` from its schedule."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial, reduce

from xdsl.dialects import arith
from xdsl.ir import BlockArgument, Operation, SSAValue

from accy.dialects.kernel.compute import Combine
from accy.dialects.kernel.launch import Axis, Barrier, BlockId, GridAxis, Launch, LaunchConfig, Shared, ThreadId
from accy.dialects.kernel.memory import memory_type
from accy.dialects.kernel.rows import Reduce, Rows, Sweeps, backward_slice
from accy.dialects.records import EMPTY
from accy.dialects.views import View
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.kernel.utils.reductions import accumulate, identity, radices
from accy.passes.kernel.utils.row_schedules import RowWork, baseline_rows
from accy.passes.kernel.utils.tensor_refs import TensorRef
from accy.passes.rewrites import Rewrites
from accy.support.rounding import ceil_div

fired = Rewrites(
    "kernel-expand",
    *("row held", "row read again", "row for one thread", "row shared", "row shared in two rounds"),
    *("threads across rows", "row in steps", "ragged row", "ragged block of rows"),
)

Accumulators = Sequence[SSAValue]
# An element's coordinates on the reduced axes, and the launch's value for each of the body's.
Point = tuple[Linear, ...]
Values = dict[SSAValue, SSAValue]


class RowNest:
    """Builds the `launch` for one `kernel.rows`."""

    def __init__(self, kernel: Rows) -> None:
        self.kernel, self.record, self.sweeps = kernel, (record := kernel.record), Sweeps(kernel)
        self.schedule = schedule = record.schedule or baseline_rows(RowWork.of(kernel))
        grid, block = (ceil_div(record.count, schedule.rows), 1, 1), (schedule.threads, 1, 1)
        self.launch = Launch.around(LaunchConfig(grid=grid, block=block, schedule="rows", **record.work), kernel)
        # The values that are the same all along the row.
        self.uniform: Values = {}
        # For a row that stays in registers, the values of each of the thread's elements.
        self.held: dict[Point, Values] = defaultdict(dict)
        # False in the spare threads of the last block, which repeat the last row but store nothing.
        self.has_row: SSAValue | None = None
        emit = self._assign_rows(Emitter(self.launch.body, kernel.location))
        for sweep in range(self.sweeps.count):
            self._sweep(emit, sweep)
        self._store_row_outputs(emit)
        fired("row held" if schedule.held else "row read again", self.sweeps.count > 1)
        fired(("row for one thread", "row shared", "row shared in two rounds")[min(len(radices(schedule.spread)), 2)])
        fired("threads across rows", schedule.spread > 1 and not record.spreads_across_lanes)
        fired("row in steps", schedule.step > 1)

    def _assign_rows(self, emit: Emitter) -> Emitter:
        record, rows, spread = self.record, self.schedule.rows, self.schedule.spread
        thread = Linear.of(emit.pure_op(ThreadId, GridAxis(Axis.X)))
        # The thread's row in the block and its lane in the row, with the distance between threads along each.
        self.row_stride, self.lane_stride = (spread, 1) if record.spreads_across_lanes else (1, rows)
        self.local_row = _digit(emit, thread, self.row_stride, rows, rows * spread)
        self.lane = _digit(emit, thread, self.lane_stride, spread, rows * spread)
        row = Linear.of(emit.pure_op(BlockId, GridAxis(Axis.X))) * rows + self.local_row
        if record.count % rows and spread == 1:
            emit = emit.when(emit.is_below(row, record.count))
        elif record.count % rows:
            fired("ragged block of rows")
            self.has_row, row = emit.is_below(row, record.count), emit.apply(arith.MinSIOp, row, record.count - 1)
        self.origin = emit.delinearise(row, record.shape[::-1])[::-1]
        return emit

    # ---- Values ----

    def _address(self, view: View, point: Point) -> tuple[SSAValue, Linear]:
        ref = TensorRef.of(self.launch.body.args, view).at([*self.origin, *point])
        return ref.memory, ref.position(())

    def _define(self, emit: Emitter, needed: Sequence[SSAValue], values: Values, point: Point = ()) -> None:
        """Load or compute each of the `needed` values that `values` lacks."""
        for value in (each for each in needed if each not in values):
            if isinstance(value, BlockArgument):
                view = self.record.operands[value.index]
                values[value] = emit.load(*self._address(view, point), view.dtype)
            elif isinstance(op := value.owner, Operation):
                emit.add(op.clone_without_regions(values), op.location)

    def _store_row_outputs(self, emit: Emitter) -> None:
        if outputs := self.sweeps.row_outputs:
            emit = _when(emit, self.has_row, emit.is_below(self.lane, 1) if self.schedule.spread > 1 else None)
            self._define(
                emit, backward_slice(self.kernel.body, (each for _, each in outputs), self.uniform), self.uniform
            )
            for view, value in outputs:
                emit.store(self.uniform[value], *self._address(view, ()))

    # ---- Sweeps ----

    def _sweep(self, emit: Emitter, sweep: int) -> None:
        reductions, stores, needed = self.sweeps.reductions(sweep), self.sweeps.stores(sweep), self.sweeps.needed(sweep)
        self._define(emit, [value for value in needed if value not in self.sweeps.varying], self.uniform)

        def step(emit: Emitter, first: Point, accumulators: Accumulators, inside: SSAValue | None) -> Accumulators:
            results = []
            for offset in range(self.schedule.step):
                point = (*first[:-1], first[-1] + offset)
                values = self.held[point] if self.schedule.held else {}
                values |= self.uniform
                self._define(emit, needed, values, point)
                accumulators = [
                    _accumulated(emit, op, accumulator, values[op.operands[0]], inside)
                    for op, accumulator in zip(reductions, accumulators, strict=True)
                ]
                results += [(values[value], *self._address(view, point)) for view, value in stores]
            owner = _when(emit, self.has_row if reductions else None, inside) if stores else emit
            for result in results:
                owner.store(*result)
            return accumulators

        if not reductions:
            self._over_row(_when(emit, self.has_row), step, (), ())
            return
        partials = self._over_row(
            emit, step, [identity(emit, op.record.combine, op.result.type) for op in reductions], ()
        )
        self.uniform |= zip((op.result for op in reductions), self._all_reduce(emit, reductions, partials), strict=True)

    def _over_row(
        self,
        emit: Emitter,
        step: Callable[[Emitter, Point, Accumulators, SSAValue | None], Accumulators],
        accumulators: Accumulators,
        outer: Point,
    ) -> Accumulators:
        """Emit each of the thread's steps. In a ragged last one, spare lanes repeat the row's end, with a flag."""
        size, spread, width = self.record.reduce[len(outer)], self.schedule.spread, self.schedule.step
        is_last = len(outer) == len(self.record.reduce) - 1

        def body(emit: Emitter, iteration: Linear, accumulators: Accumulators) -> Accumulators:
            if is_last:
                return step(emit, (*outer, (self.lane + iteration * spread) * width), accumulators, None)
            return self._over_row(emit, step, accumulators, (*outer, iteration))

        whole, rest = divmod(size, spread * width if is_last else 1)
        if self.schedule.held:
            for iteration in range(whole):
                accumulators = body(emit, Linear() + iteration, accumulators)
        else:
            accumulators = emit.loop(whole, body, accumulators)
        if not rest:
            return accumulators
        fired("ragged row")
        first = self.lane * width + (size - rest)
        clamped = emit.apply(arith.MinSIOp, first, size - width)
        return step(emit, (*outer, clamped), accumulators, emit.is_below(first, size))

    def _all_reduce(self, emit: Emitter, reductions: Sequence[Reduce], partials: Accumulators) -> Accumulators:
        """Combine the partial results of a row's threads, by a butterfly through shared memory.

        All of them combine in the same order, and so get the same bits. Each round has its own memory, so that one
        barrier is enough.
        """
        spread, combined = self.schedule.spread, 1
        for radix in radices(spread):
            types = (memory_type(op.dtype, self.schedule.threads) for op in reductions)
            slots = [emit.add(Shared.of(EMPTY, result_type=each)).results[0] for each in types]
            for value, memory in zip(partials, slots, strict=True):
                emit.store(value, memory, Linear.of(emit.pure_op(ThreadId, GridAxis(Axis.X))))
            emit.add(Barrier.of(EMPTY))
            group = combined * radix
            lane = _digit(emit, self.lane, 1, combined, spread)
            lane += _digit(emit, self.lane, group, spread // group, spread) * group
            first = self.local_row * self.row_stride + lane * self.lane_stride
            partners = [first + number * combined * self.lane_stride for number in range(radix)]
            partials = [
                reduce(partial(accumulate, emit, op.record.combine), (emit.load(slot, at, op.dtype) for at in partners))
                for op, slot in zip(reductions, slots, strict=True)
            ]
            combined = group
        return partials


def _digit(emit: Emitter, index: Linear, stride: int, size: int, limit: int) -> Linear:
    """`index // stride % size`, of an index below `limit`."""
    if size == 1:
        return Linear()
    index = emit.apply(arith.DivUIOp, index, stride) if stride > 1 else index
    return emit.apply(arith.RemUIOp, index, size) if stride * size < limit else index


def _when(emit: Emitter, *conditions: SSAValue | None) -> Emitter:
    return reduce(Emitter.when, filter(None, conditions), emit)


def _accumulated(
    emit: Emitter, op: Reduce, accumulator: SSAValue, value: SSAValue, inside: SSAValue | None
) -> SSAValue:
    result = accumulate(emit, op.record.combine, accumulator, value)
    # An element that counts twice changes no maximum.
    if inside is None or op.record.combine is Combine.MAX:
        return result
    return emit.op(arith.SelectOp, inside, result, accumulator)
