"""Keeps the most recent compilations of `Program.run`, so that a loop of runs compiles and loads once.

The limits are on all programs together, since they share the devices. A program's entries go when the program does.
"""

import os
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from weakref import WeakKeyDictionary

from accy.backends.base import Backend, Options
from accy.dialects.tiny import custom
from accy.runtime.driver import is_built_in
from accy.runtime.stages.artifact import Compiled

MAX_ENTRIES = 16
MAX_BYTES = 512 << 20


def compilation_key(backend: Backend, options: Options) -> Hashable | None:
    """All that a compilation depends on besides the program. None for a user's backend, whose state is unknown."""
    if not is_built_in(backend):
        return None
    # repr tells 1 from True and from 1.0, which a target may refuse. Each `register` makes new rule objects.
    return backend.name, repr((vars(backend), options.opt, options.hw, options.schedule)), *custom.RULES.values()


@dataclass
class _Entry:
    compiled: Compiled
    # The bytes of device memory, or of constants if those are more.
    size: int
    last_use: int


class RunCache:
    """A least-recently-used cache. A compilation that is too large for it is kept, but loaded anew for each run."""

    def __init__(self) -> None:
        self._clock = count()
        self.clear()

    def clear(self) -> None:
        self._lock = threading.Lock()
        self._entries = WeakKeyDictionary[object, dict[Hashable, _Entry]]()

    def get(self, program: object, key: Hashable) -> Compiled | None:
        if not (entry := self._entries.get(program, {}).get(key)):
            return None
        entry.last_use = next(self._clock)
        return self._runnable(entry)

    def put(self, program: object, key: Hashable, compiled: Compiled) -> Compiled:
        """`compiled` is not loaded yet, so what it evicts has left the device by the time that it is."""
        image = compiled.artifact.image
        size = max(image.details.get("memory_bytes", 0), sum(len(data) for _, data in image.constants))
        with self._lock:
            self._entries.setdefault(program, {})[key] = entry = _Entry(compiled, size, next(self._clock))
            held = [(each, table, its_key) for table in self._entries.values() for its_key, each in table.items()]
            total = 0
            for rank, (each, table, its_key) in enumerate(sorted(held, key=lambda item: -item[0].last_use)):
                total += each.size
                if each is not entry and (rank >= MAX_ENTRIES or total > MAX_BYTES):
                    del table[its_key]
        return self._runnable(entry)

    def _runnable(self, entry: _Entry) -> Compiled:
        return entry.compiled if entry.size <= MAX_BYTES else Compiled(entry.compiled.artifact, entry.compiled.backend)


RUN_CACHE = RunCache()
# A child cannot use its parent's devices, and may have inherited a lock that another thread held.
os.register_at_fork(after_in_child=RUN_CACHE.clear)
