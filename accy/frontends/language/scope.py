"""The symbol table, and the conversion of terms to the builder's plain arguments, whose source spans it remembers."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from xdsl.ir import Block

from accy.dialects.locations import suggest_name
from accy.dialects.tiny.builder import Builder
from accy.frontends.builder.arguments import AxisNames, Number, integer
from accy.frontends.builder.core import TensorBuilder
from accy.frontends.builder.tensor import Tensor
from accy.frontends.language.values import Items, Loaded, Slice, Term, Text, Word
from accy.support.diagnostics import Error, Span, suggestion
from accy.support.dtypes import DType

Value = TypeVar("Value")

TYPES = {str(dtype): dtype for dtype in DType}
# What these words mean unless a program defines them.
NUMBERS = {"inf": math.inf, "nan": math.nan, "True": True, "False": False}


class _Int(int):
    """An integer with an identity of its own, where Python would share one object among equal small integers."""


class _Str(str):
    """A string with an identity of its own."""


class Scope(TensorBuilder):
    """The builder for `.tiny`. It knows each argument of the call in progress by identity, and so finds its span."""

    def __init__(self, file: str) -> None:
        super().__init__(Builder(Block()), Span(file, 1, 1, 1, 1))
        self._names: dict[str, tuple[Tensor | Number, Span]] = {}
        # Holding each argument keeps its id from being reused.
        self._arguments: dict[int, tuple[object, Span]] = {}

    def span_of(self, argument: object) -> Span:
        return self._arguments[id(argument)][1] if id(argument) in self._arguments else self.span

    @contextmanager
    def at(self, subject: str, span: Span) -> Iterator[None]:
        """Builds the expression at `span`. Errors name it as `subject`."""
        self._arguments.clear()
        with self.calling(subject, span):
            yield

    def define(self, name: str, value: Tensor | Number, span: Span) -> None:
        if name in self._names:
            first = self._names[name][1].line
            raise Error(f"'{name}' is already defined on line {first}; a name is assigned once", span)
        self._names[name] = value, span
        if isinstance(value, Tensor):
            suggest_name(value._ssa, name)

    def read_operand(self, term: Term) -> Tensor | Number:
        """Reads a tensor or a number, as a copy, since one variable can be two arguments."""
        value = self._resolved(term)
        return self._spanned(self.wrap(value._ssa, value._names) if isinstance(value, Tensor) else replace(value), term)

    def read_operands(self, term: Term) -> object:
        """Reads a list of operands. Anything else is left for the builder to refuse."""
        is_list = isinstance(term.value, Items)
        return self._spanned([self.read_operand(item) for item in listed(term)] if is_list else term, term)

    def read_setting(self, term: Term, axis_names: AxisNames = ()) -> object:
        """Reads integers, strings, None, slices and lists of them. A word among `axis_names` lacks its quotes."""
        value: object = term
        match term.value:
            case Items(items):
                value = [self.read_setting(item, axis_names) for item in items]
            case Slice(start, stop, step):
                value = slice(*(part and self.read_setting(part) for part in (start, stop, step)))
            case Text(text):
                value = _Str(text)
            case Word("None" | "..." as name):
                value = None if name == "None" else ...
            case Word(name) if name in axis_names:
                raise Error(f'an axis name goes in quotes: "{name}"', term.span)
            case Word() | Number() if isinstance(number := self._resolved(term), Number):
                value = _Int(number.value) if type(number.value) is int else number.value
        return self._spanned(value, term)

    def read_flag(self, term: Term) -> object:
        """Reads the word True or False. Anything else is left for the builder to refuse."""
        word = term.value.name if isinstance(term.value, Word) else ""
        return word == "True" if word in ("True", "False") else self._spanned(term, term)

    def read_integer(self, term: Term, role: str) -> int:
        with self.at(role, term.span):
            return integer(self.read_setting(term), role)

    def read_dtype(self, term: Term) -> DType:
        if isinstance(term.value, Word) and term.value.name in TYPES:
            return TYPES[term.value.name]
        subject = f"unknown type '{term.value.name}'" if isinstance(term.value, Word) else "expected a type"
        raise Error(f"{subject}; the types are {', '.join(TYPES)}", term.span)

    def _spanned(self, value: Value, term: Term) -> Value:
        self._arguments[id(value)] = value, term.span
        return value

    def _resolved(self, term: Term) -> Tensor | Number:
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


def listed(term: Term) -> tuple[Term, ...]:
    """The items of a list or tuple, or a lone item."""
    return term.value.items if isinstance(term.value, Items) else (term,)
