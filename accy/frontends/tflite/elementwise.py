"""Elementwise operators: arithmetic, activations, logic and conversions."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from accy.dialects import tiny
from accy.dialects.tiny import Relation, array_functions
from accy.dialects.tiny.array_builder import broadcast_shape
from accy.dialects.tiny.base import require
from accy.frontends.graphs import arithmetic
from accy.frontends.graphs.building import NodeBuilder, require_within_limits
from accy.frontends.graphs.tensors import BOOL, Tensor
from accy.frontends.tflite.flatbuffer import names_of
from accy.frontends.tflite.registry import computes, current, selects
from accy.support.dtypes import Array

# The bounds of the activations that clamp, as operators and as fused activations.
CLAMPS = {"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
FUSED_ACTIVATIONS = names_of(schema.ActivationFunctionType)
ARITHMETIC: dict[str, type[tiny.Elementwise]] = {"ADD": tiny.Add, "SUB": tiny.Sub, "MUL": tiny.Mul}
EXTREMA: dict[str, type[tiny.Elementwise]] = {
    "MAXIMUM": tiny.Maximum,
    "MINIMUM": tiny.Minimum,
    "LOGICAL_OR": tiny.Maximum,
    "LOGICAL_AND": tiny.Minimum,
}
UNARY: dict[str, type[tiny.Elementwise]] = {
    "LOGISTIC": tiny.Sigmoid,
    **{
        kind.__name__.upper(): kind
        for kind in (tiny.Neg, tiny.Abs, tiny.Exp, tiny.Log, tiny.Sqrt, tiny.Tanh, tiny.Round)
    },
}
RELATIONS = {
    "EQUAL": Relation.EQ,
    "NOT_EQUAL": Relation.NE,
    "LESS": Relation.LT,
    "LESS_EQUAL": Relation.LE,
    "GREATER": Relation.GT,
    "GREATER_EQUAL": Relation.GE,
}


def require_floats(*operands: Tensor | None) -> None:
    for each in filter(None, operands):
        require(each.is_float, f"takes floats or quantised tensors, not {each}")


def require_one_type(*operands: Tensor) -> None:
    for each in operands:
        require(each.dtype == operands[0].dtype, f"needs operands of one type, not {operands[0]} and {each}")


# ---- Activations ----


def activation_error(code: int) -> str | None:
    name = FUSED_ACTIVATIONS.get(code, code)
    return None if name in ("NONE", *CLAMPS) else f"has the fused activation {name}, which is not supported"


def activated(build: NodeBuilder, x: Tensor, fused_activation_function: int) -> Tensor:
    return _clamped(build, x, FUSED_ACTIVATIONS[fused_activation_function]) if fused_activation_function else x


def _clamped(build: NodeBuilder, x: Tensor, name: str) -> Tensor:
    low, high = CLAMPS[name]
    x = build.eltwise(tiny.Maximum, x, low) if low else array_functions.relu(build, x)
    return x if high is None else build.eltwise(tiny.Minimum, x, high)


@computes(*CLAMPS)
def clamp(build: NodeBuilder, x: Tensor) -> Tensor:
    return _clamped(build, x, build.node.op_type)


@computes("LEAKY_RELU")
def leaky_relu(build: NodeBuilder, x: Tensor, *, alpha: float = 0.0) -> Tensor:
    require_floats(x)
    return arithmetic.prelu(build, x, Tensor.of(alpha, x.dtype))


@computes("PRELU")
def prelu(build: NodeBuilder, x: Tensor, alpha: Tensor) -> Tensor:
    require_floats(x, alpha)
    return arithmetic.prelu(build, build.broadcast(x, broadcast_shape(x.shape, alpha.shape)), alpha)


computes("HARD_SWISH")(arithmetic.hard_swish)


@computes("ELU")
def elu(build: NodeBuilder, x: Tensor) -> Tensor:
    require_floats(x)
    is_negative = build.compare(x, Relation.LT, 0)
    return build.piecewise(is_negative, lambda negative: build.eltwise(tiny.Exp, negative) - 1, x, x)


@computes("GELU")
def gelu(build: NodeBuilder, x: Tensor, *, approximate: bool = False) -> Tensor:
    require_floats(x)
    record = tiny.GeluParams(tiny.Cubic.CUBE if approximate else None)
    return build.cast(build.op(tiny.Gelu, build.widened(x), record=record), x.dtype)


# ---- Arithmetic ----


@computes(*UNARY)
def unary(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.eltwise(UNARY[build.node.op_type], x)


computes("FLOOR")(arithmetic.floor)
computes("CEIL")(arithmetic.ceil)


@computes("RSQRT")
def reciprocal_root(build: NodeBuilder, x: Tensor) -> Tensor:
    return 1 / build.eltwise(tiny.Sqrt, x)


@computes("SQUARE")
def square(build: NodeBuilder, x: Tensor) -> Tensor:
    return x * x


@computes(*ARITHMETIC)
def binary(
    build: NodeBuilder, a: Tensor, b: Tensor, *, fused_activation_function: int = 0, pot_scale_int16: bool = True
) -> Tensor:
    """`pot_scale_int16` is for int16 alone, which is refused."""
    require_one_type(a, b)
    return activated(build, build.eltwise(ARITHMETIC[build.node.op_type], a, b), fused_activation_function)


@computes("DIV")
def divide(build: NodeBuilder, a: Tensor, b: Tensor, *, fused_activation_function: int = 0) -> Tensor:
    require_one_type(a, b)
    quotient = a / b if a.is_float else _of_sizes(build, a, b, lambda a, b: (a - np.fmod(a, b)) // b)
    return activated(build, quotient, fused_activation_function)


@computes("FLOOR_DIV")
def floor_divide(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    return arithmetic.floor(build, a / b) if a.is_float else _of_sizes(build, a, b, np.floor_divide)


@computes("FLOOR_MOD")
def floor_modulo(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    return _of_sizes(build, a, b, np.mod)


def _of_sizes(build: NodeBuilder, a: Tensor, b: Tensor, division: Callable[[Array, Array], Array]) -> Tensor:
    """A division of constants, as in the arithmetic on shapes that converters write."""
    require(a.is_constant and b.is_constant, f"divides {a.dtype} at run time, which is not supported")
    require(a.dtype != BOOL, "takes numbers, not bool")
    require_within_limits(broadcast_shape(a.shape, b.shape))
    dividend, divisor = build.known(a, "dividend"), build.known(b, "divisor")
    require(bool(divisor.all()), "divides by zero")
    with np.errstate(all="ignore"):
        return Tensor.of(division(dividend, divisor), a.dtype)


@computes("SQUARED_DIFFERENCE")
def squared_difference(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    return square(build, a - b)


@computes("ADD_N")
def add_all(build: NodeBuilder, first: Tensor, *others: Tensor) -> Tensor:
    require_one_type(first, *others)
    return reduce(partial(build.eltwise, tiny.Add), others, first)


@selects(*EXTREMA)
def extremum(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    return build.eltwise(EXTREMA[build.node.op_type], a, b)


# ---- Logic ----


@computes(*RELATIONS)
def comparison(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    return build.compare(a, RELATIONS[build.node.op_type], b)


@selects("LOGICAL_NOT")
def negation(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.compare(x, Relation.EQ, 0)


@selects("SELECT", "SELECT_V2")
def select(build: NodeBuilder, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    require_one_type(a, b)
    require(condition.dtype == BOOL, f"needs a bool condition, not {condition}")
    if build.node.op_type == "SELECT" and condition.rank == 1 <= a.rank:
        # The older operator takes a vector to choose along the first axis.
        condition = build.along_axis(condition, 0, a.rank)
    return build.where(condition, a, b)


# ---- Conversions ----


@computes("QUANTIZE", "DEQUANTIZE")
def conversion(build: NodeBuilder, x: Tensor) -> Tensor:
    """The same numbers, in the result's type and with its quantisation parameters."""
    require_floats(x)
    declared = current(build).output_types[0]
    return build.widened(x) if declared.quantisation else build.cast(x, declared.dtype)


@selects("CAST")
def cast(build: NodeBuilder, x: Tensor, *, in_data_type: int = 0, out_data_type: int = 0) -> Tensor:
    """As in LiteRT, the tensors' types decide, and not the options."""
    return build.cast(x, current(build).output_types[0].dtype)
