"""A kernel launch as an image stores it, and its conversion to the `Call` that a machine runs."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from accy.backends.cuda.machine import Call, Pointer, TensorMap
from accy.backends.launches import address_ranges
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.async_ops import TmaLoad, TmaMulticast
from accy.dialects.hopper.wgmma import Wgmma
from accy.dialects.kernel.launch import Dispatch, Launch
from accy.support.dtypes import DType


class MapFields(TypedDict):
    """A tensor map whose address is an index into the launch's buffers, and a byte offset."""

    buffer: int
    offset: int
    shape: list[int]
    strides: list[int]
    box: list[int]
    dtype: str
    swizzle: int


class Step(NamedTuple):
    entry: str
    name: str
    line: int
    macs: int
    blocks: int
    threads: int
    shared_bytes: int
    # The address and the size of each buffer argument.
    buffers: list[list[int]]
    # The tensor-map arguments, which follow the buffers.
    maps: list[MapFields]
    # The schedule's keys for a Hopper kernel, and None for a portable one.
    schedule: dict[str, int | str] | None

    @staticmethod
    def of(entry: str, op: Dispatch) -> "Step":
        record, launch = op.record, op.launch
        schedule: dict[str, int | str] | None = None
        if isinstance(launch, hopper.Launch):
            schedule = {**launch.design.keys, "precision": "tf32" if launch.design.dtype is DType.F32 else "f32"}
        return Step(
            *(entry, record.name, record.line, record.macs),
            *(math.prod(launch.record.grid), math.prod(launch.record.block), launch.shared_bytes),
            [[span.start, len(span)] for span in address_ranges(op)],
            [_map_fields(each, launch) for each in launch.body.ops if isinstance(each, hopper.TensorMap)],
            schedule,
        )

    def call(self, on_device: Callable[[int], int]) -> Call:
        """The launch with device addresses. `on_device` translates an address in the image to one on the device."""
        pointers = [Pointer(on_device(address), size) for address, size in self.buffers]
        cluster = int(self.schedule["cluster_m"]) * int(self.schedule["cluster_n"]) if self.schedule else 1
        maps = [_tensor_map(pointers, **fields) for fields in self.maps]
        return Call(self.entry, self.blocks, self.threads, [*pointers, *maps], self.shared_bytes, cluster)


def _map_fields(op: hopper.TensorMap, launch: Launch) -> MapFields:
    record = op.record
    dtype = "tf32" if record.dtype is DType.F32 and _feeds_wgmma(op) else str(record.dtype)
    return MapFields(
        buffer=launch.body.args.index(op.operands[0]),
        offset=record.offset,
        shape=list(record.shape),
        strides=list(record.strides),
        box=list(record.box),
        dtype=dtype,
        swizzle=record.swizzle,
    )


def _feeds_wgmma(op: hopper.TensorMap) -> bool:
    """True if the map loads a `wgmma` operand.

    `wgmma` truncates f32 to tf32, which biases every product towards zero, so TMA must round such an operand first.
    """
    tiles = {use.operation.operands[1] for use in op.result.uses if isinstance(use.operation, TmaLoad | TmaMulticast)}
    return any(isinstance(use.operation, Wgmma) for tile in tiles for use in tile.uses)


def _tensor_map(
    pointers: list[Pointer], buffer: int, offset: int, dtype: str, swizzle: int, **axes: list[int]
) -> TensorMap:
    memory = Pointer(pointers[buffer].address + offset, pointers[buffer].size - offset)
    return TensorMap(memory, dtype, swizzle=swizzle, **{name: tuple(sizes) for name, sizes in axes.items()})
