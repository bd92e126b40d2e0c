"""Explains an input's range that the user never declared, and how to widen it in the program's own front end."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.structure import UNDECLARED_I32
from accy.runtime.driver import is_model
from accy.runtime.stages.files import Provenance
from accy.support.arrays import OutOfRange
from accy.support.dtypes import Interval

SOURCE_IR = "source.mlir"


@contextmanager
def explaining_default_ranges(provenance: Provenance) -> Iterator[None]:
    try:
        yield
    except OutOfRange as error:
        # A port does not say where its range came from. The source does, and is parsed only on this error.
        module = provenance.source_ir.parse(SOURCE_IR)
        declaration = {op.record.name: op for op in module.ops if isinstance(op, tiny.Input)}.get(error.port.name)
        if declaration and (span := span_of(declaration)) and is_model(Path(span.file)):
            error.notes += (
                "the importer narrowed that range, so that each int64 result fits i32 and each index lies on its axis",
            )
        elif error.port.range == UNDECLARED_I32 and not (declaration and declaration.record.range):
            error.notes += (
                "that range is the default for an i32 input, and the proof against overflow relies on it",
                _how_to_widen(declaration, Interval.around(*UNDECLARED_I32, *error.found)),
            )
        raise


def _how_to_widen(declaration: tiny.Input | None, wider: Interval) -> str:
    if declaration is None:
        return f"this program is already lowered; declare the range {wider} in its source, and compile that again"
    span, subject = span_of(declaration), f"'{declaration.record.name}'"
    if span is None or (suffix := Path(span.file).suffix.lower()) == ".mlir":
        return f"to widen it, give the tiny.input of {subject} the attribute `range = {wider}`"
    line = f"line {span.line} of {span.file}"
    if suffix == ".tiny":
        return f"to widen it, add `in {wider}` to the declaration of {subject} on {line}"
    return f"to widen it, give {subject} the type `accy.i32(...).within({wider.low}, {wider.high})` on {line}"
