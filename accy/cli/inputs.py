"""The inputs of a run, from the files that its flags name and from a seed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from accy.arrays import array_names, read_array
from accy.stages.artifact import Compiled
from accy.support.diagnostics import Error, note, suggestion
from accy.support.dtypes import Array
from accy.support.sampling import sample_inputs


@dataclass(frozen=True)
class InputFiles:
    archives: Sequence[Path]
    # By the input's name.
    files: Mapping[str, str]

    @property
    def paths(self) -> list[Path]:
        return [*self.archives, *map(Path, self.files.values())]

    def as_they_are(self, names: Collection[str]) -> dict[str, Array]:
        """For a program whose types depend on them."""
        places = self._places(names) if names else {}
        return {name: read_array(path, key, name, "input") for name, (path, key) in places.items()}

    def gathered(self, compiled: Compiled, seed: int | None) -> dict[str, Array]:
        ports = {port.name: port for port in compiled.inputs}
        places = self._places([*ports, *compiled.artifact.provenance.fixed_inputs])
        missing = [port for name, port in ports.items() if name not in places]
        if missing and seed is None:
            if self.paths:
                names = ", ".join(f"'{port.name}'" for port in missing)
                raise Error(
                    f"no value is given for the input {names}",
                    notes=["give it with --input NAME=FILE.npy, or draw it with --seed N"],
                )
            note("no inputs are given, so they are drawn from seed 0")
        given = {name: read_array(path, key, ports.get(name, name), "input") for name, (path, key) in places.items()}
        return given | sample_inputs(missing, seed or 0)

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
            places[name] = Path(file).expanduser(), None
        return places
