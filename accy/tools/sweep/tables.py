"""A sweep's points as rows: for people, and as CSV."""

import csv
import io
from collections.abc import Sequence
from typing import NamedTuple

from accy.tools.sweep.points import Point

Cell = int | float | str | None
Row = dict[str, Cell]

TITLES = {"utilization": "utilisation", "memory_bits": "memory bits", "most_cycles": "at most"}
# A spreadsheet takes a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@")


class Column(NamedTuple):
    key: str
    title: str
    cells: list[str]
    is_text: bool


def rows(points: Sequence[Point]) -> list[Row]:
    has_ranges = any(point.cycles and point.cycles[0] != point.cycles[1] for point in points)
    return [_row(point, has_ranges) for point in points]


def _row(point: Point, has_ranges: bool) -> Row:
    least, most = point.cycles or (None, None)
    row: Row = {
        **point.settings,
        "cycles": least,
        "utilization": point.utilization,
        "multipliers": point.core.multipliers if point.core else None,
        "memory_bits": point.core.memory_bits if point.core else None,
        "front": ("yes" if point.is_on_front else "no") if point.cycles else None,
        "rtl": {None: None, True: "confirmed", False: "failed"}[point.is_confirmed],
        "reason": "".join(char if char.isprintable() else " " for char in point.reason).strip() or None,
    }
    return row | {"most_cycles": most} if has_ranges else row


def as_csv(table: Sequence[Row]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(table[0])
    for row in table:
        writer.writerow(
            f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell for cell in row.values()
        )
    return text.getvalue()


def columns(table: Sequence[Row]) -> list[Column]:
    """The columns to display: empty ones are left out, and the reason comes last."""
    return [
        Column(key, TITLES.get(key, key), [*map(_shown, cells)], any(isinstance(cell, str) for cell in cells))
        for key in sorted(table[0], key=lambda key: key == "reason")
        if set(cells := [row[key] for row in table]) != {None}
    ]


def as_text(table: Sequence[Row]) -> str:
    aligned = []
    for _, title, cells, is_text in columns(table):
        width = max(map(len, [title, *cells]))
        aligned.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in [title, *cells]])
    return "\n".join("  ".join(line).rstrip() for line in zip(*aligned, strict=True))


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:.1%}"
    return f"{cell:,}" if isinstance(cell, int) else cell or ""
