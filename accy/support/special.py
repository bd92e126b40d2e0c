"""The error function on arrays, which NumPy lacks. Calling `math.erf` on each element is several times slower."""

import math
from functools import cache

import numpy as np

from accy.support.dtypes import Array

# A Taylor series of this many terms, around the nearest multiple of 1 / KNOTS_PER_UNIT, is as precise as a float64.
KNOTS_PER_UNIT, TERMS = 1024, 6
# From here on, erf is 1 in float64.
SATURATION = 6
# Elements that are evaluated together, so that their temporaries stay in the cache.
CHUNK = 1 << 13


@cache
def _taylor_coefficients() -> list[Array]:
    """For each power, from the highest, its coefficient at each knot. erf's derivatives are Hermite functions."""
    knots = np.arange(SATURATION * KNOTS_PER_UNIT + 1) / KNOTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-knots * knots)
    hermite = np.polynomial.hermite.hermvander(-knots, TERMS - 2)
    higher = [slope * hermite[:, power - 1] / math.factorial(power) for power in range(TERMS - 1, 0, -1)]
    return [*higher, np.array([*map(math.erf, knots)])]


def erf(x: Array) -> Array:
    """erf in float64, to within 2 units in the last place. For every f32, it rounds to the f32 that `math.erf` does."""
    flat = np.ravel(x)
    result = np.empty(flat.shape, np.float64)
    highest, *others = _taylor_coefficients()
    for start in range(0, flat.size, CHUNK):
        chunk = flat[start : start + CHUNK]
        magnitude = np.minimum(np.abs(chunk, dtype=np.float64), SATURATION)
        nearest = np.rint(np.fmin(magnitude, SATURATION) * KNOTS_PER_UNIT)
        knots, offset = nearest.astype(np.intp), magnitude - nearest / KNOTS_PER_UNIT
        series = highest.take(knots)
        for coefficients in others:
            series *= offset
            series += coefficients.take(knots)
        np.copysign(series, chunk, out=result[start : start + CHUNK])
    return result.reshape(np.shape(x))
