"""The one interface through which the rest of accy reaches a target."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from accy.backends.probes import NO_PROBES, Probes, Timeline
from accy.backends.reports import Report
from accy.dialects.kernel.work import Plan
from accy.support.comparison import STRICT, FloatMode
from accy.support.diagnostics import UsageError
from accy.support.dtypes import Array, DType, Port, Shape
from accy.support.packing import packed

LEVELS = (0, 1, 2)


@dataclass(frozen=True)
class Options:
    opt: int = 2
    hw: Mapping[str, int] = field(default_factory=dict)
    schedule: Mapping[str, int | str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.opt not in LEVELS:
            raise UsageError(f"unknown optimisation level {self.opt!r}; the levels are 0, 1 and 2")
        for name, role in (("hw", "hardware parameters"), ("schedule", "a schedule's keys")):
            if not isinstance(settings := getattr(self, name), Mapping):
                raise UsageError(f"{role} are a mapping from names to values, not {type(settings).__name__}")
            plain = {key: value.item() if isinstance(value, np.generic) else value for key, value in settings.items()}
            object.__setattr__(self, name, plain)

    def refuse_schedule(self, target: str) -> None:
        if self.schedule:
            raise UsageError(f"{target} takes no --schedule: its cost model chooses")

    def check_schedule_level(self) -> None:
        if self.schedule and self.opt < 2:
            raise UsageError(f"--schedule needs -O2; at -O{self.opt}, every kernel has a baseline schedule")


class Kernel(NamedTuple):
    """An operation of lowered IR that the device runs as one kernel."""

    op: Operation
    name: str
    line: int
    plan: Plan


class Binding(NamedTuple):
    """Where a port's elements lie in device memory: in order, as an array of `shape` with `strides` in bytes."""

    port: Port
    address: int = 0
    # By default the array is dense, and has the port's shape. With strides, an i4 has a byte for each element.
    shape: Shape | None = None
    strides: tuple[int, ...] | None = None

    @property
    def stored_size(self) -> int:
        """The bytes that a dense port takes. An i4 input is packed, and an i4 output has a byte for each element."""
        return self.port.stored_size

    def to_bytes(self, array: Array) -> Array:
        """A dense input as device memory holds it, in flat uint8."""
        if (dtype := self.port.stored_dtype) is DType.I4:
            return packed(array)
        return np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)

    def from_bytes(self, data: Array) -> Array:
        """A dense output as an array, from its `stored_size` bytes."""
        spec = self.port.spec
        return data.view(self.port.stored_dtype.numpy).astype(spec.dtype.numpy, copy=False).reshape(spec.shape)

    def _view(self, memory: Array) -> Array:
        shape, dtype = self.shape or self.port.spec.shape, self.port.spec.dtype.unpacked
        return np.ndarray(shape, dtype.numpy, memory, self.address, self.strides or None)

    def write(self, memory: Array, array: Array) -> None:
        if self.port.stored_dtype is DType.I4 and self.strides is None:
            memory[self.address : self.address + self.stored_size] = self.to_bytes(array)
        else:
            view = self._view(memory)
            view[...] = array.reshape(view.shape)

    def read(self, memory: Array) -> Array:
        spec = self.port.spec
        return self._view(memory).astype(spec.dtype.numpy, order="C").reshape(spec.shape)


@dataclass(frozen=True)
class Image:
    """All that a target needs to run a program, as plain data that a file can hold."""

    hardware: Mapping[str, int]
    inputs: Sequence[Binding]
    outputs: Sequence[Binding]
    # Pairs of a device address and the bytes that go there.
    constants: Sequence[tuple[int, bytes]]
    code: Sequence[bytes]
    # Data that only the target's backend reads, in JSON's types.
    details: Mapping[str, Any] = field(default_factory=dict)
    # The IR that the image was built from, by which a fault points into the source. An image from a file has none.
    module: ModuleOp | None = field(default=None, compare=False)

    def fill(self, memory: Array, inputs: Mapping[str, Array]) -> None:
        for address, data in self.constants:
            memory[address : address + len(data)] = np.frombuffer(data, np.uint8)
        for binding in self.inputs:
            binding.write(memory, inputs[binding.port.name])

    def results(self, memory: Array) -> dict[str, Array]:
        return {binding.port.name: binding.read(memory) for binding in self.outputs}


@dataclass(frozen=True)
class Result:
    outputs: dict[str, Array]
    report: Report = field(default_factory=lambda: Report())
    float_mode: FloatMode = STRICT
    timeline: Timeline | None = None


class Executable(Protocol):
    device: str

    def run(self, inputs: Mapping[str, Array]) -> Result:
        """Run the program once. `inputs` already have their ports' types and ranges."""

    def estimate(self) -> Report: ...


# Not zero, so that every run shows that its program can be anywhere.
DEFAULT_BASE = 0x8000_0000


class Host(NamedTuple):
    """How the system around a core treats it. None of this may change what a completed run computes."""

    # The share of cycles in which each of the port's channels stalls, at random.
    stall_percent: int = 0
    # Seeds the stalls, and the initial contents of registers and on-chip memories.
    seed: int = 0
    # The address at which the core finds the program's memory: a multiple of the bus's width.
    base: int = DEFAULT_BASE
    # The cycle in which the host aborts the run.
    abort_cycle: int | None = None
    # If given, the program has already run on this core with no reset since, and was aborted if it took longer.
    earlier_cycles: int | None = None


PLAIN_HOST = Host()


class Core(ABC):
    """An executable that runs as RTL."""

    image: Image

    @abstractmethod
    def estimate(self) -> Report: ...

    @abstractmethod
    def memory_image(self, inputs: Mapping[str, Array], background: int | None = None) -> Array:
        """Device memory before a run. With a `background` seed, bytes that hold nothing yet are random."""

    @abstractmethod
    def run_image(self, memory: Array, host: Host = PLAIN_HOST, *, probes: Probes = NO_PROBES) -> Result:
        """Run the program on `memory`, which is changed in place."""

    def run(self, inputs: Mapping[str, Array], probes: Probes = NO_PROBES) -> Result:
        return self.run_image(self.memory_image(inputs), probes=probes)


@runtime_checkable
class Backend(Protocol):
    """A target's compiler and loader. The methods after `pipeline` take a module that has been through its passes."""

    name: str
    # The format of the code in this backend's images.
    format: str
    # Raised whenever earlier images would no longer run correctly. Such an image is compiled again from its source.
    revision: int

    def completed(self, options: Options) -> Options:
        """`options` with the defaults that depend on this machine filled in, so that an artifact can record them."""

    def pipeline(self, module: ModuleOp, options: Options) -> list[ModulePass]:
        """The passes that finish lowering `module`. A pass that has already run leaves the module unchanged."""

    def kernels(self, module: ModuleOp) -> list[Kernel]: ...

    def build(self, module: ModuleOp) -> Image: ...

    def load(self, image: Image) -> Executable:
        """Make an image runnable, without compiling anything or changing the image."""

    def assembly(self, module: ModuleOp) -> str: ...

    def binary(self, module: ModuleOp) -> bytes: ...


def no_estimate(target: str) -> UsageError:
    return UsageError(f"{target} has no cycles to estimate; the targets that have are tpu and gpu")


def entry_name(index: int, name: str) -> str:
    """A kernel's entry point: an identifier that is unique in the program."""
    return f"k{index}_" + "".join(char if char.isascii() and char.isalnum() else "_" for char in name[:48])
