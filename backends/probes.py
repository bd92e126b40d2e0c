"""Probes on a simulated core: which waveforms and timelines to record, and the timeline's data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from accy.support.diagnostics import UsageError
from accy.support.dtypes import Array

WAVE_FORMATS = ("fst", "vcd")


@dataclass(frozen=True)
class Wave:
    path: Path
    # The cycles to record. None means the whole run.
    cycles: range | None = None

    def __post_init__(self) -> None:
        if self.format not in WAVE_FORMATS:
            raise UsageError(f"a waveform's file must end in .fst or .vcd, and {self.path} does not")

    @property
    def format(self) -> str:
        return self.path.suffix.lower().removeprefix(".")


class Probes(NamedTuple):
    timeline: bool = False
    wave: Wave | None = None


NO_PROBES = Probes()


class Steps(NamedTuple):
    """A step function of the cycle: `values[n]` holds from `edges[n]` until `edges[n + 1]`."""

    edges: Array
    values: Array

    def merged(self) -> "Steps":
        changes = np.flatnonzero(np.diff(self.values, prepend=self.values[0] + 1))
        return Steps(np.append(self.edges[changes], self.edges[-1]), self.values[changes])

    def cycles_before(self, value: int, times: Array) -> Array:
        """The number of cycles before each of `times` in which the function equals `value`."""
        so_far = np.append(0, np.cumsum(np.diff(self.edges) * (self.values == value)))
        return np.asarray(np.interp(times, self.edges, so_far).round(), np.int64)


class Spans(NamedTuple):
    """The intervals in which one unit or warp worked, and the layer of each. They are sorted and disjoint."""

    starts: Array
    ends: Array
    layers: Array


@dataclass(frozen=True)
class Timeline:
    causes: Steps
    cause_names: Sequence[str]
    tracks: Mapping[str, Spans]
