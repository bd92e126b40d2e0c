"""The explorer report, clicked through in a browser."""

import json
import re
from itertools import pairwise

import onnx
import pytest

import accy
from examples.classify_cat import print_layers
from tests.helpers import ROOT, accy_run, matmul, program
from tests.tools.report.test_watching import OVERLAPPING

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
    """The interval of the timeline in which a track is marked."""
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
    assert figures(page, "#layers tbody td:nth-child(6)") == [hidden["cycles"], scores["cycles"]]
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


@pytest.fixture
def explored(opened, tmp_path):
    def explore(source, target="tpu"):
        (run := accy.explore(source, target=target)).save(path := tmp_path / "report.html")
        return opened(path), run.result

    return explore


def test_a_layer_has_one_utilisation_everywhere(explored, capsys):
    page, result = explored(program(OVERLAPPING))
    layers = result.report["layers"]
    first, last = (f"{layer['macs'] / 256 / layer['cycles']:.1%}" for layer in layers[::2])
    expected = [first, "100.0%", last]
    assert page.locator("#layers tbody td:nth-child(8)").all_inner_texts() == expected
    assert [f"{layer['utilization']:.1%}" for layer in layers] == expected
    print_layers(result.report)
    assert [line.split()[-1] for line in capsys.readouterr().out.splitlines()[1:4]] == expected
    tooltips = page.evaluate("roofline.data.at(-1).text")
    # The second layer is wholly hidden behind the first one's stores, so it has no rate to plot.
    assert layers[1]["cycles"] == 0
    assert [text.split("<br>")[1] for text in tooltips] == [f"{each} of the peak" for each in (first, last)]


def test_the_port_does_not_lead_where_a_wider_one_gains_little(explored):
    """Like ResNet's last stage on a small image: 9 rows pass each tile, whose weights also fill the port."""
    page, result = explored(matmul(9, 512, 256, "requant(A @ B, 0.001, i8)"))
    (layer,), (lost,) = result.report["layers"], figures(page, "#worst b")
    assert layer["bytes_read"] > 0.9 * 16 * layer["cycles"]
    saved, causes = page.inner_text("#worst li div").split(":")[0].split(maxsplit=1)
    assert causes == "cycles from weights and port together" and int(saved.replace(",", "")) > 0.8 * lost
    without = matmul(9, 512, 256, "requant(A @ B, 0.001, i8)").compile("tpu").executable.layer_cycles_without
    weights, port = (layer["cycles"] - without([cause])[0] for cause in ("weights", "port"))
    alone = f"Removing only weights saves {weights:,} cycles, and only port {port:,}."
    assert weights != port and page.inner_text("#worst li div").endswith(alone)


def test_worst_layers_of_one_statement_are_told_apart(explored):
    text = "input x : u8[32, 32]\ninput w : i8[32, 32]\ny = x[::-1] @ w\noutput y"
    page, result = explored(program(text))
    names = [layer["name"] for layer in result.report["layers"]]
    assert sorted(page.locator("#worst a").all_inner_texts()) == sorted(names) == ["y", "y#1"]
    assert "Layer 0 has no multiply-adds." in page.inner_text("#worst")


def test_an_idle_interval_names_and_selects_the_layer_that_is_running(explored):
    page, result = explored(accy.load(DIGITS))
    # The first layer stays on chip, so the store unit has nothing to do until the second.
    fraction = result.timeline.tracks["store"].starts[0] / 2 / result.report["cycles"]
    x, _ = point_at(page, fraction)
    box = page.locator("#timeline .nsewdrag").last.bounding_box()
    page.mouse.move(x, y := box["y"] + 0.9 * box["height"], steps=3)
    assert page.text_content("#timeline .hovertext").startswith("hiddenstore: idle")
    page.mouse.click(x, y)
    assert page.inner_text("#layers .marked .name") == "hidden"

    spans = page.evaluate("timeline.data.find((trace) => trace.name === 'spans')")
    boundary = result.report["layers"][0]["cycles"]
    for shares, layers in zip(spans["z"], spans["customdata"], strict=True):
        for (start, end), share, layer in zip(pairwise(spans["x"]), shares, layers, strict=True):
            assert share or start < boundary < end or layer == (start >= boundary)


def test_layers_that_coincide_on_the_roofline_can_all_be_reached(explored):
    lines = [f"h{n + 1} = requant(h{n} @ W, 0.004, i8)" for n in range(4)]
    page, _ = explored(
        program("\n".join(["input h0 : i8[16, 32]", "input W : i8[32, 32]", *lines, "output h4"])), "gpu"
    )
    page.locator("#roofline .point").last.hover(force=True)
    tooltip, box = page.text_content("#roofline .hovertext"), page.locator("#roofline .point").last.bounding_box()
    selected = []
    for _ in range(5):
        page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        selected.append(page.locator("#layers .marked .name").all_inner_texts())
    assert sorted(selected[:4]) == [["h1"], ["h2"], ["h3"], ["h4"]] and selected[4] == []
    assert re.findall(r"h\d", tooltip) == [name for (name,) in selected[:4]]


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
