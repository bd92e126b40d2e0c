"""Keeps a forked process away from a GPU driver that its parent has initialised.

`fork` copies a driver's state but not its threads or its hold on the device, so a call in the child can block for ever.
"""

import os
import weakref
from collections.abc import Callable

from accy.support.diagnostics import Error


class ForkGuard:
    """Remembers which process initialised one API's driver."""

    def __init__(self, api: str) -> None:
        self.api = api
        self.owner: int | None = None

    @property
    def is_inherited(self) -> bool:
        """True if the driver was initialised by a process from which this one was forked."""
        return self.owner not in (None, os.getpid())

    def claim(self) -> None:
        """Make this process the driver's owner, or raise an `Error` if it inherited the driver.

        Call this before using the driver, and before taking a lock that a thread of the parent may have held.
        """
        if self.is_inherited:
            raise Error(
                f"{self.api} cannot be used in a process that was forked after its parent had used it; "
                "start workers with the 'spawn' method",
                notes=['for example, multiprocessing.get_context("spawn").Pool()'],
            )
        self.owner = os.getpid()

    def finalize(self, holder: object, release: Callable[[], object]) -> None:
        """`weakref.finalize` for the driver's resources, which a forked process leaves to its parent."""
        weakref.finalize(holder, lambda: self.is_inherited or release())
