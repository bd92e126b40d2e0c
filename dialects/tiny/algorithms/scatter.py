"""A scatter as gathers, which every target has: each row of the result looks for the updates that address it.

A few updates are compared with every row. Many are sorted by their rows, and found by binary search. Updates of one row
are combined by a segmented scan, in an order that does not depend on the target. For constant indices, the sorting and
the search are done at compile time.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple

import numpy as np

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import batch_gather
from accy.dialects.tiny.algorithms.scans import scan
from accy.dialects.tiny.algorithms.sorting import argsort
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.support.dtypes import Array

# Every update is compared with every row if there are at most so many updates, or so many such pairs.
FEW_UPDATES, FEW_PAIRS = 32, 1 << 20


class _Groups(NamedTuple, Generic[T]):
    """A batch's updates, grouped by the row that they address."""

    # The permutation that sorts the updates by row, or None if they stay as they are.
    order: T | None
    # The row of each update, in that order.
    targets: T
    # For each row, whether an update addresses it, and if so the position of the last one.
    is_updated: T
    last: T
    # The most updates that one row may have.
    longest: int


def scatter(
    build: ArrayBuilder[T], targets: T | Array, updates: T, rows: int, combine: Callable[[T, T], T] | None
) -> tuple[T, T]:
    """Sends updates[b, i, :] to the row targets[b, i] of `rows`. A run-time target of -1 drops its update.

    Gives which rows were updated, as [batch, rows, 1], and their values, as [batch, rows, width]. The values of the
    other rows mean nothing. Without `combine`, a row's last update wins.
    """
    if isinstance(targets, np.ndarray):
        groups = _constant_groups(build, targets, rows)
    else:
        groups = _run_time_groups(build, targets, rows, is_combined=combine is not None)
    if groups.order is not None:
        updates = batch_gather(build, updates, groups.order)
    if combine:
        updates = scan(build, updates, 1, combine, build.reshape(groups.targets, (*targets.shape, 1)), groups.longest)
    return build.reshape(groups.is_updated, (*groups.last.shape, 1)), batch_gather(build, updates, groups.last)


def _constant_groups(build: ArrayBuilder[T], targets: Array, rows: int) -> _Groups[T]:
    (batch, count), order = targets.shape, None
    flat = targets + np.arange(batch)[:, None] * rows
    if (longest := int(np.bincount(flat.ravel()).max())) > 1:
        order, flat = build.indices(np.argsort(flat, kind="stable")), np.sort(flat)
    last = np.full((batch, rows), -1)
    np.maximum.at(last.reshape(-1), flat.ravel(), np.tile(np.arange(count), batch))
    is_updated = build.compare(build.indices(last), Relation.GE, 0)
    # The other rows read the updates in turn. If all read the same one, the gradient's scan would be longer.
    return _Groups(
        order,
        build.indices(flat),
        is_updated,
        build.indices(np.where(last < 0, np.arange(rows) % count, last)),
        longest,
    )


def _run_time_groups(build: ArrayBuilder[T], targets: T, rows: int, *, is_combined: bool) -> _Groups[T]:
    (batch, count), order = targets.shape, None
    is_few = count <= FEW_UPDATES or batch * rows * count <= FEW_PAIRS
    if count > 1 and (is_combined or not is_few):
        order = argsort(build, targets)
        targets = batch_gather(build, targets, order)
    wanted = build.broadcast(build.indices(np.arange(rows)), (batch, rows))
    last = (_compared if is_few else _searched)(build, targets, wanted)
    return _Groups(order, targets, build.compare(batch_gather(build, targets, last), Relation.EQ, wanted), last, count)


def _compared(build: ArrayBuilder[T], targets: T, wanted: T) -> T:
    """The last position in `targets` of each wanted number, or 0."""
    batch, count = targets.shape
    is_match = build.compare(
        build.reshape(targets, (batch, 1, count)), Relation.EQ, build.reshape(wanted, (*wanted.shape, 1))
    )
    return build.max(build.where(is_match, build.indices(np.arange(count)), 0), [2])


def _searched(build: ArrayBuilder[T], targets: T, wanted: T) -> T:
    """The last position in the sorted `targets` that holds at most each wanted number, or 0."""
    highest, found = targets.shape[1] - 1, build.broadcast(build.indices(np.array(0)), wanted.shape)
    for bit in reversed(range(highest.bit_length())):
        probe = build.eltwise(tiny.Minimum, found + (1 << bit), highest)
        found = build.where(build.compare(batch_gather(build, targets, probe), Relation.LE, wanted), probe, found)
    return found
