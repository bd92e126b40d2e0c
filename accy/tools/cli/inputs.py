"""The inputs of a run, from the files that its flags name and from a seed."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accy.runtime.programs import Program, load
from accy.runtime.stages.artifact import Compiled
from accy.runtime.stages.input_ranges import explaining_default_ranges
from accy.support.arrays import StoredArray, array_names, read_array
from accy.support.datasets import DataSet
from accy.support.diagnostics import Error, UsageError, note, suggestion
from accy.support.dtypes import Array, Port
from accy.support.sampling import sample_inputs
from accy.tools.cli.common import before_equals, pairs

# For each input, its file, and its name there if that is an archive.
Locations = dict[str, tuple[Path, str | None]]


@dataclass(frozen=True)
class InputFiles:
    archives: Sequence[Path]
    # The file of each `--input`, by the input's name.
    files: Mapping[str, Path]
    # The seed of the inputs that no file gives.
    seed: int | None

    @staticmethod
    def of(archives: Sequence[Path] | None, files: Sequence[str] | None, seed: int | None = None) -> "InputFiles":
        """Parses `--inputs`, `--input` and `--seed`."""
        if seed is not None and seed < 0:
            raise UsageError("--seed cannot be negative")
        named = pairs("--input", files or (), _input_name)
        return InputFiles(archives or [], {name: _expanded(file) for name, file in named.items()}, seed)

    @property
    def paths(self) -> list[Path]:
        return [*self.archives, *self.files.values()]

    def loaded(self, path: Path, dims: Mapping[str, int], *, each: bool = False) -> Program:
        """Loads a program, specialised on those inputs that an imported model's types depend on.

        With `each`, the files hold a data set.
        """
        program = load(path, dims=dims)
        locations = self._locate(program.open_inputs) if program.open_inputs else {}
        if each and locations:
            return program.specialised_on(_data_set(locations))
        return program.specialised(
            {name: read_array(file, key, name, "input") for name, (file, key) in locations.items()}
        )

    def gathered(self, compiled: Compiled) -> dict[str, Array]:
        ports = {port.name: port for port in compiled.inputs}
        locations = self._locate([*ports, *compiled.artifact.provenance.fixed_inputs])
        missing = [port for name, port in ports.items() if name not in locations]
        if missing and self.seed is None:
            if self.paths:
                raise _not_given(missing, "give it with --input NAME=FILE.npy, or draw it with --seed N")
            note("no inputs are given, so they are drawn from seed 0")
        with explaining_default_ranges(compiled.artifact.provenance):
            given = {
                name: read_array(path, key, ports.get(name, name), "input") for name, (path, key) in locations.items()
            }
        return given | sample_inputs(missing, self.seed or 0)

    def data_set(self, compiled: Compiled) -> DataSet:
        locations = self._locate([*(port.name for port in compiled.inputs), *compiled.artifact.provenance.fixed_inputs])
        if missing := [port for port in compiled.inputs if port.name not in locations]:
            raise _not_given(missing, "give its samples with --input NAME=FILE.npy")
        return _data_set(locations)

    def _locate(self, names: Collection[str]) -> Locations:
        locations: Locations = {}
        for archive in self.archives:
            held = array_names(archive)
            if names and set(names).isdisjoint(held):
                raise Error(
                    f"{archive} has none of the program's inputs, which are {', '.join(names)}",
                    notes=[f"it holds {', '.join(held) or 'nothing'}; name arrays with np.savez(file, NAME=array)"],
                )
            locations |= {name: (archive, name) for name in held if name in names}
        for name, file in self.files.items():
            if name not in names:
                raise Error(
                    f"the program has no input '{name}'{suggestion(name, names)}",
                    notes=[f"its inputs: {', '.join(names) or 'none'}"],
                )
            locations[name] = file, None
        return locations


def _not_given(ports: Sequence[Port], advice: str) -> Error:
    names = ", ".join(f"'{port.name}'" for port in ports)
    return Error(f"no value is given for the input {names}", notes=[advice])


def _data_set(locations: Locations) -> DataSet:
    return DataSet({name: StoredArray(path, key, name) for name, (path, key) in locations.items()})


def _expanded(file: str) -> Path:
    """Expands a leading `~`, which shells leave alone after `=`. pathlib's method raises for an unknown user."""
    return Path(os.path.expanduser(file))  # noqa: PTH111


def _input_name(word: str) -> str:
    """The NAME of NAME=FILE. Both sides may hold `=`, so it ends at the first `=` that an existing file follows."""
    ends = (at for at, char in enumerate(word) if char == "=" and word[at + 1 :])
    return next((word[:at] for at in ends if os.access(_expanded(word[at + 1 :]), os.F_OK)), before_equals(word))
