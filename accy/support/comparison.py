"""Compares outputs with the reference's, exactly or within interval bounds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from accy.support.dtypes import Array
from accy.support.ieee import identical, precedes


class FloatMode(NamedTuple):
    """The relaxations of float arithmetic that a run may use, beyond the language's error bounds."""

    # Flush to zero: subnormal f32 operands and results may become zero.
    flushes: bool = False
    # A product's sums may be truncated, not rounded, and a zero among them may have either sign.
    tensor_cores: bool = False
    # A product's f32 factors may be rounded to 10 bits of fraction.
    tf32: bool = False


STRICT = FloatMode()
# All that some target does by default. Only a flag lowers the precision to tf32.
ANY_TARGET = FloatMode(flushes=True, tensor_cores=True)


class Enclosure(NamedTuple):
    """Interval bounds on each element. An element bounded by -inf and inf may be anything, NaN too."""

    low: Array
    high: Array

    @staticmethod
    def exactly(array: Array) -> "Enclosure":
        return Enclosure(array, array)

    @property
    def is_unbounded(self) -> Array:
        return np.asarray((self.low == -np.inf) & (self.high == np.inf))

    @property
    def spans_zero(self) -> Array:
        """Where an element may or may not be a zero, or may be a zero of either sign."""
        return np.asarray((self.low <= 0) & (self.high >= 0) & ~identical(self.low, self.high))

    def radius(self, centre: Array) -> Array:
        """How far from `centre` each element may be."""
        return np.asarray(np.fmax(self.high - centre, centre - self.low))

    def holds(self, array: Array) -> Array:
        outside = precedes(array, self.low) | precedes(self.high, array) | (np.isnan(array) != np.isnan(self.low))
        return np.asarray(~outside | self.is_unbounded)


def difference(got: Array, expected: Array, allowed: Enclosure) -> str | None:
    """A message on the elements of `got` that lie outside `allowed`, or None if there are none."""
    if not (count := np.count_nonzero(wrong := ~allowed.holds(got))):
        return None
    with np.errstate(invalid="ignore"):
        worst = np.unravel_index(np.argmax(np.where(wrong, abs(got - expected), -1)), expected.shape)
    low, high = (end[worst] for end in allowed)
    where = f"{count} of {expected.size} elements differ; the worst is at {[int(index) for index in worst]}:"
    return f"{where if expected.ndim else 'it is'} {got[worst]:.10g}, where ref gives {expected[worst]:.10g}" + (
        f" and allows {low:.10g} to {high:.10g}" if low < high else ""
    )


def differences(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> list[str]:
    """A message for each output that is not bit-identical. All NaNs count as equal."""
    pairs = {name: [np.asarray(each, np.float64) for each in (actual[name], array)] for name, array in expected.items()}
    found = {name: difference(got, wanted, Enclosure.exactly(wanted)) for name, (got, wanted) in pairs.items()}
    return [f"output '{name}': {problem}" for name, problem in found.items() if problem]
