"""`Fault`: an error in an emulated kernel, raised before its location in the PTX is known."""

import numpy as np

from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array


class Fault(Exception):
    """A kernel's error. `lane` is the offending lane's index among the active ones."""

    def __init__(self, kind: str, reason: str, lane: int = 0) -> None:
        self.kind, self.reason, self.lane = kind, reason, lane

    def at(self, location: str) -> CheckError:
        return CheckError(f"{self.kind}: {self.reason}\n  in {location}")


def forbid(violations: Array, kind: str, reason: str) -> None:
    """Raises a fault if `violations`, which has a row for each active lane, has a nonzero element."""
    if np.count_nonzero(violations):
        raise Fault(kind, reason, int(np.nonzero(violations)[0][0]))


def check_aligned(addresses: Array, size: int) -> None:
    if size > 1 and np.bitwise_or.reduce(addresses) % size:
        forbid(addresses % size, "misaligned", f"the address is no multiple of {size}")
