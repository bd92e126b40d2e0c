"""The explorer's listings: the IR after each pass, with what changed, and the assembly."""

import re
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.printer import Printer

from accy.backends.base import Backend, Kernel, Options
from accy.dialects.text import abridged
from accy.passes.manager import PassManager
from accy.tools.report.sources import NOWHERE, SourceRows

KEPT, ADDED, REMOVED = " ", "+", "-"
# The line with which each kernel starts in a target's assembly. A user's own target's assembly is shown unmarked.
KERNEL_STARTS = {
    "tpu": "; layer ",
    "gpu": r"kernel \{",
    "vulkan": r" *%\w+ = OpFunction ",
    "cuda": r"\.visible \.entry ",
}
NO_LINE = "(?!)"
NUMBERING = re.compile(r"(%[\w.]*?)(?:(?<=%)|_)\d+\b")


class Line(NamedTuple):
    text: str
    row: int
    # A hash that is equal for lines that differ only in the numbering of their SSA values.
    key: int = 0


class Listing(NamedTuple):
    title: str
    lines: Sequence[Line]
    # KEPT, ADDED or REMOVED for each line.
    changes: str
    is_pass: bool = True

    def packed(self) -> dict[str, object]:
        texts, rows = [line.text for line in self.lines], [line.row for line in self.lines]
        return {"title": self.title, "isPass": self.is_pass, "texts": texts, "rows": rows, "changes": self.changes}


def listings(
    module: ModuleOp, backend: Backend, options: Options, rows: SourceRows
) -> tuple[list[Listing], list[Kernel]]:
    """Compiles a copy of `module`, and returns the listing of every stage and the kernels."""
    module = module.clone()
    before = _printed(module, rows)
    found = [Listing("as written", before, KEPT * len(before), is_pass=False)]

    def record(step: ModulePass, module: ModuleOp) -> None:
        nonlocal before
        after = _printed(module, rows)
        changes, lines = zip(*_diff(before, after), strict=True)
        # The page shows the last listing again for a pass that changed nothing.
        is_same = [line.key for line in before] == [line.key for line in after]
        found.append(Listing(step.name, (), "") if is_same else Listing(step.name, lines, "".join(changes)))
        before = after

    PassManager(after_each=record).run(backend.pipeline(module, options), module)
    kernels = backend.kernels(module)
    if kernels:
        start = re.compile(KERNEL_STARTS.get(backend.name, NO_LINE))
        lines = list(_assembly(backend.assembly(module), start, [rows.row_of(each.op) for each in kernels]))
        found.append(Listing(backend.format, lines, KEPT * len(lines), is_pass=False))
    return found, kernels


class _LocatingPrinter(Printer):
    def __init__(self, stream: StringIO) -> None:
        super().__init__(stream)
        self._tell = stream.tell
        # Each operation with its start and end offsets in the text. Inner operations come before those around them.
        self.extents: list[tuple[Operation, int, int]] = []

    def print_op(self, op: Operation) -> None:
        start = self._tell()
        super().print_op(op)
        self.extents.append((op, start, self._tell()))


def _printed(module: ModuleOp, rows: SourceRows) -> list[Line]:
    (printer := _LocatingPrinter(stream := StringIO())).print_op(module)
    texts = stream.getvalue().split("\n")
    owners = [NOWHERE] * len(texts)
    newlines = [match.start() for match in re.finditer("\n", stream.getvalue())]
    for op, start, end in reversed(printer.extents):
        if (row := rows.row_of(op)) != NOWHERE:
            first, stop = bisect_left(newlines, start), bisect_left(newlines, end) + 1
            owners[first:stop] = [row] * (stop - first)
    return [
        Line(abridged(text), row, hash((NUMBERING.sub(r"\1", text), row)))
        for text, row in zip(texts, owners, strict=True)
    ]


def _diff(before: Sequence[Line], after: Sequence[Line]) -> Iterator[tuple[str, Line]]:
    """A diff of two listings. A line that only moved counts as kept, so it takes linear time, unlike difflib."""
    old = deque(_flagged(before, after))
    for is_kept, line in _flagged(after, before):
        while old and not old[0][0] and (is_kept or old[0][1].row <= line.row):
            yield REMOVED, old.popleft()[1]
        if is_kept:
            old.popleft()
        yield KEPT if is_kept else ADDED, line
    yield from ((REMOVED, line) for _, line in old)


def _flagged(lines: Sequence[Line], others: Sequence[Line]) -> Iterator[tuple[bool, Line]]:
    """Each of `lines`, with whether it has a match of its own among `others`."""
    unmatched = Counter(line.key for line in others)
    for line in lines:
        unmatched[line.key] -= 1
        yield unmatched[line.key] >= 0, line


def _assembly(text: str, kernel_start: re.Pattern[str], kernel_rows: Sequence[int]) -> Iterator[Line]:
    row, later = NOWHERE, iter(kernel_rows)
    for line in text.removesuffix("\n").split("\n"):
        if kernel_start.match(line):
            row = next(later)
        yield Line(abridged(line), row)
