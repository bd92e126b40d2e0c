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

fired = Rewrites("tpu-keep-on-chip", "value moved")


@dataclass(frozen=True)
class KeepOnChip(ModulePass):
    """Move small values that pass between kernels from memory to the resident bank.

    The vector unit then writes them where the next kernel reads them, with no store and no load. A value stays in
    memory if it does not fit beside the values that are live with it, if it is used as weights or as an operand of a
    convolution, a pool, a gather or a float product, or if a kernel's strides over it are not aligned to whole vectors.
    """

    name = "tpu-keep-on-chip"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        buffers = [each for each in op.ops if isinstance(each, ops.Buffer)]
        if hardware is None or any(buffer.record.address is not None for buffer in buffers):
            return
        movable = {buffer: None for buffer in buffers if _can_move(buffer, hardware)}
        for kernel in op.ops:
            # The resident bank has one read port, which a matmul's activations need more than its epilogue does.
            if isinstance(kernel, ops.Matmul) and kernel.operands[kernel.record.lhs.buffer].owner in movable:
                for view in kernel.record.reads:
                    movable.pop(ops.buffer_of(kernel.operands[view.buffer]), None)
        for buffer, address in allocate(
            op, {buffer: buffer.record.bytes for buffer in movable}, Arena(0, hardware.bytes_in(Bank.RESIDENT))
        ).items():
            fired("value moved")
            buffer.record = replace(buffer.record, bank=Bank.RESIDENT, address=address)


def _can_move(buffer: ops.Buffer, hardware: Hardware) -> bool:
    uses = [(use.operation.record, use.index) for use in buffer.result.uses if isinstance(use.operation, ops.KernelOp)]
    if buffer.record.bytes > hardware.bytes_in(Bank.RESIDENT) or len(uses) < buffer.result.uses.get_length():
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
        sources = kernel.rhs.buffer != buffer and is_aligned(kernel.lhs, len(sizes) - 1, or_splat=False)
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
