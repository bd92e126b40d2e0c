"""Data sets: `accy-run --each` and `run_each`."""

import json
import os
import signal
import subprocess
import tracemalloc

import distributed
import numpy as np
import onnx
import pytest

import accy
from accy.backends.ref import RefBackend, Reference
from accy.support import progress
from accy.support.diagnostics import CheckError
from tests.helpers import BIN, ENVIRONMENT, accy_run, interruptible_process, program

SOURCE = "input x : i8[2, 3]\ninput w : i8[3] in [-4, 4]\ny = x @ w\ntop = max(x)\noutput y\noutput top\n"
RANDOM = np.random.default_rng(0)
X, W = RANDOM.integers(-128, 128, (5, 2, 3), np.int8), RANDOM.integers(-4, 5, (5, 3), np.int8)


def is_right(outputs, x=X, w=W):
    products = np.einsum("nij,nj->ni", x.astype(int), w)
    return np.array_equal(outputs["y"], products) and np.array_equal(outputs["top"], x.max((1, 2)))


@pytest.fixture
def each(here):
    """Saves arrays as a data set, and runs SOURCE on it."""
    (here / "p.tiny").write_text(SOURCE)

    def run(words="--target ref --jobs 1", save=np.savez, **arrays):
        save("data.npz", **(arrays or {"x": X, "w": W, "labels": np.arange(3)}))
        return accy_run("p.tiny", "--inputs", "data.npz", "--each", "--output", "out.npz", *words.split())

    return run


@pytest.mark.parametrize("words", ["ref --jobs 1", "tpu --jobs 2", "gpu --jobs 1", "vulkan", "cuda --emulate --jobs 1"])
def test_every_target_runs_and_checks_every_sample(each, words):
    done = each(f"--json --check --target {words}")
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and is_right(np.load("out.npz")) and report["check"]["passed"]
    assert report["samples"] == 5 and report["outputs"]["y"]["shape"] == [5, 2] and report["device"]
    assert report.get("total_cycles", 0) == 5 * report.get("cycles", 0)


def test_any_layout_of_the_files_gives_the_same_outputs(each):
    done = each(save=np.savez_compressed, x=np.asfortranarray(X), w=W.astype(">f8"))
    assert is_right(np.load("out.npz")) and "y : i32[5, 2]" in done.stdout and "samples      5 in" in done.stdout
    np.save("w.npy", -W)
    assert each("--target ref --jobs 1 --input w=w.npy").exit_code == 0 and is_right(np.load("out.npz"), w=-W)


def test_a_cluster_runs_jobs_of_many_samples_in_order(each, monkeypatch):
    # The workers are threads of this process, and would silence its progress for good.
    monkeypatch.setattr(progress, "_silent", False)
    loads, load = [], RefBackend.load
    monkeypatch.setattr(RefBackend, "load", lambda *arguments: loads.append(1) or load(*arguments))
    x, w = RANDOM.integers(-128, 128, (701, 2, 3)), RANDOM.integers(-4, 5, (701, 3))
    settings = {"n_workers": 1, "threads_per_worker": 2, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address="127.0.0.1:0", **settings) as cluster:
        done = each(f"--target ref --cluster {cluster.scheduler_address}", x=x, w=w)
    assert done.exit_code == 0 and is_right(np.load("out.npz"), x, w) and len(loads) <= 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": X}, "has none of the program's inputs"),
        ({"x": X}, "no value is given for the input 'w'"),
        ({"x": X[0], "w": W[0]}, "for 'x' has shape [2, 3], but needs [N, 2, 3]"),
        ({"x": X, "w": W[:4]}, "has 5 of 'x', 4 of 'w'"),
        ({"x": X[:0], "w": W[:0]}, "no samples of the input 'x'"),
        ({"x": X, "w": 1}, "no samples of the input 'w'"),
        ({"x": X, "w": W.astype(object)}, "never unpickles"),
        ({"x": X, "w": np.where(np.arange(5)[:, None] == 3, 9, W)}, "sample 3: input 'w' has 9 at [0]"),
    ],
)
def test_a_bad_data_set_is_refused_before_anything_runs(each, here, monkeypatch, arrays, message):
    monkeypatch.delattr(Reference, "run")
    (here / "out.npz").write_text("earlier")
    done = each(**arrays)
    assert done.exit_code == 1 and message in done.stderr and (here / "out.npz").read_text() == "earlier"


def test_a_truncated_file_is_refused(each, here):
    np.save("w.npy", W)
    (here / "w.npy").write_bytes((here / "w.npy").read_bytes()[:-4])
    assert "w.npy is truncated or damaged: it ends after 3 of its 5" in each("--target ref --input w=w.npy").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--each", "give every input's samples"),
        ("--each --inputs d.npz --seed 1", "no --seed"),
        ("--each --inputs d.npz --estimate", "--estimate is about one run"),
        ("--each --inputs d.npz --jobs 0", "at least 1"),
        ("--jobs 2", "--jobs goes with --each"),
    ],
)
def test_bad_usage(words, message):
    done = accy_run("p.tiny", *words.split())
    assert done.exit_code == 2 and message in done.stderr


def test_a_wrong_answer_names_its_sample(each, here, monkeypatch):
    def run(self, inputs, right=Reference.run):
        result = right(self, inputs)
        result.outputs["y"] += np.array_equal(inputs["x"], X[2])
        return result

    monkeypatch.setattr(Reference, "run", run)
    done = each("--target ref --jobs 1 --check --json")
    assert done.exit_code == 3 and "sample 2: check failed" in done.stderr and not (here / "out.npz").exists()
    assert not json.loads(done.stdout)["check"]["passed"]


class Faulty(RefBackend):
    """Faults on the third sample."""

    def load(self, image):
        loaded = super().load(image)

        def run(inputs, right=loaded.run):
            if np.array_equal(inputs["x"], X[2]):
                raise CheckError("the core hung")
            return right(inputs)

        loaded.run = run
        return loaded


@pytest.mark.parametrize("jobs", [None, 2])
def test_a_fault_names_its_sample(jobs):
    with pytest.raises(CheckError, match="sample 2: the core hung"):
        program(SOURCE).run_each([X, W], Faulty(), jobs=jobs)


def test_python_takes_arrays_by_name_or_in_order():
    compiled = (source := program(SOURCE)).compile("ref")
    assert is_right(source.run_each({"w": W.tolist(), "x": X, "labels": 1}, "ref"))
    assert is_right(compiled.run_each([X, W]))
    with pytest.raises(accy.Error, match="no samples of the input 'w'"):
        compiled.run_each({"x": X})


def test_a_model_takes_its_shapes_from_the_first_sample(here):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[rows, 2] x, int64[1] size) => (float[all] y) { y = Reshape(x, size) }"""
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    x = RANDOM.random((4, 3, 2), np.float32)
    np.savez("data.npz", x=x, size=[[6]] * 4)
    accy_run("m.onnx", "--inputs", "data.npz", "--each", "--target", "ref", "--jobs", 1, "--output", "out.npz")
    model = accy.load("m.onnx")
    for outputs in (np.load("out.npz"), model.run_each([x, [[6]] * 4], "ref")):
        assert np.array_equal(outputs["y"], x.reshape(4, 6))
    with pytest.raises(accy.Error, match="sample 3: input 'size' cannot change"):
        model.run_each([x, [[6], [6], [6], [-1]]], "ref")
    with pytest.raises(accy.Error, match="first axis counts the samples"):
        model.run_each([x[0], [[6]] * 3], "ref")


@pytest.mark.parametrize("jobs", [1, 2])
def test_memory_does_not_grow_with_the_inputs(here, jobs):
    program("input x : f32[32768]\ny = max(x)\noutput y\n").compile("ref").save("p.accy")
    x = np.broadcast_to(np.arange(256, dtype=np.float32)[:, None], (256, 32768))
    np.savez("data.npz", x=x)
    tracemalloc.start()
    try:
        accy_run("p.accy", "--inputs", "data.npz", "--each", "--jobs", jobs, "--output", "out.npz")
        assert tracemalloc.get_traced_memory()[1] < x.nbytes / 4
    finally:
        tracemalloc.stop()
    assert np.array_equal(np.load("out.npz")["y"], np.arange(256))


def test_progress_shows_and_ctrl_c_leaves_nothing(here):
    (here / "p.tiny").write_text("input x : f32[4000]\ny = sum(exp(reshape(x, [-1, 1]) * x))\noutput y\n")
    np.savez("data.npz", x=np.zeros((2000, 4000), np.float32))
    (scratch := here / "scratch").mkdir()
    command = [
        BIN / "accy-run",
        *["p.tiny", "--inputs", "data.npz", "--each", "--target", "ref", "--jobs", "2", "--output", "out.npz"],
    ]
    settings = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with interruptible_process(command, env=ENVIRONMENT | {"TMPDIR": str(scratch)}, **settings) as run:
        assert any(line.startswith("running samples: ") for line in run.stderr)
        os.killpg(run.pid, signal.SIGINT)
        # Standard error ends only once every process that shares it has.
        assert run.stderr.read().splitlines()[-1:] == ["interrupted"]
    assert run.returncode == 130 and not (here / "out.npz").exists() and not list(scratch.iterdir())
