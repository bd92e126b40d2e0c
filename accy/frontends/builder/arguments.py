"""Checks the arguments that are not tensors: numbers, element types, axes and windows."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import cast

import numpy as np
from numpy.typing import DTypeLike

from accy.dialects import tiny
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, Interval, TensorSpec

Axis = int | str | Sequence[int | str] | None
# One for each axis, empty where the axis has none.
AxisNames = tuple[str, ...]
# One integer for all spatial axes, or one for each.
PerAxis = int | Sequence[int]
# The same, where an axis can also have [low, high].
Pads = int | Sequence[int | Sequence[int]]
# The NumPy types that can be given as strings. Only full names count: to NumPy, "i8" is eight bytes.
DTYPE_NAMES = ("int64", "float64", *(each.numpy.name for each in DType))


class ArgumentError(Error):
    """An error in one argument of a call, or in one item of an argument, to which the front end can point."""

    def __init__(self, message: str, argument: object, notes: Sequence[str] = ()) -> None:
        super().__init__(message, notes=notes)
        self.argument = argument


@dataclass(frozen=True)
class Number:
    """A number as an operand. Only a literal adapts to the type of the other operand, as a weak type does in JAX."""

    value: int | float
    literal: bool = True

    def dtype_beside(self, beside: DType) -> DType:
        if isinstance(self.value, bool):
            return DType.BOOL
        if isinstance(self.value, float):
            return beside if self.literal and beside.is_float else DType.F32
        if beside.is_float:
            fits = not self._overflows(beside)
        else:
            fits = beside is not DType.BOOL and Interval.around(self.value).within(beside.range)
        return beside if fits and self.literal else DType.I32

    def check_fits(self, dtype: DType, argument: object = None) -> None:
        """An error points at `argument`, by default this number."""
        culprit = self if argument is None else argument
        if dtype.is_float:
            if self._overflows(dtype):
                raise ArgumentError(f"this number is too large for {dtype}", culprit, ["an infinity is written inf"])
        elif not (dtype.range.low <= self.value <= dtype.range.high and self.value == int(self.value)):
            raise ArgumentError(f"this number does not fit {dtype}, which holds the integers in {dtype.range}", culprit)

    def _overflows(self, dtype: DType) -> bool:
        size = abs(self.value)
        return 60_000 < size < math.inf and bool(size > 1e300 or np.isinf(dtype.rounded(np.array(float(self.value)))))


def is_list(value: object) -> bool:
    return isinstance(value, tuple | list | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def listed(value: object) -> Sequence[object]:
    """The items of a list, a tuple, a range or an array, or else the lone item."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return value if isinstance(value, tuple | list | range) else (value,)


def integer(value: object, role: str) -> int:
    number = value.tolist() if isinstance(value, np.ndarray) else value
    if not isinstance(number, Integral) or isinstance(number, bool):
        raise ArgumentError(f"{role} must be a whole number, written out", value)
    return int(number)


def integer_at_least(value: object, role: str, least: int, notes: Sequence[str] = ()) -> int:
    if (number := integer(value, role)) < least:
        raise ArgumentError(f"{role} must be at least {least}, not {number}", value, notes)
    return number


def real(value: object, role: str) -> float:
    number = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if not isinstance(number, int | float) or isinstance(number, bool):
        raise ArgumentError(f"{role} must be a number, written out", value)
    Number(number).check_fits(DType.F32, value)
    return float(number)


def shift_amount(value: object) -> int:
    if not 0 <= (amount := integer(value, "a shift amount")) <= 31:
        raise ArgumentError("a shift amount must be 0 to 31", value)
    return amount


def flag(value: object, role: str) -> bool:
    if not isinstance(truth := value.tolist() if isinstance(value, np.ndarray) else value, bool):
        raise ArgumentError(f"{role} must be True or False", value)
    return truth


def named_dtype(name: object) -> DType:
    """Resolves an accy or NumPy element type. NumPy's 64-bit defaults map to i32 and f32."""
    if isinstance(name, DType):
        return name
    with suppress(TypeError, ValueError):
        is_dtype_like = isinstance(name, type | np.dtype) or name in DTYPE_NAMES
        if is_dtype_like and (kind := np.dtype(cast(DTypeLike, name))).name in DTYPE_NAMES:
            return dtype_of(kind)
    raise Error(f"{name!r} is no element type; they are {', '.join(f'accy.{each}' for each in DType)}")


def dtype_of(kind: np.dtype) -> DType:
    """The element type for a NumPy dtype. Integers that accy lacks map to i32, and such floats to f32."""
    exact = next((dtype for dtype in DType if dtype.numpy == kind), None)
    if exact is None and kind.kind not in "iuf":
        raise Error(f"expected a tensor, a number or an array of real numbers, not {kind.name.rstrip('0123456789')}")
    return exact or (DType.F32 if kind.kind == "f" else DType.I32)


def axes_of(subject: str, spec: TensorSpec, names: AxisNames, given: object) -> list[int]:
    """Resolves one axis or several, each a name or an index from either end, of a tensor with these axis `names`."""
    axes = list[int]()
    for item in listed(given):
        if isinstance(item, str):
            if not item or names.count(item) != 1:
                raise ArgumentError(f"{subject} needs exactly one axis named '{item}' in its operand", item)
            axis = names.index(item)
        elif not -len(names) <= (axis := integer(item, "an axis")) < len(names):
            raise ArgumentError(f"{spec} has no axis {axis}", item)
        if axis % len(names) in axes:
            raise ArgumentError(f"axis {axis} is given twice", item)
        axes.append(axis % len(names))
    return axes


def merged_names(*all_names: AxisNames) -> AxisNames:
    """The names of axes that are broadcast together."""
    rank = max(map(len, all_names))
    merged = []
    for column in zip(*(("",) * (rank - len(names)) + names for names in all_names), strict=True):
        given = sorted(set(column) - {""})
        if len(given) > 1:
            raise Error(f"the axes named '{given[0]}' and '{given[1]}' meet here; one axis cannot have two names")
        merged.append(given[0] if given else "")
    return tuple(merged)


def per_axis(subject: str, count: int, value: object, role: str) -> Sequence[object]:
    """A setting's value for each of `count` spatial axes."""
    if not is_list(value):
        return [value] * count
    if len(items := listed(value)) != count:
        notes = [f"for two different ends, write pad=[{', '.join(['[low, high]'] * count)}]"] * (role == "pad")
        raise ArgumentError(f"{subject} takes one {role}, or a list with one for each spatial axis", value, notes)
    return items


def window_dims(
    subject: str, count: int, stride: PerAxis, pad: Pads, dilation: PerAxis, input_dilation: PerAxis = 1
) -> tuple[tiny.WindowDim, ...]:
    def window_dim(stride: object, pad: object, dilation: object, input_dilation: object) -> tiny.WindowDim:
        ends = [integer_at_least(end, "pad", 0) for end in listed(pad)]
        if len(ends) not in (1, 2):
            raise ArgumentError("an axis has one pad, or [low, high]", pad)
        return tiny.WindowDim(
            integer_at_least(stride, "stride", 1),
            ends[0],
            ends[-1],
            integer_at_least(dilation, "dilation", 1),
            integer_at_least(input_dilation, "input_dilation", 1),
        )

    given = {"stride": stride, "pad": pad, "dilation": dilation, "input_dilation": input_dilation}
    return tuple(map(window_dim, *(per_axis(subject, count, value, role) for role, value in given.items())))
