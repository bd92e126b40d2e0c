"""What IEEE 754 says of signed zeros and NaN, where NumPy leaves it open. Integers pass through as usual."""

import numpy as np

from accy.support.dtypes import Array


def identical(a: Array, b: Array) -> Array:
    """Elementwise equality in which all NaNs are equal, and the two zeros differ."""
    return np.asarray(((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b)))


def precedes(a: Array, b: Array) -> Array:
    """Elementwise `a < b`, with -0 before +0."""
    return np.asarray((a < b) | ((a == b) & np.signbit(a) & ~np.signbit(b)))


def _both_zero(a: Array, b: Array) -> bool:
    """Whether two float zeros meet anywhere, which is the only place where NumPy's extrema leave a choice."""
    return a.dtype.kind == "f" and bool((zeros := np.asarray(b == 0)).any() and (zeros & (a == 0)).any())


def maximum(a: Array, b: Array) -> Array:
    return np.where(precedes(a, b) | np.isnan(b), b, a) if _both_zero(a, b) else np.asarray(np.maximum(a, b))


def minimum(a: Array, b: Array) -> Array:
    return np.where(precedes(b, a) | np.isnan(b), b, a) if _both_zero(a, b) else np.asarray(np.minimum(a, b))
