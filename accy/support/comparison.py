"""Says how one set of outputs differs from the reference's."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from accy.support.dtypes import Array
from accy.support.ieee import identical, precedes


class Leeway(NamedTuple):
    """How a run may stray further than the language's bounds allow."""

    # Arithmetic may take a subnormal f32 for zero, and give zero in place of one.
    flushes: bool = False
    # A product's sums may be cut short, not rounded, and a zero among them may have either sign.
    tensor_cores: bool = False
    # A product's factors may lose all but 10 bits of their fractions.
    tf32: bool = False


STRICT = Leeway()


class Enclosure(NamedTuple):
    """The least and the most that each element may be. From -inf to inf it may be anything, NaN too."""

    low: Array
    high: Array

    @staticmethod
    def exactly(array: Array) -> "Enclosure":
        return Enclosure(array, array)

    @property
    def is_open(self) -> Array:
        return np.asarray((self.low == -np.inf) & (self.high == np.inf))

    @property
    def spans_zero(self) -> Array:
        """Whether it may or may not be a zero, or may be either."""
        return np.asarray((self.low <= 0) & (self.high >= 0) & ~identical(self.low, self.high))

    def holds(self, array: Array) -> Array:
        outside = precedes(array, self.low) | precedes(self.high, array) | (np.isnan(array) != np.isnan(self.low))
        return np.asarray(~outside | self.is_open)


def differences(
    actual: Mapping[str, Array],
    expected: Mapping[str, Array],
    allowed: Mapping[str, Enclosure] | None = None,
) -> list[str]:
    """A sentence for each output that is not what is `allowed`: by default, the same bit for bit but for NaNs."""
    found = []
    for name, array in expected.items():
        got, wanted = (np.asarray(each, np.float64) for each in (actual[name], array))
        bounds = (allowed or {}).get(name) or Enclosure.exactly(wanted)
        if count := np.count_nonzero(wrong := ~bounds.holds(got)):
            with np.errstate(invalid="ignore"):
                worst = np.unravel_index(np.argmax(np.where(wrong, abs(got - wanted), -1)), wanted.shape)
            low, high = (end[worst] for end in bounds)
            found.append(
                f"output '{name}': {count} of {wanted.size} elements differ; the worst is at "
                f"{[int(index) for index in worst]}: {actual[name][worst]!s}, where ref gives {array[worst]!s}"
                + (f" and allows {low:.9g} to {high:.9g}" if low < high else "")
            )
    return found


def agreement(actual: Mapping[str, Array], expected: Mapping[str, Array], allowed: Mapping[str, Enclosure]) -> str:
    """How close outputs are that are within their bounds, and how much that says. A line for each."""
    lines = ["within the error bounds"]
    for name, bounds in allowed.items():
        got, wanted = (np.asarray(arrays[name], np.float64) for arrays in (actual, expected))
        with np.errstate(invalid="ignore"):
            distance = np.where(identical(got, wanted), 0, abs(got - wanted)).max()
            room = np.asarray(np.fmax(bounds.high - wanted, wanted - bounds.low))
        widest = room[np.isfinite(room)].max(initial=0)
        line = f"{name}: up to {distance:.2g} from ref, where up to {widest:.2g} is allowed"
        unbounded = np.count_nonzero(bounds.is_open)
        lines.append(line + f"; {unbounded:,} of its {got.size:,} elements have no bound" * bool(unbounded))
    return "\n".join(lines)
