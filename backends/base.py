"""What the rest of accy needs from a target."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.support.dtypes import Array, Port

# A target's own fields of `accy-run --json`.
Report = dict[str, Any]


@dataclass(frozen=True)
class Result:
    outputs: dict[str, Array]
    report: Report = field(default_factory=dict)


class Executable(Protocol):
    device: str
    inputs: list[Port]
    outputs: list[Port]

    def run(self, inputs: Mapping[str, Array]) -> Result:
        """`inputs` already have their ports' types and ranges."""

    def estimate(self) -> Report: ...

    def assembly_text(self) -> str: ...

    def binary(self) -> bytes: ...


class Backend(Protocol):
    def pipeline(self, module: ModuleOp, level: int, hw: Mapping[str, int]) -> list[ModulePass]:
        """The passes that take `module` the rest of the way. Those it has been through leave it unchanged."""

    def executable(self, module: ModuleOp) -> Executable: ...
