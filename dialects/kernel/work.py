"""A kernel's name, source line, kind and multiply-adds, which every stage passes on, and the type of its code."""

from dataclasses import dataclass

from xdsl.ir import Operation, OpResult, ParametrizedAttribute, TypeAttribute
from xdsl.irdl import irdl_attr_definition

from accy.dialects.locations import Label
from accy.dialects.tiny.base import require
from accy.support.dtypes import Shape

# The schedules of a kernel that no pass has tuned, each with its largest block.
BASELINES: dict[str, Shape] = {"flat": (64, 1, 1), "matrix": (16, 16, 1)}


@irdl_attr_definition
class CodeType(ParametrizedAttribute, TypeAttribute):
    """A kernel's code and launch dimensions, as a value that a relaunch takes for its first operand."""

    name = "kernel.code"


CODE = CodeType()


def code_owner(kernel: Operation) -> Operation:
    """The operation that has a kernel's code in its body: the kernel itself, unless it is a relaunch."""
    code = kernel.operands[0] if kernel.operands else None
    return code.op if isinstance(code, OpResult) and code.type == CODE else kernel


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a kernel is launched: by which schedule, in blocks of what shape, and with how many buffers."""

    schedule: str = ""
    grid: Shape = (1, 1, 1)
    block: Shape
    arguments: int = 0


class WorkFields(Label):
    macs: int
    mac_bytes: int
    kind: str


@dataclass(frozen=True, kw_only=True)
class Work:
    name: str = "kernel"
    line: int = 0
    # Useful multiply-adds, and the size of their wider operand.
    macs: int = 0
    mac_bytes: int = 1
    # What the kernel does, for reports: "conv", "softmax" and so on.
    kind: str = "kernel"

    @property
    def work(self) -> WorkFields:
        return {"name": self.name, "line": self.line, "macs": self.macs, "mac_bytes": self.mac_bytes, "kind": self.kind}

    def check(self) -> None:
        require(self.macs >= 0 and self.mac_bytes in (1, 4), "counts multiply-adds of 1 or 4 bytes")
