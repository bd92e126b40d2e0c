"""The inputs on which points run on the RTL, and the verdict on such a run."""

import hashlib
from collections.abc import Mapping

import numpy as np

from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.runtime.checking.checker import Checker, compare_cycles
from accy.runtime.checking.verdict import Status
from accy.runtime.stages.artifact import Compiled
from accy.support.arrays import conform_all
from accy.support.dtypes import Array
from accy.tools.sweep.cache import PointResult
from accy.tools.sweep.points import Point


class Confirmation:
    def __init__(self, reference: Compiled, inputs: Mapping[str, Array]) -> None:
        assert isinstance(reference.executable, Reference)
        self.inputs = inputs
        # Bad inputs show here, before any point is worked on.
        self._checker = Checker(reference.executable.module, conform_all(inputs, reference.inputs, "input"))

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for name, array in sorted(self.inputs.items()):
            digest.update(repr((name, array.dtype, array.shape)).encode() + np.asarray(array).tobytes())
        return digest.hexdigest()

    def judge(self, point: Point, result: Result) -> PointResult:
        """Marks the point as failed unless the run agrees with ref and with the prediction."""
        assert point.cycles
        cycles = result.report["cycles"]
        comparisons = self._checker.compare(result.outputs, result.float_mode), compare_cycles(cycles, point.cycles)
        if wrong := [each.message for each in comparisons if each.status is not Status.PASSED]:
            point.fail("; ".join(wrong))
        return {"measured_cycles": cycles}
