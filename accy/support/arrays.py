"""Arrays from users' files and code, checked against the program's types; and arrays back to files."""

import math
import reprlib
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from accy.support import limits
from accy.support.diagnostics import Error, suggestion
from accy.support.dtypes import Array, DType, Interval, Port, Shape
from accy.support.files import atomic_write
from accy.support.nesting import leaves, roots_of

ZIP_MAGIC = b"PK"
PICKLE_MAGIC = b"\x80"

# Arrays for a program's inputs or outputs: by name, or all of them in order.
PortValues = Mapping[str, ArrayLike] | Sequence[ArrayLike]


class OutOfRange(Error):
    """Values that fit an integer input's type, but not its range."""

    port: Port
    # The range that the given values span.
    found: Interval


def as_array(values: object, subject: str) -> Array:
    """A user's value as a NumPy array. A PyTorch tensor may be bf16, require a gradient, or be on a GPU."""
    try:
        return np.asarray(_without_tensors(values))
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{subject} is not an array: {error}") from None


def _without_tensors(values: object) -> object:
    # There can be no tensor unless PyTorch has been imported.
    if torch := sys.modules.get("torch"):
        if isinstance(values, torch.Tensor):
            is_bf16 = values.dtype is torch.bfloat16
            array = (values.view(torch.int16) if is_bf16 else values).numpy(force=True)
            return array.view(DType.BF16.numpy) if is_bf16 else array
        if isinstance(values, tuple | list) and values and isinstance(values[0], torch.Tensor):
            return [*map(_without_tensors, values)]
    return values


def by_name(values: PortValues, names: Collection[str], role: str) -> Mapping[str, ArrayLike]:
    """Values for the ports called `names`, from a mapping or a list in order. `role` is "input" or "output".

    Ports such as `state.0` and `state.1` can be given together, as one value for `state` that holds them.
    """
    roots = roots_of(names)
    if isinstance(values, tuple | list):
        is_flat = len(values) == len(names) and not any(isinstance(each, Mapping) for each in values)
        if is_flat or len(values) == len(roots):
            values = dict(zip(names if is_flat else roots, values, strict=True))
    if not isinstance(values, Mapping):
        problem = f"{role}s are a mapping from names to arrays, or a list with one for each of ({', '.join(names)})"
        length = f" of {len(values)}" if isinstance(values, tuple | list) else ""
        raise Error(f"{problem}, not this {type(values).__name__}{length}")
    if not (nested := {root: values[root] for root in roots if root in values and root not in names}):
        return values
    found = cast(dict[str, ArrayLike], dict(leaves(nested, lambda each: hasattr(each, "__array__"))))
    return found | {name: each for name, each in values.items() if name not in nested}


def conform(values: ArrayLike, port: Port, subject: str) -> Array:
    """`values` converted to the port's type. Raises Error, naming `subject`, if the shape or the range is wrong."""
    array = as_array(values, subject)
    if array.dtype.type.__module__ == "ml_dtypes" and np.can_cast(array.dtype, np.float32):
        array = array.astype(np.int8 if np.can_cast(array.dtype, np.int8) else np.float32)
    _check_header(array.shape, array.dtype, port, subject)
    dtype = port.spec.dtype
    if array.dtype == dtype.numpy and dtype.is_float:
        return array
    if dtype.is_float:
        rounded = dtype.rounded(dtype.widened(array))
        if (overflows := np.isinf(rounded) & np.isfinite(array)).any():
            raise Error(_first_bad(array, overflows, subject, f"too large for {dtype}"))
        return rounded.astype(dtype.numpy)
    # Compared as Python numbers, since a narrow float would round the bounds.
    least, greatest = array.min().item(), array.max().item()
    if not dtype.range.low <= least <= greatest <= dtype.range.high:
        raise Error(_first_outside(array, dtype.range, subject, f"the range of {dtype},"))
    if port.range and not port.range.low <= least <= greatest <= port.range.high:
        outside = OutOfRange(_first_outside(array, port.range, subject, "its range"))
        outside.port, outside.found = port, Interval(math.floor(least), math.ceil(greatest))
        raise outside
    converted = array.astype(dtype.portable)
    if array.dtype.kind == "f" and (fractional := converted != array).any():
        raise Error(_first_bad(array, fractional, subject, f"not a whole number, as {dtype} needs"))
    return converted.astype(dtype.numpy, copy=False)


def conform_all(values: PortValues, ports: Sequence[Port], role: str) -> dict[str, Array]:
    """An array for each port, from `values` by name or in order. `role` is "input" or "output"."""
    values = by_name(values, [port.name for port in ports], role)
    if missing := [port.name for port in ports if port.name not in values]:
        given = ", ".join(map(repr, values)) or "nothing"
        raise Error(f"no value is given for the {role} '{missing[0]}'", notes=[f"given: {given}"])
    return {port.name: conform(values[port.name], port, f"{role} '{port.name}'") for port in ports}


def conform_outputs(values: PortValues | ArrayLike, ports: Sequence[Port]) -> dict[str, Array]:
    """Converts outputs that are to be checked. A program's only output may come as a bare array."""
    # Rounding to bf16 would hide an error of nearly 1%.
    ports = [Port(port.name, DType.F32(port.spec.shape)) if port.spec.dtype is DType.BF16 else port for port in ports]
    if len(ports) == 1 and not isinstance(values, Mapping):
        is_listed = isinstance(values, tuple | list) and [*map(np.shape, values)] == [ports[0].spec.shape]
        values = values if is_listed else [cast(ArrayLike, values)]
    return conform_all(cast(PortValues, values), ports, "output")


def check_fixed(inputs: PortValues, fixed: Mapping[str, object]) -> None:
    """Refuses a new value for an input that the program was specialised on. Such an input can be left out."""
    given = inputs if isinstance(inputs, Mapping) else {}
    for name, value in fixed.items():
        if name in given and (value is None or np.asarray(_without_tensors(given[name]), object).tolist() != value):
            compiled_for = "its initializer" if value is None else f"the value {reprlib.repr(value)}"
            raise Error(
                f"input '{name}' cannot change: the program was compiled for {compiled_for}",
                notes=["load the model again, with this input"],
            )


def _first_outside(array: Array, allowed: Interval, subject: str, limit: str) -> str:
    wide = array.astype(np.longdouble)
    return _first_bad(array, ~((wide >= allowed.low) & (wide <= allowed.high)), subject, f"outside {limit} {allowed}")


def _first_bad(array: Array, bad: Array, subject: str, problem: str) -> str:
    index = np.unravel_index(np.argmax(bad), array.shape)
    others = f" (and {count - 1} more like it)" if (count := np.count_nonzero(bad)) > 1 else ""
    return f"{subject} has {array[index]} at {[int(each) for each in index]}, which is {problem}{others}"


def _check_header(shape: Shape, dtype: np.dtype, port: Port | None, subject: str) -> None:
    if dtype.hasobject:
        raise Error(f"{subject} holds Python objects; accy reads only plain numbers, and never unpickles")
    if dtype.kind not in "biuf":
        notes = ["NumPy's files have no bf16; save it as float32"] * (dtype == "V2")
        notes += ["NumPy's files have no i4; save it as int8"] * (dtype == "V1")
        raise Error(f"{subject} holds {dtype}, not real numbers", notes=notes)
    if port is None and math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise Error(f"{subject} has shape {list(shape)}; the limit is {limits.TENSOR_ELEMENTS:,} elements")
    if port and shape != port.spec.shape:
        raise Error(f"{subject} has shape {list(shape)}, but is declared {port.spec}")


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | zipfile.ZipFile]:
    """An .npy stream or an .npz archive. Damage that shows while it is being read becomes an Error."""
    try:
        with path.open("rb") as stream:
            magic = stream.read(len(npy.MAGIC_PREFIX))
            stream.seek(0)
            if magic.startswith(ZIP_MAGIC):
                with zipfile.ZipFile(stream) as archive:
                    yield archive
            elif magic == npy.MAGIC_PREFIX:
                yield stream
            else:
                kind = "a pickle, which accy never loads, and " if magic.startswith(PICKLE_MAGIC) else ""
                kind = kind if magic else "empty and "
                raise Error(f"{path} is {kind}not an .npy or .npz file; write it with numpy.save")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror or error}") from None
    except (
        ValueError,
        EOFError,
        SyntaxError,
        RuntimeError,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise Error(f"{path} is truncated or damaged: {error}") from None


def _names(archive: zipfile.ZipFile) -> list[str]:
    return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def array_names(path: Path) -> list[str]:
    with _opened(path) as file:
        if not isinstance(file, zipfile.ZipFile):
            raise Error(f"{path} holds one array with no name; give it with --input NAME={path}")
        return _names(file)


def read_arrays(path: Path) -> dict[str, Array]:
    """Every array of an .npz archive that accy wrote."""
    with _opened(path) as file:
        if not isinstance(file, zipfile.ZipFile):
            raise Error(f"{path} is not an .npz archive")
        return {name: npy.read_array(file.open(f"{name}.npy"), allow_pickle=False) for name in _names(file)}


def read_named_arrays(path: Path, role: str) -> dict[str, Array]:
    """Every array of a user's .npz archive."""
    with _opened(path) as file:
        if not isinstance(file, zipfile.ZipFile):
            raise Error(f"{path} holds one array with no name; name the {role} with np.savez(file, NAME=array)")
        names = _names(file)
    return {name: read_array(path, name, name, role) for name in names}


def read_array(path: Path, key: str | None, use: Port | str, role: str) -> Array:
    """Reads an .npy file, or the array `key` of an .npz file: by default its only one, or the one named like `use`.

    If `use` is a port, the array is converted to the port's type. If it is a name, the array is returned as it is.
    """
    port, name = (use, use.name) if isinstance(use, Port) else (None, use)
    subject = f"{role} '{name}' in {path}"
    with _array_stream(path, key, name) as stream:
        # The header is checked first, so that a wrong one cannot make NumPy allocate what it claims.
        shape, _, dtype = _read_header(stream)
        _check_header(shape, dtype, port, subject)
        stream.seek(0)
        array: Array = npy.read_array(stream, allow_pickle=False)
    return conform(array, port, subject) if port else array


class StoredArray:
    """An input's array in a file, found as by `read_array`. Iterating reads one element of its first axis at a time."""

    def __init__(self, path: Path, key: str | None, name: str) -> None:
        self._location = path, key, name
        with _array_stream(*self._location) as stream:
            self.shape, self._is_fortran, self._dtype = _read_header(stream)
        _check_header(self.shape[1:], self._dtype, None, f"input '{name}' in {path}")

    def __iter__(self) -> Iterator[Array]:
        if self._is_fortran:
            # Each element of the first axis is spread over the whole file.
            yield from read_array(*self._location, "input")
            return
        with _array_stream(*self._location) as stream:
            _read_header(stream)
            for index in range(self.shape[0]):
                if len(data := stream.read(size := math.prod(self.shape[1:]) * self._dtype.itemsize)) < size:
                    raise EOFError(f"it ends after {index:,} of its {self.shape[0]:,} samples")
                yield np.frombuffer(data, self._dtype).reshape(self.shape[1:])


@contextmanager
def _array_stream(path: Path, key: str | None, name: str) -> Iterator[IO[bytes]]:
    with _opened(path) as file:
        if isinstance(file, zipfile.ZipFile):
            names = _names(file)
            key = key if key is not None else names[0] if len(names) == 1 else name
            if key not in names:
                raise Error(
                    f"{path} has no array '{key}'{suggestion(key, names)}",
                    notes=[f"it holds: {', '.join(names)}"],
                )
            with file.open(f"{key}.npy") as member:
                yield member
        elif key is not None:
            raise Error(f"{path} holds one array with no name, so there is no '{key}' to pick")
        else:
            yield file


def _read_header(stream: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    """An .npy stream's shape, whether it is in Fortran order, and its element type."""
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    return read_header(stream)


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    # numpy.savez takes names as keywords, and so cannot write an array called `file`.
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)
