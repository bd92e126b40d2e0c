"""NumPy's basic indexing, resolved to the indices that it takes along each axis."""

from collections.abc import Sequence
from numbers import Real

import numpy as np

from accy.frontends.builder.arguments import ArgumentError, AxisNames, integer
from accy.support.diagnostics import Error
from accy.support.dtypes import Shape, TensorSpec


def resolve_index(spec: TensorSpec, names: AxisNames, items: Sequence[object]) -> tuple[list[range], Shape, AxisNames]:
    """Returns the range to take from each axis, and the result's shape and axis names."""
    rank, given = len(spec.shape), sum(item is not None and item is not ... for item in items)
    if given > rank:
        raise Error(f"{spec} has {rank} ax{'i' if rank == 1 else 'e'}s, but this indexes {given}")
    if len(ellipses := [position for position, item in enumerate(items) if item is ...]) > 1:
        raise ArgumentError("an index can have only one `...`", ...)
    position = ellipses[0] if ellipses else len(items)
    taken, kept = list[range](), list[tuple[int, str]]()
    for item in (*items[:position], *[slice(None)] * (rank - given), *items[position + 1 :]):
        if item is None:
            kept.append((1, ""))
            continue
        axis = len(taken)
        taken.append(_index_range(item, spec.shape[axis], f"axis {axis} of {spec}"))
        if isinstance(item, slice):
            kept.append((len(taken[-1]), names[axis]))
    return taken, tuple(size for size, _ in kept), tuple(name for _, name in kept)


def _index_range(item: object, size: int, subject: str) -> range:
    if not isinstance(item, slice):
        if not isinstance(item.tolist() if isinstance(item, np.ndarray) else item, Real):
            notes = ["to index by a tensor, use `gather`"]
            raise ArgumentError("an index must be a whole number or a slice", item, notes)
        if not -size <= (index := integer(item, "an index")) < size:
            raise ArgumentError(f"{subject} has no index {index}; it takes [{-size}, {size - 1}]", item)
        return range(index % size, index % size + 1)
    parts = {"start": item.start, "end": item.stop, "step": item.step}
    start, stop, step = (None if part is None else integer(part, f"a slice's {role}") for role, part in parts.items())
    if step == 0:
        raise ArgumentError("a slice's step cannot be 0", item)
    if not (indices := range(size)[start:stop:step]):
        raise ArgumentError(f"this slice takes nothing from {subject}, and no tensor can be empty", item)
    return indices
