"""`Artifact`, a program's code that can be saved or loaded, and `Compiled`, that code once it is loaded."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from accy.backends.base import Backend, Core, Executable, Result
from accy.backends.probes import Probes, Wave
from accy.backends.reports import Report
from accy.runtime.driver import find_backend
from accy.runtime.stages.each import run_each
from accy.runtime.stages.files import Contents, decoded, encoded, read_artifact, write_artifact
from accy.runtime.stages.input_ranges import explaining_default_ranges
from accy.runtime.stages.layers import cycles_of
from accy.runtime.stages.summaries import KernelSummary, Stage
from accy.support.arrays import PortValues, check_fixed, conform_all
from accy.support.datasets import DataSet
from accy.support.diagnostics import Error, UsageError
from accy.support.dtypes import Array, Port

Inputs = PortValues


@dataclass(frozen=True, repr=False, eq=False)
class Artifact(Contents, Stage):
    # The backend that built the artifact, if it was built in this process.
    backend: Backend | None = None

    @staticmethod
    def read(path: Path) -> "Artifact":
        return Artifact(**vars(read_artifact(path)))

    @staticmethod
    def from_bytes(data: bytes) -> "Artifact":
        return Artifact(**vars(decoded(Path("<bytes>"), data)))

    def __bytes__(self) -> bytes:
        return b"".join(encoded(self))

    def __reduce__(self) -> tuple[Callable[[bytes], "Artifact"], tuple[bytes]]:
        """An artifact pickles as the bytes of its file."""
        return Artifact.from_bytes, (bytes(self),)

    def __repr__(self) -> str:
        return self._described(self.target)

    @property
    def kernels(self) -> Sequence[KernelSummary]:
        return self.provenance.kernels

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the program, the options, the code and the constants, but not of paths, lines or labels."""
        image, options = self.image, self.options
        parts = [hashlib.sha256(part).hexdigest() for part in (*image.code, *(data for _, data in image.constants))]
        facts = self.target, self.revision, options.opt, options.schedule, image.hardware, self.provenance.source_digest
        return hashlib.sha256(json.dumps([facts, parts], sort_keys=True).encode()).hexdigest()

    def save(self, path: str | Path) -> None:
        """The file is replaced whole or left as it was."""
        write_artifact(Path(path), self)

    def load(self, target: Backend | None = None, label: str | None = None) -> "Compiled":
        """Loads the artifact with the backend that built it, or with another for the same target."""
        loaded = Compiled(self, target, label)
        _ = loaded.executable
        return loaded


class Compiled(Stage):
    """A loaded program, which can be run many times."""

    def __init__(self, artifact: Artifact, backend: Backend | None = None, label: str | None = None) -> None:
        self.artifact, self.label = artifact, artifact.label if label is None else label
        self.backend = find_backend(backend or artifact.backend or artifact.target)
        if (self.backend.name, self.backend.revision) != (artifact.target, artifact.revision):
            made, given = (
                f"{name} (revision {revision})"
                for name, revision in ((artifact.target, artifact.revision), (self.backend.name, self.backend.revision))
            )
            raise self.labelled(
                UsageError(
                    f"this artifact is for {made}, not for {given}",
                    notes=["accy.load(path).compile() compiles it again"],
                )
            )

    def __repr__(self) -> str:
        return self._described(self.artifact.target)

    def __reduce__(self) -> tuple[type["Compiled"], tuple[Artifact, Backend, str]]:
        """What is loaded belongs to its process, so a pickled program loads itself again."""
        return Compiled, (self.artifact, self.backend, self.label)

    @cached_property
    def executable(self) -> Executable:
        """The image, loaded at its first use, so that a program can be compiled and saved where it cannot run."""
        try:
            return self.backend.load(self.artifact.image)
        except Error as error:
            raise self.labelled(error) from None

    @property
    def kernels(self) -> Sequence[KernelSummary]:
        return self.artifact.kernels

    @property
    def device(self) -> str:
        return self.executable.device

    @property
    def inputs(self) -> list[Port]:
        return [binding.port for binding in self.artifact.image.inputs]

    @property
    def outputs(self) -> list[Port]:
        return [binding.port for binding in self.artifact.image.outputs]

    def save(self, path: str | Path) -> None:
        self.artifact.save(path)

    def estimate(self) -> Report:
        """The predicted cycles, in all and by layer. Nothing is run."""
        return self.executable.estimate()

    def measure(
        self, inputs: Inputs, *, timeline: bool = False, wave: str | Path | None = None, layer: int | str | None = None
    ) -> Result:
        """The outputs, and the target's counters. Arrays that are not inputs of the program are ignored.

        A core can also give its `timeline`, and write a `wave`: of the whole run, or of one `layer`.
        """
        try:
            arrays, executable = self.conformed(inputs), self.executable
            if layer is not None and not wave:
                raise UsageError("a layer goes with a wave")
            if isinstance(executable, Core):
                cycles = None if layer is None else cycles_of(layer, self.estimate())
                recorded = Wave(Path(wave), cycles) if wave else None
                result = executable.run(arrays, Probes(timeline, recorded))
            elif wave:
                raise UsageError(f"{self.artifact.target} has no waveforms; the targets that have are tpu and gpu")
            else:
                result = executable.run(arrays)
        except Error as error:
            raise self.labelled(error) from None
        outputs = {port.name: np.asarray(result.outputs[port.name], port.spec.dtype.portable) for port in self.outputs}
        return replace(result, outputs=outputs)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        return self.measure(inputs).outputs

    def run_each(self, inputs: Inputs, *, jobs: int | None = None, cluster: str | None = None) -> dict[str, Array]:
        """Runs every sample of a data set. Each input has one more leading axis, and so has each output.

        The samples run in this process, on `jobs` local processes, or on the Dask scheduler's workers at `cluster`.
        """
        data = DataSet.of(inputs, [port.name for port in self.inputs], self.artifact.provenance.fixed_inputs)
        return run_each(self, data, jobs, cluster).outputs

    def conformed(self, inputs: Inputs) -> dict[str, Array]:
        """The inputs in their ports' types. Raises Error if one is missing, or has a wrong shape or value."""
        check_fixed(inputs, self.artifact.provenance.fixed_inputs)
        with explaining_default_ranges(self.artifact.provenance):
            return conform_all(inputs, self.inputs, "input")
