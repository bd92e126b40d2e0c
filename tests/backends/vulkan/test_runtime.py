"""The device: finding one, keeping to its limits, and using its API as the specification says."""

import copy
import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import accy
from accy.backends.vulkan import devices, runtime
from accy.backends.vulkan.runtime import DEVICE_LOCAL, HOST_CACHED, HOST_VISIBLE, MAPPABLE, memory_type
from accy.support.comparison import FloatMode
from tests.helpers import BIN, ENVIRONMENT, accy_run, agrees_with_ref, matmul, program

MIXED = """input x : f32[2, 8, 70]
input a : i8[33, 50]
input b : u8[50, 20]
const w : f16[12, 8, 3] = 0.5
const v : i8[3] = [1, 2, 3]
y = cast(softmax(conv1d(x, w, pad=1)), bf16)
z = requant(a @ b, 0.001, i8)
output y, z, v
"""


@pytest.fixture
def mixed(here):
    (path := here / "p.tiny").write_text(MIXED)
    return path


def command(name, *words, **variables):
    return subprocess.run([BIN / name, *words], env=ENVIRONMENT | variables, capture_output=True, text=True)


def test_under_the_validation_layer(mixed):
    """With its checks for hazards between commands. It must find the barriers if they go."""
    script = """import accy, gc, sys
from accy.backends.vulkan import pacing, runtime
from accy.support.sampling import sample_inputs
if sys.argv[1:]:
    runtime._barrier = lambda *_: None
for kind in ("cpu", "gpu"):
    # One run is whole, and the other has a submission for each workgroup.
    pacing.SUBMISSION_SECONDS = {"cpu": 100, "gpu": 1e-12}[kind]
    compiled = accy.load("p.tiny").compile("vulkan", schedule={"kind": kind})
    for seed in (0, 1):
        compiled.run(sample_inputs(compiled.inputs, seed))
    del compiled
    gc.collect()"""
    variables = {
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_ENABLES": "VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT",
    }
    sound, faulty = (command(sys.executable, "-c", script, *words, **variables) for words in ([], ["no barriers"]))
    assert sound.returncode == 0 and "Validation Error" not in sound.stdout + sound.stderr
    assert "SYNC-HAZARD" in faulty.stdout + faulty.stderr


FORKING = """import gc, multiprocessing, os, signal, sys
import numpy as np
import accy

double = accy.program(accy.f32(64))(lambda x: x + x)

def attempt(what):
    # A hang ends the worker, and so fails the test.
    signal.alarm(60)
    try:
        if what == "compile":
            return double.prepare("vulkan").kernels[0].schedule.name
        return (kept if what == "inherited" else double.compile("vulkan")).run([np.ones(64)])["out"].sum()
    except accy.Error as error:
        return "spawn" in error.message and "refused"

def fork(*attempts):
    global dropped
    sys.stdout.flush()
    if not os.fork():
        print(*map(attempt, attempts))
        dropped = None
        gc.collect()
        sys.exit()
    print(os.wait()[1])

fork("fresh")
kept, dropped = double.compile("vulkan"), double.compile("vulkan")
print(attempt("inherited"), attempt("compile"))
fork("inherited", "fresh", "compile")
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.apply(attempt, ["fresh"]))
print(attempt("inherited"))
"""


def test_a_forked_process_runs_or_is_told_to_spawn():
    """A child of a parent that has used the driver can still compile, and exits without releasing anything."""
    done = command(sys.executable, "-c", FORKING)
    assert done.returncode == 0, done.stderr
    schedule = done.stdout.split()[3]
    assert done.stdout.splitlines() == [
        "128.0",
        "0",
        f"128.0 {schedule}",
        f"refused refused {schedule}",
        "0",
        "refused",
        "128.0",
    ]


def test_the_report(mixed):
    report = json.loads(accy_run(mixed, "--target", "vulkan", "--check", "--json").stdout)
    assert report["device"] == devices.find_device(devices.choice(None)).name and report["host_ops"] == []
    assert all(kernel["seconds"] > 0 for kernel in report["kernels"])
    assert report["kernel_seconds"] == sum(kernel["seconds"] for kernel in report["kernels"])
    assert report["macs"] == 2 * 70 * 12 * 8 * 3 + 33 * 50 * 20
    assert accy_run(mixed, "--target", "vulkan", "--estimate").exit_code == 2


def test_with_no_driver_it_compiles_for_a_gpu_and_says_what_to_install(mixed):
    nothing = dict.fromkeys(("VK_ICD_FILENAMES", "VK_DRIVER_FILES"), str(mixed.with_name("none.json")))
    assert (
        command("accy-opt", mixed, "--target", "vulkan", "--emit", "artifact", "-o", "p.accy", **nothing).returncode
        == 0
    )
    done = command("accy-run", "p.accy", **nothing)
    assert (done.returncode, done.stdout) == (1, "") and "mesa-vulkan-drivers" in done.stderr
    assert accy.load("p.accy").artifact.kernel("z").schedule.name == "shared"
    assert accy_run("p.accy", "--check").exit_code == 0


def test_without_the_package(mixed):
    mixed.with_name("vulkan.py").write_text("raise ImportError")
    done = command("accy-run", mixed, "--target", "vulkan", PYTHONPATH=str(mixed.parent))
    assert done.returncode == 1 and "accy[vulkan]" in done.stderr


def test_choosing_a_device(monkeypatch, mixed):
    real = runtime.devices()[0]
    assert accy_run(mixed, "--target", "vulkan", "--device", real.name[:5].upper()).exit_code == 0
    done = accy_run(mixed, "--target", "vulkan", "--device", "99")
    assert done.exit_code == 2 and f"0: {real.name}" in done.stderr
    assert "--device is for vulkan" in accy_run(mixed, "--target", "gpu", "--device", "0").stderr

    kinds = {"llvmpipe (LLVM 15)": "CPU", "Iris": "integrated GPU", "RTX 4090": "discrete GPU"}
    found = runtime.best_first(
        SimpleNamespace(name=name, kind=kind, limits=real.limits) for name, kind in kinds.items()
    )
    monkeypatch.setattr(runtime, "devices", lambda: found)
    assert [devices.find_device(each).name[:3] for each in ("", "1", "4090", "llvm")] == ["RTX", "Iri", "RTX", "llv"]
    monkeypatch.setenv("ACCY_VULKAN_DEVICE", "llvm")
    backends = accy.backend("vulkan"), accy.backend("vulkan", device=0)
    assert [matmul(64, 64, 64).prepare(each).kernels[0].schedule.name for each in backends] == ["registers", "shared"]


@pytest.mark.parametrize(
    ("flags", "allowed", "for_kernels", "for_staging"),
    [
        ([0, DEVICE_LOCAL | MAPPABLE, DEVICE_LOCAL, MAPPABLE, MAPPABLE | HOST_CACHED], 0b11111, 2, 4),
        ([0, DEVICE_LOCAL | MAPPABLE, DEVICE_LOCAL, MAPPABLE, HOST_VISIBLE | HOST_CACHED], 0b11011, 1, 3),
        ([DEVICE_LOCAL | MAPPABLE | HOST_CACHED], 0b1, 0, 0),
    ],
    ids=["discrete", "restricted", "unified"],
)
def test_memory_types(flags, allowed, for_kernels, for_staging):
    assert memory_type(flags, allowed, *runtime.FOR_KERNELS) == for_kernels
    assert memory_type(flags, allowed, *runtime.FOR_STAGING) == for_staging


@pytest.fixture
def smaller_device(monkeypatch):
    device = devices.find_device(devices.choice(None))
    assert device.handle

    def limit(**limits):
        (smaller := copy.copy(device)).limits = device.limits._replace(**limits)
        monkeypatch.setattr(devices, "find_device", lambda _: smaller)

    return limit


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"threads": 128}, "(?s)kernel 'C' .line 3. needs 256 threads in a block, but .* allows 128.*--hw threads"),
        ({"shared_bytes": 100}, "bytes of shared memory"),
        ({"bindings": 2}, "needs 3 buffers"),
        ({"binding_bytes": 8192}, "needs 16,384 bytes in one buffer"),
        ({"memory_bytes": 8192}, "bytes of memory in one piece"),
        ({"capabilities": {"Shader"}}, "needs the feature StorageBuffer8BitAccess"),
    ],
)
def test_what_does_not_fit_the_device_is_refused(smaller_device, limits, message):
    artifact = matmul(64, 64, 64).prepare("vulkan", schedule={"kind": "gpu"}).artifact()
    smaller_device(**limits)
    with pytest.raises(accy.Error, match=message):
        artifact.load()


def test_a_small_device_gets_small_blocks_and_one_with_no_float_controls_still_runs(smaller_device):
    smaller_device(threads=192, capabilities={"Shader"})
    report = agrees_with_ref(matmul(64, 64, 64, types=("f32", "f32")), target="vulkan", schedule={"kind": "gpu"})
    assert not any(report["float_controls"].values())


def test_constants_larger_than_the_staging_buffer(monkeypatch):
    monkeypatch.setattr("accy.backends.vulkan.executable.STAGING_BYTES", 1000)
    weights = np.arange(5000, dtype=np.float32).reshape(50, 100)
    assert (
        accy.program(accy.f32(50))(lambda x: x @ weights).run([np.ones(50)], "vulkan")["out"] == weights.sum(0)
    ).all()


def test_kernels_that_are_alike_share_a_pipeline(monkeypatch):
    made, make = [], runtime.Session._pipeline
    monkeypatch.setattr(runtime.Session, "_pipeline", lambda *given: made.append(given) or make(*given))
    report = agrees_with_ref(program("input a : f32[8, 8]\nb = a @ a\nc = b @ b\nd = c @ c\noutput d"), target="vulkan")
    assert (len(report["kernels"]), len(made)) == (3, 1)


def test_check_allows_flushed_subnormals_and_no_more():
    reference = program("input x : f32[3]\ny = x * x\noutput y").reference.executable
    inputs = {"x": np.array([1e-20, 1e-18, 2], np.float32)}
    assert reference.enclosures(inputs, FloatMode(flushes=True))["y"].holds(np.zeros(3)).tolist() == [
        True,
        False,
        False,
    ]
    assert not reference.enclosures(inputs)["y"].holds(np.zeros(3)).any()
