"""The cycles that each layer takes beyond those that its multiply-adds would take at the peak, and why."""

from collections.abc import Sequence

from accy.backends.reports import KernelReport, Report

# The RTL's `busy` cycles are split in two: those that useful work accounts for, and the rest.
USEFUL, PADDING, OVERHEAD = "useful", "padding", "overhead"
PORT = "moving bytes through the memory port"
MEANINGS = {
    "tpu": {
        USEFUL: "multiply-adds, at the peak",
        PADDING: "the array works on sizes padded to whole tiles, or on wide integers a byte at a time",
        "weights": "tiles have so few rows that the array waits to take their weights",
        "load": "waiting for loads",
        "vector": "the array waits while the vector unit works",
        "drain": "the array drains, with no row to take",
        "fetch": "waiting for instructions to be fetched",
        "store": "waiting for stores",
        "issue": "instructions pass through the sequencer and its queues",
    },
    "gpu": {
        USEFUL: "multiply-adds, at the peak",
        OVERHEAD: "instructions that are no useful multiply-add, and lanes that are masked off",
        "writeback": "loads write their results to registers",
        "load": "waiting for loads",
        "queue": "waiting for room in the port's queues",
        "store": "waiting for stores",
        "banks": "bank conflicts in shared memory",
        "requant": "waiting for the requantiser",
        "divide": "waiting for the divider",
        "hazard": "waiting for the previous instruction's result",
        "branch": "waiting for a branch's comparison",
        "switch": "passing to another warp",
        "barrier": "passing to another warp at a barrier",
        "dispatch": "warps are started",
        "fetch": "waiting for a kernel to be fetched",
    },
}
# The causes that a layer's gains can name. `accy.tools.report.gains` finds them.
REMOVABLE = {
    "tpu": MEANINGS["tpu"]
    | {
        "port": PORT,
        "latency": "waiting for memory to answer loads and stores",
        "vector": "the vector unit's work",
    },
    "gpu": MEANINGS["gpu"] | {"port": PORT},
}


def lost_cycles(rated: Report | KernelReport, cycles: int) -> int:
    """The `cycles` of a layer, or of a whole run, that its utilisation does not account for."""
    return cycles - round(cycles * rated["utilization"])


def cycles_by_part(layers: Sequence[KernelReport], target: str) -> list[dict[str, int]]:
    """Each measured layer's cycles by cause, with `busy` split into the useful cycles and the rest.

    Neighbours overlap, so the multiply-adds that a layer's own busy cycles cannot hold were done in those before it.
    """
    found, unattributed = [], 0.0
    for layer in reversed(layers):
        causes = dict(layer["cycles_by_cause"])
        busy = causes.pop("busy")
        unattributed += 0 if layer.get("float_product") else layer["cycles_at_peak"]
        useful = min(round(unattributed), busy)
        unattributed -= useful
        found.append({USEFUL: useful, PADDING if target == "tpu" else OVERHEAD: busy - useful, **causes})
    return found[::-1]
