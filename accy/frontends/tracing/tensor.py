"""`Tensor`, the traced value that a Python program computes with. Its operators mean what they do in `.tiny`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from numbers import Integral, Real
from typing import NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import Elements, spec_of
from accy.frontends.language import functions, indexing, operators, values
from accy.frontends.language.scope import Scope
from accy.frontends.language.values import Items, Number, Slice, Term, Text, Word
from accy.frontends.tracing.context import current_scope, located
from accy.support.arrays import conform
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import DType, Port, Shape, TensorSpec

Axis = int | str | Sequence[int | str] | None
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
# The NumPy types that can be given as strings. Only full names count: to NumPy, "i8" is eight bytes.
DTYPE_NAMES = ("int64", "float64", *(each.numpy.name for each in DType))
BAD_POWER = "'**' takes a number of halves as its power, such as 3 or -0.5; else write exp(y * log(x))"
# The ufuncs that the language has under other names.
UFUNC_FUNCTIONS = {"absolute": "abs", "rint": "round"}
TRACEABLE_UFUNCS = frozenset(
    ufunc.__name__
    for name in (*UFUNCS, *UFUNC_METHODS, *UFUNC_FUNCTIONS, *functions.FUNCTIONS)
    if isinstance(ufunc := getattr(np, name, None), np.ufunc)
)
# NumPy's other functions, by name. numpy_api.py registers them.
NUMPY_FUNCTIONS: dict[str, Callable[..., "Tensor"]] = {}


class NoSuchAttributeError(Error, AttributeError):
    """An attribute that traced values lack. Being an AttributeError too, it lets `hasattr` answer False."""


def _operator(symbol: str, *, reflected: bool = False) -> Callable[["Tensor", object], "Tensor"]:
    return lambda self, other: operate(symbol, *((other, self) if reflected else (self, other)))


def _refused(what: str, hint: str) -> Callable[..., NoReturn]:
    def refuse(self: "Tensor", *_: object, **__: object) -> NoReturn:
        raise located(
            Error(f"{what} needs the elements of a traced {self.type}, which are not known until it runs", notes=[hint])
        )

    return refuse


class Tensor:
    """A value of the program that is being traced: it has a type, but no elements yet."""

    def __init__(self, scope: Scope, value: values.Tensor) -> None:
        self._scope, self._value = scope, value

    @property
    def type(self) -> TensorSpec:
        return replace(self._value.spec, axis_names=self._value.declared_names)

    @property
    def dtype(self) -> DType:
        return self._value.spec.dtype

    @property
    def shape(self) -> Shape:
        return self._value.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._value.spec.elements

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
        return Tensor(self._scope, values.Tensor(self._value.ssa, tuple(name or "" for name in names)))

    def __getattr__(self, name: str) -> Callable[..., "Tensor"]:
        """Each method of ndarray whose NumPy function can be traced, with that function's arguments."""
        if name not in (methods := [each for each in NUMPY_FUNCTIONS if hasattr(np.ndarray, each)]):
            own = [each for each in vars(Tensor) if not each.startswith("_")]
            notes = [f"it has {', '.join(sorted({*own, *methods}, key=str.lower))}"]
            raise located(NoSuchAttributeError(f"a traced value has no attribute '{name}'", notes=notes))
        return lambda *arguments, **keywords: _numpy_call(name, (self, *arguments), keywords)

    def reshape(self, *shape: object, **keywords: object) -> "Tensor":
        return _numpy_call("reshape", (self, _unpack_varargs(shape)), keywords)

    def transpose(self, *axes: object) -> "Tensor":
        return call("transpose", self, *([_unpack_varargs(axes)] if axes and axes[0] is not None else []))

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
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

    def __neg__(self) -> "Tensor":
        scope, span = current_scope("'-'")
        return _tensor(scope, operators.negate(scope, operand_term(self, scope, span), span), span)

    def __abs__(self) -> "Tensor":
        return call("abs", self)

    def __round__(self, digits: int | None = None) -> "Tensor":
        return _numpy_call("round", (self, digits or 0), {})

    def __and__(self, other: object) -> "Tensor":
        return _bools("&", call("minimum", self, other))

    def __or__(self, other: object) -> "Tensor":
        return _bools("|", call("maximum", self, other))

    def __xor__(self, other: object) -> "Tensor":
        return operate("!=", _bools("^", self), other)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def __invert__(self) -> "Tensor":
        return operate("==", _bools("~", self), False)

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
            result = call("where", is_zero := self == 0, 0, call("sqrt", call("where", is_zero, 1, self)))
        elif half:
            result = 1 / call("sqrt", self) if inverts else call("sqrt", self)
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
        scope, span = current_scope("an index")
        items = [_index_term(item, scope, span) for item in (index if isinstance(index, tuple) else (index,))]
        return Tensor(scope, indexing.indexed(scope, scope.tensor(operand_term(self, scope, span)), items, span))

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
        if name not in TRACEABLE_UFUNCS:
            raise _not_traceable(f"numpy.{name}")
        _refuse_out(name, settings)
        if settings.pop("where", True) is not True:
            raise located(Error(f"{name} of a traced value cannot take `where`; choose with np.where"))
        # The rest choose a memory layout, a subclass, or which conversions are errors. None changes a value.
        if unknown := sorted(settings.keys() - {"dtype", "casting", "order", "subok"}):
            raise located(Error(f"{name} of a traced value cannot take `{unknown[0]}`"))
        if (dtype := settings.get("dtype")) is None:
            return _ufunc(name, *operands)
        if UFUNCS.get(name) not in operators.COMPARISONS:
            operands = tuple(each if isinstance(each, Real) else call("cast", each, dtype) for each in operands)
        return call("cast", _ufunc(name, *operands), dtype)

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
        return operate(UFUNCS[name], first, *others)
    if name not in UFUNC_METHODS:
        return call(UFUNC_FUNCTIONS.get(name, name), first, *others)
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
    working = sorted(each for each in (*TRACEABLE_UFUNCS, *NUMPY_FUNCTIONS) if hasattr(np, each))
    notes = [f"these NumPy functions can: {', '.join(working)}"]
    return located(Error(f"{name} cannot take a traced value", notes=notes))


def as_tensor(value: object) -> Tensor:
    """Returns a traced value as it is, and makes a constant of a number or an array."""
    scope, span = current_scope("this function")
    return Tensor(scope, scope.tensor(operand_term(value, scope, span)))


def operate(symbol: str, left: object, right: object) -> Tensor:
    scope, span = current_scope(f"'{symbol}'")
    if symbol in operators.SHIFTS and isinstance(right, np.integer):
        right = int(right)
    terms = (operand_term(each, scope, span) for each in (left, right))
    return _tensor(scope, operators.binary(scope, symbol, next(terms), next(terms), span), span)


def call(name: str, *arguments: object, **keywords: object) -> Tensor:
    """Traces a call of the language's function `name`."""
    scope, span = current_scope(name)

    def term(value: object, parameter: str) -> Term:
        value = named_dtype(value, span) if parameter == "T" else value
        if isinstance(value, np.ndarray) and parameter in functions.SETTINGS and parameter != "tensors":
            value = value.tolist()
        return (_setting_term if parameter in functions.SETTINGS else operand_term)(value, scope, span)

    terms = [*map(term, arguments, chain(functions.FUNCTIONS[name].parameters, repeat("")))]
    terms += [replace(term(value, key), keyword=key) for key, value in keywords.items()]
    return _tensor(scope, functions.call(scope, name, span, terms, span), span)


def _tensor(scope: Scope, value: values.Tensor | Number | values.Loaded, span: Span) -> Tensor:
    return Tensor(scope, scope.tensor(Term(value, span)))


def operand_term(value: object, scope: Scope, span: Span) -> Term:
    if isinstance(value, Tensor):
        if value._scope is not scope:
            notes = ["pass it in as a parameter, or compute it again here"]
            raise Error(f"this traced {value.type} has leaked from another trace", span, notes)
        return Term(value._value, span)
    if isinstance(value, int | float | np.int64) and type(value) in (bool, int, float, np.float64, np.int64):
        return Term(Number(value.item() if isinstance(value, np.generic) else value), span)
    return Term(constant(value, None, scope, span)._value, span)


def _setting_term(value: object, scope: Scope, span: Span) -> Term:
    if isinstance(value, tuple | list | range):
        return Term(Items(tuple(_setting_term(item, scope, span) for item in value)), span)
    if value is None or isinstance(value, bool | DType):
        return Term(Word(str(value)), span)
    if isinstance(value, Integral):
        return Term(Number(int(value)), span)
    return Term(Text(value), span) if isinstance(value, str) else operand_term(value, scope, span)


def _index_term(item: object, scope: Scope, span: Span) -> Term:
    if isinstance(item, slice):
        return Term(Slice(*(_setting_term(part, scope, span) for part in (item.start, item.stop, item.step))), span)
    if isinstance(item, np.ndarray) and not item.ndim:
        item = item.item()
    return Term(indexing.ELLIPSIS, span) if item is ... else _setting_term(item, scope, span)


def named_dtype(name: object, span: Span) -> DType:
    """Resolves an accy or NumPy element type. NumPy's 64-bit defaults map to i32 and f32."""
    if isinstance(name, DType):
        return name
    with suppress(TypeError, ValueError):
        is_dtype_like = isinstance(name, type | np.dtype) or name in DTYPE_NAMES
        if is_dtype_like and (kind := np.dtype(cast(DTypeLike, name))).name in DTYPE_NAMES:
            return dtype_of(kind, span)
    raise Error(f"{name!r} is no element type; they are {', '.join(f'accy.{each}' for each in DType)}", span)


def dtype_of(kind: np.dtype[np.generic], span: Span) -> DType:
    """The element type for a NumPy dtype. Integers that accy lacks map to i32, and such floats to f32."""
    exact = next((dtype for dtype in DType if dtype.numpy == kind), None)
    if exact is None and kind.kind not in "iuf":
        raise Error(
            f"expected a tensor, a number or an array of real numbers, not {kind.name.rstrip('0123456789')}", span
        )
    return exact or (DType.F32 if kind.kind == "f" else DType.I32)


def constant(value: object, dtype: DType | None, scope: Scope, span: Span, shape: Shape | None = None) -> Tensor:
    """Traces a constant. With a `shape`, `value` is one number, which is splatted to it."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise Error(f"this is not an array: {error}", span) from None
    if array.dtype.hasobject:
        raise Error(f"expected a tensor, a number or an array of real numbers, not {type(value).__name__}", span)
    dtype = dtype or dtype_of(array.dtype, span)
    try:
        array = conform(array, Port("", TensorSpec(dtype, array.shape)), "this constant") if array.size else array
    except Error as error:
        raise Error(error.message, span, error.notes) from None
    shape = array.shape if shape is None else shape
    with scope.building("this constant", span) as build:
        ssa = build.op(tiny.Constant, record=tiny.Values(Elements.of(array, dtype)), shape=shape)
    return Tensor(scope, values.Tensor(ssa, ("",) * len(shape)))


def traced(ssa: SSAValue, scope: Scope, names: tuple[str, ...] = ()) -> Tensor:
    return Tensor(scope, values.Tensor(ssa, names or ("",) * len(spec_of(ssa).shape)))


def of_type(value: object, spec: TensorSpec, subject: str, scope: Scope, span: Span) -> values.Tensor:
    """Coerces a value from a user's code to `spec`. A number is splatted, and an array takes the element type."""
    if isinstance(value, Real | np.bool_):
        value = constant(value, spec.dtype, scope, span, spec.shape)
    elif isinstance(value, np.ndarray):
        value = constant(value, spec.dtype, scope, span)
    if not isinstance(value, Tensor) or value.type != spec:
        found = value.type if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise Error(f"{subject} is {found}, but must be {replace(spec, range=None)}", span)
    return scope.tensor(operand_term(value, scope, span))
