"""accy compiles tensor programs to its own systolic and SIMT cores, which run as RTL, and to Vulkan and CUDA."""

import importlib
import types
import typing

from accy.backends.base import Backend as Backend
from accy.frontends.builder.functions import *  # noqa: F403
from accy.frontends.builder.tensor import Tensor as Tensor
from accy.frontends.tracing.calls import custom_call as custom_call
from accy.frontends.tracing.calls import register as register
from accy.frontends.tracing.operations import Operation as Operation
from accy.runtime import driver
from accy.runtime.checking.verdict import NotPassedError as NotPassedError
from accy.runtime.checking.verdict import Verdict as Verdict
from accy.runtime.programs import Program as Program
from accy.runtime.programs import from_torch as from_torch
from accy.runtime.programs import load as load
from accy.runtime.programs import program as program
from accy.runtime.quantise import pack_i4 as pack_i4
from accy.runtime.quantise import quantize_i4 as quantize_i4
from accy.runtime.quantise import unpack_i4 as unpack_i4
from accy.runtime.semantics import Analysis as Analysis
from accy.runtime.semantics import Layer as Layer
from accy.runtime.semantics import Lowering as Lowering
from accy.runtime.semantics import Semantics as Semantics
from accy.runtime.stages.artifact import Artifact as Artifact
from accy.runtime.stages.artifact import Compiled as Compiled
from accy.runtime.stages.prepared import Prepared as Prepared
from accy.runtime.stages.recording import RecordingBackend as RecordingBackend
from accy.runtime.stages.summaries import KernelIndexError as KernelIndexError
from accy.runtime.stages.summaries import KernelSummary as KernelSummary
from accy.runtime.stages.summaries import UnknownWorkItemError as UnknownWorkItemError
from accy.support import dtypes
from accy.support.diagnostics import Error as Error
from accy.support.dtypes import DType as DType
from accy.tools.report.exploration import Exploration as Exploration
from accy.tools.report.exploration import explore as explore

backend = driver.find_backend
Type = dtypes.TensorSpec
i4, i8, u8, i32, bool = DType.I4, DType.I8, DType.U8, DType.I32, DType.BOOL
f32, f16, bf16 = DType.F32, DType.F16, DType.BF16

if typing.TYPE_CHECKING:
    from accy import ops as ops
else:
    __all__ = [name for name, each in globals().items() if name[0] != "_" and not isinstance(each, types.ModuleType)]

    def __getattr__(name: str) -> types.ModuleType:
        """`accy.ops` imports the GPUs' backends, so it waits until it is asked for."""
        if name != "ops":
            raise AttributeError(f"module 'accy' has no attribute '{name}'")
        return importlib.import_module("accy.ops")
