"""The driver: from a file to a module, and through a target's passes."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Backend, Options
from accy.dialects.kernel.memory import device_of
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.text import parse_module
from accy.dialects.tpu.hardware import Hardware as Tpu
from accy.frontends.language.translate import translate
from accy.passes.manager import PassManager
from accy.passes.tiny.legalise import decompose
from accy.support import limits
from accy.support.collector import gc_paused
from accy.support.diagnostics import Error, Source, UsageError

# Backends, the assembler and the importers are imported when they are needed.
BACKENDS = {
    "ref": "accy.backends.ref:RefBackend",
    "tpu": "accy.backends.tpu:TpuBackend",
    "gpu": "accy.backends.gpu:GpuBackend",
    "vulkan": "accy.backends.vulkan:VulkanBackend",
    "cuda": "accy.backends.cuda:CudaBackend",
}
TARGETS = tuple(BACKENDS)
ASSEMBLER = "accy.dialects.simt.listing:parse_listing"
IMPORTERS = {".onnx": "accy.runtime.onnx.model:load", ".tflite": "accy.runtime.tflite.model:load"}
TORCH_IMPORTER = "accy.runtime.torch.model:load"
SOURCE_LIMITS = {".tiny": limits.SOURCE_BYTES, ".mlir": limits.IR_BYTES, ".simt": limits.IR_BYTES}
ARTIFACT_SUFFIX = ".accy"
SUFFIXES = (*SOURCE_LIMITS, *IMPORTERS, ARTIFACT_SUFFIX)
# The targets that run as RTL, with their default hardware.
CORES: dict[str, Tpu | Gpu] = {"tpu": Tpu(), "gpu": Gpu()}


def find_backend(target: str | Backend, device: int | str | None = None, *, emulate: bool = False) -> Backend:
    """A target's backend. `device` is a GPU's number, or a part of its name. `emulate` runs cuda with no GPU."""
    # Testing for a protocol is slow enough to show in a loop of small runs.
    if not isinstance(target, str) and isinstance(target, Backend):
        if emulate:
            raise UsageError('emulate goes with the name of a target; for a backend, use backend("cuda", emulate=True)')
        return target
    if target not in TARGETS:
        raise UsageError(f"unknown target '{target}'; the targets are {', '.join(TARGETS)}")
    if device is not None and target not in ("vulkan", "cuda"):
        raise UsageError(f"{target} has only one device; --device is for vulkan and cuda")
    if emulate and target != "cuda":
        raise UsageError(f"--emulate is for --target cuda, not for {target}")
    settings = ({"device": device} if device is not None else {}) | ({"emulate": True} if emulate else {})
    return _backend_class(target)(**settings)


def is_built_in(backend: Backend) -> bool:
    """False for a user's backend, even if it wraps or extends a built-in one."""
    return backend.name in BACKENDS and type(backend) is _backend_class(backend.name)


@cache
def _backend_class(target: str) -> Callable[..., Backend]:
    return cast(Callable[..., Backend], resolve_name(BACKENDS[target]))


def default_target(module: ModuleOp) -> str:
    """The target that the module is lowered for, or `tpu` if it is not lowered."""
    if device := device_of(module):
        return device.target
    first = module.body.block.first_op
    return "gpu" if first is not None and first.dialect_name() in ("kernel", "simt") else "tpu"


def read_source(path: Path) -> Source:
    if (limit := SOURCE_LIMITS.get(path.suffix.lower())) is None:
        raise Error(f"{path} is not a program: its name must end in one of {', '.join(SUFFIXES)}")
    try:
        # Bytes that are not UTF-8 do no harm in a comment, and the parser names them anywhere else.
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            text = "" if path.stat().st_size > limit else stream.read(limit + 1)
            if path.stat().st_size > limit or len(text) > limit:
                raise Error(
                    f"{path} is larger than the limit of {limit >> 20} MiB",
                    notes=["keep large constants in .npy files and use load(...)"],
                )
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return Source(str(path), text)


def is_model(path: Path) -> bool:
    return path.suffix.lower() in IMPORTERS


def is_artifact(path: Path) -> bool:
    return path.suffix.lower() == ARTIFACT_SUFFIX


def is_tiny(source: Source) -> bool:
    return Path(source.name).suffix.lower() == ".tiny"


@gc_paused()
def parse(source: Source) -> tuple[ModuleOp, list[Path]]:
    """The module, and the array files that its constants came from."""
    path = Path(source.name)
    with source.quoted_in_errors():
        if is_tiny(source):
            return translate(source, path.parent)
        return resolve_name(ASSEMBLER)(source) if path.suffix.lower() == ".simt" else parse_module(source), []


def is_lowered(module: ModuleOp) -> bool:
    return any(op.dialect_name() != "tiny" for op in module.ops)


def lower(module: ModuleOp, target: str | Backend, options: Options) -> ModuleOp:
    """Runs the target's passes on `module`, in place."""
    if not is_built_in(backend := find_backend(target)):
        # A user's backend need know only the primitives. One that wants composites runs `recognise-composites`.
        decompose(module)
    PassManager().run(backend.pipeline(module, options), module)
    return module
