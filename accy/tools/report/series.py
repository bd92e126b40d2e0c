"""A timeline as the page draws it: for each cause and each track, the cycles that it has had by each time."""

from typing import Any

import numpy as np

from accy.backends.probes import Spans, Timeline
from accy.support.dtypes import Array
from accy.support.rounding import ceil_div

# Shared among the series. One that needs more than its share is kept only at even steps.
POINTS = 2_000_000


def packed_timeline(timeline: Timeline, layers: int) -> dict[str, Any]:
    edges, values = timeline.causes
    cycles, most = int(edges[-1]), POINTS // (len(timeline.cause_names) + len(timeline.tracks))
    causes = {
        name: _series(edges[:-1][values == cause], edges[1:][values == cause], cycles, most)
        for cause, name in enumerate(timeline.cause_names)
        if cause in values
    }
    tracks = {
        name: _series(spans.starts, spans.ends, cycles, most) | _extents(spans, layers)
        for name, spans in timeline.tracks.items()
        if spans.starts.size
    }
    grain = max(each["grain"] for each in (*causes.values(), *tracks.values()))
    return {"cycles": cycles, "grain": grain, "causes": causes, "tracks": tracks}


def _series(starts: Array, ends: Array, cycles: int, most: int) -> dict[str, Any]:
    """Differences compress far better than sums do."""
    times = np.concatenate([[0], np.column_stack([starts, ends]).ravel(), [cycles]])
    so_far = np.append(0, np.cumsum(ends - starts)).repeat(2)
    grain = 1
    if times.size > most:
        grid = np.append(np.arange(0, cycles, grain := ceil_div(cycles, most)), cycles)
        times, so_far = grid, np.interp(grid, times, so_far).round().astype(np.int64)
    return {"grain": grain, "lengths": np.diff(times).tolist(), "amounts": np.diff(so_far).tolist()}


def _extents(spans: Spans, layers: int) -> dict[str, Any]:
    """A track takes layers in order, so each has one stretch of it, which is empty if it has no span there."""
    first, last = (np.searchsorted(spans.layers, np.arange(layers), side) for side in ("left", "right"))
    ends = np.append(0, spans.ends)[last]
    starts = np.where(first < last, np.append(spans.starts, 0)[first], ends)
    return {"starts": starts.tolist(), "ends": ends.tolist()}
