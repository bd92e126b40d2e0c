"""The program that Python code is building just now, and the place in that code."""

import contextlib
import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import CodeType

import numpy as np

from accy.dialects.tiny.builder import Builder
from accy.frontends.language.scope import Scope
from accy.support.diagnostics import Error, Source, Span

# The package, the frames that its context managers add, and NumPy's, through which users' calls can come.
OURS = (f"{Path(__file__).parents[2]}{os.sep}", contextlib.__file__, f"{Path(np.__file__).parent}{os.sep}")
PYTHON = Source("", "")
REMEMBERED_FUNCTIONS = 256

_known_code: dict[int, tuple[CodeType, list[tuple[int | None, ...]]]] = {}
_current: ContextVar[Scope | None] = ContextVar("trace", default=None)


@contextmanager
def tracing(builder: Builder) -> Iterator[Scope]:
    token = _current.set(scope := Scope(builder))
    try:
        with PYTHON.quoted_in_errors():
            yield scope
    finally:
        _current.reset(token)


def is_tracing() -> bool:
    return _current.get() is not None


def current_scope(subject: str) -> tuple[Scope, Span]:
    """And where the user's code asked for it."""
    span, function = caller()
    if (scope := _current.get()) is None:
        raise located(Error(f"{subject} works on traced values, so only inside an @accy.program, a rule or a layer"))
    scope.statement = function
    return scope, span


def caller() -> tuple[Span, str]:
    """The expression that is running in the nearest frame outside accy, and that frame's function."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(OURS):
        frame = frame.f_back
    return _span(frame.f_code.co_filename, frame.f_code, frame.f_lasti), frame.f_code.co_name


def located(error: Error) -> Error:
    """`error`, pointing at the user's code if it points nowhere yet."""
    error.span = error.span or caller()[0]
    return PYTHON.quoted_in(error)


def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    # By identity, since hashing a long function walks all of it.
    if id(code) not in _known_code:
        if len(_known_code) >= REMEMBERED_FUNCTIONS:
            _known_code.clear()
        _known_code[id(code)] = code, list(code.co_positions())
    return _known_code[id(code)][1]


def _span(file: str, code: CodeType, instruction: int) -> Span:
    line, end_line, column, end_column = (each or 0 for each in _positions(code)[instruction // 2])
    # Python counts columns in bytes.
    start, end = (
        len(text.encode()[:offset].decode(errors="ignore")) if (text := linecache.getline(file, number)) else offset
        for number, offset in ((line, column), (end_line, end_column))
    )
    return Span(file, line, start + 1, end_line, end + 1)
