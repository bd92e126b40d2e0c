"""The source position of the user's Python code that is calling accy."""

import contextlib
import inspect
import linecache
import os
from pathlib import Path
from traceback import walk_stack
from types import CodeType

import numpy as np

from accy.support.diagnostics import Error, Source, Span

# Frames to skip when looking for the user's: accy's, its context managers', and NumPy's, which can forward a call.
INTERNAL_PATHS = (f"{Path(__file__).parents[1]}{os.sep}", contextlib.__file__, f"{Path(np.__file__).parent}{os.sep}")
COMMANDS = str(Path(__file__).parents[1] / "tools" / "cli")
PYTHON = Source("", "")
CACHED_FUNCTIONS = 256

_position_cache: dict[int, tuple[CodeType, list[tuple[int | None, ...]]]] = {}


def caller() -> tuple[Span, str]:
    """The expression that is running in the nearest frame outside accy, and that frame's function."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and frame.f_code.co_filename.startswith(INTERNAL_PATHS):
        frame = frame.f_back
    return _span(frame.f_code.co_filename, frame.f_code, frame.f_lasti), frame.f_code.co_name


def located(error: Error) -> Error:
    """`error`, pointing at the user's code if it points nowhere yet."""
    files = (frame.f_code.co_filename for frame, _ in walk_stack(inspect.currentframe()))
    # A command's caller is its argument parser, and no user's code.
    if not error.span and not any(file.startswith(COMMANDS) for file in files):
        error.span = caller()[0]
    return PYTHON.quoted_in(error)


def _positions(code: CodeType) -> list[tuple[int | None, ...]]:
    # Keyed by identity, since hashing a long function walks all of it.
    if id(code) not in _position_cache:
        if len(_position_cache) >= CACHED_FUNCTIONS:
            _position_cache.clear()
        _position_cache[id(code)] = code, list(code.co_positions())
    return _position_cache[id(code)][1]


def _span(file: str, code: CodeType, instruction: int) -> Span:
    line, end_line, column, end_column = (each or 0 for each in _positions(code)[instruction // 2])
    # Python counts columns in bytes.
    start, end = (
        len(text.encode()[:offset].decode(errors="ignore")) if (text := linecache.getline(file, number)) else offset
        for number, offset in ((line, column), (end_line, end_column))
    )
    return Span(file, line, start + 1, end_line, end + 1)
