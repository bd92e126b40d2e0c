"""Matrix products as a catalogue of operators: describe the tensors, list the kernels that suit them, run one."""

from accy.ops.arguments import GemmArguments
from accy.ops.catalogue import get_operators
from accy.ops.metadata import OperatorDesign, OperatorMetadata
from accy.ops.operators import CompiledOperator, Operator, Status
from accy.ops.problems import ArgumentError
from accy.ops.tensors import PackedI4

__all__ = [
    "ArgumentError", "CompiledOperator", "GemmArguments", "Operator", "OperatorDesign", "OperatorMetadata", "PackedI4",
    "Status", "get_operators",
]  # fmt: skip
