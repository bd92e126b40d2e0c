"""How i4 lies in device memory: two elements to a byte, the earlier in the low four bits."""

import numpy as np

from accy.support.dtypes import Array


def packed(values: Array) -> Array:
    """Packs values in [-8, 7], flat and row-major. If their number is odd, the last byte's high nibble is 0."""
    nibbles = values.astype(np.int8, order="C").reshape(-1).view(np.uint8)
    data = nibbles[::2] & 15
    data[: nibbles.size // 2] |= nibbles[1::2] << 4
    return data


def unpacked(data: Array) -> Array:
    """The i4 values in packed bytes, flat and as int8."""
    flat = data.reshape(-1)
    return (np.stack([flat << 4, flat], axis=-1).view(np.int8) >> 4).reshape(-1)
