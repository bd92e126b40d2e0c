"""From a warpgroup's totals, through the product's body, to the output."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from accy.dialects.hopper.copies import (
    Backlog,
    Commit,
    Drain,
    Fence,
    Groups,
    Hazard,
    Ordered,
    Queue,
    Store,
    SyncWarpgroup,
)
from accy.dialects.hopper.cores import Halves, Pair, Total
from accy.dialects.hopper.designs import MMA_ROWS, PIECE_BUFFERS, PIECE_BYTES
from accy.dialects.hopper.layouts import output_layout
from accy.dialects.kernel.launch import WORD_BYTES, Number, StoreWord
from accy.dialects.kernel.memory import STORED_AS
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.frame import CHUNK_BYTES, COLUMN_GROUP, ROW_HALVES, Boxes, Frame, swizzled
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.passes.rewrites import Rewrites
from accy.support.rounding import ceil_div

fired = Rewrites("hopper-expand", "stored by the copy engine", "stored by threads")

# The result that is so far down and across from a thread's first.
Results = Callable[[Emitter, int, int], SSAValue]


class Epilogue:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.record, self.output = frame, frame.record, frame.record.output
        layout = output_layout(frame.record)
        self.boxes = frame.boxes(self.output, layout, MMA_ROWS, PIECE_BYTES) if layout else None
        fired("stored by the copy engine" if layout else "stored by threads")
        # A block's columns past the product's last are of no use.
        self.columns = min(frame.design.tile_n, self.record.shape[-1])

    def write(self, emit: Emitter, corner: list[Linear], rows: Sequence[Linear], totals: Sequence[SSAValue]) -> None:
        """`totals` are those of the 64 rows from each of `rows` on."""
        row, quad = self.frame.thread_in_tile(emit)
        width = PIECE_BYTES // self.output.dtype.size if self.boxes else self.columns
        pieces = list(product(zip(rows, totals, strict=True), range(0, self.columns, width)))
        for number, ((first, held), start) in enumerate(pieces):
            origin = [*corner[:-2], corner[-2] + first, corner[-1]]
            own = [*origin[:-2], origin[-2] + row, origin[-1] + quad * 2]
            results = partial(self._result, held, own)
            if self.boxes:
                # With an odd number of pieces, the last one's buffer is also that of the next tile's first.
                leave = 0 if len(pieces) % PIECE_BUFFERS and not number else PIECE_BUFFERS - 1
                self._piece(emit, self.boxes, results, origin, range(start, start + width), number, leave)
            else:
                self._directly(emit, results, own)

    def finish(self, emit: Emitter) -> None:
        """Shared memory must outlast the stores that read it."""
        if self.boxes:
            self.frame.leader(emit).effect_op(Drain, Backlog(Queue.STORE))

    def _piece(
        self,
        emit: Emitter,
        boxes: Boxes,
        results: Results,
        origin: list[Linear],
        columns: range,
        number: int,
        leave: int,
    ) -> None:
        frame, size = self.frame, self.output.dtype.size
        row, quad = frame.thread_in_tile(emit)
        tile = (frame.warpgroup * PIECE_BUFFERS + number % PIECE_BUFFERS) * (MMA_ROWS * PIECE_BYTES)
        frame.leader(emit).effect_op(Drain, Backlog(Queue.STORE, leave))
        emit.effect_op(SyncWarpgroup, EMPTY, frame.warpgroup + 1)
        # A quad's pairs fill one chunk, or two.
        within, part = emit.delinearise(quad, [CHUNK_BYTES // (2 * size), size // 2])
        for across, down in product(range(columns.start, min(columns.stop, self.columns), COLUMN_GROUP), ROW_HALVES):
            chunk = part + (across - columns.start) * size // CHUNK_BYTES
            index = swizzled(emit, row, chunk, PIECE_BYTES) + tile + within * (2 * size) + down * PIECE_BYTES
            for offset, word in enumerate(self._words(emit, [results(emit, down, across + each) for each in (0, 1)])):
                emit.effect_op(StoreWord, EMPTY, word, frame.pieces, index + offset * WORD_BYTES)
        emit.effect_op(Fence, Ordered(Hazard.SHARED))
        emit.effect_op(SyncWarpgroup, EMPTY, frame.warpgroup + 1)
        emit, box = frame.leader(emit), boxes.corner(origin, origin[-1] + columns.start, origin[-2])
        emit.effect_op(Store, EMPTY, boxes.map, frame.pieces, tile, *box)
        emit.effect_op(Commit, Groups(Queue.STORE))

    def _words(self, emit: Emitter, values: Sequence[SSAValue]) -> list[SSAValue]:
        dtype = self.output.dtype
        if dtype.size == WORD_BYTES:
            return [emit.op(arith.BitcastOp, each, result=i32) if each.type == f32 else each for each in values]

        def unrounded(value: SSAValue) -> SSAValue:
            match value.owner:
                case arith.ExtFOp(input=SSAValue(owner=arith.TruncFOp(input=wide)) as narrow):
                    return wide if narrow.type == STORED_AS[dtype] else value
            return value

        return [emit.pure_op(Pair, Halves(dtype), *map(unrounded, values))]

    def _directly(self, emit: Emitter, results: Results, own: list[Linear]) -> None:
        output = self.frame.place_of(self.output).at(own)
        for group, down, element in product(range(ceil_div(self.columns, COLUMN_GROUP)), ROW_HALVES, (0, 1)):
            offsets = down, group * COLUMN_GROUP + element
            value = results(emit, *offsets)
            tests = [emit.is_below(own[axis] + offsets[axis], self.record.shape[axis]) for axis in self._ragged]
            inside = emit.when(reduce(partial(emit.op, arith.AndIOp), tests)) if tests else emit
            inside.store(value, output.memory, output.along(-2, -1).position(offsets))

    @property
    def _ragged(self) -> list[int]:
        """The axes along which tiles reach past the product."""
        design = self.frame.design
        spans = design.tile_m * design.cluster_m, design.tile_n * design.cluster_n
        return [axis for axis in (-2, -1) if self.record.shape[axis] % spans[axis]]

    def _result(self, totals: SSAValue, own: list[Linear], emit: Emitter, down: int, across: int) -> SSAValue:
        point = [*own[:-2], own[-2] + down, own[-1] + across]
        for axis in self._ragged:
            point[axis] = emit.apply(arith.MinSIOp, point[axis], self.record.shape[axis] - 1)
        arguments = [emit.effect_op(Total, Number(across // COLUMN_GROUP * 4 + down // 4 + across % 2), totals).result]
        for view in self.record.operands:
            place = self.frame.place_of(view).at(point)
            arguments.append(emit.load_once(place.memory, place.position(()), place.dtype))
        return emit.inline(self.frame.matmul.body, arguments)
