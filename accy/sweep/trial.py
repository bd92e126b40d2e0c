"""The inputs on which points run on the RTL, and the verdict on such a run."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from accy.backends.base import Report, Result
from accy.backends.ref import Reference
from accy.stages.artifact import Compiled
from accy.support.comparison import Enclosure, differences
from accy.support.dtypes import Array
from accy.sweep.points import Point


class Trial:
    def __init__(self, reference: Compiled, inputs: Mapping[str, Array]) -> None:
        self.inputs, self._reference = inputs, reference
        # Bad inputs show here, before any point is worked on.
        self._expected = reference.run(inputs)

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, array in sorted(self.inputs.items()):
            digest.update(repr((name, array.dtype, array.shape)).encode() + np.asarray(array).tobytes())
        return digest.hexdigest()

    @cached_property
    def _allowed(self) -> Mapping[str, Enclosure]:
        assert isinstance(self._reference.executable, Reference)
        return self._reference.executable.enclosures(self.inputs)

    def judged(self, point: Point, result: Result) -> Report:
        """Marks the point as failed unless the run agrees with ref and with the prediction."""
        assert point.cycles
        cycles, (low, high) = result.report["cycles"], point.cycles
        wrong = differences(result.outputs, self._expected)
        wrong = wrong and differences(result.outputs, self._expected, self._allowed)
        if not low <= cycles <= high:
            predicted = " to ".join(f"{bound:,}" for bound in dict.fromkeys(point.cycles))
            wrong.append(f"the RTL took {cycles:,} cycles, but the prediction was {predicted}")
        if wrong:
            point.fail("; ".join(wrong))
        return {"cycles": cycles}
