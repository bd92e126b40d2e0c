"""Matrix products as a catalogue of operators: describe the tensors, list the kernels that suit them, run one."""

from accy.runtime.ops.arguments import GemmArguments
from accy.runtime.ops.catalogue import get_operators
from accy.runtime.ops.metadata import OperatorDesign, OperatorMetadata
from accy.runtime.ops.operators import CompiledOperator, Operator, Status
from accy.runtime.ops.problems import ArgumentError
from accy.runtime.ops.tensors import PackedI4

__all__ = [
    "ArgumentError", "CompiledOperator", "GemmArguments", "Operator", "OperatorDesign", "OperatorMetadata", "PackedI4",
    "Status", "get_operators",
]  # fmt: skip
