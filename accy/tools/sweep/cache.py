"""A disk cache of the points' results, so that a later sweep need not compute them again.

Each result is a file named by a hash of all that it depends on, and written atomically. A kill therefore leaves no
partial file, and two sweeps can only write the same contents. A file that fails its checksum is computed again.
"""

import hashlib
import json
from contextlib import suppress
from typing import TypedDict

import numpy as np

from accy.support.diagnostics import Error, note
from accy.support.files import atomic_write, cache_folder, is_intact, record_checksum
from accy.support.jobs import source_digest


class PointResult(TypedDict, total=False):
    """An estimate's cycle bounds and utilisation, the compiler's reason to refuse, or a confirmed run's cycles."""

    cycles: list[int]
    utilization: float
    reason: str
    measured_cycles: int


class ResultCache:
    def __init__(self, workload: str) -> None:
        self._folder = cache_folder("sweeps") / _hashed([workload, source_digest(), np.__version__])
        self._is_writable = True

    def get(self, key: object) -> PointResult | None:
        # The cache folder can be deleted at any time.
        with suppress(OSError):
            if is_intact(path := self._folder / _hashed(key)):
                result: PointResult = json.loads(path.read_bytes())
                return result
        return None

    def put(self, key: object, result: PointResult) -> None:
        if not self._is_writable:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path := self._folder / _hashed(key)) as stream:
                stream.write(json.dumps(result).encode())
            record_checksum(path)
        except (OSError, Error):
            self._is_writable = False
            note(f"cannot write in {self._folder.parent}, so this sweep cannot resume; ACCY_CACHE sets another folder")


def _hashed(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
