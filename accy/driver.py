"""The driver: from a file to a module, through a target's passes, to something that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from xdsl.dialects.builtin import ModuleOp

from accy.arrays import conform
from accy.backends.base import Backend, Executable, Report, Result
from accy.dialects.text import parse_module
from accy.language.translate import translate
from accy.passes.manager import PassManager
from accy.support import limits
from accy.support.collector import collector_paused
from accy.support.diagnostics import Error, Source, UsageError
from accy.support.dtypes import Array, Port

# Back ends and the assembler are imported when they are needed.
TARGETS = ("ref", "tpu", "gpu")
ASSEMBLER = "accy.dialects.simt.listing:parse_listing"
SOURCE_LIMITS = {".tiny": limits.SOURCE_BYTES, ".mlir": limits.IR_BYTES, ".simt": limits.IR_BYTES}
LEVELS = (0, 1, 2)

# By name, or all of them in order.
Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike]


def find_backend(target: str, level: int) -> Backend:
    if target not in TARGETS:
        raise UsageError(f"unknown target '{target}'; the targets are {', '.join(TARGETS)}")
    if level not in LEVELS:
        raise UsageError(f"unknown optimisation level {level!r}; the levels are 0, 1 and 2")
    return cast(Backend, import_module(f"accy.backends.{target}"))


def default_target(module: ModuleOp) -> str:
    """`tpu`, unless the program is already lowered for a GPU."""
    first = module.body.block.first_op
    return "gpu" if first is not None and first.dialect_name() in ("kernel", "simt") else "tpu"


def read_source(path: Path) -> Source:
    if (limit := SOURCE_LIMITS.get(path.suffix.lower())) is None:
        raise Error(f"{path} is not a program: its name must end in one of {', '.join(SOURCE_LIMITS)}")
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


def is_tiny(source: Source) -> bool:
    return Path(source.name).suffix.lower() == ".tiny"


@collector_paused()
def parse(source: Source) -> tuple[ModuleOp, list[Path]]:
    """The module, and the array files that its constants came from."""
    path = Path(source.name)
    with source.quoted_in_errors():
        if is_tiny(source):
            return translate(source, path.parent)
        return resolve_name(ASSEMBLER)(source) if path.suffix.lower() == ".simt" else parse_module(source), []


def is_lowered(module: ModuleOp) -> bool:
    return any(op.dialect_name() != "tiny" for op in module.ops)


def lower(module: ModuleOp, target: str, level: int, hw: Mapping[str, int]) -> ModuleOp:
    """Changes `module`."""
    PassManager().run(find_backend(target, level).pipeline(module, level, hw), module)
    return module


@dataclass(frozen=True)
class Compiled:
    """A program for one target, which can be run many times."""

    executable: Executable

    @property
    def inputs(self) -> list[Port]:
        return self.executable.inputs

    @property
    def outputs(self) -> list[Port]:
        return self.executable.outputs

    def estimate(self) -> Report:
        """The predicted cycles, in all and by layer. Nothing is run."""
        return self.executable.estimate()

    def measure(self, inputs: Inputs) -> Result:
        """The outputs, and the target's counters. Arrays that are no input of the program are ignored."""
        if isinstance(inputs, tuple | list) and len(inputs) == len(self.inputs):
            inputs = {port.name: array for port, array in zip(self.inputs, inputs, strict=True)}
        if not isinstance(inputs, Mapping):
            names = ", ".join(port.name for port in self.inputs)
            problem = f"inputs are a mapping from names to arrays, or a list with one for each of ({names})"
            raise Error(f"{problem}, not this {type(inputs).__name__}")
        if missing := [port.name for port in self.inputs if port.name not in inputs]:
            given = ", ".join(map(repr, inputs)) or "nothing"
            raise Error(f"no value is given for the input '{missing[0]}'", notes=[f"given: {given}"])
        result = self.executable.run(
            {port.name: conform(inputs[port.name], port, f"input '{port.name}'") for port in self.inputs}
        )
        outputs = {port.name: np.asarray(result.outputs[port.name], port.spec.dtype.portable) for port in self.outputs}
        return Result(outputs, result.report)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        return self.measure(inputs).outputs
