"""`Tensor`, the value that `.tiny` and Python programs compute with, and its part in NumPy's dispatch protocols."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, NoReturn, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.array_builder import BaseTensor, active_builder
from accy.frontends.builder.arguments import AxisNames
from accy.support.callers import located
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, TensorSpec

if TYPE_CHECKING:
    from accy.frontends.builder.core import TensorBuilder

COMPARISONS = dict(zip(("==", "!=", "<", "<=", ">", ">="), tiny.Relation, strict=True))
# NumPy's names for the operators.
UFUNCS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "matmul": "@",
    "left_shift": "<<",
    "right_shift": ">>",
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
# The ufuncs that map to methods: the method for a traced first operand, and the reflected one.
UFUNC_METHODS = {
    "negative": ("__neg__", ""),
    "positive": ("__pos__", ""),
    "invert": ("__invert__", ""),
    "power": ("__pow__", "__rpow__"),
    **{f"bitwise_{name}": (f"__{name}__", f"__r{name}__") for name in ("and", "or", "xor")},
}
BAD_POWER = "'**' takes a number of halves as its power, such as 3 or -0.5; else write exp(y * log(x))"
# The ufuncs that the language has under other names.
UFUNC_FUNCTIONS = {"absolute": "abs", "rint": "round"}
# The language's functions, by name. functions.py registers them.
FUNCTIONS: dict[str, Callable[..., "Tensor"]] = {}
# NumPy's other functions, by name. numpy_api.py registers them.
NUMPY_FUNCTIONS: dict[str, Callable[..., "Tensor"]] = {}


class NoSuchAttributeError(Error, AttributeError):
    """An attribute that traced values lack. Being an AttributeError too, it lets `hasattr` answer False."""


def _operator(symbol: str, *, reflected: bool = False) -> Callable[["Tensor", object], "Tensor"]:
    return lambda self, other: _operate(symbol, *((other, self) if reflected else (self, other)))


def _refused(what: str, hint: str) -> Callable[..., NoReturn]:
    def refuse(self: "Tensor", *_: object, **__: object) -> NoReturn:
        raise located(
            Error(f"{what} needs the elements of a traced {self.type}, which are not known until it runs", notes=[hint])
        )

    return refuse


class Tensor(BaseTensor):
    """A value of the program that is being built: it has a type, but no elements yet.

    The attributes with an underscore are for accy's front ends, and are hidden from users.
    """

    def __init__(self, builder: "TensorBuilder", ssa: SSAValue, names: AxisNames = ()) -> None:
        self._builder, self._ssa, self._spec = builder, ssa, spec_of(ssa)
        self.shape = self._spec.shape
        self._names = names or ("",) * len(self.shape)

    @property
    def type(self) -> TensorSpec:
        return replace(self._spec, axis_names=self._names if any(self._names) else ())

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._spec.elements

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def named(self, *names: str | None) -> "Tensor":
        """The same value, with a name or None for each axis."""
        if len(names) != self.ndim or not all(isinstance(name, str | None) for name in names):
            raise located(Error(f"{self.type} needs a name, or None, for each of its {self.ndim} axes, not {names}"))
        return Tensor(self._builder, self._ssa, tuple(name or "" for name in names))

    def __getattr__(self, name: str) -> Callable[..., "Tensor"]:
        """Each method of ndarray whose NumPy function can be traced, with that function's arguments."""
        if name not in _array_methods():
            notes = [f"it has {', '.join(sorted((each for each in dir(self) if each[0] != '_'), key=str.lower))}"]
            raise located(NoSuchAttributeError(f"a traced value has no attribute '{name}'", notes=notes))
        return lambda *arguments, **keywords: _numpy_call(name, (self, *arguments), keywords)

    def __dir__(self) -> list[str]:
        return [*{*vars(Tensor), "shape", *_array_methods()}]

    def reshape(self, *shape: object, **keywords: object) -> "Tensor":
        return _numpy_call("reshape", (self, _unpack_varargs(shape)), keywords)

    def transpose(self, *axes: object) -> "Tensor":
        return _call("transpose", self, *([_unpack_varargs(axes)] if axes and axes[0] is not None else []))

    __matmul__, __rmatmul__ = _operator("@"), _operator("@", reflected=True)
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __rlshift__, __rrshift__ = _operator("<<", reflected=True), _operator(">>", reflected=True)
    __floordiv__ = __rfloordiv__ = _operator("//")
    __mod__ = __rmod__ = _operator("%")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator(">"), _operator(">=")
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pos__(self) -> "Tensor":
        return self

    def __abs__(self) -> "Tensor":
        return _call("abs", self)

    def __round__(self, digits: int | None = None) -> "Tensor":
        return _numpy_call("round", (self, digits or 0), {})

    def __and__(self, other: object) -> "Tensor":
        return _bools("&", _call("minimum", self, other))

    def __or__(self, other: object) -> "Tensor":
        return _bools("|", _call("maximum", self, other))

    def __xor__(self, other: object) -> "Tensor":
        return _operate("!=", _bools("^", self), other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> "Tensor":
        return _operate("==", _bools("~", self), False)

    def __pow__(self, power: float) -> "Tensor":
        """Raises to a multiple of a half by repeated squaring, which unlike exp and log handles a negative base."""
        if not _is_half_multiple(power):
            raise located(Error(BAD_POWER))
        if self.dtype in (DType.F16, DType.BF16) and power not in (1, 2, -1, 0.5):
            # Any other power takes several steps, and each squaring would double the rounding error before it.
            return self.astype(DType.F32).__pow__(power).astype(self.dtype)
        (whole, half), inverts = divmod(int(abs(2 * float(power))), 2), power < 0
        result = None
        if half and whole and not inverts:
            # The root's slope at zero is infinite, but the power's is not.
            result = _call("where", is_zero := self == 0, 0, _call("sqrt", _call("where", is_zero, 1, self)))
        elif half:
            result = 1 / _call("sqrt", self) if inverts else _call("sqrt", self)
        square = 1 / self if inverts and whole else self
        for bit in range(whole.bit_length()):
            square = square * square if bit else square
            if whole >> bit & 1:
                result = square if result is None else result * square
        assert result is not None
        return result

    def __rpow__(self, base: object) -> NoReturn:
        raise located(Error(BAD_POWER))

    def __setitem__(self, index: object, value: object) -> NoReturn:
        raise located(Error("a traced value cannot be changed; make a new one with accy.where"))

    def __getitem__(self, index: object) -> "Tensor":
        return _builder("an index").index(self, index if isinstance(index, tuple) else (index,))

    def __len__(self) -> int:
        if not self.shape:
            raise located(Error("a scalar has no len()"))
        return self.shape[0]

    __bool__ = _refused("a Python `if`, `while`, `and`, `or` or `not`", "choose with accy.where(condition, a, b)")
    __float__ = __int__ = __index__ = _refused("a Python number", "use accy's functions, such as accy.exp(x)")
    __array__ = _refused(
        "a NumPy array",
        "use accy's functions, make the other operand traced with accy.constant(array), or run the program",
    )
    __iter__ = _refused("a Python loop", "compute on the whole tensor, or write one case and use vmap")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **settings: object) -> "Tensor":
        name = ufunc.__name__ + f".{method}" * (method != "__call__")
        if name not in _traceable_ufuncs():
            raise _not_traceable(f"numpy.{name}")
        _refuse_out(name, settings)
        if settings.pop("where", True) is not True:
            raise located(Error(f"{name} of a traced value cannot take `where`; choose with np.where"))
        # The rest choose a memory layout, a subclass, or which conversions are errors. None changes a value.
        if unknown := sorted(settings.keys() - {"dtype", "casting", "order", "subok"}):
            raise located(Error(f"{name} of a traced value cannot take `{unknown[0]}`"))
        if (dtype := settings.get("dtype")) is None:
            return _ufunc(name, *operands)
        if UFUNCS.get(name) not in COMPARISONS:
            operands = tuple(each if isinstance(each, Real) else _call("cast", each, dtype) for each in operands)
        return _call("cast", _ufunc(name, *operands), dtype)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: object,
        arguments: Sequence[object],
        keywords: Mapping[str, object],
    ) -> "Tensor":
        # NumPy's submodules reuse names for other functions, as np.emath.sqrt does.
        if function.__name__ not in NUMPY_FUNCTIONS or function is not getattr(np, function.__name__):
            raise _not_traceable(f"{function.__module__}.{function.__name__}")
        return _numpy_call(function.__name__, arguments, keywords)

    def __repr__(self) -> str:
        return f"Tensor({self.type})"


Operand: TypeAlias = Tensor | ArrayLike
ElementType: TypeAlias = DType | DTypeLike


def _traceable_ufuncs() -> set[str]:
    names = (*UFUNCS, *UFUNC_METHODS, *UFUNC_FUNCTIONS, *FUNCTIONS)
    return {ufunc.__name__ for name in names if isinstance(ufunc := getattr(np, name, None), np.ufunc)}


def _is_half_multiple(power: object) -> bool:
    """Whether a power is a multiple of a half, other than zero."""
    with suppress(OverflowError):
        return isinstance(power, Real) and (2 * float(power)).is_integer() and power != 0
    return False


def _bools(symbol: str, value: Tensor) -> Tensor:
    if value.dtype is not DType.BOOL:
        raise located(Error(f"'{symbol}' takes bools, not {value.dtype}"))
    return value


def _unpack_varargs(sizes: tuple[object, ...]) -> object:
    return sizes[0] if len(sizes) == 1 and isinstance(sizes[0], tuple | list | range | np.ndarray) else sizes


def _ufunc(name: str, first: object, *others: object) -> Tensor:
    if name in UFUNCS:
        return _operate(UFUNCS[name], first, *others)
    if name not in UFUNC_METHODS:
        return _call(UFUNC_FUNCTIONS.get(name, name), first, *others)
    method, reflected = UFUNC_METHODS[name]
    result: Tensor = (
        getattr(first, method)(*others) if isinstance(first, Tensor) else getattr(others[0], reflected)(first)
    )
    return result


def _numpy_call(name: str, arguments: Sequence[object], keywords: Mapping[str, object]) -> Tensor:
    function = NUMPY_FUNCTIONS[name]
    try:
        bound = inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise located(Error(f"bad call of {name} on a traced value: {error}")) from None
    _refuse_out(name, bound.arguments)
    try:
        return function(*arguments, **keywords)
    except Error as error:
        raise located(error) from None


def _refuse_out(name: str, arguments: Mapping[str, object]) -> None:
    if arguments.get("out") is not None:
        notes = ["use the value that it returns; for an array `a`, write `a = a + x` in place of `a += x`"]
        raise located(Error(f"{name} cannot write a traced value into `out`", notes=notes))


def _not_traceable(name: str) -> Error:
    working = sorted(each for each in (*_traceable_ufuncs(), *NUMPY_FUNCTIONS) if hasattr(np, each))
    notes = [f"these NumPy functions can: {', '.join(working)}"]
    return located(Error(f"{name} cannot take a traced value", notes=notes))


def _builder(subject: str) -> "TensorBuilder":
    return cast("TensorBuilder", active_builder(subject))


def _operate(symbol: str, left: object, right: object) -> Tensor:
    return _builder(f"'{symbol}'").operator(symbol, left, right)


def _call(name: str, *arguments: object) -> Tensor:
    return FUNCTIONS[name](*arguments)


def _array_methods() -> list[str]:
    return [name for name in NUMPY_FUNCTIONS if hasattr(np.ndarray, name)]
