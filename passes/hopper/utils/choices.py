"""The choice of a design for a product, by a rough count of an H100's cycles."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product

from accy.dialects.hopper.designs import CHOICES, MMA_ROWS, Design
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

MULTIPROCESSORS = 132
# In a cycle, one does so many multiply-adds of 16-bit floats, loads so many bytes from L2 while all others load too,
# reads so many of shared memory, and stores so many results.
MACS, LOADED_BYTES, SHARED_READ_BYTES, RESULTS = 2048, 40, 128, 16
TILE_START_CYCLES = 1000
# What a key that is left open may be, with the best for a tie first. Larger clusters leave multiprocessors idle.
USUAL = {
    "stages": (5, 4, 3, 2),
    "swizzle": (128, 64, 32),
    "tile_m": (128, 256, 64),
    "tile_n": (256, 128, 64),
    "grid_tile_n": (8,),
    "cluster_m": (1, 2),
    "cluster_n": (1, 2),
}


def best_design(shape: Shape, depth: int, dtype: DType, lhs: DType, keys: Mapping[str, int]) -> Design:
    """Of those that have these keys and that fit. If none does, the one that comes nearest."""
    return _best(shape, depth, dtype, lhs, tuple((keys[key],) if key in keys else USUAL[key] for key in CHOICES))


@lru_cache(maxsize=256)
def _best(shape: Shape, depth: int, dtype: DType, lhs: DType, options: tuple[tuple[int, ...], ...]) -> Design:
    settings = [dict(zip(CHOICES, values, strict=True)) for values in product(*options)]
    most = max(2, min(each["cluster_m"] * each["cluster_n"] for each in settings))
    designs = [Design(dtype, **each) for each in settings if each["cluster_m"] * each["cluster_n"] <= most]
    if fitting := [design for design in designs if not any(design.shortfalls(lhs))]:
        return min(fitting, key=lambda design: rank(design, shape, depth))
    return min(designs, key=lambda design: (design.totals, design.shared_bytes(lhs)))


def rank(design: Design, shape: Shape, depth: int) -> tuple[bool, int, float]:
    """The least is the best. The count of cycles takes for granted that loads run ahead, and in whole lines."""
    return design.stages < 3, -design.swizzle, _cycles(design, shape, depth)


def _cycles(design: Design, shape: Shape, depth: int) -> float:
    *batch, rows, columns = shape
    down, across = ceil_div(rows, design.tile_m * design.cluster_m), ceil_div(columns, design.tile_n * design.cluster_n)
    waves = ceil_div(math.prod(batch) * down * across, MULTIPROCESSORS // design.cluster)
    results, loaded = design.tile_m * design.tile_n, design.tile_m / design.cluster_n + design.tile_n / design.cluster_m
    read = design.tile_m // MMA_ROWS * (MMA_ROWS + design.tile_n)
    busy = results / (2 * MACS), loaded / LOADED_BYTES, read / SHARED_READ_BYTES
    # Work that is hidden still costs power, and so clock rate.
    stage = design.swizzle * (max(busy) + sum(busy) / 10)
    return waves * (ceil_div(depth, design.tile_k) * stage + results / RESULTS + TILE_START_CYCLES * design.cluster)
