"""The cycles that each layer takes beyond those that its multiply-adds would take at the peak, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from accy.backends.base import Report

# The RTL's `busy` cycles are split in two: those that useful work accounts for, and the rest.
USEFUL, PADDING, OVERHEAD = "useful", "padding", "overhead"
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
# A reason is named if it has this share of a layer's lost cycles.
NOTABLE = 0.1


class Loss(NamedTuple):
    cycles: int
    useful: int
    # Each cycle is in one of these. An estimate has none.
    parts: dict[str, int]

    @property
    def lost(self) -> int:
        return self.cycles - self.useful

    @property
    def utilisation(self) -> float:
        return self.useful / max(self.cycles, 1)

    @property
    def reasons(self) -> list[tuple[str, int]]:
        """The largest first."""
        notable = (each for each in self.parts.items() if each[0] != USEFUL and each[1] > NOTABLE * self.lost)
        return sorted(notable, key=lambda each: -each[1])


def losses(layers: Sequence[Report], target: str) -> list[Loss]:
    """Neighbours overlap, so the work that a layer's own cycles cannot hold was done in those before it."""
    found, unplaced = [], 0.0
    for layer in reversed(layers):
        cycles, causes = layer["cycles"], dict(layer.get("cycles_by_cause", {}))
        busy, unplaced = causes.pop("busy", cycles), unplaced + layer["cycles_at_peak"]
        useful = min(round(unplaced), busy)
        unplaced -= useful
        parts = {USEFUL: useful, PADDING if target == "tpu" else OVERHEAD: busy - useful, **causes}
        found.append(Loss(cycles, useful, parts if causes else {}))
    return found[::-1]


def total(each: Sequence[Loss]) -> Loss:
    parts = {name: sum(loss.parts[name] for loss in each) for name in each[0].parts}
    return Loss(sum(loss.cycles for loss in each), sum(loss.useful for loss in each), parts)
