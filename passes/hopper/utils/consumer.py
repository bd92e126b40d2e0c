"""The warpgroups that multiply what the stages hold."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from accy.dialects.hopper.copies import Backlog, Commit, Drain, Fence, Groups, Hazard, Ordered, Queue
from accy.dialects.hopper.cores import Accumulator, Matrix, Mma, Operands, Width
from accy.dialects.hopper.designs import MMA_DEPTH_BYTES, MMA_ROWS
from accy.dialects.hopper.matmul import is_widened
from accy.passes.hopper.utils.epilogue import Epilogue
from accy.passes.hopper.utils.frame import Frame, Operand
from accy.passes.hopper.utils.ring import Turn
from accy.passes.hopper.utils.widening import Widening
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear


class Consumer:
    def __init__(self, frame: Frame, emit: Emitter, epilogue: Epilogue) -> None:
        self.frame, self.design, self.epilogue = frame, (design := frame.design), epilogue
        self.steps = design.swizzle // MMA_DEPTH_BYTES
        rows = design.tile_m // design.consumers
        # The first of each 64 rows of the tile that are this warpgroup's, and their totals.
        self.rows = [frame.warpgroup * rows + first for first in range(0, rows, MMA_ROWS)]
        self.totals = [emit.effect_op(Accumulator, Width(design.tile_n)).result for _ in self.rows]
        self.releases = frame.ring.releases(emit, frame.lane, frame.place)
        self.widening = Widening(frame, emit) if is_widened(frame.record, 0, design.dtype) else None
        frame.for_each_tile(emit, self._tile, frame.ring.first(emit, producing=False))
        epilogue.finish(emit)

    def _tile(self, emit: Emitter, corner: list[Linear], turn: Turn) -> Turn:
        def stage(emit: Emitter, trip: Linear, carried: Sequence[SSAValue]) -> Turn:
            turn = Turn.of(carried)
            if self.widening:
                self._from_registers(emit, self.widening, corner, trip, turn)
            else:
                self._from_shared(emit, trip, turn)
            return self.frame.ring.after(emit, turn)

        turn = Turn.of(emit.loop(self.frame.trips, stage, turn))
        emit.effect_op(Drain, Backlog(Queue.MMA))
        self._release_before(emit, turn)
        self.epilogue.write(emit, corner, self.rows, self.totals)
        return turn

    def _from_shared(self, emit: Emitter, trip: Linear, turn: Turn) -> None:
        """One stage's work runs while the stage before it is released, and the next one awaited."""
        frame = self.frame
        frame.ring.await_full(emit, turn)
        emit.effect_op(Fence, Ordered(Hazard.REGISTERS))
        for step in range(self.steps):
            lefts = [self._operand(frame.lhs, turn, row, step) for row in self.rows]
            self._multiply(emit, trip, turn, step, lefts)
        emit.effect_op(Commit, Groups(Queue.MMA))
        emit.effect_op(Drain, Backlog(Queue.MMA, 1))
        self._release_last(emit, trip, turn)

    def _from_registers(
        self, emit: Emitter, widening: Widening, corner: list[Linear], trip: Linear, turn: Turn
    ) -> None:
        """One step's bytes are widened while the step before it runs. Its registers were last used a stage ago."""
        running = min(1, self.steps - 1)
        scales = [[widening.scales(emit, corner, row, trip, step) for row in self.rows] for step in range(self.steps)]
        self.frame.ring.await_full(emit, turn)
        for step in range(self.steps):
            words = [widening.load(emit, turn, row, trip, step) for row in self.rows]
            emit.effect_op(Drain, Backlog(Queue.MMA, running))
            if step == running:
                self._release_last(emit, trip, turn)
            lefts = [widening.pairs(emit, *each) for each in zip(words, scales[step], strict=True)]
            emit.effect_op(Fence, Ordered(Hazard.REGISTERS))
            self._multiply(emit, trip, turn, step, lefts)
            emit.effect_op(Commit, Groups(Queue.MMA))

    def _multiply(
        self, emit: Emitter, trip: Linear, turn: Turn, step: int, lefts: Sequence[Sequence[SSAValue | Linear]]
    ) -> None:
        frame = self.frame
        record = Operands(
            self.design.dtype, self._matrix(frame.rhs), None if self.widening else self._matrix(frame.lhs)
        )
        adds = emit.compare("ne", emit.index(Linear() + 1 if step else trip), emit.index(Linear()))
        if frame.trips == 1 and not step:
            # If the assembler can see that it is false, it moves the totals' first use above their wait, and warns.
            adds = emit.is_below(Linear.of(turn.stage), 0)
        for totals, left in zip(self.totals, lefts, strict=True):
            emit.effect_op(Mma, record, totals, adds, *self._operand(frame.rhs, turn, Linear(), step), *left)

    def _matrix(self, operand: Operand) -> Matrix:
        swizzle = self.design.swizzle
        return Matrix(swizzle, self.design.tile_k * swizzle * operand.boxes.layout.transposed)

    def _operand(self, operand: Operand, turn: Turn, first: Linear, step: int) -> tuple[SSAValue, Linear]:
        """From row or column `first` on. The slabs of a transposed one take as much room as that many lines."""
        lines = MMA_DEPTH_BYTES // self.design.dtype.size
        skipped = step * (lines * operand.line_bytes if operand.boxes.layout.transposed else MMA_DEPTH_BYTES)
        return operand.memory, Linear.of(turn.stage) * operand.stage_bytes + first * operand.line_bytes + skipped

    def _release_last(self, emit: Emitter, trip: Linear, turn: Turn) -> None:
        if self.frame.trips > 1:
            self._release_before(emit.when(emit.compare("ne", emit.index(trip), emit.index(Linear()))), turn)

    def _release_before(self, emit: Emitter, turn: Turn) -> None:
        ring, emit = self.frame.ring, emit.when(self.releases)
        ring.release(emit, ring.before(emit, turn.stage), self.frame.lane)
