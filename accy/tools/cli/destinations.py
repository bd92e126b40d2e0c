"""The files that a command will write. They are checked before a long run, not after it."""

import os
import stat
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from accy.support.diagnostics import Error, UsageError

# A regular file's device and inode, which all its names and descriptors share; for anything else, its real path.
Identity = tuple[int, int] | str


def check_destinations(flags: Mapping[str, Path | None], sources: Iterable[Path | TextIO]) -> None:
    """Refuse a destination that cannot be written, that is one of `sources`, or that two flags name."""
    taken: dict[Identity, str] = {inode: "this run reads" for source in sources if (inode := _inode(source))}
    if _inode(sys.stdout) in taken:
        raise UsageError("standard output is redirected to a file that this run reads")
    for flag, path in flags.items():
        if path is None:
            continue
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
        if (identity := _inode(path) or os.path.realpath(path)) in taken:
            raise UsageError(f"{flag} would replace {path}, which {taken[identity]}")
        taken[identity] = f"{flag} writes"


def _inode(file: Path | TextIO) -> tuple[int, int] | None:
    """The device and inode of a regular file. A pipe, a terminal or a missing file has no contents to lose."""
    with suppress(OSError):
        status = file.stat() if isinstance(file, Path) else os.fstat(file.fileno())
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
