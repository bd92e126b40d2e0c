"""The cache folder, checksums of cached files, and atomic file writes."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

from accy.support.diagnostics import Error


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("ACCY_CACHE") or platformdirs.user_cache_dir("accy")) / name


def record_checksum(path: Path) -> None:
    """Mark a cached file as complete, with its SHA-256 in a file beside it."""
    with atomic_write(_checksum_file(path)) as stream:
        stream.write(_checksum(path))


def is_intact(path: Path) -> bool:
    """Whether a cached file still has the contents that `record_checksum` saw. If not, it must be made again."""
    try:
        return _checksum_file(path).read_bytes() == _checksum(path)
    except OSError:
        return False


def _checksum_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _checksum(path: Path) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().encode()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        yield stream


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """A temporary file to write, which is renamed to `path` unless an exception is raised."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device cannot be renamed over, and has no contents to lose.
            yield path
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".accy-{secrets.token_hex(8)}")
        try:
            temporary.touch(exist_ok=False)
            yield temporary
            if target.exists():
                shutil.copymode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
