"""Calibration data: an array for each input, with one more leading axis, checked and split into samples."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from accy.support.arrays import PortValues, as_array, by_name, conform
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, Port

Samples = Sequence[Mapping[str, Array]]
# Ranges come from every sample, and errors are measured on at most this many.
MEASURED_SAMPLES = 16


def calibration_arrays(data: PortValues, names: Sequence[str], optional: Collection[str] = ()) -> dict[str, Array]:
    """An array of at least one sample for each of `names`. Other arrays in `data`, such as labels, are ignored."""
    data = by_name(data, names, "calibration input")
    if missing := [name for name in names if name not in data]:
        given = ", ".join(map(repr, data)) or "nothing"
        raise Error(
            f"the calibration data has no samples of the input '{missing[0]}'",
            notes=[f"it has {given}, and the program's inputs are {', '.join(map(repr, names))}"],
        )
    arrays = {name: _stacked(name, values) for name, values in data.items() if name in names or name in optional}
    if len({len(array) for array in arrays.values()}) > 1:
        counts = ", ".join(f"{len(array)} of '{name}'" for name, array in arrays.items())
        raise Error(f"the calibration data needs as many samples of each input, but has {counts}")
    return arrays


def _stacked(name: str, values: object) -> Array:
    array = as_array(values, f"the calibration data for '{name}'")
    if not array.ndim or not len(array):
        raise Error(f"the calibration data has no samples of the input '{name}': its shape is {list(array.shape)}")
    return array


def calibration_samples(arrays: Mapping[str, Array], ports: Sequence[Port]) -> Samples:
    """Splits what `calibration_arrays` gives. Each sample must be a valid input, with no NaN."""
    for port in ports:
        if (shape := arrays[port.name].shape)[1:] != port.spec.shape:
            raise Error(
                f"the calibration data for '{port.name}' has shape {list(shape)}, but needs {samples_shape(port)}",
                notes=[f"its first axis counts the N samples, and each is a whole input of {port.spec}"],
            )
    count = min(map(len, arrays.values()), default=1)
    return [{port.name: _sample(arrays[port.name], index, port) for port in ports} for index in range(count)]


def _sample(array: Array, index: int, port: Port) -> Array:
    sample = conform(array[index], port, subject := f"calibration sample {index} of '{port.name}'")
    # An infinity can be a mask's. One that reaches a calibrated range is refused there.
    if port.spec.dtype.is_float and (is_nan := np.isnan(sample)).any():
        raise Error(f"{subject} has a NaN at {np.argwhere(is_nan)[0].tolist()}")
    return sample


def samples_shape(port: Port) -> str:
    return f"[{', '.join(map(str, ('N', *port.spec.shape)))}]"


def spread(samples: Samples) -> Samples:
    """Up to MEASURED_SAMPLES samples, evenly spaced."""
    count = min(len(samples), MEASURED_SAMPLES)
    return [samples[index * len(samples) // count] for index in range(count)]
