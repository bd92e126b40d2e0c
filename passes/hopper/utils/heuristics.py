"""Chooses a GEMM's design from a rough estimate of its cycles on an H100."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product

from accy.dialects.hopper.designs import CHOICES, WGMMA_M, Design
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

SM_COUNT = 132
# Per SM and cycle: 16-bit multiply-adds, bytes loaded from L2 while all SMs load, bytes read from shared memory, and
# results stored.
MACS, LOADED_BYTES, SHARED_READ_BYTES, RESULTS = 2048, 40, 128, 16
TILE_START_CYCLES = 1000
# The candidates for each key that the user leaves open. The first wins a tie. Larger clusters leave SMs idle.
CANDIDATES = {
    "stages": (5, 4, 3, 2),
    "swizzle": (128, 64, 32),
    "tile_m": (128, 256, 64),
    "tile_n": (256, 128, 64),
    "grid_tile_n": (8,),
    "cluster_m": (1, 2),
    "cluster_n": (1, 2),
}


def best_design(shape: Shape, k: int, dtype: DType, lhs: DType, keys: Mapping[str, int]) -> Design:
    """The best design that has these `keys` and fits an SM. If none fits, the one that needs the least."""
    return _best(shape, k, dtype, lhs, tuple((keys[key],) if key in keys else CANDIDATES[key] for key in CHOICES))


@lru_cache(maxsize=256)
def _best(shape: Shape, k: int, dtype: DType, lhs: DType, options: tuple[tuple[int, ...], ...]) -> Design:
    settings = [dict(zip(CHOICES, values, strict=True)) for values in product(*options)]
    max_cluster = max(2, min(each["cluster_m"] * each["cluster_n"] for each in settings))
    designs = [Design(dtype, **each) for each in settings if each["cluster_m"] * each["cluster_n"] <= max_cluster]
    if fitting := [design for design in designs if not any(design.exceeded_limits(lhs))]:
        return min(fitting, key=lambda design: rank(design, shape, k))
    return min(designs, key=lambda design: (design.accumulator_registers, design.shared_bytes(lhs)))


def rank(design: Design, shape: Shape, k: int) -> tuple[bool, int, float]:
    """A sort key, lowest for the best design.

    Stages and swizzle come first, because the cycle estimate assumes that loads are prefetched, in whole cache lines.
    """
    return design.stages < 3, -design.swizzle, _cycles(design, shape, k)


def _cycles(design: Design, shape: Shape, k: int) -> float:
    *batch, rows, columns = shape
    tiles_m, tiles_n = (
        ceil_div(rows, design.tile_m * design.cluster_m),
        ceil_div(columns, design.tile_n * design.cluster_n),
    )
    waves = ceil_div(math.prod(batch) * tiles_m * tiles_n, SM_COUNT // design.cluster)
    results, loaded = design.tile_m * design.tile_n, design.tile_m / design.cluster_n + design.tile_n / design.cluster_m
    read = design.tile_m // WGMMA_M * (WGMMA_M + design.tile_n)
    busy = results / (2 * MACS), loaded / LOADED_BYTES, read / SHARED_READ_BYTES
    # Overlapped work still costs power, and so clock rate.
    stage = design.swizzle * (max(busy) + sum(busy) / 10)
    return waves * (ceil_div(k, design.tile_k) * stage + results / RESULTS + TILE_START_CYCLES * design.cluster)
