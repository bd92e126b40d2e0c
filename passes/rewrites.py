"""Counts how often each rewrite fires, so that the fuzzer can show which ones it has tried."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar

_counts: ContextVar[Counter[str] | None] = ContextVar("rewrite counts", default=None)


class Rewrites:
    """A pass declares its rewrites as `fired = Rewrites(name, ...)`, and calls `fired(rewrite)` at each."""

    declared: ClassVar[dict[str, None]] = {}

    def __init__(self, pass_name: str, *rewrites: str) -> None:
        self._labels = {rewrite: f"{pass_name}: {rewrite}" for rewrite in rewrites}
        self.declared.update(dict.fromkeys(self._labels.values()))

    def __call__(self, rewrite: str, times: int = 1) -> None:
        label = self._labels[rewrite]
        if (counts := _counts.get()) is not None:
            counts[label] += times


@contextmanager
def counting_rewrites() -> Iterator[Counter[str]]:
    """Counts the rewrites that fire inside the block. Those in a nested block count only there."""
    token = _counts.set(counts := Counter[str]())
    try:
        yield counts
    finally:
        _counts.reset(token)
