"""Source spans as xDSL locations: `loc("H"(fused["f.tiny":3:5, "f.tiny":3:19]))`.

The pair gives the span's two ends, and the name is that of the statement that the operation belongs to. An imported
node also has its operator, as in `loc("H"("Softmax"(fused[...])))`.
"""

import re
from functools import lru_cache
from typing import TypedDict, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    LocationAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
)
from xdsl.ir import Attribute, Operation, SSAValue

from accy.support.diagnostics import Span

_text = lru_cache(maxsize=256)(StringAttr)
_number = lru_cache(maxsize=4096)(IntAttr)
_NO_METADATA = NoneAttr()


def location(span: Span, statement: str | None = None, operator: str = "") -> LocationAttr:
    ends = [
        FileLineColLoc(_text(span.file), _number(line), _number(column))
        for line, column in ((span.line, span.column), (span.end_line, span.end_column))
    ]
    fused = FusedLoc(ArrayAttr(ends), _NO_METADATA)
    inner = NameLoc(_text(operator), fused) if operator else fused
    return inner if statement is None else NameLoc(_text(statement), inner)


def span_of(op: Operation) -> Span | None:
    inner: Attribute = op.location
    while isinstance(inner, NameLoc):
        inner = inner.location
    parts = cast(ArrayAttr[Attribute], inner.locations).data if isinstance(inner, FusedLoc) else (inner,)
    ends = [part for part in parts if isinstance(part, FileLineColLoc)]
    if not ends:
        return None
    start, end = ends[0], ends[-1]
    return Span(start.filename.data, start.line.data, start.column.data, end.line.data, end.column.data)


def suggest_name(value: SSAValue, name: str) -> None:
    """Gives `value` a name for printing, unless it has one.

    A suffix such as `_1` is dropped: xDSL uses those to number equal names, and strips one whenever a name is set.
    """
    stem = re.sub(r"(_\d+)+$", "", name)
    if not value.name_hint and stem.isascii() and value.is_valid_name(stem):
        value.name_hint = stem


def statement_of(op: Operation) -> str | None:
    return op.location.desc.data if isinstance(op.location, NameLoc) else None


def operator_of(op: Operation) -> str | None:
    """The operator that `op` was imported from, in the words of the model's format."""
    inner = op.location.location if isinstance(op.location, NameLoc) else None
    return inner.desc.data if isinstance(inner, NameLoc) else None


class Label(TypedDict):
    name: str
    line: int


def label_of(op: Operation) -> Label:
    """The name and source line by which a report identifies the kernel that `op` becomes."""
    span = span_of(op)
    return {"name": statement_of(op) or op.name, "line": span.line if span else 0}
