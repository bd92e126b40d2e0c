"""First-fit allocation of buffers whose live ranges are known."""

from bisect import bisect_left
from collections.abc import Container, Mapping
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from accy.dialects.locations import span_of
from accy.support.diagnostics import Error
from accy.support.limits import DEVICE_BYTES

B = TypeVar("B", bound=Operation)


class Arena:
    def __init__(self, start: int, end: int) -> None:
        self._free_list = [(start, end)]

    def allocate(self, size: int) -> int | None:
        for index, (start, end) in enumerate(self._free_list):
            if end - start >= size:
                self._free_list[index : index + 1] = [(start + size, end)] if start + size < end else []
                return start
        return None

    def free(self, start: int, size: int) -> None:
        end = start + size
        first = last = bisect_left(self._free_list, (start, end))
        if first and self._free_list[first - 1][1] == start:
            first -= 1
            start = self._free_list[first][0]
        if last < len(self._free_list) and self._free_list[last][0] == end:
            end = self._free_list[last][1]
            last += 1
        self._free_list[first:last] = [(start, end)]


def allocate(module: ModuleOp, sizes: Mapping[B, int], arena: Arena) -> dict[B, int]:
    """An address for each buffer that fits. A buffer is live from its first top-level user to its last."""
    order = {op: index for index, op in enumerate(module.ops)}
    events = []
    for buffer in sizes:
        steps = [order[_top_level(use.operation)] for use in buffer.results[0].uses] or [order[buffer]]
        events += [(min(steps), False, order[buffer], buffer), (max(steps), True, order[buffer], buffer)]
    addresses: dict[B, int] = {}
    for _, ends, _, buffer in sorted(events):
        if ends and buffer in addresses:
            arena.free(addresses[buffer], sizes[buffer])
        elif not ends and (address := arena.allocate(sizes[buffer])) is not None:
            addresses[buffer] = address
    return addresses


def plan_device_memory(
    module: ModuleOp, sizes: Mapping[B, int], persistent: Container[B], start: int, capacity: int = DEVICE_BYTES
) -> dict[B, int]:
    """An address in device memory for each buffer.

    `persistent` buffers, which the host touches, get space of their own, and the others reuse space. `capacity` is the
    device's memory in bytes, and by default a core's.
    """
    addresses, arena = {}, Arena(start, capacity)
    for buffer, size in sizes.items():
        if buffer in persistent and (address := arena.allocate(size)) is not None:
            addresses[buffer] = address
    addresses |= allocate(module, {buffer: size for buffer, size in sizes.items() if buffer not in persistent}, arena)
    for buffer in sizes:
        if buffer not in addresses:
            raise Error(
                f"with this value, the program needs more than the device's {capacity >> 30} GiB of memory",
                span_of(buffer),
            )
    return addresses


def _top_level(op: Operation) -> Operation:
    while (parent := op.parent_op()) is not None and not isinstance(parent, ModuleOp):
        op = parent
    return op
