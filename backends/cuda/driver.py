"""Loads NVIDIA's driver API through `cuda-bindings`, and turns its failures into accy's errors."""

from enum import Enum
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from accy.backends.forks import ForkGuard
from accy.support.diagnostics import CheckError, Error, ToolError

# In `cuDriverGetVersion`'s encoding. 12.0 compiles our PTX; 12.8 has all that we call in cuda-bindings 13.
CUDA_12_0, CUDA_12_8 = 12000, 12080
# Errors that mean a bug in our kernels or our calls. Any other error comes from the machine.
OUR_FAULTS = ("ILLEGAL_", "MISALIGNED_", "LAUNCH_", "INVALID_PTX", "INVALID_VALUE", "INVALID_PC", "INVALID_ADDRESS")
FORK_GUARD = ForkGuard("CUDA")


@cache
def bindings() -> ModuleType:
    """The `cuda.bindings.driver` module, imported on demand because compiling and emulating work without it."""
    return import_module("cuda.bindings.driver")


def call(function: str, *arguments: object) -> Any:
    """Calls a driver function, raises if it fails, and returns its result, if it has one."""
    status, *results = getattr(bindings(), function)(*arguments)
    if status:
        raise failure(function, status)
    return results[0] if results else None


def failure(function: str, status: Enum, *notes: str) -> Error:
    reason = status.name.removeprefix("CUDA_ERROR_")
    if reason == "OUT_OF_MEMORY":
        return Error("the CUDA GPU has too little free memory for the program", notes=notes)
    kind = CheckError if reason.startswith(OUR_FAULTS) else ToolError
    return kind(f"the CUDA driver's {function} failed with {status.name}", notes=notes)


def require_driver() -> None:
    if problem := _unusable_reason():
        reason, *remedies = problem
        raise no_gpu(reason, *remedies)


def no_gpu(reason: str, *remedies: str) -> ToolError:
    emulation = "--emulate (in Python, emulate=True) runs the PTX without a GPU"
    return ToolError(f"there is no usable CUDA GPU: {reason}", notes=[*remedies, emulation])


@cache
def _unusable_reason() -> tuple[str, ...]:
    """Why the driver is unusable, followed by remedies; empty if it works. Cached, as every compilation asks."""
    try:
        driver = bindings()
    except ImportError:
        return "the cuda-bindings package is not installed", "pip install 'accy[cuda]'"
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        return ("NVIDIA's driver is not installed, or is older than CUDA 12.0",)
    if status == driver.CUresult.CUDA_ERROR_NOT_INITIALIZED:
        # The guard knows nothing of a parent that initialised the driver through another library, such as PyTorch.
        cause = "as in a process that was forked after its parent had used CUDA; start workers with the 'spawn' method"
        return (f"the driver does not start, with {status.name}, {cause}",)
    if status:
        is_absent = status == driver.CUresult.CUDA_ERROR_NO_DEVICE
        return ("the driver finds no device" if is_absent else f"the driver does not start, with {status.name}",)
    FORK_GUARD.claim()
    version = call("cuDriverGetVersion")
    offered = f"the driver is for CUDA {version // 1000}.{version % 1000 // 10}"
    if version < CUDA_12_0:
        return f"{offered}, and accy needs 12.0", "install release 525 of the driver, or a later one"
    if version < CUDA_12_8 and driver.CUDA_VERSION >= 13000:
        return f"{offered}, which is too old for this cuda-bindings", "pip install 'cuda-bindings<13'"
    return ()
