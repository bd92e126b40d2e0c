"""The shape of a pipelined matrix product, and what that takes of a multiprocessor."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from accy.support.diagnostics import UsageError
from accy.support.dtypes import DType

# Compute capabilities: the oldest that portable kernels run on, and the one that these do.
MIN_SM, HOPPER = 80, 90
WARP, WARPGROUP = 32, 128
# One `wgmma` has this many rows, and takes this many bytes of each.
MMA_ROWS, MMA_DEPTH_BYTES = 64, 32
SHARED_BYTES = 227 * 1024
BARRIER_BYTES = 8
# The widest swizzle repeats after this many bytes.
TILE_ALIGNMENT = 1024
# The copy engine's addresses, strides and rows come in these.
COPY_BYTES = 16
LARGEST_CLUSTER = 8
# A thread's registers, once the producers have handed theirs to two warpgroups of consumers.
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 40, 232
# What a consumer needs besides its totals.
WORKING_REGISTERS = 40
# A warpgroup's results leave in pieces with rows of this many bytes, through this many buffers.
PIECE_BYTES, PIECE_BUFFERS = 128, 2

CHOICES: dict[str, tuple[int, ...]] = {
    "stages": (2, 3, 4, 5),
    "swizzle": (32, 64, 128),
    "tile_m": (64, 128, 256),
    "tile_n": (64, 128, 256),
    "grid_tile_n": (1, 2, 4, 8, 16),
    "cluster_m": (1, 2, 4),
    "cluster_n": (1, 2, 4),
}


def check_choices(keys: Mapping[str, Any]) -> None:
    for key, value in keys.items():
        if type(value) is not int or value not in CHOICES[key]:
            raise UsageError(f"schedule key {key} cannot be {value!r}; it takes {str(CHOICES[key])[1:-1]}")
    if (blocks := keys.get("cluster_m", 1) * keys.get("cluster_n", 1)) > LARGEST_CLUSTER:
        raise UsageError(f"cluster_m times cluster_n is {blocks}, but a cluster has at most {LARGEST_CLUSTER} blocks")


@dataclass(frozen=True)
class Design:
    # What the tensor cores multiply. They take an f32 as a tf32.
    dtype: DType
    tile_m: int
    tile_n: int
    swizzle: int
    stages: int
    grid_tile_n: int = 1
    cluster_m: int = 1
    cluster_n: int = 1

    def __post_init__(self) -> None:
        check_choices(self.keys)

    @property
    def keys(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in CHOICES}

    @property
    def tile_k(self) -> int:
        return self.swizzle // self.dtype.size

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def consumers(self) -> int:
        """Warpgroups. They share out the rows."""
        return min(2, self.tile_m // MMA_ROWS)

    @property
    def threads(self) -> int:
        return WARPGROUP * (self.consumers + 1)

    @property
    def totals(self) -> int:
        """Of one thread."""
        return self.tile_m * self.tile_n // (WARPGROUP * self.consumers)

    @property
    def piece_bytes(self) -> int:
        return self.consumers * PIECE_BUFFERS * MMA_ROWS * PIECE_BYTES

    def row_bytes(self, stored: DType) -> int:
        """Of an operand in a stage. The copy engine moves no less than it must."""
        return max(COPY_BYTES, stored.packed_bytes(self.tile_k))

    def shared_bytes(self, lhs: DType) -> int:
        stage = self.tile_m * self.row_bytes(lhs) + self.tile_n * self.swizzle + 2 * BARRIER_BYTES
        return self.stages * stage + self.piece_bytes

    def shortfalls(self, lhs: DType) -> Iterator[str]:
        """`lhs` is the type that the left operand is stored as."""
        for what, needed, available in (
            ("bytes of shared memory", self.shared_bytes(lhs), SHARED_BYTES),
            ("registers a thread", self.totals + WORKING_REGISTERS, CONSUMER_REGISTERS),
        ):
            if needed > available:
                yield f"{needed:,} {what}, but {available:,} are available"
