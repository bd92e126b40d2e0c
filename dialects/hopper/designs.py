"""Hopper's hardware limits, and a GEMM's design: its tile and cluster shapes, swizzle and pipeline stages."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from accy.support.diagnostics import UsageError
from accy.support.dtypes import DType

# Compute capabilities: the least that the portable kernels need, and Hopper's.
MIN_SM, HOPPER = 80, 90
WARP, WARPGROUP = 32, 128
# The M of every `wgmma`, and its K in bytes.
WGMMA_M, WGMMA_K_BYTES = 64, 32
SHARED_BYTES = 227 * 1024
BARRIER_BYTES = 8
# The widest swizzle repeats after this many bytes.
TILE_ALIGNMENT = 1024
# TMA's addresses, strides and box rows are multiples of this many bytes.
TMA_ALIGNMENT = 16
MAX_CLUSTER_SIZE = 8
# Registers per thread, after the producer warpgroup has given its own up to two consumer warpgroups.
PRODUCER_REGISTERS, CONSUMER_REGISTERS = 40, 232
# The registers that a consumer thread needs besides its accumulators.
WORKING_REGISTERS = 40
# The epilogue stores subtiles with rows of this many bytes, through this many shared buffers per warpgroup.
SUBTILE_ROW_BYTES, EPILOGUE_STAGES = 128, 2

CHOICES: dict[str, tuple[int, ...]] = {
    "stages": (2, 3, 4, 5),
    "swizzle": (32, 64, 128),
    "tile_m": (64, 128, 256),
    "tile_n": (64, 128, 256),
    "grid_tile_n": (1, 2, 4, 8, 16),
    "cluster_m": (1, 2, 4),
    "cluster_n": (1, 2, 4),
}


def check_choices(keys: Mapping[str, int]) -> None:
    for key, value in keys.items():
        if type(value) is not int or value not in CHOICES[key]:
            raise UsageError(f"schedule key {key} cannot be {value!r}; it takes {str(CHOICES[key])[1:-1]}")
    if (ctas := keys.get("cluster_m", 1) * keys.get("cluster_n", 1)) > MAX_CLUSTER_SIZE:
        raise UsageError(f"cluster_m times cluster_n is {ctas}, but a cluster has at most {MAX_CLUSTER_SIZE} blocks")


@dataclass(frozen=True)
class Design:
    # The operand type of `wgmma`. F32 stands for tf32.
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
        """The number of consumer warpgroups, which split the tile's rows between them."""
        return min(2, self.tile_m // WGMMA_M)

    @property
    def threads(self) -> int:
        return WARPGROUP * (self.consumers + 1)

    @property
    def accumulator_registers(self) -> int:
        """Accumulator registers per consumer thread."""
        return self.tile_m * self.tile_n // (WARPGROUP * self.consumers)

    @property
    def epilogue_bytes(self) -> int:
        return self.consumers * EPILOGUE_STAGES * WGMMA_M * SUBTILE_ROW_BYTES

    def row_bytes(self, stored: DType) -> int:
        """The bytes of one operand row in a pipeline stage: `tile_k` elements, or TMA's minimum if that is more."""
        return max(TMA_ALIGNMENT, stored.packed_bytes(self.tile_k))

    def shared_bytes(self, lhs: DType) -> int:
        stage = self.tile_m * self.row_bytes(lhs) + self.tile_n * self.swizzle + 2 * BARRIER_BYTES
        return self.stages * stage + self.epilogue_bytes

    def exceeded_limits(self, lhs: DType) -> Iterator[str]:
        """Describes each resource that the design needs too much of. `lhs` is A's type in memory."""
        for what, needed, available in (
            ("bytes of shared memory", self.shared_bytes(lhs), SHARED_BYTES),
            ("registers a thread", self.accumulator_registers + WORKING_REGISTERS, CONSUMER_REGISTERS),
        ):
            if needed > available:
                yield f"{needed:,} {what}, but {available:,} are available"
