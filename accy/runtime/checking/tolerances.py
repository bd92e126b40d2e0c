"""The tolerance of one output, estimated from samples, and the test of whether it is tight enough to be useful."""

from copy import copy
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from accy.runtime.checking.rounding import MARGIN
from accy.runtime.checking.sampling import SMALLEST_NORMAL, Sample
from accy.support.comparison import Enclosure, FloatMode
from accy.support.dtypes import Array, DType
from accy.support.ieee import identical

# A tolerance can pass an output only if it would refuse an error of twice this share of the output.
RESOLUTION = 0.005
# A value that rounding alone moves by more than this share says little.
CHAOS = 0.1
# The shares of an output's elements whose tolerances may be wider than those two, as next to a rounding's threshold.
UNRESOLVED_SHARE, CHAOTIC_SHARE = 0.25, 0.05


class ElementError(NamedTuple):
    """An element's absolute error, and the most that it may be."""

    error: float
    allowed: float


@dataclass
class Tolerance:
    """An interval for each element. A float output also has limits on its scale error and its root-mean-square error,
    which average the noise of 16-bit floats and of quantisation out.
    """

    dtype: DType
    expected: Array
    # The language's worst case, which caps each interval.
    bound: Enclosure
    float_mode: FloatMode
    # The least and the greatest of all samples, and of the natural ones alone.
    hull: Enclosure = field(init=False)
    natural_hull: Enclosure = field(init=False)
    # The elements that are infinite or NaN in only some samples.
    unstable: Array = field(init=False)
    scale_errors: list[float] = field(default_factory=list)
    rms_errors: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.hull = self.natural_hull = Enclosure.exactly(self.expected)
        # tf32 makes an infinity of a NaN whose payload is all in the bits that it drops.
        self.unstable = np.isnan(self.expected) & self.bound.is_unbounded & self.float_mode.tf32

    def copy(self) -> "Tolerance":
        twin = copy(self)
        twin.scale_errors, twin.rms_errors = [*self.scale_errors], [*self.rms_errors]
        return twin

    def admit(self, sample: Sample) -> None:
        self.natural_hull = _including(self.natural_hull, sample.natural)
        for array in (sample.natural, *sample.magnified):
            self.hull = _including(self.hull, array)
            is_finite = np.isfinite(array) & np.isfinite(self.expected)
            self.unstable = self.unstable | ~(is_finite | identical(array, self.expected))
        scale_error, rms_error = self.statistics(sample.natural)
        self.scale_errors.append(abs(scale_error))
        self.rms_errors.append(rms_error)

    def statistics(self, array: Array) -> tuple[float, float]:
        """By what share of the expected values `array` is scaled, and its error's norm as a share of theirs."""
        counted = np.isfinite(self.expected) & ~self.unstable
        expected = self.expected[counted].astype(np.float64)
        error, magnitude = array[counted] - expected, abs(expected).sum()
        if not magnitude:
            return 0, 0
        return float(error @ np.sign(expected) / magnitude), float(np.linalg.norm(error) / np.linalg.norm(expected))

    @property
    def allowed(self) -> Enclosure:
        # Magnified errors go no further than natural ones in a function that saturates or oscillates.
        spread = np.nan_to_num(self.natural_hull.high - self.natural_hull.low, posinf=0) * self.dtype.is_float
        slack = np.where(self.hull.low < self.hull.high, spread + SMALLEST_NORMAL, 0)
        low, high = self.hull.low - slack, self.hull.high + slack
        # Zeros of both signs are inside an interval that touches zero. The bound knows where the sign is fixed.
        low, high = np.where(low == 0, -0.0, low), np.where(high == 0, 0.0, high)
        is_bounded = ~self.bound.is_unbounded
        return Enclosure(
            np.where(self.unstable | (is_bounded & (self.bound.low >= low)), self.bound.low, low),
            np.where(self.unstable | (is_bounded & (self.bound.high <= high)), self.bound.high, high),
        )

    @property
    def limits(self) -> tuple[float, float] | None:
        """The most that each of the `statistics` may be."""
        least, most = min(self.rms_errors, default=0), max(self.rms_errors, default=0)
        if not self.dtype.is_float or not 0 < most < CHAOS:
            return None
        floor = RESOLUTION / 2
        return max(MARGIN * max(self.scale_errors), floor), max(2 * most + MARGIN * (most - least), floor)

    def statistical_excess(self, array: Array) -> str | None:
        """How the statistics of `array` are beyond their limits, if they are."""
        if not (limits := self.limits):
            return None
        scale_error, rms_error = self.statistics(array)
        if abs(scale_error) > limits[0]:
            return f"it is ref's times {1 + scale_error:.4g}, where rounding explains a change of {limits[0]:.2%}"
        if rms_error > limits[1]:
            return f"its root-mean-square error is {rms_error:.2%}, where rounding explains {limits[1]:.2%}"
        return None

    def worst_element(self, array: Array) -> ElementError:
        """The largest error of `array`, among the elements outside their intervals if there are any."""
        allowed, expected = self.allowed, self.expected
        error = np.where(identical(array, expected), 0, np.nan_to_num(abs(array - expected), nan=np.inf, posinf=np.inf))
        limit = np.nan_to_num(abs(np.where(array < expected, allowed.low, allowed.high) - expected), posinf=np.inf)
        outside = ~allowed.holds(array)
        at = np.argmax(np.where(outside | ~outside.any(), error, -1))
        return ElementError(float(error.flat[at]), float(limit.flat[at]))

    def ill_conditioning(self, array: Array) -> str | None:
        """Why `array` cannot be passed although it is within the tolerance, if that is so."""
        allowed, expected = self.allowed, self.expected
        is_alike = identical(array, expected) | (np.isnan(expected) & np.isinf(array))
        if count := np.count_nonzero(allowed.is_unbounded & ~is_alike):
            return f"rounding alone can make {self._elements(count)} infinite or NaN"
        if (limits := self.limits) and limits[0] <= RESOLUTION:
            return None
        radius, sizes = allowed.radius(expected), abs(expected[np.isfinite(expected) & (expected != 0)])
        scale = np.maximum(abs(expected), np.median(sizes) if sizes.size else 0)
        # No tolerance can be finer than the type.
        finest = self.dtype.ulp(expected) + SMALLEST_NORMAL if self.dtype.is_float else 0
        for width, share in ((CHAOS, CHAOTIC_SHARE), (RESOLUTION, UNRESOLVED_SHARE)):
            is_wide = radius > np.maximum(width * scale, finest)
            # Zeros that stay zeros would not show an error of scale.
            if (count := np.count_nonzero(is_wide)) > share * np.count_nonzero(is_wide | (expected != 0)):
                return f"rounding alone can move {self._elements(count)} by more than {width:.1%}"
        return None

    def _elements(self, count: int | np.integer) -> str:
        return f"{count:,} of its {self.expected.size:,} elements" if self.expected.size > 1 else "it"


def _including(hull: Enclosure, array: Array) -> Enclosure:
    return Enclosure(np.fmin(hull.low, array), np.fmax(hull.high, array))
