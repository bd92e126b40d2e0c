"""The rows of the explorer's source pane, and the kernels that each ends up in."""

import linecache
from collections.abc import Sequence
from pathlib import PurePath

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from accy.backends.base import Kernel
from accy.dialects.locations import span_of, statement_of
from accy.support.callers import PYTHON
from accy.support.diagnostics import Source

FileLine = tuple[str, int]
NOWHERE = -1


def _file_line(op: Operation) -> FileLine | None:
    return (span.file, span.line) if (span := span_of(op)) else None


class SourceRows:
    """The source pane's rows: every line of the program's text, and the lines of other files that operations name."""

    def __init__(self, source: Source, module: ModuleOp) -> None:
        self.module = module
        used = {position: statement_of(op) or op.name for op in module.walk() if (position := _file_line(op))}
        self.texts: dict[FileLine, str] = {}
        if any(file == source.name for file, _ in used) and source.text:
            lines = source.text.removesuffix("\n").split("\n")
            self.texts = {(source.name, number): line for number, line in enumerate(lines, 1)}
        for position in sorted(used.keys() - self.texts.keys()):
            # A file that IR merely names is not opened: the page may be passed on.
            line = linecache.getline(*position).rstrip() if source is PYTHON else ""
            self.texts[position] = line or used[position]
        self.texts = dict(sorted(self.texts.items()))
        self._rows = {position: row for row, position in enumerate(self.texts)}

    def row_of(self, op: Operation) -> int:
        return self._rows.get(_file_line(op) or ("", 0), NOWHERE)

    def labelled(self) -> list[tuple[str, str]]:
        several = len({file for file, _ in self.texts}) > 1
        return [
            (f"{PurePath(file).name}:" * several + str(line or ""), text) for (file, line), text in self.texts.items()
        ]

    def kernels_by_row(self, kernels: Sequence[Kernel]) -> list[list[int]]:
        """Each row's kernels. A row at which no kernel ends belongs to the first ones that its values flow into."""
        ending: dict[int, set[int]] = {}
        for index, kernel in enumerate(kernels):
            ending.setdefault(self.row_of(kernel.op), set()).add(index)
        by_row, by_op = [set[int]() for _ in self.texts], dict[Operation, set[int]]()
        for op in reversed(self.module.ops):
            row, users = self.row_of(op), (use.operation for result in op.results for use in result.uses)
            by_op[op] = ending.get(row) or set[int]().union(*(by_op.get(user, ()) for user in users))
            if row != NOWHERE:
                by_row[row] |= by_op[op]
        return [sorted(each) for each in by_row]
