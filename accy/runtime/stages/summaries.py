"""The kernel summaries that every stage offers, and their look-up by index or by name."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

from accy.support.diagnostics import Error, suggestion
from accy.support.dtypes import Shape

LISTED = 20
GENERATED, GIVEN = "generated from a tensor program", "given as lowered IR"


class KernelIndexError(Error, IndexError):
    """The program has no kernel at that position."""


class UnknownWorkItemError(Error, KeyError):
    """The program has no kernel with that id."""


class Schedule(NamedTuple):
    name: str
    # The largest block that the schedule allows.
    block: Shape


@dataclass(frozen=True)
class KernelSummary:
    index: int
    # The name of the statement that the kernel computes. A statement's later kernels are `name.2` and so on.
    work_item: str
    entry: str
    line: int
    schedule: Schedule
    grid: Shape
    block: Shape
    arguments: int
    fingerprint: str
    format: str
    origin: str


class KernelIR(str):
    """One kernel's text."""

    @property
    def fingerprint(self) -> str:
        """A hash of the kernel's body, which is all but the first line."""
        return hashlib.sha256(self.partition("\n")[2].encode()).hexdigest()


class Stage:
    label: str

    @property
    def kernels(self) -> Sequence[KernelSummary]:
        raise NotImplementedError

    def kernel(self, key: int | str) -> KernelSummary:
        """The summary of the kernel with that index, from 0, or with that work item id."""
        kernels = self.kernels
        if isinstance(key, Integral) and not isinstance(key, bool):
            if not 0 <= int(key) < len(kernels):
                raise self.labelled(KernelIndexError(f"there is no kernel {key}; the program has {len(kernels)}"))
            return kernels[int(key)]
        ids = [kernel.work_item for kernel in kernels]
        if key not in ids:
            notes = [f"the work items are {', '.join(ids[:LISTED])}{', ...' * (len(ids) > LISTED)}"] * bool(ids)
            problem = f"there is no work item {key!r}{suggestion(str(key), ids)}"
            raise self.labelled(UnknownWorkItemError(problem, notes=notes))
        return kernels[ids.index(str(key))]

    def labelled(self, error: Error) -> Error:
        return with_label(error, self.label)

    def _described(self, target: str) -> str:
        return f"<{type(self).__name__} {f'{self.label!r} ' * bool(self.label)}for {target}>"


def with_label(error: Error, label: str) -> Error:
    if label and (note := f"in {label!r}") not in error.notes:
        error.notes += (note,)
    return error
