"""The explorer report, clicked through in a browser."""

import json

import onnx
import pytest

import accy
from tests.helpers import ROOT, accy_run, program

DIGITS = ROOT / "examples/digits.tiny"
MARKUP = "<img src=x onerror=alert(1)><a href='x'>%{x}{{7*7}}</a>&amp;<!--<script>"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    def write(*flags, source=DIGITS):
        path = tmp_path_factory.mktemp("report") / "report.html"
        done = accy_run(source, "--report", path, "--json", *flags)
        assert done.exit_code == 0, done.stderr
        return path, json.loads(done.stdout)

    return write


def figures(page, selector):
    return [int(text.replace(",", "")) for text in page.locator(selector).all_inner_texts()]


def marked_columns(page, track):
    """The stretch of the timeline in which a track is marked."""
    trace = page.evaluate("timeline.data.find((trace) => trace.name === 'selected')")
    marked = [column for column, value in enumerate(trace["z"][trace["y"].index(track)]) if value]
    return (trace["x"][marked[0]], trace["x"][marked[-1] + 1]) if marked else None


def point_at(page, fraction):
    page.locator("#timeline").scroll_into_view_if_needed()
    box = page.locator("#timeline .nsewdrag").last.bounding_box()
    return box["x"] + fraction * box["width"], box["y"] + 0.4 * box["height"]


@pytest.mark.parametrize(("target", "track"), [("tpu", "store"), ("gpu", "warp 0")])
def test_a_cores_report(written, opened, target, track):
    path, report = written("--target", target)
    page, (hidden, scores) = opened(path), report["layers"]
    assert f"{report['cycles']:,}" in page.inner_text("#summary")
    *parts, total = figures(page, "#causes td:nth-child(2)")
    assert sum(parts) == total == report["cycles"]
    assert figures(page, "#layers tbody td:nth-child(5)") == [hidden["cycles"], scores["cycles"]]
    lost = {layer["name"]: layer["cycles"] - round(layer["cycles_at_peak"]) for layer in report["layers"]}
    assert figures(page, "#worst b") == sorted(lost.values(), reverse=True)
    assert page.inner_text("#worst a") == max(lost, key=lost.get)
    assert page.locator("#roofline .point").count() == 2

    assert marked_columns(page, track) is None
    page.click("#source .line:has-text('scores =')")
    assert page.inner_text("#layers .marked .name") == "scores"
    assert marked_columns(page, track)[0] > hidden["cycles"] - report["cycles"] / 100
    for stage in page.locator("#stages button").all():
        stage.click()
        assert page.locator("#listing .marked[data-label^='11']").count() > 0
        assert page.locator("#listing .marked:not([data-label^='11'])").count() == 0
    page.click("#source .marked")
    assert marked_columns(page, track) is None and page.locator(".marked").count() == 0


def test_the_timeline_zooms_to_single_cycles_and_selects(written, opened):
    path, report = written()
    page, cycles = opened(path), report["cycles"]
    page.mouse.move(*point_at(page, 0.9))
    page.mouse.down()
    page.mouse.move(*point_at(page, 0.95), steps=3)
    page.mouse.up()
    page.wait_for_function("() => timeline.data[0].x[1] - timeline.data[0].x[0] === 1")
    traces = page.evaluate("timeline.data.filter((trace) => trace.stackgroup)")
    assert traces[0]["x"][0] == pytest.approx(0.9 * cycles, rel=0.01)
    assert all(sorted(shares)[-2:] == [0, 1] for shares in zip(*(trace["y"] for trace in traces), strict=True))

    page.mouse.move(*point_at(page, 0.5), steps=3)
    page.wait_for_selector("#timeline .hovertext")
    page.mouse.click(*point_at(page, 0.5))
    assert "scores =" in page.inner_text("#source .marked")

    page.click("#timeline [data-title='Pan']")
    for _ in range(3):
        page.mouse.move(*point_at(page, 0.9))
        page.mouse.down()
        page.mouse.move(*point_at(page, 0.1), steps=3)
        page.mouse.up()
    page.wait_for_function("(cycles) => timeline.data[0].x.at(-1) === cycles", arg=cycles)
    assert (
        page.evaluate("timeline.layout.dragmode") == "pan" and page.evaluate("timeline.layout.xaxis.range")[1] <= cycles
    )
    page.click("#timeline [data-title='Autoscale']")
    page.wait_for_function(
        "(cycles) => timeline.data[0].x[0] === 0 && timeline.data[0].x.at(-1) === cycles", arg=cycles
    )


def test_changes_sorting_and_themes(written, opened):
    page = opened(written("--estimate")[0], "dark")
    assert "This is an estimate" in page.inner_text("main") and page.locator("#timeline").count() == 0
    page.click("#stages button:has-text('fuse-epilogue')")
    assert "tiny.fusion" in page.inner_text("#listing .added") and page.locator("#listing .removed").count() > 0
    page.uncheck("#changes")
    assert page.locator("#listing .added, #listing .removed").count() == 0
    page.dblclick("#layers th:has-text('lost')")
    assert page.locator("#layers .name").all_inner_texts() == ["scores", "hidden"]

    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(20, 23, 28)"
    page.click("#theme")
    assert page.evaluate(background) == "rgb(255, 255, 255)"


@pytest.mark.parametrize(
    ("flags", "last", "kernels"),
    [("vulkan", "OpFunction", 2), ("cuda --emulate", ".entry", 2), ("ref", "tiny.matmul", 0)],
)
def test_other_targets_show_what_applies(written, opened, flags, last, kernels):
    page = opened(written("--target", *flags.split())[0])
    assert page.locator("#layers tbody tr").count() == kernels and page.locator("#timeline, #causes").count() == 0
    page.click("#stages button:last-child")
    page.click("#source .line:has-text('scores =')")
    assert last in page.inner_text("#listing .marked")


@pytest.mark.parametrize("suffix", [".accy", ".mlir", ".simt"])
def test_every_kind_of_program_has_one(written, opened, tmp_path, suffix):
    prepared, path = accy.load(DIGITS).prepare("gpu"), tmp_path / f"p{suffix}"
    prepared.artifact().save(path) if suffix == ".accy" else path.write_text(
        prepared.ir() if suffix == ".mlir" else prepared.assembly()
    )
    page = opened(written(source=path)[0])
    page.click("#layers tbody tr:last-child")
    assert "scores" in page.inner_text("#source .marked") and page.locator("#listing .marked").count() > 0


def test_users_text_stays_text(written, opened, tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> m (int8[4, 4] x) => (int32[4, 4] y) { y = MatMulInteger(x, x) }'
    )
    model.graph.node[0].name = f"</script>{MARKUP}"
    onnx.save(model, path := tmp_path / "<i>&amp;.onnx")
    page = opened(written(source=path)[0])
    assert page.inner_text("h1") == path.name and page.inner_text("#worst a") == f"</script>{MARKUP}"
    assert "onerror" in page.inner_text("#source")
    page.mouse.move(*point_at(page, 0.5), steps=3)
    assert f"</script>{MARKUP}" in page.text_content("#timeline .hovertext")
    page.locator("#roofline .point").hover(force=True)
    assert f"</script>{MARKUP}" in page.text_content("#roofline .hovertext")
    assert page.locator("img, main a:not([data-layer]):not(.modebar-btn)").count() == 0


def test_notebooks(opened, tmp_path):
    source = program(f"input x : i8[4, 4]  # {MARKUP}\ny = x @ x\noutput y", f"{MARKUP}.tiny".replace("/", ""))
    cells = source._repr_html_() + accy.explore(source)._repr_html_()
    (path := tmp_path / "notebook.html").write_text(f"<!doctype html><meta charset=utf-8><body data-ready>{cells}")
    page = opened(path)
    assert source.source.name in page.inner_text("strong") and "tiny.matmul" in page.inner_text("pre")
    assert page.locator("td").all_inner_texts() == ["input", "x", "i8[4, 4]", "output", "y", "i32[4, 4]"]
    assert MARKUP in page.frame_locator("iframe").locator("#source .line").first.inner_text()


def test_a_click_counts_while_its_pane_scrolls(written, opened):
    page = opened(written()[0])
    line = page.locator("#listing .line:has-text('tiny.matmul')").first
    line.hover(position={"x": 20, "y": 9})
    page.mouse.down()
    page.locator("#listing").dispatch_event("scroll")
    page.mouse.up()
    assert "@" in page.inner_text("#source .marked", timeout=5000)


def test_a_long_listing_shows_the_same_lines_however_it_got_there(written, opened):
    page = opened(written("--target", "gpu")[0])
    page.click("#stages button:last-child")

    def lines_after(*tops):
        scroll = "(pane, top) => { pane.scrollTop = top; pane.dispatchEvent(new Event('scroll')); }"
        for top in tops:
            page.locator("#listing").evaluate(scroll, top)
        return page.locator("#listing .line").all_inner_texts()

    start, middle = lines_after(0), lines_after(5000, 1800)
    assert start != middle and len(middle) < 100
    assert lines_after(1500, 1800) == lines_after(2100, 1800) == lines_after(0, 1800) == middle
    assert lines_after(900, 0) == start
