"""The one definition of utilisation on a core, which the terminal, the JSON and the pages all show."""

from accy.backends.base import Report


def rating(cycles: int, cycles_at_peak: float) -> Report:
    """The report fields of a layer that took `cycles`, and whose multiply-adds take `cycles_at_peak` at the peak."""
    return {"cycles": cycles, "cycles_at_peak": cycles_at_peak, "utilization": utilisation(cycles, cycles_at_peak)}


def utilisation(cycles: int, cycles_at_peak: float) -> float:
    """The share of `cycles` that the multiply-adds would take at the core's peak, and at most 1.

    The ratio can pass 1 for a short layer whose first multiply-adds overlap the layer before it, and for a transposed
    convolution whose pads crop most of its products.
    """
    return min(1.0, cycles_at_peak / max(cycles, 1))
