"""Errors that users see, and how they point into a source text."""

import difflib
import linecache
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

EXCERPT_COLUMNS = 160


@dataclass(frozen=True)
class Span:
    """A range of a source file. Lines and columns count from 1, and the end column is exclusive."""

    file: str
    line: int
    column: int
    end_line: int
    end_column: int


class Error(Exception):
    """A bad program, a bad input or a missing tool."""

    exit_status = 1

    def __init__(self, message: str, span: Span | None = None, notes: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.notes = tuple(notes)
        self.source_line: str | None = None

    def __str__(self) -> str:
        position = f"{self.span.file}:{self.span.line}:{self.span.column}: " if self.span else ""
        lines = [f"{position}error: {self.message}"]
        if self.span and self.source_line is not None:
            lines += _excerpt(self.source_line, self.span)
        return "\n".join(lines + [f"note: {note}" for note in self.notes])


class ToolError(Error):
    """A program, package or folder that accy needs is missing or unusable."""


class UsageError(Error):
    """A flag or option that makes no sense, whatever the program."""

    exit_status = 2


class CheckError(Error):
    """A failed comparison, or a fault in accy itself."""

    exit_status = 3


@dataclass(frozen=True)
class Source:
    """The text of a program, and the name that messages give it."""

    name: str
    text: str

    @contextmanager
    def quoted_in_errors(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            self.quoted_in(error)
            raise

    def quoted_in(self, error: Error) -> Error:
        """Attaches the source line to an error that points into this text, or into Python code."""
        if error.span and error.span.file == self.name:
            # A binary file has no text.
            lines = self.text.split("\n") if self.text else []
            if 1 <= error.span.line <= len(lines):
                error.source_line = lines[error.span.line - 1]
        elif error.span and error.span.file.endswith((".py", ">")):
            error.source_line = linecache.getline(error.span.file, error.span.line).rstrip("\n") or None
        return error


def note(message: str) -> None:
    # With standard error closed, `print` would put the note among the results.
    if sys.stderr:
        print(f"note: {message}", file=sys.stderr)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A "did you mean" clause to end a message with, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


def _excerpt(line: str, span: Span) -> list[str]:
    start = span.column - 1
    end = span.end_column - 1 if span.end_line == span.line else len(line)
    before, marked, after = line[:start], line[start:end], line[end:]
    if len(line) > EXCERPT_COLUMNS:
        side = EXCERPT_COLUMNS // 4
        before = before if len(before) <= side else "..." + before[-side:]
        marked = marked if len(marked) <= 2 * side else f"{marked[:side]}...{marked[-side:]}"
        after = after if len(after) <= side else after[:side] + "..."
    before, marked, after = (_printable(part) for part in (before, marked, after))
    return [(before + marked + after).rstrip(), " " * _width(before) + "^" * max(1, _width(marked))]


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
