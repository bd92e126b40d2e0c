"""`custom_call`: an operation whose meaning comes from rules that users register under its target and version."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from accy.dialects.locations import span_of
from accy.dialects.tiny.base import Known, TinyOp, require
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec


@dataclass(frozen=True)
class Callee:
    target: str
    version: int = 1

    def __str__(self) -> str:
        return f"custom_call '{self.target}' (version {self.version})"


# The rules, by callee and rule name. `numpy` takes the operation and arrays. `expand`, `jvp`, `transpose` and `batch`
# take a builder, the operation, and what the transforms' own rules take.
RULES: dict[tuple[Callee, str], Callable[..., Any]] = {}


class CustomCall(TinyOp[Callee]):
    name = "tiny.custom_call"
    record_type = Callee
    operand_count = None

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Callee, dtype: DType, shape: Shape) -> TensorSpec:
        require(bool(operands), "needs at least one operand")
        return TensorSpec(dtype, shape)

    def has_rule(self, name: str) -> bool:
        return (self.record, name) in RULES

    def rule(self, name: str, needed_by: str) -> Callable[..., Any]:
        if not self.has_rule(name):
            how = f"accy.register({self.record.target!r}, version={self.record.version}, {name}=...)"
            raise Error(
                f"{self.record} has no {name} rule, which {needed_by} needs", span_of(self), [f"give one with {how}"]
            )
        return RULES[self.record, name]

    def evaluate(self, *operands: Array) -> Array:
        result: Array = self.rule("numpy", "ref")(self, operands)
        return result

    def bounds(self, *operands: Known) -> Interval:
        return self.spec.dtype.range
