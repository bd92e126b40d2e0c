"""The trace in progress, whose operations take their source positions from Python's stack."""

from collections.abc import Iterator
from contextlib import contextmanager

from accy.dialects.tiny.builder import Builder
from accy.frontends.builder.core import TensorBuilder
from accy.support.callers import PYTHON, caller


class _Tracer(TensorBuilder):
    def locate(self) -> None:
        self.span, self.statement = caller()


@contextmanager
def tracing(builder: Builder) -> Iterator[TensorBuilder]:
    with _Tracer(builder, caller()[0]).activated() as build, PYTHON.quoted_in_errors():
        yield build
