"""The `tpu-start-early` pass: lets a layer start on the rows or channels that the one before it has finished."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.handover import LastWrite

fired = Rewrites("tpu-start-early", "rows or filters split", "reduction split")


@dataclass(frozen=True)
class StartEarly(ModulePass):
    """Split the instruction with which a layer first reads the last tile of the layer before, on chip.

        tpu.matrix {counts = [36, 8]}   ->   tpu.matrix {counts = [36, 6]}, tpu.matrix {counts = [36, 2], accumulate}

    The first part reads none of that tile, so the array runs it while the vector unit is still draining the tile. The
    split is along whichever axis gives that part the most work, and costs the array no cycles.
    """

    name = "tpu-start-early"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        if hardware is None or any(isinstance(each, ops.Synchronised) for each in op.ops):
            return
        for earlier, layer in pairwise(each for each in op.ops if isinstance(each, ops.Layer)):
            if writer := next((each for each in earlier.walk(reverse=True) if isinstance(each, ops.Vector)), None):
                _split_first_reader(layer, writer, hardware)


def _split_first_reader(layer: ops.Layer, writer: ops.Vector, hardware: Hardware) -> None:
    last_write, first_tile = LastWrite(writer, hardware), list[ops.Matrix]()
    for op in layer.walk():
        if isinstance(op, ops.Vector) and first_tile:
            break
        if isinstance(op, ops.Matrix):
            first_tile.append(op)
    readers = (op for op in first_tile if op.operands[0] in writer.operands[-1:] and last_write.feeds(op))
    if (reader := next(readers, None)) is None or reader.parent is not layer.body:
        return
    splits = _splits(reader, last_write, hardware.array)
    if parts := max(splits, key=lambda parts: parts[0].issue_cycles(hardware.array), default=None):
        ready, reader.record = parts
        fired("reduction split" if reader.record.accumulate > ready.accumulate else "rows or filters split")
        layer.body.insert_op_before(ops.Matrix.of(ready, reader.operands, location=reader.location), reader)


def _splits(reader: ops.Matrix, last_write: LastWrite, array: int) -> Iterator[tuple[isa.Matrix, isa.Matrix]]:
    """For each axis, the split after the most steps that read nothing of `last_write`, if that is free."""
    job = reader.record
    # A depthwise filter's window carries over from one step of the first axis to the next.
    for axis in range(job.depthwise, len(job.counts)):

        def is_fed(steps: int, axis: int = axis) -> bool:
            return last_write.feeds(reader, _split(job, axis, steps)[0])

        if steps := bisect_left(range(1, job.counts[axis]), True, key=is_fed):
            parts = _split(job, axis, steps)
            if sum(part.issue_cycles(array) for part in parts) == job.issue_cycles(array):
                yield parts


def _split(job: isa.Matrix, axis: int, steps: int) -> tuple[isa.Matrix, isa.Matrix]:
    """Two instructions that do the work of `job`: its first `steps` along `axis`, and the rest."""

    def counts(count: int) -> tuple[int, ...]:
        return *job.counts[:axis], count, *job.counts[axis + 1 :]

    def advanced(address: isa.Address) -> isa.Address:
        return address._replace(offset=address.offset + steps * sum(address.strides[axis : axis + 1]))

    first = replace(job, counts=counts(steps), masked_lanes=0 if axis == job.row_axes else job.masked_lanes)
    rest = replace(
        job,
        counts=counts(job.counts[axis] - steps),
        lhs=advanced(job.lhs),
        rhs=advanced(job.rhs),
        accumulator=advanced(job.accumulator),
        window=advanced(job.window),
        accumulate=job.accumulate or job.row_axes <= axis < job.row_axes + job.reduce_axes,
    )
    return first, rest
