"""The `tpu-keep-on-chip` pass: places intermediate values in the scratchpad."""

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.views import View
from accy.passes.arena import Arena, allocate
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.banks import resident_bytes
from accy.support.rounding import round_up

fired = Rewrites("tpu-keep-on-chip", "value moved", "right operand moved")


@dataclass(frozen=True)
class KeepOnChip(ModulePass):
    """Move small values that pass between kernels from memory to the resident bank.

    The vector unit then writes them where the next kernel reads them, with no store and no load. A value stays in
    memory if it does not fit beside the values that are live with it, if it is an operand of a convolution, a pool, a
    gather or a float product, or if a kernel's strides over it are not aligned to whole vectors.
    """

    name = "tpu-keep-on-chip"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        buffers = [each for each in op.ops if isinstance(each, ops.Buffer)]
        if hardware is None or any(buffer.record.address is not None for buffer in buffers):
            return
        movable = {buffer: None for buffer in buffers if _can_move(buffer, hardware)}
        matmuls = [each for each in op.ops if isinstance(each, ops.Matmul)]
        weights = {_buffer(each, each.record.rhs) for each in matmuls}
        for matmul in matmuls:
            lhs, rhs = _buffer(matmul, matmul.record.lhs), _buffer(matmul, matmul.record.rhs)
            # A bank has one read port, which the array needs more than the epilogue does.
            rivals = [_buffer(matmul, view) for view in matmul.record.reads]
            for operand, others in ((rhs, [lhs, *rivals]), (lhs, rivals)):
                for other in others:
                    if operand in movable and (other in weights) == (operand in weights):
                        movable.pop(other, None)
        sizes = {buffer: buffer.record.bytes for buffer in movable}
        for matmul in matmuls:
            if (rhs := _buffer(matmul, matmul.record.rhs)) in sizes:
                padded = round_up(rhs.record.bytes + _overrun(matmul.record, hardware), hardware.line_bytes)
                sizes[rhs] = max(sizes[rhs], padded)
        # The array reads both of its operands in one cycle, so right operands start on a bank after the other values.
        start = 0
        for are_weights in (False, True):
            group = {buffer: size for buffer, size in sizes.items() if (buffer in weights) == are_weights}
            for buffer, address in allocate(op, group, Arena(start, hardware.resident_bytes)).items():
                fired("right operand moved" if are_weights else "value moved")
                buffer.record = replace(buffer.record, bytes=sizes[buffer], bank=Bank.RESIDENT, address=address)
            start = round_up(resident_bytes(op), hardware.bank_bytes)


def _buffer(kernel: ops.KernelOp, view: View) -> ops.Buffer:
    return ops.buffer_of(kernel.operands[view.buffer])


def _weight_axes(kernel: kernels.Matmul) -> tuple[int, int]:
    """The axis of the right operand that the array reads vectors along, and the one that it takes `array` of."""
    column, depth = len(kernel.shape) - 1, len(kernel.shape)
    return (depth, column) if kernel.transposed else (column, depth)


def _overrun(kernel: kernels.Matmul, hardware: Hardware) -> int:
    """How far past its right operand the array reads, to fill the last tile of weights."""
    axis = _weight_axes(kernel)[1]
    return -(kernel.shape + kernel.reduce)[axis] % hardware.array * kernel.rhs.strides[axis]


def _can_move(buffer: ops.Buffer, hardware: Hardware) -> bool:
    uses = [(use.operation.record, use.index) for use in buffer.result.uses if isinstance(use.operation, ops.KernelOp)]
    if buffer.record.bytes > hardware.resident_bytes or len(uses) < buffer.result.uses.get_length():
        return False
    # A kernel writes whole vectors to the resident bank, so a second writer would overwrite part of the first's data.
    writers = sum(kernel.output.buffer == number for kernel, number in uses)
    return writers == 1 and all(_reads_in_place(*use, hardware) for use in uses)


def _reads_in_place(kernel: kernels.Kernel, buffer: int, hardware: Hardware) -> bool:
    """Whether `kernel` could use every view of its operand number `buffer` directly from the resident bank."""
    array, sizes = hardware.array, kernel.shape + kernel.reduce
    last = len(kernel.shape) - 1

    def is_aligned(view: View, lane: int, *, or_splat: bool) -> bool:
        if view.buffer != buffer or (or_splat and not view.strides[lane]):
            return True
        others = (view.offset, *view.strides[:lane], *view.strides[lane + 1 :])
        contiguous = sizes[lane] == 1 or view.strides[lane] == view.dtype.size
        return contiguous and all(step % (array * view.dtype.size) == 0 for step in others)

    if isinstance(kernel, kernels.WindowKernel):
        sources = all(view.buffer != buffer for view in (kernel.image, *kernel.sources))
    elif isinstance(kernel, kernels.FloatProduct | kernels.Gather):
        sources = all(view.buffer != buffer for view in kernel.sources)
    elif isinstance(kernel, kernels.Matmul):
        lane, other = _weight_axes(kernel)
        is_forward = kernel.rhs.buffer != buffer or kernel.rhs.strides[other] >= 0
        operands = (kernel.lhs, len(sizes) - 1), (kernel.rhs, lane)
        sources = is_forward and all(is_aligned(view, axis, or_splat=False) for view, axis in operands)
    elif isinstance(kernel, kernels.Map) and kernel.cross_lane:
        # A small operand bank makes tiles narrower than a vector, and a partial last vector reads rows past the end.
        has_room = hardware.operand_lines >= array + len(kernel.reads)
        overruns = kernel.source.buffer == buffer and sizes[last] > array and sizes[last] % array
        sources = has_room and not overruns and is_aligned(kernel.source, len(sizes) - 1, or_splat=True)
    else:
        sources = all(is_aligned(view, last, or_splat=True) for view in kernel.sources)
    return (
        sources
        and all(view.buffer != buffer for view in (*kernel.tables, *kernel.more_outputs))
        and is_aligned(kernel.output, last, or_splat=False)
        and all(is_aligned(view, last, or_splat=True) for view in kernel.reads)
    )
