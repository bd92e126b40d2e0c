"""The fields that targets report, as `accy-run --json` prints them. docs/COMMANDS.md says what each means."""

import re
from collections.abc import Sequence
from itertools import count
from typing import TypedDict

MOVEMENT_KINDS = "concat", "pad", "transpose", "copy"


class KernelReport(TypedDict, total=False):
    """A layer on a core, or a kernel on a GPU."""

    name: str
    first: str
    line: int
    macs: int
    # On a core.
    kind: str
    cycles: int
    cycles_at_peak: float
    utilization: float
    # On the TPU: whether the layer's multiply-adds are in floats, and so run on the vector lanes.
    float_product: bool
    # On a core, with a timeline.
    bytes_read: int
    bytes_written: int
    cycles_by_cause: dict[str, int]
    # On a GPU.
    seconds: float | None
    schedule: dict[str, int | str] | None


class Report(TypedDict, total=False):
    """A run or an estimate. Each prediction is its low and its high bound."""

    macs: int
    host_ops: list[str]
    # On a core.
    hw: dict[str, int]
    predicted_cycles: list[int]
    utilization: float
    layers: list[KernelReport]
    # On a core that has run.
    cycles: int
    bytes_read: int
    bytes_written: int
    cycles_by_cause: dict[str, int]
    # On the TPU: the share of the cycles that layers with `float_product` take.
    float_product_share: float
    # On the SIMT core.
    instructions: int
    global_loads: int
    global_stores: int
    predicted_instructions: list[int]
    predicted_global_loads: list[int]
    predicted_global_stores: list[int]
    # On a GPU.
    kernels: list[KernelReport]
    kernel_seconds: float | None
    device_bytes: int
    float_controls: dict[str, bool]
    emulated: bool


def with_distinct_names(layers: Sequence[KernelReport]) -> list[KernelReport]:
    """Where layers share a name, the one with that statement's main work keeps it. Others get a suffix, `#1`."""

    def claim(at: int) -> tuple[bool, bool, int]:
        """Arithmetic ranks above data movement, and then a layer that starts in the statement."""
        return layers[at].get("kind") not in MOVEMENT_KINDS, not layers[at].get("first"), layers[at]["macs"]

    keepers = {layers[at]["name"]: at for at in sorted(range(len(layers)), key=claim)}
    suffixes, renamed = {name: count(1) for name in keepers}, [layer.copy() for layer in layers]
    for at, layer in enumerate(renamed):
        name = layer["name"]
        while keepers.setdefault(layer["name"], at) != at:
            layer["name"] = f"{name}#{next(suffixes[name])}"
    return renamed


def statement_name(layer: KernelReport) -> str:
    """A layer's name without the suffix that makes it distinct."""
    return re.sub(r"#\d+$", "", layer["name"])
