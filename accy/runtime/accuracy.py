"""How far a quantised program is from its float source, on calibration samples."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from accy.passes.quantisation.utils.samples import Samples
from accy.runtime.stages.artifact import Compiled
from accy.support.dtypes import Array
from accy.support.progress import progress

SHOWN_LAYERS = 5


class _Distance(NamedTuple):
    """An output's error on one sample. `noise` and `signal` are the sums of squares of the error and the output."""

    cosine: float
    noise: float
    signal: float
    largest: float

    @staticmethod
    def of(found: Array, exact: Array) -> "_Distance":
        a, b = (np.asarray(each, np.float64).ravel() for each in (found, exact))
        # Where both have a NaN or the same infinity, as masked logits do, there is nothing to measure.
        counts = ~((np.isinf(a) & (a == b)) | (np.isnan(a) & np.isnan(b)))
        a, b = a[counts], b[counts]
        with np.errstate(all="ignore"):
            error, norms = a - b, np.linalg.norm(a) * np.linalg.norm(b)
            cosine = a @ b / norms if norms else not error.any()
            return _Distance(float(cosine), float(error @ error), float(b @ b), float(abs(error).max(initial=0)))


@dataclass(frozen=True)
class OutputError:
    # The cosine to the float output: the mean over the samples, and the least.
    cosine: float
    least_cosine: float
    # The error's root mean square, relative to the float output's.
    relative_error: float
    max_error: float

    @staticmethod
    def of(samples: Sequence[_Distance]) -> "OutputError":
        cosines, noise, signal, largest = np.array(samples).T
        relative = math.sqrt(noise.sum() / signal.sum()) if signal.any() else math.inf if noise.any() else 0
        return OutputError(float(cosines.mean()), float(cosines.min()), relative, float(largest.max()))


@dataclass(frozen=True)
class Accuracy:
    samples: int
    outputs: Mapping[str, OutputError]
    # Each layer's relative error when it alone is quantised, the largest first.
    layers: Mapping[str, float]

    @staticmethod
    def of(quantised: Compiled, source: Compiled, samples: Samples, layers: Mapping[str, float]) -> "Accuracy":
        distances = defaultdict[str, list[_Distance]](list)
        with progress("comparing with the float program", len(samples)) as update:
            for done, sample in enumerate(samples, 1):
                found = quantised.run(sample)
                for name, exact in source.run(sample).items():
                    distances[name].append(_Distance.of(found[name], exact))
                update(done)
        outputs = {name: OutputError.of(each) for name, each in distances.items()}
        return Accuracy(len(samples), outputs, dict(sorted(layers.items(), key=lambda item: -item[1])))

    def __str__(self) -> str:
        shown = list(self.layers.items())[:SHOWN_LAYERS]
        width = max(map(len, [*self.outputs, *dict(shown), "output"]))
        lines = [
            f"Distance from the float program, on {self.samples} calibration sample{'s' * (self.samples != 1)}:",
            f"  {'output':{width}}    cosine  least cosine  relative error  largest error",
            *(
                f"  {name:{width}}  {each.cosine:8.6f}  {each.least_cosine:12.6f}  {each.relative_error:14.2%}"
                f"  {each.max_error:13.3g}"
                for name, each in self.outputs.items()
            ),
        ]
        if shown:
            lines.append("The layers that lose most, by the relative error of each alone:")
            lines += (f"  {name:{width}}  {error:8.2%}" for name, error in shown)
        return "\n".join(lines)
