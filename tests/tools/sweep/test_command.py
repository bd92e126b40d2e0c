"""accy-sweep: its rows, its refusals, and its check on the RTL."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import accy
from accy.runtime.onnx import model as importer
from accy.support.jobs import WorkerDied
from accy.tools.sweep.workload import Workload
from tests.helpers import ROOT, SMALL, SMALL_GPU, accy_opt

LAYER = 'input X : i8[20, 24]\nconst W : i8[24, 40] = load("w.npy")\nY = relu(X @ W)\noutput Y\n'


@pytest.fixture(autouse=True)
def layer(here):
    np.save("w.npy", np.ones((24, 40), np.int8))
    Path("p.tiny").write_text(LAYER)


def written(path="out.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def column(key):
    return [row[key] for row in written()]


def built(settings):
    """Flags for two points on hardware that other tests build too: latency needs no build of its own."""
    return " ".join(f"{key}={value}" for key, value in (settings | {"latency": "3,9"}).items())


@pytest.mark.parametrize(("target", "key", "level"), [("tpu", "array", 2), ("tpu", "array", 0), ("gpu", "lanes", 1)])
def test_each_point_is_what_an_estimate_gives(sweep, target, key, level):
    result = sweep(f"p.tiny --target {target} -O{level} --hw latency=50,5,50 {key}=4,16 --csv out.csv")
    assert result.exit_code == 0 and len(result.stdout.splitlines()) == 5
    assert list(written()[0])[:4] == ["latency", key, "cycles", "utilization"]
    assert (column("latency"), column(key)) == (["50", "50", "5", "5"], ["4", "16", "4", "16"])
    for row in written():
        hw = {name: int(row[name]) for name in ("latency", key)}
        report = accy.load("p.tiny").compile(target, level, hw).estimate()
        assert [int(row["cycles"])] * 2 == report["predicted_cycles"]
        assert float(row["utilization"]) == report["utilization"] and f"{int(row['cycles']):,}" in result.stdout


def test_impossible_points_are_rows(sweep):
    result = sweep("p.tiny --hw array=12,32 scratchpad_kib=8,64 --csv out.csv")
    assert result.exit_code == 0 and [*map(bool, column("cycles"))] == [False, False, False, True]
    assert "cannot be 12" in column("reason")[0] and "at least 16" in column("reason")[2]
    assert column("reason")[2] in result.stdout
    result = sweep("p.tiny --hw array=-1")
    assert result.exit_code == 0 and "no point is possible" in result.stderr


def test_a_kernel_that_does_not_fit_is_a_row_and_its_cycles_are_a_range(sweep):
    Path("p.simt").write_text((ROOT / "examples/collatz.simt").read_text())
    assert sweep("p.simt --hw warps=1,16 --csv out.csv").exit_code == 0
    small, large = written()
    assert "threads" in small["reason"] and small["multipliers"] and not small["cycles"]
    assert int(large["cycles"]) < int(large["most_cycles"])


def test_ir_and_artifacts_keep_their_own_settings(sweep):
    accy_opt("p.tiny", "-o", "p.mlir")
    accy_opt("p.tiny", "-O0", "--hw", "latency=7", "--emit", "artifact", "-o", "p.accy")
    accy_opt("p.tiny", "-O0", "--target", "tpu", "--hw", "latency=7", "array=8", "-o", "lowered.mlir")
    tables = [
        sweep(f"{words} --hw array=4,8").stdout for words in ("p.accy", "lowered.mlir", "p.mlir -O0", "p.tiny -O0")
    ]
    cycles = accy.load("p.tiny").compile("tpu", 0, {"latency": 7, "array": 8}).estimate()["predicted_cycles"][0]
    assert f"{cycles:,}" in tables[0] and f"{cycles:,}" in tables[1] and tables[0] != tables[2] == tables[3]
    assert "already lowered" in tables[1]
    assert "already lowered" in sweep("lowered.mlir --hw array=8 --confirm all").stderr


def test_a_model_is_imported_once(sweep, monkeypatch):
    text = "g (int8[n, 2] x) => (int32[n, 2] y) <int8[2, 2] w = {1, 2, 3, 4}> { y = MatMulInteger(x, w) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {text}'), "m.onnx")
    calls, translate = [], importer.translate
    monkeypatch.setattr(importer, "translate", lambda *given: calls.append(1) or translate(*given))
    by_flag = sweep("m.onnx --dim n=30 --hw array=4,8,16")
    assert by_flag.exit_code == 0 and len(calls) == 1
    np.save("x.npy", np.zeros((30, 2), np.int8))
    assert sweep("m.onnx --input x=x.npy --hw array=4,8,16").stdout == by_flag.stdout
    assert sweep("m.onnx --dim n=300 --hw array=4,8,16").stdout != by_flag.stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("p.tiny", 2, "--hw"),
        ("p.tiny --hw aray=8", 2, "did you mean 'array'?"),
        ("p.tiny --target gpu --hw array=8", 2, "parameters are lanes"),
        ("p.tiny --target vulkan --hw threads=8", 2, "only tpu and gpu"),
        ("p.tiny --hw array=8,,16", 2, "whole numbers"),
        ("p.tiny --hw array=8 array=16", 2, "twice"),
        ("absent.tiny --hw latency={0} scratchpad_kib={0}".format(",".join(map(str, range(101)))), 2, "10,201 points"),
        ("p.tiny --hw array=8 --confirm best", 2, "front, all or KEY=VALUE"),
        ("p.tiny --hw array=8 --confirm array=4", 2, "which --hw does not give"),
        ("p.tiny --hw array=8 --confirm all --input X=w.npy", 1, "input 'X'"),
        ("p.tiny --hw array=8 --csv w.npy", 2, "which this run reads"),
        ("p.tiny --hw array=8 --csv out --report out", 2, "which --csv writes"),
        ("p.tiny --hw array=8 --report absent/out.html", 1, "its folder does not exist"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_refusals_come_before_any_work(sweep, pool, words, status, message):
    result = sweep(words)
    assert (result.exit_code, result.stdout, pool.asked) == (status, "", []) and message in result.stderr


def test_a_bad_program_is_an_error_and_not_rows(sweep):
    Path("p.tiny").write_text("input x : i32[4]\ny = x * x\noutput y\n")
    Path("out.csv").write_text("before")
    result = sweep("p.tiny --hw array=4,8,12 --csv out.csv")
    assert result.exit_code == 1 and "p.tiny:" in result.stderr and "^" in result.stderr
    assert Path("out.csv").read_text() == "before"


@pytest.mark.parametrize(
    ("target", "flags", "expected"),
    [
        ("tpu", "--confirm all", ["confirmed", "confirmed"]),
        ("tpu", "--confirm front", ["confirmed", ""]),
        ("gpu", "--confirm latency=9,lanes=4", ["", "confirmed"]),
    ],
)
def test_the_rtl_confirms_the_chosen_points(sweep, target, flags, expected):
    if target == "gpu":
        Path("p.tiny").write_text("input x : f32[9, 30]\ny = softmax(x)\noutput y\n")
    hw = built(SMALL if target == "tpu" else SMALL_GPU)
    assert sweep(f"p.tiny --target {target} --hw {hw} {flags} --csv out.csv").exit_code == 0
    assert column("rtl") == expected


def test_a_gather_is_confirmed_within_its_bounds(sweep):
    Path("p.tiny").write_text("input x : f32[500]\ninput at : i32[64] in [0, 499]\ny = gather(x, at)\noutput y\n")
    assert sweep(f"p.tiny --target gpu --hw {built(SMALL_GPU)} --confirm all --csv out.csv").exit_code == 0
    assert set(column("rtl")) == {"confirmed"} and column("cycles") != column("most_cycles")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: replace(result, report={"cycles": result.report["cycles"] + 1}), "but the prediction was"),
        (lambda result: replace(result, outputs={"Y": result.outputs["Y"] + 1}), "elements differ"),
        (lambda result: 1 / 0, "internal error: ZeroDivisionError"),
    ],
)
def test_a_point_that_the_rtl_contradicts_fails_and_is_not_kept(sweep, pool, monkeypatch, spoil, message):
    def spoiled(workload, inputs, hw):
        result = measure(workload, inputs, hw)
        return spoil(result) if hw["latency"] == 3 else result

    words, measure = f"p.tiny --hw {built(SMALL)} --confirm all --csv out.csv", Workload.measure
    monkeypatch.setattr(Workload, "measure", spoiled)
    result = sweep(words)
    assert result.exit_code == 3 and message in result.stderr and column("rtl") == ["failed", "confirmed"]
    monkeypatch.setattr(Workload, "measure", measure)
    assert sweep(words).exit_code == 0 and len(pool.asked) == 1
    assert sweep(f"{words} --seed 1").exit_code == 0 and len(pool.asked) == 2


def test_a_point_whose_process_dies_fails_alone(sweep, pool, monkeypatch):
    monkeypatch.setattr(pool, "map", lambda function, items: [WorkerDied(), function(items[1])])
    assert sweep("p.tiny --hw array=4,8 --csv out.csv").exit_code == 3
    assert column("reason") == ["its process died", ""] and column("cycles")[1]


def test_an_interrupted_sweep_resumes(sweep, pool, monkeypatch):
    def interrupted(workload, hw):
        if hw["array"] == 16:
            raise KeyboardInterrupt
        return estimate(workload, hw)

    words, estimate = "p.tiny --hw array=4,8,16,32 --csv out.csv", Workload.estimate
    monkeypatch.setattr(Workload, "estimate", interrupted)
    assert sweep(words).exit_code == 130 and not Path("out.csv").exists()
    monkeypatch.setattr(Workload, "estimate", estimate)
    resumed = sweep(words)
    assert [hw["array"] for hw in pool.asked] == [16, 32] and "2 of 4 points" in resumed.stderr

    # What a loss of power can leave.
    for path in Path("cache/sweeps").glob("*/*"):
        path.write_bytes(path.read_bytes()[:9])
    assert sweep(words).stdout == resumed.stdout and len(pool.asked) == 4


def test_a_damaged_answer_that_is_still_json_is_not_used(sweep, pool):
    first = sweep("p.tiny --hw array=8")
    for path in Path("cache/sweeps").glob("*/*"):
        path.write_bytes(path.read_bytes().replace(b'"cycles": [', b'"cycles": [1'))
    assert sweep("p.tiny --hw array=8").stdout == first.stdout and len(pool.asked) == 1


def test_no_point_is_stale(sweep, pool, monkeypatch):
    def is_costed(words="p.tiny --hw array=8"):
        assert sweep(words).exit_code == 0
        return bool(pool.asked)

    assert is_costed() and not is_costed() and not is_costed("p.tiny --hw latency=32 array=8")
    assert is_costed("p.tiny -O1 --hw array=8") and is_costed("p.tiny --hw array=8 latency=33")
    np.save("w.npy", np.zeros((24, 40), np.int8))
    assert is_costed()
    Path("p.tiny").write_text(LAYER.replace("relu", "abs"))
    assert is_costed() and not is_costed()
    monkeypatch.setattr("accy.tools.sweep.cache.source_digest", lambda: "another accy")
    assert is_costed()


def test_a_sweep_works_without_a_cache(sweep):
    Path("cache").touch()
    result = sweep("p.tiny --hw array=4,8")
    assert result.exit_code == 0 and result.stderr.count("cannot resume") == 1
