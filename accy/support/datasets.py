"""A data set: an array for each input of a program, with one more leading axis that counts the samples."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from accy.support.arrays import PortValues, StoredArray, as_array, by_name
from accy.support.diagnostics import Error, ToolError, suggestion
from accy.support.dtypes import Array, Port


class DataSet:
    """Iterating gives each sample's arrays by name. Those in files are read one sample at a time."""

    def __init__(self, arrays: Mapping[str, Array | StoredArray], title: str = "the data set") -> None:
        self.arrays, self.title = arrays, title
        if not arrays:
            raise Error(f"{title} has no samples, since it holds no input of the program")
        for name, array in arrays.items():
            if not (array.shape and array.shape[0]):
                raise Error(f"{title} has no samples of the input '{name}': its shape is {list(array.shape)}")

    @staticmethod
    def of(
        values: PortValues, names: Sequence[str], optional: Collection[str] = (), title: str = "the data set"
    ) -> "DataSet":
        """The arrays for `names`, by name or in order, and those for any `optional` names. Others are ignored."""
        given = by_name(values, names, "input")
        for name in names:
            if name not in given:
                raise Error(
                    f"{title} has no samples of the input '{name}'{suggestion(name, map(str, given))}",
                    notes=[f"it holds: {', '.join(map(str, given)) or 'nothing'}"],
                )
        used = (name for name in given if name in names or name in optional)
        return DataSet({name: as_array(given[name], f"{title} for '{name}'") for name in used}, title)

    def check(self, ports: Sequence[Port]) -> None:
        """Raises Error unless each port has samples of its shape, and all have equally many."""
        for port in ports:
            if (shape := self.arrays[port.name].shape)[1:] != port.spec.shape:
                raise Error(
                    f"{self.title} for '{port.name}' has shape {list(shape)}, but needs {samples_shape(port)}",
                    notes=[f"its first axis counts the N samples, and each is a whole input of {port.spec}"],
                )
        if any(array.shape[0] != len(self) for array in self.arrays.values()):
            counts = ", ".join(f"{array.shape[0]} of '{name}'" for name, array in self.arrays.items())
            raise Error(f"{self.title} needs as many samples of each input, but has {counts}")

    def __len__(self) -> int:
        return min(array.shape[0] for array in self.arrays.values())

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return (dict(zip(self.arrays, sample, strict=True)) for sample in zip(*self.arrays.values(), strict=True))


def samples_shape(port: Port) -> str:
    return f"[{', '.join(map(str, ('N', *port.spec.shape)))}]"


@contextmanager
def naming_sample(index: int) -> Iterator[None]:
    """Says which sample an exception arose in. A missing tool is no sample's fault."""
    try:
        yield
    except ToolError:
        raise
    except Error as error:
        error.message = f"sample {index}: {error.message}"
        raise
    except Exception as error:
        error.add_note(f"in sample {index}")
        raise
