"""The one definition of utilisation on a core, which the terminal, the JSON and the pages all show."""

from accy.backends.reports import KernelReport


def utilisation(cycles: int, cycles_at_peak: float) -> float:
    """The share of `cycles` that the multiply-adds would take at the core's peak."""
    return cycles_at_peak / max(cycles, 1)


def layer_utilisation(cycles: int, cycles_at_peak: float) -> float:
    """A layer's utilisation, capped at 1.

    A layer's cycles start when the layer before it ends, so a short layer that overlaps that one has done some of its
    multiply-adds outside its own cycles. A whole run has no such overlap, and needs no cap.
    """
    return min(1.0, utilisation(cycles, cycles_at_peak))


def utilisation_fields(cycles: int, cycles_at_peak: float) -> KernelReport:
    """The report fields of a layer that took `cycles`, and whose multiply-adds take `cycles_at_peak` at the peak."""
    share = layer_utilisation(cycles, cycles_at_peak)
    return {"cycles": cycles, "cycles_at_peak": cycles_at_peak, "utilization": share}
