"""A timeline in Chrome's trace event format, which Perfetto opens. A microsecond there is a cycle."""

import json
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from accy.backends.probes import Timeline
from accy.backends.reports import KernelReport
from accy.runtime.stages.layers import layer_boundaries, layer_title
from accy.support.files import atomic_write


def write_trace(path: Path, timeline: Timeline, layers: Sequence[KernelReport], device: str) -> None:
    # There can be millions of events, so they are streamed.
    with atomic_write(path) as stream:
        stream.write(b'{"traceEvents":[\n')
        for number, event in enumerate(_events(timeline, layers, device)):
            stream.write(b",\n" * (number > 0) + json.dumps(event, separators=(",", ":")).encode())
        stream.write(b"\n]}\n")


def _events(timeline: Timeline, layers: Sequence[KernelReport], device: str) -> Iterator[dict[str, object]]:
    def span(track: int, name: str, start: int, end: int) -> dict[str, object]:
        return {"ph": "X", "pid": 1, "tid": track, "name": name, "ts": int(start), "dur": int(end - start)}

    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": device}}
    for track, name in enumerate(["layers", "idle", *timeline.tracks], 1):
        yield {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name}}
        yield {"ph": "M", "pid": 1, "tid": track, "name": "thread_sort_index", "args": {"sort_index": track}}
    titles = [layer_title(layer) for layer in layers]
    for layer, title, extent in zip(layers, titles, pairwise(layer_boundaries(layers)), strict=True):
        yield span(1, title, *extent) | {"args": layer}
    for cause, extent in zip(timeline.causes.values, pairwise(timeline.causes.edges), strict=True):
        if (name := timeline.cause_names[cause]) != "busy":
            yield span(2, name, *extent)
    for track, spans in enumerate(timeline.tracks.values(), 3):
        for start, end, index in zip(*spans, strict=True):
            yield span(track, titles[index], start, end)
