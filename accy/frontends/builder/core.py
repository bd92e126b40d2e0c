"""The builder for the language's tensors: its type promotion, axis names and operators, and where errors point."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.locations import location
from accy.dialects.tensors import Elements
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.array_builder import ARITHMETIC, ArrayBuilder, active_builder, broadcast_shape
from accy.dialects.tiny.builder import Builder
from accy.frontends.builder.arguments import (
    ArgumentError,
    AxisNames,
    Number,
    axes_of,
    dtype_of,
    is_list,
    merged_names,
    shift_amount,
)
from accy.frontends.builder.indexing import resolve_index
from accy.frontends.builder.tensor import COMPARISONS, Tensor
from accy.support.arrays import conform
from accy.support.diagnostics import Error, Span
from accy.support.dtypes import Array, DType, Port, Shape, TensorSpec

SHIFTS: dict[str, type[tiny.Elementwise]] = {"<<": tiny.Shl, ">>": tiny.Shr}
OPERATORS = (*ARITHMETIC, "@", *SHIFTS, *COMPARISONS)


class TensorBuilder(ArrayBuilder[Tensor]):
    """Builds on `Tensor`s. An operand can also be a Python number, a `Number`, or an array, which becomes a constant.

    A front end overrides `locate` and `span_of`, which give operations and errors their source positions.
    """

    def __init__(self, builder: Builder, span: Span) -> None:
        self.builder = builder
        # The user's call that is being built: its name in errors, its position, and the statement that holds it.
        self.subject, self.span = "", span
        self.statement: str | None = None

    # ---- Source positions ----

    def locate(self) -> None:
        """Sets `span` and `statement` as a call begins, unless the front end has set them already."""

    def span_of(self, argument: object) -> Span:
        """The position of one argument of the call, or of one item in an argument."""
        return self.span

    @contextmanager
    def calling(self, subject: str, span: Span | None = None) -> Iterator[Self]:
        """Builds one call of the user's, and gives its errors a position. Calls within it are part of it."""
        if self.subject:
            yield self
            return
        if span is None:
            self.locate()
        self.subject, self.span = subject, span or self.span
        try:
            yield self
        except VerifyException as error:
            raise Error(f"{subject} {error}", self.span) from None
        except ArgumentError as error:
            raise Error(error.message, self.span_of(error.argument), error.notes) from None
        except Error as error:
            error.span = error.span or self.span
            raise
        finally:
            self.subject = ""

    def emitter(self, span: Span | None = None) -> Builder:
        """A builder of IR whose operations have the position `span`, by default the call's."""
        return replace(self.builder, location=location(span or self.span, self.statement))

    # ---- Operands ----

    def wrap(self, ssa: SSAValue, names: AxisNames = ()) -> Tensor:
        return Tensor(self, ssa, names)

    def operand(self, value: object) -> Tensor | Number:
        if isinstance(value, Tensor) and value._builder is not self:
            notes = ["pass it in as a parameter, or compute it again here"]
            raise Error(f"this traced {value.type} has leaked from another trace", notes=notes)
        if isinstance(value, Tensor | Number):
            return value
        if isinstance(value, int | float | np.int64) and type(value) in (bool, int, float, np.float64, np.int64):
            return Number(value.item() if isinstance(value, np.generic) else value)
        return self.constant(value)

    def tensor(self, value: object, beside: DType = DType.I32) -> Tensor:
        """Coerces `value` to a tensor. A literal takes the other operand's type, `beside`, if it fits."""
        operand = self.operand(value)
        return operand if isinstance(operand, Tensor) else self.scalar(operand, operand.dtype_beside(beside))

    def scalar(self, number: Number, dtype: DType) -> Tensor:
        number.check_fits(dtype)
        return self.wrap(self.emitter(self.span_of(number)).splat(number.value, dtype))

    def constant(self, value: object, dtype: DType | None = None, shape: Shape | None = None) -> Tensor:
        """A constant from an array. With a `shape`, `value` is one number, which is splatted to it."""
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise Error(f"this is not an array: {error}") from None
        if array.dtype.hasobject:
            raise Error(f"expected a tensor, a number or an array of real numbers, not {type(value).__name__}")
        dtype = dtype or dtype_of(array.dtype)
        array = conform(array, Port("", TensorSpec(dtype, array.shape)), "this constant") if array.size else array
        try:
            record = tiny.Values(Elements.of(array, dtype))
            return self.op(tiny.Constant, record=record, shape=array.shape if shape is None else shape)
        except VerifyException as error:
            raise Error(f"this constant {error}") from None

    def indices(self, array: Array) -> Tensor:
        return self.wrap(self.emitter().constant(array, DType.I32))

    def scalar_like(self, number: float, x: Tensor) -> Tensor:
        return self.wrap(self.emitter().splat(number, x.dtype))

    def of_type(self, value: object, spec: TensorSpec, subject: str, span: Span | None = None) -> Tensor:
        """Coerces a value from a user's code to `spec`. A number is splatted, and an array takes the element type."""
        with self.calling(subject, span):
            if isinstance(value, Real | np.bool_):
                value = self.constant(value, spec.dtype, spec.shape)
            elif isinstance(value, np.ndarray):
                value = self.constant(value, spec.dtype)
            if not isinstance(value, Tensor) or value.type != spec:
                found = value.type if isinstance(value, Tensor) else f"a {type(value).__name__}"
                raise Error(f"{subject} is {found}, but must be {replace(spec, range=None)}")
            return self.tensor(value)

    def axes(self, x: Tensor, given: object) -> list[int]:
        return axes_of(self.subject, x._spec, x._names, given)

    def reduced_axes(self, x: Tensor, given: object) -> Sequence[int]:
        return range(x.ndim) if given is None else sorted(self.axes(x, given))

    def axis(self, x: Tensor, given: object) -> int:
        if is_list(given):
            raise ArgumentError(f"{self.subject} takes one axis", given)
        return self.axes(x, given)[0]

    # ---- Element types ----

    def is_float(self, x: Tensor) -> bool:
        return x.dtype.is_float

    def promoted(self, *operands: object, to_float: bool = False) -> list[Tensor]:
        """Type promotion. Integers stay as they are; with floats, all become the one float type, or f32 for a mix."""
        values = [self.operand(each) for each in operands]
        given = [value.dtype for value in values if isinstance(value, Tensor)]
        beside = max(given, key=lambda dtype: dtype.is_float, default=DType.I32)
        dtypes = {value.dtype if isinstance(value, Tensor) else value.dtype_beside(beside) for value in values}
        if not to_float and all(dtype.is_integer for dtype in dtypes):
            return [self.tensor(value, beside) for value in values]
        dtype = beside if beside.is_float and dtypes <= {beside, DType.BOOL} else DType.F32
        return [
            self.converted(each, dtype) if isinstance(each, Tensor) else self.scalar(each, dtype) for each in values
        ]

    def product_operands(self, *operands: Tensor) -> Sequence[Tensor]:
        """Converts an i32 operand to f32 if the other is a float. A product widens other types itself, exactly."""
        if all(each.dtype.is_integer for each in operands):
            return operands
        return [self.converted(each, DType.F32) if each.dtype is DType.I32 else each for each in operands]

    def converted(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype is dtype else self.wrap(self.emitter().cast(x._ssa, dtype), x._names)

    def as_bool(self, value: object) -> Tensor:
        x = self.tensor(value)
        return x if x.dtype is DType.BOOL else self.compare(x, tiny.Relation.NE, 0)

    # ---- Operations ----

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: Tensor,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
        names: AxisNames = (),
    ) -> Tensor:
        values = (each._ssa for each in operands)
        return self.wrap(self.emitter().op(kind, *values, record=record, dtype=dtype, shape=shape), names)

    def eltwise(self, kind: type[tiny.Elementwise], *operands: object, record: object = None) -> Tensor:
        promoted = self.promoted(*operands, to_float=issubclass(kind, tiny.FloatElementwise))
        return self.broadcasting(kind, *promoted, record=record)

    def broadcasting(
        self, kind: type[tiny.Elementwise], *operands: Tensor, record: object = None, dtype: DType = DType.I32
    ) -> Tensor:
        # Shapes are checked before names, and with the operands' types in the message.
        broadcast_shape(*(each.shape for each in operands), operands=[each._spec for each in operands])
        names = merged_names(*(each._names for each in operands))
        return self.wrap(super().broadcasting(kind, *operands, record=record, dtype=dtype)._ssa, names)

    def where(self, condition: object, a: object, b: object) -> Tensor:
        condition, a, b = map(self.operand, (condition, a, b))
        return self.broadcasting(tiny.Where, self.as_bool(condition), *self.promoted(a, b))

    def stop_gradient(self, x: Tensor) -> Tensor:
        return self.op(tiny.StopGradient, x, names=x._names)

    def reduce(self, kind: type[tiny.Reduction], x: Tensor, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        names = tuple(name for axis, name in enumerate(x._names) if keep or axis not in axes)
        return self.wrap(super().reduce(kind, x, axes, keep=keep)._ssa, names)

    def negative(self, x: Tensor) -> Tensor:
        with self.calling("'-'"):
            return super().negative(x)

    def operator(self, symbol: str, left: object, right: object) -> Tensor:
        with self.calling(f"'{symbol}'"):
            if symbol in ARITHMETIC:
                return self.eltwise(ARITHMETIC[symbol], left, right)
            if symbol in COMPARISONS:
                return self.eltwise(tiny.Compare, left, right, record=tiny.Comparison(COMPARISONS[symbol]))
            if symbol in SHIFTS:
                record = tiny.ShiftAmount(shift_amount(right))
                return self.broadcasting(SHIFTS[symbol], self.tensor(left), record=record)
            if symbol == "@":
                return self._matmul(self.tensor(left), self.tensor(right))
            raise Error(f"'{symbol}' is not supported; the operators are {' '.join(OPERATORS)}")

    def _matmul(self, a: Tensor, b: Tensor) -> Tensor:
        if not a.shape or not b.shape:
            raise Error("'@' needs operands with at least one axis; use '*' for a scalar")
        depth_axis = -min(b.ndim, 2)
        if a.shape[-1] != b.shape[depth_axis]:
            sizes = f"the left has {a.shape[-1]} columns and the right {b.shape[depth_axis]} rows"
            raise Error(f"'@' cannot multiply {a._spec} by {b._spec}: {sizes}")
        broadcast_shape(a.shape[:-2], b.shape[:-2], operands=[a._spec, b._spec])
        merged_names(a._names[-1:], (b._names[depth_axis],))
        names = merged_names(a._names[:-2], b._names[:-2]) + a._names[-2:-1] + (b._names[-1:] if b.ndim > 1 else ())
        a, b = self.product_operands(a, b)
        return self.wrap(array_functions.matmul(self, a, b)._ssa, names)

    def index(self, value: object, items: Sequence[object]) -> Tensor:
        with self.calling("this index"):
            x = self.tensor(value)
            ranges, shape, names = resolve_index(x._spec, x._names, items)
            emit = self.emitter()
            return self.wrap(emit.reshape(emit.slice(x._ssa, ranges), shape), names)


def current(subject: str = "this function") -> TensorBuilder:
    """The builder of the program that is being translated or traced. `subject` names the user's call, if none is."""
    build = active_builder(subject)
    assert isinstance(build, TensorBuilder)
    return build
