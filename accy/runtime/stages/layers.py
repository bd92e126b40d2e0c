"""The layers of a run's report: what they are called, and when they run."""

from collections.abc import Sequence
from itertools import accumulate

from accy.backends.reports import KernelReport, Report, statement_name
from accy.support.diagnostics import Error, suggestion


def layer_title(layer: KernelReport) -> str:
    return " .. ".join(filter(None, (layer.get("first"), layer["name"])))


def layer_boundaries(layers: Sequence[KernelReport]) -> list[int]:
    """The cycle at which each layer starts, and then the cycle at which the last one ends."""
    return [0, *accumulate(layer["cycles"] for layer in layers)]


def cycles_of(wanted: int | str, estimate: Report) -> range:
    """The cycles of the layer with that number, or from the first to the last of the layers with that name."""
    layers = estimate["layers"]
    names = [
        {layer["name"], layer.get("first") or layer["name"], statement_name(layer), layer_title(layer)}
        for layer in layers
    ]
    # An ONNX node's name can be a number too, and then the name wins.
    found = [index for index, each in enumerate(names) if wanted in each]
    if not (found := found or [index for index in range(len(layers)) if str(index) == str(wanted)]):
        raise Error(
            f"there is no layer {wanted!r}{suggestion(str(wanted), set[str]().union(*names))}",
            notes=[f"give a name that --estimate lists, or a number from 0 to {len(layers) - 1}"],
        )
    starts, (low, high) = layer_boundaries(layers), estimate["predicted_cycles"]
    # Where the data decides the cycles, the range covers every cycle in which the layer could be running.
    return range(starts[found[0]], starts[found[-1] + 1] + high - low)
