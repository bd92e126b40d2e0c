"""The `ref` target: NumPy evaluates the program as written. Every other target must give its answer,
or for floats one within the bounds that the language allows.
"""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.backends.base import Report, Result
from accy.dialects.locations import span_of
from accy.dialects.tiny.interpreter import evaluate, inputs_of, outputs_of
from accy.dialects.tiny.tolerance import enclosures
from accy.passes.tiny.check_ranges import CheckRanges
from accy.passes.tiny.expand_calls import ExpandCalls
from accy.support.comparison import Enclosure
from accy.support.diagnostics import Error, UsageError
from accy.support.dtypes import Array


def pipeline(module: ModuleOp, level: int, hw: Mapping[str, int]) -> list[ModulePass]:
    return [ExpandCalls(keep_numpy=True), CheckRanges()]


def executable(module: ModuleOp) -> "Reference":
    for op in module.ops:
        if op.dialect_name() != "tiny":
            raise Error(
                f"{op.name} cannot run on ref, which takes the source or `tiny` IR",
                span_of(op),
                ["lowered IR runs only on the target that it is lowered for, and cannot be given to --check"],
            )
    return Reference(module)


class Reference:
    device = "NumPy on the host"

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.inputs, self.outputs = inputs_of(module), outputs_of(module)

    def run(self, inputs: Mapping[str, Array]) -> Result:
        return Result(evaluate(self.module, inputs))

    def enclosures(self, inputs: Mapping[str, Array]) -> dict[str, Enclosure]:
        """What another target may give."""
        return enclosures(self.module, inputs)

    def estimate(self) -> Report:
        raise UsageError("ref has no cycles to estimate; use --target tpu or gpu")

    def assembly_text(self) -> str:
        raise UsageError("ref has no machine code; use --target tpu or gpu")

    def binary(self) -> bytes:
        return self.assembly_text().encode()
