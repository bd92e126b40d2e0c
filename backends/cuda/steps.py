"""A launch as an image's details hold it, and as a machine takes it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from accy.backends.cuda.machine import Call, Pointer, TensorMap
from accy.backends.launches import address_ranges
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.copies import Load, Multicast
from accy.dialects.hopper.cores import Mma
from accy.dialects.kernel.launch import Launch
from accy.support.dtypes import DType


class Step(NamedTuple):
    entry: str
    name: str
    line: int
    macs: int
    blocks: int
    threads: int
    shared_bytes: int
    # The address and the size of each.
    buffers: list[list[int]]
    # The arguments that follow those: each a tensor map's fields, with the number of its buffer and an offset there.
    maps: list[dict[str, Any]]
    # Of a persistent kernel: its schedule's keys.
    schedule: dict[str, Any] | None

    @staticmethod
    def of(entry: str, launch: Launch) -> "Step":
        record, schedule = launch.record, None
        if isinstance(launch, hopper.Launch):
            schedule = {**launch.design.keys, "precision": "tf32" if launch.design.dtype is DType.F32 else "f32"}
        return Step(
            *(entry, record.name, record.line, record.macs),
            *(math.prod(record.grid), math.prod(record.block), launch.shared_bytes),
            [[place.start, len(place)] for place in address_ranges(launch)],
            [_map_fields(op, launch) for op in launch.body.ops if isinstance(op, hopper.TensorMap)],
            schedule,
        )

    def call(self, on_device: Callable[[int], int]) -> Call:
        """`on_device` says where an address of the image is."""
        pointers = [Pointer(on_device(address), size) for address, size in self.buffers]
        cluster = self.schedule["cluster_m"] * self.schedule["cluster_n"] if self.schedule else 1
        maps = [_tensor_map(pointers, **fields) for fields in self.maps]
        return Call(self.entry, self.blocks, self.threads, [*pointers, *maps], self.shared_bytes, cluster)


def _map_fields(op: hopper.TensorMap, launch: Launch) -> dict[str, Any]:
    record = op.record
    place = {"buffer": launch.body.args.index(op.operands[0]), "offset": record.offset}
    axes = {name: list(getattr(record, name)) for name in ("shape", "strides", "box")}
    dtype = "tf32" if record.dtype is DType.F32 and _feeds_wgmma(op) else str(record.dtype)
    return {**place, **axes, "dtype": dtype, "swizzle": record.swizzle}


def _feeds_wgmma(op: hopper.TensorMap) -> bool:
    """`wgmma` truncates an f32 factor to tf32, which shrinks every product, so TMA must round the factor first."""
    tiles = {use.operation.operands[1] for use in op.result.uses if isinstance(use.operation, Load | Multicast)}
    return any(isinstance(use.operation, Mma) for tile in tiles for use in tile.uses)


def _tensor_map(
    pointers: list[Pointer], buffer: int, offset: int, dtype: str, swizzle: int, **axes: list[int]
) -> TensorMap:
    memory = Pointer(pointers[buffer].address + offset, pointers[buffer].size - offset)
    return TensorMap(memory, dtype, swizzle=swizzle, **{name: tuple(sizes) for name, sizes in axes.items()})
