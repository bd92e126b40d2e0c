"""A kernel's name, source line and multiply-adds, which every stage passes on for the reports."""

from dataclasses import dataclass
from typing import TypedDict

from accy.dialects.tiny.base import require
from accy.support.dtypes import Shape

# The schedules of a kernel that no pass has tuned, each with its largest block.
BASELINES: dict[str, Shape] = {"flat": (64, 1, 1), "matrix": (16, 16, 1)}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a kernel is launched: by which schedule, in blocks of what shape, and with how many buffers."""

    schedule: str = ""
    grid: Shape = (1, 1, 1)
    block: Shape
    arguments: int = 0


class WorkFields(TypedDict):
    name: str
    line: int
    macs: int
    mac_bytes: int


@dataclass(frozen=True, kw_only=True)
class Work:
    name: str = "kernel"
    line: int = 0
    # Useful multiply-adds, and the size of their wider operand.
    macs: int = 0
    mac_bytes: int = 1

    @property
    def work(self) -> WorkFields:
        return {"name": self.name, "line": self.line, "macs": self.macs, "mac_bytes": self.mac_bytes}

    def check(self) -> None:
        require(self.macs >= 0 and self.mac_bytes in (1, 4), "counts multiply-adds of 1 or 4 bytes")
