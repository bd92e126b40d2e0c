"""accy-quantize: what it writes and prints, and that a refusal leaves the output file as it was."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import accy
from accy.tools.cli import quantize
from tests.helpers import accy_run

SOURCE = """
input x : f32[1, 2, 4, 4]
const v : f32[3, 2, 3, 3] = 0.25
const w : f32[48, 2] = 0.5
features = conv2d(x, v, pad=1)
y = reshape(relu(features), [1, 48]) @ w
output y
"""
SAMPLES = np.random.default_rng(0).random((3, 1, 2, 4, 4), np.float32)


@pytest.fixture(autouse=True)
def files(here):
    Path("p.tiny").write_text(SOURCE)
    np.savez("data.npz", x=SAMPLES)


def accy_quantize(line):
    return CliRunner().invoke(quantize.app, line.split(), catch_exceptions=False)


def test_its_file_runs_on_the_rtl():
    result = accy_quantize("p.tiny -o small.accy --calibration data.npz")
    assert result.exit_code == 0 and "cosine" in result.stdout and "wrote small.accy for tpu" in result.stdout
    np.save("x.npy", SAMPLES[0])
    run = json.loads(accy_run("small.accy", "--input", "x=x.npy", "--check", "--json", "--output", "y.npz").stdout)
    assert run["check"]["passed"] and run["target"] == "tpu" and run["float_product_share"] == 0
    with np.load("y.npz") as found:
        assert np.allclose(found["y"], accy.load("p.tiny")(SAMPLES[0]), rtol=0.01)


def test_json_is_all_that_it_prints():
    line = "p.tiny -o small.accy --calibration data.npz --target ref --keep-float y --wide feat* --json"
    summary = json.loads(accy_quantize(line).stdout)
    accuracy = summary.pop("accuracy")
    assert summary == {"file": "small.accy", "target": "ref", "bytes": Path("small.accy").stat().st_size}
    assert (accuracy["samples"], list(accuracy["layers"])) == (3, ["features"])
    assert accuracy["outputs"]["y"]["relative_error"] < 1e-4


@pytest.mark.parametrize(
    ("line", "data", "status", "message"),
    [
        ("p.tiny -o old.accy", {}, 1, "--calibration DATA.npz"),
        ("p.tiny -o old.accy --calibration bad.npz", {"images": SAMPLES}, 1, "no samples of the input 'x'"),
        ("p.tiny -o old.accy --calibration bad.npz", {}, 1, "no samples of the input 'x'"),
        ("p.tiny -o old.accy --calibration bad.npz", {"x": SAMPLES[:0]}, 1, "no samples of the input 'x'"),
        ("p.tiny -o old.accy --calibration bad.npz", {"x": SAMPLES[0]}, 1, "needs [N, 1, 2, 4, 4]"),
        ("p.tiny -o new.accy --calibration bad.npz", {"x": SAMPLES * np.nan}, 1, "has a NaN"),
        ("p.tiny -o new.accy --calibration bad.npz", {"x": SAMPLES * 0}, 1, "zero in every calibration sample"),
        ("p.tiny -o new.accy --calibration missing.npz", {}, 1, "missing.npz"),
        ("p.tiny -o new.accy --calibration p.tiny", {}, 1, "p.tiny"),
        ("p.tiny -o new.accy --calibration data.npz --wide featurs", {}, 1, "did you mean 'features'"),
        ("p.tiny -o missing/new.accy --calibration data.npz", {}, 1, "missing"),
        ("p.tiny -o new.onnx --calibration data.npz", {}, 2, ".accy"),
        ("p.tiny -o new.accy --target cpu", {}, 2, "unknown target"),
        ("old.accy -o new.accy", {}, 1, "already quantised"),
        ("old.accy -o old.accy", {}, 2, "old.accy"),
    ],
)
def test_bad_input_gets_one_message_and_changes_no_file(here, line, data, status, message):
    accy.load("p.tiny").quantize({"x": SAMPLES}, verbose=False).compile("ref").artifact.save("old.accy")
    np.savez("bad.npz", **data)
    before = {path: path.read_bytes() for path in here.iterdir()}
    result = accy_quantize(line)
    assert (result.exit_code, result.stdout, result.stderr.count("error:")) == (status, "", 1)
    assert ".py:" not in result.stderr
    assert message in result.stderr and {path: path.read_bytes() for path in here.iterdir()} == before
