"""What goes wrong in a kernel, before it is known where."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from accy.support.diagnostics import CheckError


class Fault(Exception):
    """`culprit` counts among the lanes that execute the instruction."""

    def __init__(self, kind: str, reason: str, culprit: int = 0) -> None:
        self.kind, self.reason, self.culprit = kind, reason, culprit

    def at(self, place: str) -> CheckError:
        return CheckError(f"{self.kind}: {self.reason}\n  in {place}")


def forbid(guilty: NDArray[Any], kind: str, reason: str) -> None:
    """`guilty` has a row for each lane that executes the instruction."""
    if np.count_nonzero(guilty):
        raise Fault(kind, reason, int(np.nonzero(guilty)[0][0]))


def check_aligned(addresses: NDArray[Any], size: int) -> None:
    if size > 1 and np.bitwise_or.reduce(addresses) % size:
        forbid(addresses % size, "misaligned", f"the address is no multiple of {size}")
