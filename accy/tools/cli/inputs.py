"""The inputs of a run, from the files that its flags name and from a seed."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accy.runtime.programs import Program, load
from accy.runtime.stages.artifact import Compiled
from accy.runtime.stages.input_ranges import explaining_default_ranges
from accy.support.arrays import array_names, read_array
from accy.support.diagnostics import Error, UsageError, note, suggestion
from accy.support.dtypes import Array
from accy.support.sampling import sample_inputs
from accy.tools.cli.common import before_equals, pairs


@dataclass(frozen=True)
class InputFiles:
    archives: Sequence[Path]
    # By the input's name.
    files: Mapping[str, Path]
    # For the inputs that no file gives.
    seed: int | None

    @staticmethod
    def of(archives: Sequence[Path] | None, files: Sequence[str] | None, seed: int | None = None) -> "InputFiles":
        """From `--inputs`, `--input` and `--seed`."""
        if seed is not None and seed < 0:
            raise UsageError("--seed cannot be negative")
        named = pairs("--input", files or (), _input_name)
        return InputFiles(archives or [], {name: _expanded(file) for name, file in named.items()}, seed)

    @property
    def paths(self) -> list[Path]:
        return [*self.archives, *self.files.values()]

    def loaded(self, path: Path, dims: Mapping[str, int]) -> Program:
        """An ONNX model's types can depend on its inputs."""
        program = load(path, dims=dims)
        places = self._places(program.open_inputs) if program.open_inputs else {}
        return program.specialised({name: read_array(file, key, name, "input") for name, (file, key) in places.items()})

    def gathered(self, compiled: Compiled) -> dict[str, Array]:
        ports = {port.name: port for port in compiled.inputs}
        places = self._places([*ports, *compiled.artifact.provenance.fixed_inputs])
        missing = [port for name, port in ports.items() if name not in places]
        if missing and self.seed is None:
            if self.paths:
                names = ", ".join(f"'{port.name}'" for port in missing)
                raise Error(
                    f"no value is given for the input {names}",
                    notes=["give it with --input NAME=FILE.npy, or draw it with --seed N"],
                )
            note("no inputs are given, so they are drawn from seed 0")
        with explaining_default_ranges(compiled.artifact.provenance):
            given = {
                name: read_array(path, key, ports.get(name, name), "input") for name, (path, key) in places.items()
            }
        return given | sample_inputs(missing, self.seed or 0)

    def _places(self, names: Collection[str]) -> dict[str, tuple[Path, str | None]]:
        places: dict[str, tuple[Path, str | None]] = {}
        for archive in self.archives:
            held = array_names(archive)
            if names and set(names).isdisjoint(held):
                raise Error(
                    f"{archive} has none of the program's inputs, which are {', '.join(names)}",
                    notes=[f"it holds {', '.join(held) or 'nothing'}; name arrays with np.savez(file, NAME=array)"],
                )
            places |= {name: (archive, name) for name in held if name in names}
        for name, file in self.files.items():
            if name not in names:
                raise Error(
                    f"the program has no input '{name}'{suggestion(name, names)}",
                    notes=[f"its inputs: {', '.join(names) or 'none'}"],
                )
            places[name] = file, None
        return places


def _expanded(file: str) -> Path:
    """Shells leave a `~` after `=` alone. pathlib's own method raises if there is no such user."""
    return Path(os.path.expanduser(file))  # noqa: PTH111


def _input_name(word: str) -> str:
    """Both sides of NAME=FILE may hold `=`, so the name ends at the first one that a file follows."""
    ends = (at for at, char in enumerate(word) if char == "=" and word[at + 1 :])
    return next((word[:at] for at in ends if os.access(_expanded(word[at + 1 :]), os.F_OK)), before_equals(word))
