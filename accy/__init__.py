"""accy compiles tensor programs to its own systolic and SIMT cores, which run as RTL, and to Vulkan and CUDA."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from accy.backends.base import Backend
from accy.driver import find_backend as backend
from accy.programs import Program, load, program
from accy.quantise import pack_i4, quantize_i4, unpack_i4
from accy.report.exploration import Exploration, explore
from accy.stages.artifact import Artifact, Compiled
from accy.stages.prepared import Prepared
from accy.stages.recording import RecordingBackend
from accy.stages.summaries import KernelIndexError, KernelSummary, UnknownWorkItemError
from accy.support.diagnostics import Error
from accy.support.dtypes import DType
from accy.support.dtypes import TensorSpec as Type
from accy.tracing.calls import custom_call, register
from accy.tracing.functions import (
    abs,
    argmax,
    broadcast_to,
    cast,
    clip,
    concat,
    constant,
    conv1d,
    conv2d,
    erf,
    exp,
    full,
    gather,
    log,
    max,
    maximum,
    maxpool2d,
    mean,
    minimum,
    pad,
    relu,
    requant,
    requant_add,
    reshape,
    round,
    sigmoid,
    softmax,
    sqrt,
    stop_gradient,
    sum,
    tanh,
    transpose,
    where,
    wrap,
    zeros,
)  # fmt: skip
from accy.tracing.operations import Operation
from accy.tracing.semantics import Analysis, Layer, Lowering, Semantics
from accy.tracing.tensor import Tensor

i4, i8, u8, i32, bool = DType.I4, DType.I8, DType.U8, DType.I32, DType.BOOL
f32, f16, bf16 = DType.F32, DType.F16, DType.BF16

__all__ = [
    "Analysis", "Artifact", "Backend", "Compiled", "Error", "Exploration", "KernelIndexError", "KernelSummary", "Layer",
    "Lowering", "Operation", "Prepared", "Program", "RecordingBackend", "Semantics", "Tensor", "Type",
    "UnknownWorkItemError", "abs", "argmax", "backend", "bf16", "bool", "broadcast_to", "cast", "clip", "concat",
    "constant", "conv1d", "conv2d", "custom_call", "erf", "exp", "explore", "f16", "f32", "full", "gather", "i4", "i8",
    "i32", "load", "log", "max", "maximum", "maxpool2d", "mean", "minimum", "pack_i4", "pad", "program", "quantize_i4",
    "register", "relu", "requant", "requant_add", "reshape", "round", "sigmoid", "softmax", "sqrt", "stop_gradient",
    "sum", "tanh", "transpose", "u8", "unpack_i4", "where", "wrap", "zeros",
]  # fmt: skip

if TYPE_CHECKING:
    from accy import ops as ops
else:

    def __getattr__(name: str) -> ModuleType:
        """`accy.ops` imports the GPUs' back ends, so it waits until it is asked for."""
        if name != "ops":
            raise AttributeError(f"module 'accy' has no attribute '{name}'")
        return import_module("accy.ops")
