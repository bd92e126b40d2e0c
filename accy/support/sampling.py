"""Seeded random inputs."""

import zlib
from collections.abc import Iterable

import numpy as np

from accy.support.dtypes import Array, Port


def sample_inputs(ports: Iterable[Port], seed: int, *, extremes: bool = False) -> dict[str, Array]:
    """Random inputs: integers uniform over their range, or its two ends if `extremes`; floats standard normal.

    An input's values depend on no other input.
    """
    arrays: dict[str, Array] = {}
    for port in ports:
        generator = np.random.default_rng([seed, zlib.crc32(port.name.encode())])
        dtype, shape = port.spec.dtype, port.spec.shape
        if dtype.is_float:
            arrays[port.name] = np.asarray(generator.standard_normal(shape, np.float32)).astype(dtype.numpy)
            continue
        low, high = port.range or dtype.range
        if extremes:
            arrays[port.name] = np.where(generator.integers(2, size=shape), low, high).astype(dtype.numpy)
        else:
            drawn = generator.integers(low, high, shape, dtype.portable, endpoint=True)
            arrays[port.name] = np.asarray(drawn, dtype.numpy)
    return arrays
