"""The layers that the quantiser works on, their names, and the precision that the user has chosen for each."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from fnmatch import fnmatchcase

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of, statement_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.passes.dead_code import erase_dead
from accy.passes.layouts import root_of
from accy.passes.quantisation.utils.folding import Constant, FoldingBuilder
from accy.support.diagnostics import Error, suggestion
from accy.support.dtypes import DType, compact

# A smaller table saves few bytes, and often holds exact values, such as a rotary embedding's sines.
LEAST_TABLE_ELEMENTS, LEAST_TABLE_ROW = 1 << 14, 16


class Precision(Enum):
    INT8 = auto()
    # Activations of up to 17 bits, with int8 weights.
    WIDE = auto()
    FLOAT = auto()


@dataclass(frozen=True)
class Choices:
    """Layer names, or shell-style patterns for them."""

    wide: Sequence[str] = ()
    keep_float: Sequence[str] = ()

    @staticmethod
    def of(wide: str | Sequence[str], keep_float: str | Sequence[str]) -> "Choices":
        lists = [(each,) if isinstance(each, str) else each for each in (wide, keep_float)]
        if not all(isinstance(each, Collection) and all(isinstance(name, str) for name in each) for each in lists):
            raise Error("wide and keep_float each take a layer's name, or a list of names")
        return Choices(*map(tuple, lists))

    def precision(self, op: Operation) -> Precision:
        for patterns, precision in ((self.keep_float, Precision.FLOAT), (self.wide, Precision.WIDE)):
            if any(_matches(layer_name(op), pattern) for pattern in patterns):
                return precision
        return Precision.INT8

    def check(self, layers: Sequence[Operation]) -> None:
        names = list(dict.fromkeys(map(layer_name, layers)))
        for pattern in (*self.wide, *self.keep_float):
            if not any(_matches(name, pattern) for name in names):
                listed = ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)
                raise Error(
                    f"the program has no layer '{pattern}' to quantise{suggestion(pattern, names)}",
                    notes=[f"its layers: {listed or 'none'}"],
                )


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)


def layer_name(op: Operation) -> str:
    """The name of the node, module or statement that `op` comes from, or else its kind and line."""
    span = span_of(op)
    return statement_of(op) or op.name.removeprefix("tiny.") + (f":{span.line}" if span else "")


def refusal(op: Operation, problem: str, *advice: str) -> Error:
    keep = f"keep_float=['{layer_name(op)}'], or --keep-float, leaves the layer as it is"
    return Error(f"cannot quantise '{layer_name(op)}': {problem}", span_of(op), [*advice, keep])


def is_removable(op: Operation) -> bool:
    """Whether `op` may be erased once nothing reads it. An unused input stays a part of the program's signature."""
    return isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.Input)


def replace_value(old: SSAValue, new: Value) -> None:
    old.replace_all_uses_with(new.ssa)
    assert isinstance(old.owner, Operation)
    erase_dead([old.owner], is_removable)


def float_products(module: ModuleOp) -> list[tiny.Product]:
    """The model's own float matmuls and convolutions, without those that stand for a scatter or an average pool."""
    return [op for op in module.ops if isinstance(op, tiny.Product) and op.spec.dtype.is_float and op.macs]


def embeddings(module: ModuleOp) -> list[tiny.Gather]:
    """The gathers of rows from a large constant matrix of floats."""
    return [op for op in module.ops if isinstance(op, tiny.Gather) and _is_embedding(op)]


def _is_embedding(op: tiny.Gather) -> bool:
    table = spec_of(op.input)
    is_matrix = table.dtype.is_float and len(table.shape) == 2 and op.record.axis == 0
    is_large = is_matrix and table.elements >= LEAST_TABLE_ELEMENTS and table.shape[1] >= LEAST_TABLE_ROW
    source = root_of(op.input, tiny.Transpose | tiny.Convert).owner
    return is_large and isinstance(source, tiny.Constant) and bool(np.isfinite(source.array).all())


def constant_of(value: SSAValue, ranges: Ranges, build: FoldingBuilder) -> Constant | None:
    """A float value that depends on no input, as f32."""
    elements = ranges[value].elements
    return None if elements is None else build.constant(elements, DType.F32)


def require_finite_weights(op: tiny.Product, ranges: Ranges) -> None:
    for operand in op.operands:
        if (elements := ranges[operand].elements) is not None and not np.isfinite(compact(elements)).all():
            raise refusal(op, "its weights hold a NaN or an infinity")
