"""Where accy keeps files, and writing one so that it is replaced whole or left as it was."""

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


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    with drafted(path) as draft, draft.open("wb") as stream:
        yield stream


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A file to write, which becomes `path` if all goes well."""
    try:
        if path.exists() and not path.is_file():
            # A pipe or a device cannot be renamed over, and has no contents to lose.
            yield path
            return
        target = path.resolve()
        draft = target.with_name(f".accy-{secrets.token_hex(8)}")
        try:
            draft.touch(exist_ok=False)
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
