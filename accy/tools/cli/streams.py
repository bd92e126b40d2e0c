"""A command's standard streams, any of which may be closed, full, or a pipe that nothing reads."""

import io
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, TextIO

from accy.support.diagnostics import Error

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Results(io.FileIO):
    """Standard output. After a failed or interrupted write, later ones are dropped, such as Python's flush at exit."""

    has_failed = False

    def write(self, data: "ReadableBuffer", /) -> int:
        if self.has_failed:
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except KeyboardInterrupt:
            self.has_failed = True
            raise
        except OSError as error:
            self.has_failed = True
            if isinstance(error, BrokenPipeError):
                raise
            raise Error(f"cannot write standard output: {error.strerror}") from None


class _Messages(io.FileIO):
    """Standard error. A message that cannot be written changes neither the results nor the exit status."""

    def write(self, data: "ReadableBuffer", /) -> int:
        with suppress(OSError):
            return super().write(data)
        return memoryview(data).nbytes


def guard_standard_streams() -> None:
    """Replace the streams that Python opened for the process. A caller's own redirections stay."""
    # Python gives None for a closed descriptor, and the next file to be opened would take its number. The null
    # device holds the number instead, opened the wrong way round so that using the stream still fails with EBADF.
    if sys.stdin is None:
        sys.stdin = os.fdopen(_null_device(os.O_WRONLY))
    if sys.stdout is sys.__stdout__:
        sys.stdout = _reopened(sys.stdout, _Results, os.O_RDONLY)
    if sys.stderr is sys.__stderr__:
        sys.stderr = _reopened(sys.stderr, _Messages, os.O_WRONLY)


def _reopened(stream: TextIO | None, kind: type[io.FileIO], flags_if_closed: int) -> TextIO:
    raw = kind(stream.fileno() if stream else _null_device(flags_if_closed), "w", closefd=False)
    encoding = stream.encoding if stream else "utf-8"
    # A buffer repeats a write that Ctrl-C interrupted just as it returned, so messages have none.
    binary = raw if kind is _Messages else io.BufferedWriter(raw)
    return io.TextIOWrapper(binary, encoding, "backslashreplace", line_buffering=True)


def _null_device(flags: int) -> int:
    """The null device on the lowest free descriptor, which worker processes inherit."""
    descriptor = os.open(os.devnull, flags)
    os.set_inheritable(descriptor, True)
    return descriptor
