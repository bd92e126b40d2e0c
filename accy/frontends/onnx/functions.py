"""Trigonometric functions, Log1p and Expm1."""

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import expm1, log1p
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import F64, Tensor
from accy.frontends.onnx.registry import handles


@handles("Sin", "Cos", "Tan")
def trigonometric(build: NodeBuilder, x: Tensor) -> Tensor:
    require(x.is_float, f"takes floats, not {x}")
    name = build.node.op_type
    if x.array is not None:
        with np.errstate(all="ignore"):
            return build.cast(Tensor.of(getattr(np, name.lower())(x.array.astype(F64))), x.dtype)
    wide = build.widened(x)
    result = build.op(tiny.Cos if name == "Cos" else tiny.Sin, wide)
    return build.cast(result / build.op(tiny.Cos, wide) if name == "Tan" else result, x.dtype)


@handles("Log1p", "Expm1")
def near_zero(build: NodeBuilder, x: Tensor) -> Tensor:
    function = log1p if build.node.op_type == "Log1p" else expm1
    return build.cast(function(build, build.widened(x)), x.dtype)
