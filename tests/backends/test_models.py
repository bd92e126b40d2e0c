"""The cache of Verilator models, under real builds and real signals."""

import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

from accy.backends.tpu.core import design
from accy.backends.verilator import models
from accy.dialects.tpu.hardware import Hardware
from accy.support.diagnostics import ToolError
from examples import resnet_model
from tests.helpers import ENVIRONMENT, SMALL, agrees_with_ref, interruptible_process, matmul


@pytest.fixture(autouse=True)
def as_a_background_job():
    """`make test &` ignores SIGINT, and these tests must pass there too."""
    inherited = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, inherited)


def start(*words, **variables):
    command = ["accy-run", "p.tiny", "--seed", "0", *words]
    return interruptible_process(
        command, env=ENVIRONMENT | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_interrupted_build_leaves_nothing_and_concurrent_first_runs_build_once(here):
    Path("p.tiny").write_text("input x : i8[9]\ny = sum(x)\noutput y\n")
    scratch, tools = here / "scratch", here / "tools"
    scratch.mkdir()
    tools.mkdir()
    (tools / "make").write_text(f'#!/bin/sh\necho $$ >> "{here}/builds"\nexec "{shutil.which("make")}" "$@"\n')
    (tools / "make").chmod(0o755)
    variables = {
        "ACCY_CACHE": str(here / "cache"),
        "TMPDIR": str(scratch),
        "PATH": f"{tools}:{ENVIRONMENT['PATH']}",
    }
    words = ["--check", "--hw", *(f"{key}={value}" for key, value in SMALL.items())]

    interrupted = start(*words, **variables)
    wait_until(lambda: Path("builds").exists() and list(scratch.glob("accy-*/obj_dir/*.d")))
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.communicate()[1].endswith("interrupted\n") and interrupted.returncode == 130
    assert not list(here.rglob("*.so")) and not list(scratch.iterdir())

    runs = [start(*words, **variables) for _ in range(3)]
    printed = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert all("bit-identical to ref" in output and "building the core" in errors for output, errors in printed)
    assert len(Path("builds").read_text().split()) == 2 and len(list(here.rglob("*.so"))) == 1


DAMAGE = {
    "truncated": lambda data: data[: len(data) // 3],
    "empty": lambda data: b"",
    "zeroed": lambda data: data[:4096] + bytes(len(data) - 4096),
    "one bit": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_is_built_again_and_never_loaded(damage, here, monkeypatch):
    core, builds = design(Hardware(**SMALL)), []
    whole = models.model_library(core).read_bytes()
    monkeypatch.setenv("ACCY_CACHE", str(here))
    # A real build takes a minute, and the test above has those.
    monkeypatch.setattr(models, "_build", lambda design, library, update: builds.append(library.write_bytes(whole)))
    library = models.model_library(core)
    assert models.model_library(core) == library and len(builds) == 1
    library.write_bytes(DAMAGE[damage](whole))
    assert models.model_library(core).read_bytes() == whole and len(builds) == 2
    agrees_with_ref(matmul(3, 4, 5), hw=SMALL)
    assert len(builds) == 2


def test_a_damaged_resnet_is_built_again(here, monkeypatch):
    builds = []
    monkeypatch.setattr(resnet_model, "CACHE", here)
    monkeypatch.setattr(resnet_model, "trained_weights", lambda depth: {})
    monkeypatch.setattr(resnet_model, "PHOTOGRAPHS", ())
    monkeypatch.setattr(resnet_model, "quantise", lambda *given: builds.append(given[2].write_bytes(b"a model")))
    resnet_model.resnet()
    resnet_model.resnet().write_bytes(b"a mod")
    assert resnet_model.resnet().read_bytes() == b"a model" and len(builds) == 2


def test_a_model_needs_no_cpp_runtime_from_the_process():
    archive = subprocess.check_output(["c++", "-print-file-name=libstdc++.a"], text=True).strip()
    is_linked = b"libstdc++.so" in models.model_library(design(Hardware())).read_bytes()
    assert not (is_linked and Path(archive).exists())


def test_a_long_run_shows_progress_and_stops_on_ctrl_c(here):
    agrees_with_ref(matmul(1, 1, 1))
    Path("p.tiny").write_text("input A : i8[4096, 4096]\nC = A @ A\noutput C\n")
    run = start("--output", "out.npz")
    assert run.stderr.readline().startswith("simulating: 0%")
    run.send_signal(signal.SIGINT)
    assert run.communicate() == ("", "interrupted\n") and run.returncode == 130
    assert not Path("out.npz").exists()


def test_the_name_depends_on_sources_parameters_and_the_tool(here, monkeypatch):
    monkeypatch.setenv("ACCY_CACHE", str(here / "cache"))
    monkeypatch.setattr(models, "_build_once", lambda design, library: None)
    core = replace(design(Hardware()), root=shutil.copytree(models.HW, here / "hw"))
    names = [models.model_library(core)]
    assert names == [models.model_library(design(Hardware(latency=5)))]
    names.append(models.model_library(design(Hardware(array=8))))
    for source in ("common/sram.sv", "tpu/tpu_pe.sv", "sim/harness.cpp"):
        with (core.root / source).open("a") as stream:
            stream.write("\n")
        names.append(models.model_library(core))
    monkeypatch.setattr(models, "_verilator_version", lambda: "Verilator 9.000")
    names.append(models.model_library(core))
    assert len(set(names)) == len(names)


def test_a_failed_build_says_why_and_caches_nothing(here, monkeypatch):
    monkeypatch.setenv("ACCY_CACHE", str(here / "cache"))
    core = replace(design(Hardware()), root=shutil.copytree(models.HW, here / "hw"))
    (core.root / "tpu/tpu_pe.sv").write_text("module tpu_pe; oops endmodule\n")
    with pytest.raises(ToolError, match=r"could not build the core\nnote: %Error: tpu/tpu_pe.sv:1"):
        models.model_library(core)
    assert not list(here.rglob("*.so"))
