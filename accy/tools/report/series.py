"""A timeline as the page draws it: the cumulative cycles of each cause and each track, over time."""

from typing import TypedDict

import numpy as np

from accy.backends.probes import Spans, Timeline
from accy.support.dtypes import Array
from accy.support.rounding import ceil_div

# The budget of points for all series. A series that needs more than its share is downsampled at even steps.
POINTS = 2_000_000


class _Series(TypedDict):
    grain: int
    lengths: list[int]
    amounts: list[int]


def packed_timeline(timeline: Timeline, layers: int) -> dict[str, object]:
    edges, values = timeline.causes
    cycles, max_points = int(edges[-1]), POINTS // (len(timeline.cause_names) + len(timeline.tracks))
    causes = {
        name: _series(edges[:-1][values == cause], edges[1:][values == cause], cycles, max_points)
        for cause, name in enumerate(timeline.cause_names)
        if cause in values
    }
    tracks = {
        name: _series(spans.starts, spans.ends, cycles, max_points)
        for name, spans in timeline.tracks.items()
        if spans.starts.size
    }
    grain = max(each["grain"] for each in (*causes.values(), *tracks.values()))
    with_layers = {name: {**track, **_extents(timeline.tracks[name], layers)} for name, track in tracks.items()}
    return {"cycles": cycles, "grain": grain, "causes": causes, "tracks": with_layers}


def _series(starts: Array, ends: Array, cycles: int, max_points: int) -> _Series:
    """The cumulative active cycles of some spans, delta-encoded since differences compress far better than sums."""
    times = np.concatenate([[0], np.column_stack([starts, ends]).ravel(), [cycles]])
    cumulative = np.append(0, np.cumsum(ends - starts)).repeat(2)
    grain = 1
    if times.size > max_points:
        grid = np.append(np.arange(0, cycles, grain := ceil_div(cycles, max_points)), cycles)
        times, cumulative = grid, np.interp(grid, times, cumulative).round().astype(np.int64)
    return {"grain": grain, "lengths": np.diff(times).tolist(), "amounts": np.diff(cumulative).tolist()}


def _extents(spans: Spans, layers: int) -> dict[str, list[int]]:
    """The cycle range of each layer on a track, which runs layers in order. A layer with no span has an empty one."""
    first, last = (np.searchsorted(spans.layers, np.arange(layers), side) for side in ("left", "right"))
    ends = np.append(0, spans.ends)[last]
    starts = np.where(first < last, np.append(spans.starts, 0)[first], ends)
    return {"starts": starts.tolist(), "ends": ends.tolist()}
