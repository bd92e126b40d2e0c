"""Progress of long work, on stderr. Work that ends quickly shows nothing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

QUIET_SECONDS = 1.0
LOG_SECONDS = 10.0

_silent = False
# Whether some progress is on show, which hides that of the steps inside it.
_is_shown = ContextVar("is_shown", default=False)


def silence() -> None:
    """Turns progress off in a worker process, whose parent shows the progress of the whole job."""
    global _silent
    _silent = True


@contextmanager
def progress(title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call now and then with the amount done: a bar on a terminal, lines in a log."""
    started = time.monotonic()
    due = started + QUIET_SECONDS
    show: Callable[[int], None] | None = None

    def log(done: int) -> None:
        nonlocal due
        due = time.monotonic() + LOG_SECONDS
        share = f"{min(100, 100 * done // total)}%, " if total else ""
        print(f"{title}: {share}{time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)

    def update(done: int) -> None:
        nonlocal show
        if time.monotonic() < due or _silent or not sys.stderr:
            return
        if not show and not _is_shown.get():
            stack.callback(_is_shown.reset, _is_shown.set(True))
            show = stack.enter_context(_bar(title, total)) if sys.stderr.isatty() else log
        if show:
            show(done)

    with ExitStack() as stack:
        yield update


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    # Imported here because it takes longer than most runs do.
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = (*Progress.get_default_columns(), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)
