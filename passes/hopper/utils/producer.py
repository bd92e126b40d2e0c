"""The one thread of a block that keeps its stages full."""

from collections.abc import Sequence

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.hopper.copies import Load, Multicast
from accy.dialects.records import EMPTY
from accy.passes.hopper.utils.frame import CHUNK_BYTES, Frame, Operand
from accy.passes.hopper.utils.ring import Turn
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.support.dtypes import DType


def produce(frame: Frame, emit: Emitter) -> None:
    ring, design = frame.ring, frame.design
    # A rank counts along the rows first. The left operand goes to a row's blocks, and the right to a column's.
    row = sum(1 << design.cluster_m * column for column in range(design.cluster_n))
    starts = (row, frame.place[0]), ((1 << design.cluster_m) - 1, frame.place[1] * design.cluster_m)
    masks = [emit.op(arith.ShLIOp, emit.constant(bits, is_index=True), emit.index(by)) for bits, by in starts]

    def tile(emit: Emitter, corner: list[Linear], turn: Turn) -> Turn:
        def stage(emit: Emitter, trip: Linear, carried: Sequence[SSAValue]) -> Turn:
            turn = Turn.of(carried)
            ring.await_free(emit, turn)
            ring.announce(emit, turn, frame.lhs.stage_bytes + frame.rhs.stage_bytes)
            for side, mask in enumerate(masks):
                _fetch(frame, emit, side, corner, trip, turn, mask)
            return ring.after(emit, turn)

        return Turn.of(emit.loop(frame.trips, stage, turn))

    def outlast(emit: Emitter, _: Linear, carried: Sequence[SSAValue]) -> Turn:
        ring.await_free(emit, Turn.of(carried))
        return ring.after(emit, Turn.of(carried))

    turn = frame.for_each_tile(emit, tile, ring.first(emit, producing=True))
    if design.cluster > 1:
        # The block must still be there when the others make their last arrivals at its barriers.
        emit.loop(design.stages, outlast, turn)


def _fetch(
    frame: Frame, emit: Emitter, side: int, corner: list[Linear], trip: Linear, turn: Turn, mask: SSAValue
) -> None:
    operand, tile_k = (frame.lhs, frame.rhs)[side], frame.design.tile_k
    part = operand.lines // operand.sharers
    for first in range(0, part, operand.box_lines):
        line, start = frame.place[1 - side] * part + first, corner[side - 2]
        if not operand.boxes.layout.transposed:
            along, across = _depth(frame, emit, side, operand, trip), start + line
        elif operand.box_lines == tile_k:
            along, across = start + line, trip * tile_k
        else:
            within, slab = emit.delinearise(line, [tile_k, operand.lines // tile_k])
            along, across = start + slab * tile_k, trip * tile_k + within
        index = Linear.of(turn.stage) * operand.stage_bytes + line * operand.line_bytes
        target, box = (operand.memory, index, frame.ring.full, turn.stage), operand.boxes.corner(corner, along, across)
        if operand.sharers > 1:
            emit.effect_op(Multicast, EMPTY, operand.boxes.map, *target, mask, *box)
        else:
            emit.effect_op(Load, EMPTY, operand.boxes.map, *target, *box)


def _depth(frame: Frame, emit: Emitter, side: int, operand: Operand, trip: Linear) -> Linear:
    """Where a stage starts, in the map's elements. One that needs half a chunk of i4 gets the whole chunk."""
    if frame.record.sources[side].dtype is not DType.I4:
        return trip * frame.design.tile_k
    if frame.design.tile_k // 2 < CHUNK_BYTES:
        trip = emit.apply(arith.DivUIOp, trip, 2)
    return trip * operand.line_bytes
