"""The `tpu-keep-on-chip` pass: places intermediate values in the scratchpad."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce
from operator import or_

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import SCRATCHPAD_BANKS, Bank
from accy.dialects.views import View
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.layout.in_place import chip_value
from accy.passes.tpu.tiling.epilogue import smallest_footprint
from accy.passes.tpu.utils.banks import lifetimes

fired = Rewrites("tpu-keep-on-chip", "value moved", "right operand moved", "image moved", "value padded")


@dataclass(frozen=True)
class KeepOnChip(ModulePass):
    """Move values that pass between kernels from memory to the resident bank, the smallest first.

    The vector unit then writes them where the next kernel reads them, with no store and no load. Pixels and rows are
    padded to whole vectors, and a depthwise convolution's rows to an odd number of those. A value stays in memory if
    it would take room that the tiles of some kernel need while it is live, if it is an operand of a gather or a float
    product, or if no padding aligns every kernel's strides over it.
    """

    name = "tpu-keep-on-chip"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        hardware = ops.hardware_of(op)
        buffers = [each for each in op.ops if isinstance(each, ops.Buffer)]
        if hardware is None or any(buffer.record.address is not None for buffer in buffers):
            return
        small = (buffer for buffer in buffers if buffer.record.bytes < hardware.capacity(Bank.RESIDENT))
        values = {buffer: value for buffer in small if (value := chip_value(buffer, hardware))}
        allocator = _Allocator([each for each in op.ops if isinstance(each, ops.KernelOp)], hardware)
        for buffer, address in allocator.addresses({buffer: value.bytes for buffer, value in values.items()}).items():
            value = values[buffer]
            fired("value moved")
            fired("value padded", value.paddings > 0)
            buffer.record = replace(buffer.record, bytes=value.bytes, bank=Bank.RESIDENT, address=address)
            users = [
                (use.operation, use.index) for use in buffer.result.uses if isinstance(use.operation, ops.KernelOp)
            ]
            for user, number in users:
                user.record = value.kernel(user.record, number)
            fired(
                "right operand moved",
                any(isinstance(op, ops.Matmul) and op.record.rhs.buffer == at for op, at in users),
            )
            fired("image moved", any(isinstance(op, ops.WindowOp) and op.record.image.buffer == at for op, at in users))


def _buffer(kernel: ops.KernelOp, view: View) -> ops.Buffer:
    return ops.buffer_of(kernel.operands[view.buffer])


def _array_operands(kernel: kernels.Kernel) -> dict[Bank, View]:
    if isinstance(kernel, kernels.Matmul):
        return {Bank.LHS: kernel.lhs, Bank.RHS: kernel.rhs}
    return {Bank.LHS: kernel.image, Bank.RHS: kernel.weights} if isinstance(kernel, kernels.Conv) else {}


class _Allocator:
    """First-fit allocation of the scratchpad, in which a set of lines is an integer with a bit for each."""

    def __init__(self, steps: Sequence[ops.KernelOp], hardware: Hardware) -> None:
        self.steps, self.hardware, self.lives = steps, hardware, lifetimes(steps)
        self.temporary_banks = cache(lambda kernel: sum(map(bool, smallest_footprint(kernel, hardware).temporaries)))
        # A bank has one read port, so values that the array and the vector unit read at once need different banks.
        self.rivals = defaultdict[ops.Buffer, set[ops.Buffer]](set)
        for op in steps:
            operands = list(_array_operands(op.record).values())
            for index, view in enumerate(operands):
                for other in (*operands[:index], *op.record.reads):
                    self.rivals[_buffer(op, view)].add(_buffer(op, other))
                    self.rivals[_buffer(op, other)].add(_buffer(op, view))

    def addresses(self, sizes: Mapping[ops.Buffer, int]) -> dict[ops.Buffer, int]:
        """An address for each buffer that fits. One that does not needs room for its tiles, which may evict others."""
        kept = {each: sizes[each] for each in sorted(sizes, key=sizes.__getitem__) if each not in self.rivals[each]}
        while len(addresses := self._first_fit(kept)) < len(kept):
            kept = {buffer: sizes[buffer] for buffer in addresses}
        return addresses

    def _first_fit(self, sizes: Mapping[ops.Buffer, int]) -> dict[ops.Buffer, int]:
        hardware, line = self.hardware, self.hardware.line_bytes
        occupied, addresses = [0] * len(self.steps), dict[ops.Buffer, int]()
        room = cache(lambda step: self._room(self.steps[step], sizes))
        for buffer, size in sizes.items():
            life = self.lives[buffer]
            taken = reduce(or_, occupied[life.start : life.stop])
            for rival in self.rivals[buffer].intersection(addresses):
                banks = hardware.banks_of(addresses[rival], sizes[rival])
                taken |= _lines(banks.start * hardware.bank_bytes // line, len(banks) * hardware.bank_bytes // line)
            first = _first_gap(taken, size // line)
            end = first * line + size
            if end <= hardware.resident_bytes or all(end <= room(step) for step in life):
                addresses[buffer] = first * line
                for step in life:
                    occupied[step] |= _lines(first, size // line)
        return addresses

    def _room(self, op: ops.KernelOp, kept: Collection[ops.Buffer]) -> int:
        """The bytes that are left when each virtual bank in which a kernel has tiles gets its usual share."""
        kernel, hardware = op.record, self.hardware
        if isinstance(kernel, kernels.FloatProduct | kernels.Gather):
            return hardware.resident_bytes
        on_array = _array_operands(kernel)
        staged = {Bank.RESULT: kernel.outputs, **{bank: (view,) for bank, view in on_array.items()}}
        others = {view for view, _ in kernel.views_with_shapes}.difference(*staged.values())
        staged[Bank.OPERAND] = (*others, *kernel.reads)
        shares = sum(
            hardware.bytes_in(bank) for bank, views in staged.items() if any(_buffer(op, v) not in kept for v in views)
        )
        left = (SCRATCHPAD_BANKS - self.temporary_banks(kernel)) * hardware.bank_bytes - shares
        return min(left, hardware.reach_bytes)


def _lines(first: int, count: int) -> int:
    return (1 << count) - 1 << first


def _first_gap(taken: int, count: int) -> int:
    """The first of the lowest `count` adjacent lines that are not `taken`."""
    covered = 1
    while covered < count:
        taken |= taken >> min(covered, count - covered)
        covered *= 2
    return (~taken & taken + 1).bit_length() - 1
