import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

from accy.backends.base import Result
from accy.backends.tpu.executable import TpuExecutable
from tests.helpers import BIN, ENVIRONMENT, accy_run

A, B = np.arange(12).reshape(3, 4) - 6, np.arange(8).reshape(4, 2)


@pytest.fixture(autouse=True)
def files(here):
    Path("p.tiny").write_text("input A : i8[3, 4]\ninput B : u8[4, 2]\nC = A @ B\nm = max(C)\noutput C, m\n")
    np.savez("both.npz", A=A, B=B, ignored=np.array([object()]))
    np.savez("one.npz", A=A)
    np.save("b.npy", B)


def report(*words):
    result = accy_run("p.tiny", "--json", *words)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    "inputs", ["--inputs both.npz", "--inputs one.npz --input B=b.npy", "--input A=one.npz B=b.npy"]
)
@pytest.mark.parametrize("target", ["ref", "tpu"])
def test_inputs_in_and_outputs_out(inputs, target):
    report(*inputs.split(), "--target", target, "--output", "out.npz", "--check")
    with np.load("out.npz") as saved:
        assert saved["C"].dtype == np.int32 and (saved["C"] == A @ B).all() and saved["m"] == (A @ B).max()


def test_json_fields():
    fields = report("-O1")
    assert (fields["target"], fields["opt"], fields["host_ops"], fields["macs"]) == ("tpu", 1, [], 24)
    assert fields["outputs"] == {"C": {"dtype": "i32", "shape": [3, 2]}, "m": {"dtype": "i32", "shape": []}}
    assert fields["hw"] == {
        "array": 16,
        "scratchpad_kib": 256,
        "accumulator_kib": 32,
        "depthwise": 1,
        "vector_cycles": 1,
        "vector_ports": 3,
        "latency": 32,
        "bus_bytes": 16,
    }
    assert fields["predicted_cycles"] == [fields["cycles"]] * 2
    assert fields["utilization"] == 24 / (256 * fields["cycles"])
    assert fields["bytes_written"] == 4 * (6 + 1) and fields["bytes_read"] > 12 + 8
    assert [(layer["name"], layer["line"], layer["macs"]) for layer in fields["layers"]] == [
        ("C", 3, 24),
        ("m", 4, 0),
    ]
    assert sum(layer["cycles"] for layer in fields["layers"]) == fields["cycles"]
    assert fields["seconds"].keys() == {"compile", "run"}
    assert report("--target", "ref").keys() == {"target", "opt", "device", "outputs", "seconds", "host_ops"}


def test_an_estimate_is_the_run_without_its_measurements():
    estimate, run = report("--estimate", "--hw", "latency=7"), report("--hw", "latency=7")
    assert run.keys() - estimate.keys() == {"cycles", "bytes_read", "bytes_written", "cycles_by_cause"}
    assert all(run[key] == value for key, value in estimate.items() if key != "seconds")


@pytest.mark.parametrize("words", ["--hw array=8 latency=5", "--hw array=8 --hw latency=5", "--hw=array=8,latency=5"])
def test_ways_to_give_several_hardware_parameters(words):
    hw = report("--estimate", *words.split())["hw"]
    assert (hw["array"], hw["latency"]) == (8, 5)


def test_seeds():
    default, zero, one = (accy_run("p.tiny", "--target", "ref", *words) for words in ([], ["--seed", 0], ["--seed", 1]))
    assert "seed 0" in default.stderr and not zero.stderr
    assert default.stdout == zero.stdout != one.stdout
    assert accy_run("p.tiny", "--inputs", "one.npz", "--seed", 3).exit_code == 0


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("nowhere.tiny", 1, "cannot read nowhere.tiny"),
        ("b.npy", 1, "must end in one of .tiny, .mlir, .simt"),
        ("p.tiny --inputs one.npz", 1, "no value is given for the input 'B'"),
        ("p.tiny --inputs b.npy", 1, "give it with --input NAME=b.npy"),
        ("p.tiny --inputs nowhere.npz", 1, "cannot read nowhere.npz"),
        ("p.tiny --input A=b.npy --seed 0", 1, "has shape [4, 2], but is declared i8[3, 4]"),
        ("p.tiny --input b=b.npy", 1, "has no input 'b'"),
        ("p.tiny --input B=p.tiny --seed 0", 1, "not an .npy or .npz file"),
        ("p.tiny --output no/out.npz", 1, "its folder does not exist"),
        ("p.tiny --input b.npy", 2, "--input takes NAME=FILE"),
        ("p.tiny --inputs both.npz --output both.npz", 2, "would replace both.npz"),
        ("p.tiny --target cpu", 2, "the targets are ref, tpu"),
        ("p.tiny -O3", 2, "the levels are 0, 1 and 2"),
        ("p.tiny --seed 0 --input A=~no-such-user/a.npy", 1, "cannot read ~no-such-user/a.npy"),
        ("p.tiny --seed -1", 2, "cannot be negative"),
        ("p.tiny --hw aray=8", 2, "did you mean 'array'?"),
        ("p.tiny --hw aray=8 --target ref", 2, "did you mean 'array'?"),
        ("p.tiny --hw array=12", 2, "it takes 4, 8, 16, 32"),
        ("p.tiny --hw latency=0", 2, "it takes 1 to 1000"),
        ("p.tiny --hw latency=soon", 2, "must be a whole number"),
        ("p.tiny --hw array=4 array=8", 2, "gives 'array' twice"),
        ("p.tiny --hw array=32 scratchpad_kib=8", 2, "needs scratchpad_kib of at least 16"),
        ("p.tiny --estimate --check", 2, "runs nothing"),
        ("p.tiny --estimate --target ref", 2, "no cycles to estimate"),
        ("p.tiny --fast", 2, "No such option"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(words, status, message, here):
    Path("out.npz").write_bytes(b"old")
    before = {path: path.read_bytes() for path in here.iterdir()}
    result = accy_run(
        *words.split(), *([] if "--output" in words or "--estimate" in words else ["--output", "out.npz"])
    )
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr and result.stderr.lower().count("error:") == 1
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_a_failed_check_names_the_worst_element(monkeypatch):
    def run(self, inputs, watch):
        product = (A @ B + [[0, 1], [0, 0], [-9, 0]]).astype(np.int32)
        return Result({"C": product, "m": np.array((A @ B).max(), np.int32)})

    monkeypatch.setattr(TpuExecutable, "run", run)
    result = accy_run("p.tiny", "--inputs", "both.npz", "--check", "--output", "out.npz")
    assert result.exit_code == 3 and not Path("out.npz").exists()
    assert "output 'C': 2 of 6 elements differ; the worst is at [2, 0]: 43, where ref gives 52" in result.stderr


def test_without_verilator_only_the_rtl_is_refused():
    def status_and_errors(*words):
        done = subprocess.run(words, env=ENVIRONMENT | {"PATH": str(BIN)}, capture_output=True, text=True)
        return done.returncode, done.stderr

    status, errors = status_and_errors("accy-run", "p.tiny")
    assert status == 1 and "sudo apt-get install verilator" in errors and "Traceback" not in errors
    assert status_and_errors("accy-run", "p.tiny", "--estimate") == (0, "")
    assert status_and_errors("accy-run", "p.tiny", "--target", "ref", "--seed", "0") == (0, "")
    assert status_and_errors("accy-opt", "p.tiny", "--emit", "asm") == (0, "")
