"""Timelines, each layer's share of the counters, traces and waveforms."""

import json
import subprocess
from itertools import pairwise

import numpy as np
import pytest
import pywellen

import accy
from accy.backends.tpu.core import design
from accy.backends.utilisation import utilisation, utilisation_fields
from accy.backends.verilator import models
from accy.dialects.simt import isa as simt_isa
from accy.dialects.tpu import isa as tpu_isa
from accy.runtime.stages.layers import cycles_of
from accy.support.diagnostics import CheckError
from accy.support.sampling import sample_inputs
from accy.tools.report import series
from accy.tools.report.losses import MEANINGS, OVERHEAD, PADDING, REMOVABLE, USEFUL, cycles_by_part
from tests.helpers import BIN, ROOT, SMALL, SMALL_GPU, accy_run, program

DIGITS = ROOT / "examples/digits.tiny"
TWO_LAYERS = "input X : i8[9, 12]\ninput W : i8[12, 12]\nH = requant(X @ W, 0.01, i8)\nY = H @ W\noutput Y"
# More code than a page holds.
MANY_LAYERS = "input h0 : i8[5, 20]\ninput W : i8[20, 20]\n{}\noutput h60".format(
    "\n".join(f"h{n + 1} = requant(h{n} @ W, 0.004, i8)" for n in range(60))
)
# B's multiply-adds start while A's results are still being stored.
OVERLAPPING = (
    "input X : u8[64, 16]\ninput W : i8[16, 512]\ninput P : u8[32, 64]\ninput Q : i8[64, 16]\n"
    "A = X @ W\nB = requant(P @ Q, 0.01, i8)\nC = requant(B @ W, 0.01, i8)\noutput A, C"
)
CAUSES = {"tpu": tpu_isa.Cause, "gpu": simt_isa.Cause}


@pytest.fixture(scope="module", params=["tpu", "gpu", "tpu, paged"])
def run(request):
    source = program(MANY_LAYERS) if "paged" in request.param else accy.load(DIGITS)
    return accy.explore(source, target=request.param[:3])


def test_watching_changes_nothing(run):
    plain = run.compiled.measure(sample_inputs(run.compiled.inputs, 0))
    assert plain.timeline is None and plain.report | {"layers": 0} == run.result.report | {"layers": 0}
    np.testing.assert_equal(plain.outputs, run.result.outputs)


def test_the_layers_add_up_to_the_counters(run):
    report = run.result.report
    for layer in report["layers"]:
        assert sum(layer["cycles_by_cause"].values()) == layer["cycles"]
        assert max(layer["bytes_read"], layer["bytes_written"]) <= 16 * layer["cycles"]
    for cause, cycles in report["cycles_by_cause"].items():
        assert sum(layer["cycles_by_cause"][cause] for layer in report["layers"]) == cycles
    for key in ("bytes_read", "bytes_written"):
        assert sum(layer[key] for layer in report["layers"]) == report[key]


def test_a_layer_has_the_bytes_that_it_writes():
    layers = accy.explore(accy.load(DIGITS), target="gpu").result.report["layers"]
    assert layers[0]["bytes_written"] == 450 * 32


def test_spans_are_in_order_and_end_with_their_layers(run):
    ends = np.cumsum([layer["cycles"] for layer in run.result.report["layers"]])
    seen = set()
    for starts, finishes, layers in run.result.timeline.tracks.values():
        assert (starts < finishes).all() and (finishes[:-1] <= starts[1:]).all() and (np.diff(layers) >= 0).all()
        assert (finishes <= ends[layers]).all()
        seen.update(layers.tolist())
    assert seen == set(range(len(ends)))


def test_the_core_is_busy_only_within_spans(run):
    timeline = run.result.timeline
    edges, values = timeline.causes
    busy = np.repeat(values == timeline.cause_names.index("busy"), np.diff(edges))
    covered = np.zeros(len(busy), int)
    for name, spans in timeline.tracks.items():
        for start, end in zip(spans.starts, spans.ends, strict=True):
            covered[start:end] += name.startswith(("matrix", "warp"))
    assert covered.max() == 1 and covered[busy].all() and not covered.all()


@pytest.mark.parametrize("target", CAUSES)
def test_each_cause_has_a_meaning_and_a_colour(target):
    causes = {cause.name.lower() for cause in CAUSES[target]} - {"busy"}
    assert MEANINGS[target].keys() - {USEFUL, PADDING, OVERHEAD} == causes
    assert all(f"--{name}:" in (ROOT / "accy/tools/report/page.css").read_text() for name in REMOVABLE[target])


def test_busy_cycles_split_into_useful_ones_and_padding():
    layer = {"cycles_at_peak": 40.0, "cycles_by_cause": {"busy": 60, "load": 35, "fetch": 5}}
    assert cycles_by_part([layer], "tpu") == [{USEFUL: 40, PADDING: 20, "load": 35, "fetch": 5}]


def test_work_that_overlaps_the_layer_before_counts_there():
    report = accy.explore(program(OVERLAPPING)).result.report
    assert report["layers"][1]["cycles_at_peak"] > report["layers"][1]["cycles"]
    first, overlapping, last = report["layers"]
    assert overlapping["utilization"] == 1
    assert first["utilization"] == 64 * 16 * 512 / 256 / first["cycles"] < 1
    assert last["utilization"] == 32 * 16 * 512 / 256 / last["cycles"] < 1
    assert report["utilization"] == report["macs"] / 256 / report["cycles"]
    found = cycles_by_part(report["layers"], "tpu")
    assert all(parts[PADDING] == 0 for parts in found)
    assert sum(parts[USEFUL] for parts in found) == report["macs"] / 256
    assert [sum(parts.values()) for parts in found] == [layer["cycles"] for layer in report["layers"]]
    assert sum(layer["cycles"] for layer in report["layers"]) == report["cycles"]


def test_a_whole_run_past_the_peak_is_not_hidden():
    assert utilisation(100, 150.0) == 1.5 and utilisation_fields(100, 150.0)["utilization"] == 1


def test_layers_are_found_by_any_of_their_names():
    layers = [
        {"name": name, "first": first, "cycles": 10} for first, name in [("c", "p"), ("", "h"), ("", "h"), ("", "0")]
    ]
    estimate = {"layers": layers, "predicted_cycles": [40, 40]}
    wanted = {"c": (0, 10), "p": (0, 10), "c .. p": (0, 10), "h": (10, 30), "2": (20, 30), "0": (30, 40), 0: (0, 10)}
    assert all(cycles_of(name, estimate) == range(*cycles) for name, cycles in wanted.items())


@pytest.mark.parametrize("points", [series.POINTS, 600])
def test_a_long_timeline_is_thinned_and_keeps_its_totals(run, points, monkeypatch):
    monkeypatch.setattr(series, "POINTS", points)
    report = run.result.report
    packed = series.packed_timeline(run.result.timeline, len(report["layers"]))
    every = [*packed["causes"].values(), *packed["tracks"].values()]
    assert sum(len(each["lengths"]) for each in every) <= points and (packed["grain"] > 1) == (points == 600)
    assert all(sum(each["lengths"]) == report["cycles"] for each in every)
    totals = {name: sum(each["amounts"]) for name, each in packed["causes"].items()}
    assert totals == {name: cycles for name, cycles in report["cycles_by_cause"].items() if cycles}


def test_a_trace(run, tmp_path):
    run.save_trace(tmp_path / "trace.json")
    events, report = json.loads((tmp_path / "trace.json").read_text())["traceEvents"], run.result.report
    tracks = {
        named["args"]["name"]: [event for event in events if event["ph"] == "X" and event["tid"] == named["tid"]]
        for named in events
        if named["name"] == "thread_name"
    }
    assert list(tracks) == ["layers", "idle", *run.result.timeline.tracks]
    assert [(each["name"], each["dur"]) for each in tracks["layers"]] == [
        (layer["name"], layer["cycles"]) for layer in report["layers"]
    ]
    assert sum(each["dur"] for each in tracks["idle"]) == report["cycles"] - report["cycles_by_cause"]["busy"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in tracks.values() for a, b in pairwise(track))


def signal(path, name):
    waves = pywellen.Waveform(str(path))
    assert str(waves.timescale) == "100ps"
    return next(each for each in waves.all_vars() if each.name == name).signal


def test_a_waveform_shows_each_cycles_cause(tmp_path):
    compiled = program(TWO_LAYERS).compile("tpu", hw=SMALL)
    result = compiled.measure(sample_inputs(compiled.inputs, 0), timeline=True, wave=tmp_path / "a run.FST")
    cause, (edges, values) = signal(tmp_path / "a run.FST", "cause"), result.timeline.causes
    assert [cause.value_at(10 * cycle + 5) for cycle in range(edges[-1])] == np.repeat(values, np.diff(edges)).tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["a run.FST"]


@pytest.mark.parametrize(("layer", "index"), [("H", 0), ("Y", 1), ("1", 1)])
def test_a_waveform_of_one_layer(here, layer, index):
    (here / "p.tiny").write_text(TWO_LAYERS)
    hw = [f"{key}={value}" for key, value in SMALL.items()]
    done = accy_run("p.tiny", "--check", "--json", "--wave", "w.fst", "--wave-layer", layer, "--hw", *hw)
    edges = np.cumsum([0, *(each["cycles"] for each in json.loads(done.stdout)["layers"])])
    times = [time for time, _ in signal("w.fst", "clk_i")]
    assert times == list(range(10 * edges[index], 10 * edges[index + 1] + 1, 5))


def test_the_waveform_of_a_fault_is_kept(tmp_path):
    listing = """output {name = "y", dtype = i32, shape = [4]}
kernel {name = "k", blocks = 1, threads = 4}
  st.32 [y + r7], r7
  exit
"""
    with pytest.raises(CheckError, match="unaligned"):
        program(listing, "p.simt").compile("gpu", hw=SMALL_GPU).measure({}, wave=tmp_path / "w.vcd")
    assert [value for _, value in signal(tmp_path / "w.vcd", "done_o")] == [0, 1]


@pytest.mark.parametrize(("target", "hw", "file"), [("tpu", SMALL, "w.fst"), ("gpu", SMALL_GPU, "w.vcd")])
def test_a_waveform_that_cannot_be_written_leaves_the_old_file(here, target, hw, file):
    # The limit must leave room for the scratch files of FST's writer.
    (here / "p.tiny").write_text(TWO_LAYERS.replace("[9, 12]", "[400, 12]" if file == "w.fst" else "[9, 12]"))
    words = ["p.tiny", "--seed", "0", "--target", target, "--wave", file, "--hw", *(f"{k}={v}" for k, v in hw.items())]
    assert accy_run(*words).exit_code == 0
    old = (here / file).read_bytes()
    limited = ["sh", "-c", f'ulimit -f {len(old) // 2 // 512} && exec "$@"', "sh"]
    done = subprocess.run([*limited, BIN / "accy-run", *words], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and f"cannot write {file}: File too large" in done.stderr
    assert (here / file).read_bytes() == old and len(list(here.iterdir())) == 2


def test_a_run_without_waves_has_no_code_for_them():
    hardware = program(TWO_LAYERS).compile("tpu", hw=SMALL).executable.hardware
    assert b"accy_wave" not in models.model_library(design(hardware)).read_bytes()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--wave w.txt", 2, "must end in .fst or .vcd"),
        ("--wave-layer H", 2, "goes with --wave"),
        ("--wave w.fst --wave-layer nope", 1, "no layer 'nope'"),
        ("--wave w.fst --wave-layer 2", 1, "from 0 to 1"),
        ("--wave w.fst --estimate", 2, "runs nothing"),
        ("--trace t.json --estimate", 2, "runs nothing"),
        ("--wave w.fst --target ref", 2, "--wave is for tpu and gpu"),
        ("--trace t.json --target vulkan", 2, "--trace is for tpu and gpu"),
        ("--report p.tiny", 2, "would replace p.tiny"),
        ("--report out --trace out", 2, "which --trace writes"),
        ("--report nowhere/r.html", 1, "its folder does not exist"),
    ],
)
def test_bad_usage(here, flags, status, message):
    (here / "p.tiny").write_text(TWO_LAYERS)
    done = accy_run("p.tiny", *flags.split())
    assert done.exit_code == status and message in done.stderr
    assert [path.name for path in here.iterdir()] == ["p.tiny"] and (here / "p.tiny").read_text() == TWO_LAYERS
