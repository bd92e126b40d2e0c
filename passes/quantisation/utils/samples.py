"""Calibration data: a data set whose samples are checked, and held in memory."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from accy.support.arrays import PortValues, conform
from accy.support.datasets import DataSet
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, Port

Samples = Sequence[Mapping[str, Array]]
# Ranges come from every sample, and errors are measured on at most this many.
MEASURED_SAMPLES = 16


def calibration_data(values: PortValues, names: Sequence[str], optional: Collection[str] = ()) -> DataSet:
    return DataSet.of(values, names, optional, "the calibration data")


def calibration_samples(data: DataSet, ports: Sequence[Port]) -> Samples:
    """Each sample must be a valid input, with no NaN."""
    data.check(ports)
    return [{port.name: _checked(each[port.name], index, port) for port in ports} for index, each in enumerate(data)]


def _checked(array: Array, index: int, port: Port) -> Array:
    sample = conform(array, port, subject := f"calibration sample {index} of '{port.name}'")
    # An infinity can be a mask's. One that reaches a calibrated range is refused there.
    if port.spec.dtype.is_float and (is_nan := np.isnan(sample)).any():
        raise Error(f"{subject} has a NaN at {np.argwhere(is_nan)[0].tolist()}")
    return sample


def measured_samples(samples: Samples) -> Samples:
    """Up to MEASURED_SAMPLES samples, evenly spaced."""
    count = min(len(samples), MEASURED_SAMPLES)
    return [samples[index * len(samples) // count] for index in range(count)]
