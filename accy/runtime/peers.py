"""What the comparisons with onnxruntime and with LiteRT share: how far a tensor may be from theirs."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from accy.runtime.checking.verdict import Comparison, Status
from accy.runtime.programs import Program
from accy.support.diagnostics import Span, ToolError
from accy.support.dtypes import Array

# A float's tolerance, relative to its tensor's largest magnitude: with only f32 on the way to it, or with 16-bit
# floats.
F32_TOLERANCE, F16_TOLERANCE = 1e-3, 2e-2
# The absolute tolerance, for a tensor of zeros.
ABSOLUTE_TOLERANCE = 1e-6

Arrays = Mapping[str, Array]
Runner = Callable[[Program], Arrays]


class Unavailable(ToolError):
    """The other runtime is not installed, or it cannot load or run the model."""


class Difference(NamedTuple):
    """The difference between one of our tensors and another runtime's."""

    runtime: str
    name: str
    ours: Array
    theirs: Array
    allowed: float

    @property
    def errors(self) -> Array:
        if self.ours.shape != self.theirs.shape:
            return np.array(np.inf)
        ours, theirs = (np.asarray(each, np.float64) for each in (self.ours, self.theirs))
        with np.errstate(all="ignore"):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            return np.where(is_same, 0, np.nan_to_num(abs(ours - theirs), nan=np.inf, posinf=np.inf))

    @property
    def max_error(self) -> float:
        return float(self.errors.max())

    @property
    def is_excessive(self) -> bool:
        return self.max_error > self.allowed

    def __str__(self) -> str:
        if self.ours.shape != self.theirs.shape:
            shapes = f"{list(self.ours.shape)}, and in {self.runtime} {list(self.theirs.shape)}"
            return f"'{self.name}' has the shape {shapes}"
        errors = self.errors
        worst = np.unravel_index(errors.argmax(), errors.shape)
        return (
            f"'{self.name}': {np.count_nonzero(errors > self.allowed)} of {errors.size} elements differ"
            + f" by more than {self.allowed:.2g}" * bool(self.allowed)
            + f"; the worst is at {[*map(int, worst)]}: {self.ours[worst]!s}, "
            + f"where {self.runtime} gives {self.theirs[worst]!s}"
        )

    def outcome(self, status: Status, message: str, notes: Iterable[str] = (), span: Span | None = None) -> Comparison:
        """The outcome of a comparison in which this is the worst difference."""
        return Comparison(self.runtime, status, message, self.name, self.max_error, self.allowed, span, [*notes])


def worst_of(differences: Iterable[Difference]) -> Difference:
    return max(differences, key=lambda difference: (difference.is_excessive, difference.max_error))


def float_allowance(theirs: Array, *, has_halves: bool = False) -> float:
    """How far a float tensor may be from `theirs`. `has_halves` says that 16-bit floats lie on the way to it."""
    largest = float(abs(theirs[np.isfinite(theirs)]).max(initial=0))
    return largest * (F16_TOLERANCE if has_halves or theirs.itemsize == 2 else F32_TOLERANCE) + ABSOLUTE_TOLERANCE
