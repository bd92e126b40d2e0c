"""The files that a command will write. They are checked before a long run, not after it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from accy.support.diagnostics import Error, UsageError


def check_destinations(flags: Mapping[str, Path | None], sources: Iterable[Path]) -> None:
    taken = dict.fromkeys((source.resolve() for source in sources), "this run reads")
    for flag, path in flags.items():
        if path is None:
            continue
        if path.is_dir() or not path.parent.is_dir():
            raise Error(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
        if path.resolve() in taken:
            raise UsageError(f"{flag} would replace {path}, which {taken[path.resolve()]}")
        taken[path.resolve()] = f"{flag} writes"
