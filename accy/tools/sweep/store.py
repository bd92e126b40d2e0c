"""Answers that outlast a sweep, so that the next one need not work them out again.

Each is a file that is named by a hash of all that it depends on, and renamed into place. So a kill leaves no half
of one, and two sweeps can only write the same thing. One that does not match its checksum is worked out again.
"""

import hashlib
import json
from contextlib import suppress

import numpy as np

from accy.backends.base import Report
from accy.support.diagnostics import Error, note
from accy.support.files import atomic_write, cache_folder, is_intact, record_checksum
from accy.tools.jobs import source_digest


class Store:
    def __init__(self, subject: str) -> None:
        self._folder = cache_folder("sweeps") / _hashed([subject, source_digest(), np.__version__])
        self._is_writable = True

    def get(self, question: object) -> Report | None:
        # The cache folder can be deleted at any time.
        with suppress(OSError):
            if is_intact(path := self._folder / _hashed(question)):
                answer: Report = json.loads(path.read_bytes())
                return answer
        return None

    def put(self, question: object, answer: Report) -> None:
        if not self._is_writable:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(path := self._folder / _hashed(question)) as stream:
                stream.write(json.dumps(answer).encode())
            record_checksum(path)
        except (OSError, Error):
            self._is_writable = False
            note(f"cannot write in {self._folder.parent}, so this sweep cannot resume; ACCY_CACHE sets another folder")


def _hashed(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
