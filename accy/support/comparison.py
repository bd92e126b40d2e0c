"""Says how one set of outputs differs from the reference's."""

from collections.abc import Mapping

import numpy as np

from accy.support.dtypes import Array


def differences(actual: Mapping[str, Array], expected: Mapping[str, Array], judge: str = "ref") -> list[str]:
    """A sentence for each output that is not the same, bit for bit."""
    found = []
    for name, wanted in expected.items():
        got = actual[name]
        if wrong := np.count_nonzero(got.view(f"u{got.itemsize}") != wanted.view(f"u{wanted.itemsize}")):
            distance = abs(got.astype(np.float64) - wanted)
            worst = np.unravel_index(np.argmax(distance), wanted.shape)
            found.append(
                f"output '{name}': {wrong} of {wanted.size} elements differ; the worst is at "
                f"{[int(index) for index in worst]}: {got[worst]}, where {judge} gives {wanted[worst]}"
            )
    return found
