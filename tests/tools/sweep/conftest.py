from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from accy.tools.cli import sweep as command
from accy.tools.sweep import cache


class InProcess:
    """Workers that start at once, see what a test has patched, and list what they were asked."""

    def __init__(self):
        self.asked = []

    def map(self, function, items):
        for item in items:
            self.asked.append(item)
            yield function(item)


@pytest.fixture
def pool(here, monkeypatch):
    """No point is kept from elsewhere, but the Verilator models are."""
    monkeypatch.setattr(cache, "cache_folder", lambda name: here / "cache" / name)
    workers = InProcess()
    monkeypatch.setattr(command, "workers", contextmanager(lambda *_: (yield workers)))
    return workers


@pytest.fixture
def sweep(pool):
    def run(words):
        pool.asked.clear()
        return CliRunner().invoke(command.app, words.split(), catch_exceptions=False)

    return run
