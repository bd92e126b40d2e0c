"""Prepare, artifact, load and run, on every target."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest

import accy
from accy.runtime.driver import TARGETS
from accy.support.sampling import sample_inputs
from tests.helpers import backend_of, program

TEXT = """input X : i8[40, 30]
const W : i8[30, 20] = 3
H = relu(X @ W) + sum(X)
top = max(H, axis=1)
output H, top
"""
SOURCE = program(TEXT)
INPUTS = sample_inputs(SOURCE.reference.inputs, 0)
FORMATS = {"tpu": "TPU instruction words", "gpu": "SIMT bytecode", "vulkan": "SPIR-V 1.5", "cuda": "PTX 8.0"}
every_target = pytest.mark.parametrize("target", TARGETS)
with_kernels = pytest.mark.parametrize("target", FORMATS)


def is_right(outputs):
    return all((outputs[name] == array).all() for name, array in SOURCE(**INPUTS).items())


@every_target
def test_the_stages_agree_with_each_other_and_with_one_call(target):
    prepared = SOURCE.prepare(backend_of(target))
    loaded = (artifact := prepared.artifact()).load()
    assert prepared.kernels == artifact.kernels == loaded.kernels == SOURCE.compile(target).kernels
    assert bool(prepared.kernels) == (target != "ref") and is_right(loaded.run(INPUTS))


@with_kernels
@pytest.mark.parametrize("level", [0, 2])
def test_kernels_by_index_and_by_work_item(target, level):
    prepared = SOURCE.prepare(target, level)
    assert {"H", "H.2", "top"} <= {kernel.work_item for kernel in prepared.kernels}
    assert len({kernel.entry for kernel in prepared.kernels}) == len(prepared.kernels)
    for index, kernel in enumerate(prepared.kernels):
        assert prepared.kernel(index) is prepared.kernel(kernel.work_item) is kernel and kernel.index == index
        assert prepared.kernel_ir(index) == prepared.kernel_ir(kernel.work_item)
        assert prepared.kernel_ir(index).fingerprint == kernel.fingerprint
        assert all(np.less_equal(kernel.block, kernel.schedule.block)) and np.prod(kernel.schedule.block) <= 256
        assert kernel.arguments >= 2
        assert (kernel.format, kernel.origin) == (FORMATS[target], "generated from a tensor program")
    assert len({kernel.fingerprint for kernel in prepared.kernels}) == len(prepared.kernels)


@pytest.mark.parametrize("target", ["gpu", "vulkan"])
def test_the_baseline_schedules(target):
    product, relu, *_ = SOURCE.prepare(target, 0).kernels
    assert (product.schedule, product.block, product.grid) == (("matrix", (16, 16, 1)), (10, 14, 1), (2, 3, 1))
    assert (relu.schedule, relu.block, relu.grid, relu.arguments) == (("flat", (64, 1, 1)), (64, 1, 1), (13, 1, 1), 2)


def test_entry_names_are_those_in_the_code():
    prepared = SOURCE.prepare("vulkan")
    for kernel, code in zip(prepared.kernels, prepared.artifact().image.code, strict=True):
        assert f'"{kernel.entry}"' in prepared.assembly() and f"{kernel.entry}\0".encode() in code


def test_lowered_ir_has_another_origin():
    given = program(SOURCE.prepare("gpu").ir(), "lowered.mlir")
    assert {kernel.origin for kernel in given.prepare().kernels} == {"given as lowered IR"}


@every_target
def test_two_distinct_errors_at_every_stage(target):
    prepared = SOURCE.prepare(backend_of(target))
    for find in (prepared.kernel, prepared.kernel_ir, prepared.artifact().kernel, prepared.artifact().load().kernel):
        for key in (-1, len(prepared.kernels)):
            with pytest.raises(accy.KernelIndexError, match=f"no kernel {key};") as caught:
                find(key)
            assert not isinstance(caught.value, accy.UnknownWorkItemError)
        with pytest.raises(accy.UnknownWorkItemError, match="no work item 'tap'") as caught:
            find("tap")
        assert not isinstance(caught.value, accy.KernelIndexError)


@every_target
def test_an_artifact_loads_many_times_with_no_compiling_and_no_change(target):
    backend = accy.RecordingBackend(backend_of(target))
    artifact = SOURCE.prepare(backend).artifact()
    before = copy.deepcopy((artifact.image.details, artifact.image.code)), b"".join(artifact.image.code)
    assert (backend.preparations, backend.creations, backend.loads) == (1, 1, 0)
    first, second = artifact.load(label="first"), artifact.load()
    assert all(is_right(each.run(INPUTS)) for each in (first, second, first))
    assert (backend.preparations, backend.creations, backend.loads) == (1, 1, 2)
    assert ((artifact.image.details, artifact.image.code), b"".join(artifact.image.code)) == before
    assert artifact.label == "" and artifact.fingerprint == SOURCE.prepare(target).artifact().fingerprint


def test_an_artifact_goes_to_another_process():
    assert is_right(pickle.loads(pickle.dumps(SOURCE.prepare("vulkan").artifact())).load().run(INPUTS))


def test_a_backend_of_ones_own(here):
    class Renamed(accy.RecordingBackend):
        def __init__(self):
            super().__init__("ref")
            self.name = "mine"

    SOURCE.compile(Renamed()).save("mine.accy")
    backend = Renamed()
    assert is_right(accy.load("mine.accy").run(INPUTS, backend)) and backend.creations == 0
    with pytest.raises(accy.Error, match="unknown target 'mine'"):
        accy.load("mine.accy").run(INPUTS)
    with pytest.raises(accy.Error, match=r"is for tpu \(revision \d+\), not for mine"):
        SOURCE.prepare("tpu").artifact().load(backend)


def test_labels_pass_on_and_show_in_errors():
    prepared = SOURCE.prepare("gpu", label="one")
    assert (prepared.artifact().load().label, prepared.artifact("two").load().label) == ("one", "two")
    loaded = prepared.artifact("two").load(label="three")
    assert [repr(each) for each in (prepared, loaded.artifact, loaded)] == [
        "<Prepared 'one' for gpu>",
        "<Artifact 'two' for gpu>",
        "<Compiled 'three' for gpu>",
    ]
    for label, failing in {
        "one": lambda: prepared.kernel(9),
        "three": lambda: loaded.run({}),
        "four": lambda: SOURCE.prepare("tpu", hw={"array": 5}, label="four"),
    }.items():
        with pytest.raises(accy.Error, match=f"note: in '{label}'"):
            failing()


def test_a_fingerprint_changes_with_the_program_and_the_options_and_nothing_else():
    def of(text=TEXT, target="vulkan", name="test.tiny", **options):
        return program(text, name).prepare(target, **options).artifact().fingerprint

    assert of() == of("# A comment.\n" + TEXT, name="/elsewhere/other.tiny", label="x", hw={"threads": 256})
    others = [of(TEXT.replace("= 3", "= 4")), of(TEXT.replace("[40, 30]", "[40, 30] in [0, 127]")), of(opt=1)]
    others += [of(hw={"shared_kib": 8}), of(schedule={"tile_k": 4}), of(target="tpu", hw={"latency": 33})]
    others += [of(target=target) for target in TARGETS] + [of(target="ref", opt=0)]
    assert len(set(others)) == len(others)


def test_fingerprints_and_files_are_the_same_across_processes_paths_and_hash_seeds(tmp_path):
    script = f"""import accy, pathlib
@accy.program(accy.f32(3, 5), accy.f32(5, 2))
def loss(x, w): return accy.softmax(x @ w).max()
for target in {TARGETS}:
    for program in [accy.load(pathlib.Path("p.tiny").resolve()), loss.grad().vmap(2)]:
        (compiled := program.compile(target)).save("p.accy")
        print(compiled.artifact.fingerprint, compiled.kernels, pathlib.Path("p.accy").read_bytes()[-32:])"""
    printed = []
    for seed in "12":
        (folder := tmp_path / f"folder {seed}").mkdir()
        (folder / "p.tiny").write_text(TEXT)
        (folder / "script.py").write_text(script)
        command = ["env", f"PYTHONHASHSEED={seed}", sys.executable, folder / "script.py"]
        printed.append(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
    assert printed[0] == printed[1] and printed[0].count(b"\n") == 2 * len(TARGETS)
