import csv
import random

import pytest

from accy.tools.sweep.points import Gpu, Point, Tpu, all_points, mark_front
from accy.tools.sweep.tables import as_csv, rows


# As Yosys counts them. `make synth` compares the two again.
@pytest.mark.parametrize(
    ("core", "multipliers", "memory_bits"),
    [
        (Tpu(), 426, 2_583_560),
        (Tpu(array=8, scratchpad_kib=19, accumulator_kib=3, bus_bytes=4, latency=1000), 154, 438_344),
        (Gpu(), 112, 1_265_972),
        (Gpu(lanes=8, warps=7, registers=19, shared_kib=3, bus_bytes=4, latency=1000), 56, 445_172),
    ],
)
def test_hardware_costs(core, multipliers, memory_bits):
    assert (core.multipliers, core.memory_bits) == (multipliers, memory_bits)


def test_the_front_is_the_points_that_none_beats():
    points = all_points({"array": (4, 8, 12, 16), "scratchpad_kib": (8, 16, 32), "latency": range(1, 6)}, Tpu())
    draw, legal = random.Random(0), [point for point in points if point.core]
    for point in legal:
        point.cycles = (draw.randrange(1, 5) + 200 // point.core.array - point.core.scratchpad_kib // 16,) * 2
    mark_front(points)
    costs = [(point.cycles[0], point.core.multipliers, point.core.memory_bits) for point in legal]
    dominated = [any(other != own and all(map(int.__le__, other, own)) for other in costs) for own in costs]
    assert [not point.is_on_front for point in legal] == dominated and 3 < sum(dominated) < len(legal) - 3


@pytest.mark.parametrize("reason", ["=1+1", "+1", "-1", "@x", "\t=1", "\r\n=1", " =1"])
def test_text_stays_text_in_a_spreadsheet(reason):
    (row,) = csv.DictReader(as_csv(rows([Point({"array": -1}, reason=reason)])).splitlines())
    assert row["reason"] == f"'{reason.strip()}" and row["array"] == "-1"
