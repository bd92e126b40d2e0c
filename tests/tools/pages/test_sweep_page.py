"""The page of a sweep, in a browser."""

from dataclasses import replace

import pytest

from accy.tools.sweep.page import page as sweep_page
from accy.tools.sweep.points import Tpu, all_points, mark_front
from accy.tools.sweep.tables import rows
from accy.tools.sweep.workload import Workload

MARKUP = "<img src=x onerror=alert(1)> {{ 7 * 7 }} &amp;"
SUBJECT = Workload(f"{MARKUP}.tiny", b"", "tpu", 2, Tpu())
CHOICES = {"array": (8, 12, 32), "scratchpad_kib": (64, 256)}


def write(path, points):
    mark_front(points)
    path.write_text(sweep_page(SUBJECT, list(CHOICES), rows(points)))
    return path


@pytest.fixture
def report(tmp_path):
    points = all_points(CHOICES, Tpu())
    for point, cycles in zip(points, (9000, 9000, None, None, 2000, 700), strict=True):
        point.cycles, point.utilization = ((cycles, cycles), 500 / cycles) if cycles else (None, None)
    points[2] = replace(points[2], reason=f"</script>{MARKUP}")
    points[5].is_confirmed = True
    return write(tmp_path / "sweep.html", points)


def shown(page, column):
    return page.locator(f"tbody tr:visible td:nth-child({column})").all_inner_texts()


def test_the_table_sorts_and_filters_and_text_stays_text(opened, report):
    page = opened(report)
    assert page.inner_text("h1") == f"Sweep of {MARKUP}.tiny" and f"</script>{MARKUP}" in page.inner_text("tbody")
    assert page.inner_text("#summary") == "Points: 6. Possible: 4. On the front: 3. Confirmed on the RTL: 1."
    page.get_by_role("button", name="cycles").click()
    assert shown(page, 3) == ["700", "2,000", "9,000", "9,000", "", ""]
    page.get_by_role("button", name="cycles").click()
    assert shown(page, 3) == ["9,000", "9,000", "2,000", "700", "", ""]
    page.get_by_label("Only the front").check()
    assert shown(page, 2) == ["64", "64", "256"]


def test_a_point_and_its_row_are_marked_together(opened, report):
    page = opened(report)
    page.locator("#multipliers .scatterlayer .trace").nth(2).locator(".point").last.click(force=True)
    page.wait_for_selector("tr.marked")
    assert page.locator("tr.marked td").all_inner_texts()[:3] == ["32", "256", "700"]
    page.locator("tbody tr").first.click()
    page.wait_for_function("() => document.getElementById('memory_bits').data.at(-1).y[0] === 9000")
    assert page.evaluate("document.getElementById('memory_bits').data[0].y") == [9000, 2000, 700]
    assert page.locator("tr.marked").count() == 1


@pytest.mark.parametrize("dominated_cycles", [9000, 9100])
def test_a_point_on_the_front_comes_before_those_that_it_covers(opened, tmp_path, dominated_cycles):
    points = all_points({"array": (8, 32), "scratchpad_kib": (256, 64, 128)}, Tpu())
    for point, cycles in zip(points, (dominated_cycles, 9000, dominated_cycles, 700, 2000, 1500), strict=True):
        point.cycles, point.utilization = (cycles, cycles), 500 / cycles
    page = opened(write(tmp_path / "sweep.html", points))
    page.get_by_label("Only the front").check()
    dot = page.locator("#multipliers .scatterlayer .trace").nth(2).locator(".point").first
    dot.hover(force=True)
    page.wait_for_selector("#multipliers .hovertext")
    lines = page.locator("#multipliers .hovertext .line").all_text_contents()
    assert [line for line in lines if "=" in line] == [f"array=8 scratchpad_kib={kib}" for kib in (64, 256, 128)]
    marked = []
    for _ in range(4):
        dot.click(force=True)
        marked += [page.locator("tr.marked:visible td").all_inner_texts()[:2]]
    assert marked == [["8", "64"], ["8", "256"], ["8", "128"], []]


def test_zooming_in_separates_points(opened, tmp_path):
    points = all_points({"array": (8,), "scratchpad_kib": (64, 256)}, Tpu())
    for point, cycles in zip(points, (9000, 9100), strict=True):
        point.cycles, point.utilization = (cycles, cycles), 0.5
    page, tooltip = opened(write(tmp_path / "sweep.html", points)), "multipliers.data[1].text[0]"
    assert page.evaluate(tooltip).startswith("<b>array=8 scratchpad_kib=64")
    box = page.locator("#multipliers .scatterlayer .point").first.bounding_box()
    page.mouse.move(box["x"] - 30, box["y"] - 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 20, box["y"] + 22, steps=3)
    page.mouse.up()
    page.wait_for_function(f"() => {tooltip}.startsWith('<b>array=8 scratchpad_kib=256')")
    assert page.evaluate("multipliers.layout.yaxis.range")[0] > 8000


def test_the_charts_follow_the_theme(opened, report):
    page, ink = opened(report, "dark"), "document.getElementById('multipliers').layout.font.color"
    before = page.evaluate(ink)
    page.click("#theme")
    assert before != page.evaluate(ink) == page.evaluate("getComputedStyle(document.body).color")


def test_with_no_possible_point_there_is_only_the_table(opened, tmp_path):
    page = opened(write(tmp_path / "sweep.html", all_points({"array": (12,), "scratchpad_kib": (64,)}, Tpu())))
    page.locator("tbody tr").click()
    assert "cannot be 12" in page.inner_text("tbody") and not page.locator(".charts").count()
