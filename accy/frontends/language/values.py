"""The kinds of value that an expression can have while a program is being translated."""

from dataclasses import dataclass

from xdsl.ir import SSAValue

from accy.dialects.tensors import spec_of
from accy.support.diagnostics import Span
from accy.support.dtypes import TensorSpec

AxisNames = tuple[str, ...]


@dataclass(frozen=True)
class Tensor:
    ssa: SSAValue
    # One for each axis, empty where the axis has none.
    axis_names: AxisNames

    @property
    def spec(self) -> TensorSpec:
        return spec_of(self.ssa)

    @property
    def declared_names(self) -> AxisNames:
        return self.axis_names if any(self.axis_names) else ()


@dataclass(frozen=True)
class Number:
    """A number known while translating. Only a literal adapts to the type of the other operand."""

    value: int | float
    literal: bool = True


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


@dataclass(frozen=True)
class Term:
    """An evaluated expression, with its source span, and its keyword if it is a named argument."""

    value: Tensor | Number | Word | Text | Items | Slice | Loaded
    span: Span
    keyword: str | None = None
