"""Keeps Python's cycle collector out of the way of the compiler."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pauses garbage collection, whose rescans of the IR's many long-lived objects take a third of compile time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def gc_resumed() -> Iterator[None]:
    """Collects garbage again inside `gc_paused`, for a loop whose memory would otherwise grow with its length."""
    was_enabled = gc.isenabled()
    gc.enable()
    try:
        yield
    finally:
        if not was_enabled:
            gc.disable()
