"""accy compiles tensor programs to its own systolic and SIMT cores, which run as RTL, and to Vulkan and CUDA."""

import importlib
import types
import typing

from accy import driver
from accy.backends.base import Backend as Backend
from accy.checking.verdict import NotPassedError as NotPassedError
from accy.checking.verdict import Verdict as Verdict
from accy.programs import Program as Program
from accy.programs import load as load
from accy.programs import program as program
from accy.quantise import pack_i4 as pack_i4
from accy.quantise import quantize_i4 as quantize_i4
from accy.quantise import unpack_i4 as unpack_i4
from accy.report.exploration import Exploration as Exploration
from accy.report.exploration import explore as explore
from accy.stages.artifact import Artifact as Artifact
from accy.stages.artifact import Compiled as Compiled
from accy.stages.prepared import Prepared as Prepared
from accy.stages.recording import RecordingBackend as RecordingBackend
from accy.stages.summaries import KernelIndexError as KernelIndexError
from accy.stages.summaries import KernelSummary as KernelSummary
from accy.stages.summaries import UnknownWorkItemError as UnknownWorkItemError
from accy.support import dtypes
from accy.support.diagnostics import Error as Error
from accy.support.dtypes import DType as DType
from accy.tracing.calls import custom_call as custom_call
from accy.tracing.calls import register as register
from accy.tracing.functions import *  # noqa: F403
from accy.tracing.operations import Operation as Operation
from accy.tracing.semantics import Analysis as Analysis
from accy.tracing.semantics import Layer as Layer
from accy.tracing.semantics import Lowering as Lowering
from accy.tracing.semantics import Semantics as Semantics
from accy.tracing.tensor import Tensor as Tensor

backend = driver.find_backend
Type = dtypes.TensorSpec
i4, i8, u8, i32, bool = DType.I4, DType.I8, DType.U8, DType.I32, DType.BOOL
f32, f16, bf16 = DType.F32, DType.F16, DType.BF16

if typing.TYPE_CHECKING:
    from accy import ops as ops
else:
    __all__ = [name for name, each in globals().items() if name[0] != "_" and not isinstance(each, types.ModuleType)]

    def __getattr__(name: str) -> types.ModuleType:
        """`accy.ops` imports the GPUs' back ends, so it waits until it is asked for."""
        if name != "ops":
            raise AttributeError(f"module 'accy' has no attribute '{name}'")
        return importlib.import_module("accy.ops")
