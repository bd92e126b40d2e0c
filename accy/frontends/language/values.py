"""The kinds of value that an expression can have while a program is being translated."""

from dataclasses import dataclass

from accy.frontends.builder.arguments import Number
from accy.frontends.builder.tensor import Tensor
from accy.support.diagnostics import Span


@dataclass(frozen=True)
class Word:
    """An unresolved identifier. Its context decides whether it is a variable, a type or a word such as True."""

    name: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Items:
    """A list or a tuple."""

    items: tuple["Term", ...]


@dataclass(frozen=True)
class Slice:
    """`start:stop:step` in an index."""

    start: "Term | None" = None
    stop: "Term | None" = None
    step: "Term | None" = None


@dataclass(frozen=True)
class Loaded:
    """A call of `load`, which reads its file once the declared type is known."""

    file: str
    key: str | None


@dataclass(frozen=True, eq=False)
class Term:
    """An evaluated expression, with its source span, and its keyword if it is a named argument."""

    value: Tensor | Number | Word | Text | Items | Slice | Loaded
    span: Span
    keyword: str | None = None
