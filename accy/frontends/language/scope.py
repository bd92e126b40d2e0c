"""The symbol table, and the coercion of a term to a tensor, an integer, a type, a flag or a string."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from xdsl.utils.exceptions import VerifyException

from accy.dialects.locations import location, suggest_name
from accy.dialects.tiny.builder import Builder
from accy.frontends.language.values import Items, Loaded, Number, Tensor, Term, Text, Word
from accy.support.diagnostics import Error, Span, suggestion
from accy.support.dtypes import DType, Interval

TYPES = {str(dtype): dtype for dtype in DType}
# What these words mean unless a program defines them.
NUMBERS = {"inf": math.inf, "nan": math.nan, "True": True, "False": False}


class Scope:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.statement: str | None = None
        self._names: dict[str, tuple[Tensor | Number, Span]] = {}

    def define(self, name: str, value: Tensor | Number, span: Span) -> None:
        if name in self._names:
            first = self._names[name][1].line
            raise Error(f"'{name}' is already defined on line {first}; a name is assigned once", span)
        self._names[name] = value, span
        if isinstance(value, Tensor):
            suggest_name(value.ssa, name)

    @contextmanager
    def building(self, subject: str, span: Span) -> Iterator[Builder]:
        """Yields a builder whose verification failures become errors about `subject`, at `span`."""
        try:
            yield replace(self.builder, location=location(span, self.statement))
        except VerifyException as error:
            raise Error(f"{subject} {error}", span) from None

    def operand(self, term: Term) -> Tensor | Number:
        match term.value:
            case Tensor() | Number():
                return term.value
            case Word(name) if name in self._names:
                return self._names[name][0]
            case Word(name) if name in NUMBERS:
                return Number(NUMBERS[name])
            case Word(name):
                raise Error(f"'{name}' is not defined{suggestion(name, self._names)}", term.span)
            case Loaded():
                raise Error("load(...) can only be the whole value of a `const`", term.span)
            case Items():
                raise Error("a list is not a tensor; declare it with `const name : type[shape] = [...]`", term.span)
        raise Error("expected a tensor or a number, not a string", term.span)

    def tensor(self, term: Term, beside: DType = DType.I32) -> Tensor:
        """Coerces `term` to a tensor. A literal takes the other operand's type, `beside`, if it fits."""
        value = self.operand(term)
        if isinstance(value, Tensor):
            return value
        return self.scalar(value.value, number_type(value, beside), term.span)

    def scalar(self, number: int | float, dtype: DType, span: Span) -> Tensor:
        check_fits(number, dtype, span)
        with self.building("this number", span) as build:
            return Tensor(build.splat(number, dtype), ())

    def integer(self, term: Term, role: str) -> int:
        value = self.operand(term) if isinstance(term.value, Word) else term.value
        if not (isinstance(value, Number) and type(value.value) is int):
            raise Error(f"{role} must be a whole number, written out", term.span)
        return value.value

    def dtype(self, term: Term) -> DType:
        if isinstance(term.value, Word) and term.value.name in TYPES:
            return TYPES[term.value.name]
        subject = f"unknown type '{term.value.name}'" if isinstance(term.value, Word) else "expected a type"
        raise Error(f"{subject}; the types are {', '.join(TYPES)}", term.span)

    def flag(self, term: Term, role: str) -> bool:
        if term.value not in (Word("True"), Word("False")):
            raise Error(f"{role} must be True or False", term.span)
        return term.value == Word("True")

    def text(self, term: Term, role: str) -> str:
        if not isinstance(term.value, Text):
            raise Error(f"{role} must be a string in quotes", term.span)
        return term.value.text


def listed(term: Term) -> tuple[Term, ...]:
    """The items of a list or tuple, or a lone item."""
    return term.value.items if isinstance(term.value, Items) else (term,)


def number_type(number: Number, beside: DType) -> DType:
    value = number.value
    if isinstance(value, bool):
        return DType.BOOL
    if isinstance(value, float):
        return beside if number.literal and beside.is_float else DType.F32
    if beside.is_float:
        fits = not _overflows(value, beside)
    else:
        fits = beside is not DType.BOOL and Interval.around(value).within(beside.range)
    return beside if fits and number.literal else DType.I32


def _overflows(number: int | float, dtype: DType) -> bool:
    return 60_000 < abs(number) < math.inf and bool(
        abs(number) > 1e300 or np.isinf(dtype.rounded(np.array(float(number))))
    )


def check_fits(number: int | float, dtype: DType, span: Span) -> None:
    if dtype.is_float:
        if _overflows(number, dtype):
            raise Error(f"this number is too large for {dtype}", span, ["an infinity is written inf"])
    elif not (dtype.range.low <= number <= dtype.range.high and number == int(number)):
        raise Error(f"this number does not fit {dtype}, which holds the integers in {dtype.range}", span)
