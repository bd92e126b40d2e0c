"""`.accy` files: written, run, damaged, and from other versions."""

import hashlib
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import accy
from accy.runtime.driver import TARGETS
from accy.runtime.stages import files
from tests.helpers import ROOT, SMALL, accy_opt, accy_run, backend_of, program

FIXTURES = Path(__file__).parent / "fixtures"
SOURCE = FIXTURES / "layer.tiny"
X = np.arange(20).reshape(5, 4) * 37 % 201
EXPECTED_TOP = [8, 50, 34]
# The files of version 2 compute `Y = X @ W` and `Z = U * 2 + max(X)`. A view reads W back, and folding has changed U.
W, U = np.arange(4 * 300).reshape(4, 300) * 7 % 251 - 125, np.arange(1024) % 101
every_target = pytest.mark.parametrize("target", TARGETS)


def saved(target="ref", **changes):
    replace(accy.load(SOURCE).prepare(target).artifact(), **changes).save(path := Path("p.accy"))
    return path


def emulating(target):
    return ["--emulate"] * (target == "cuda")


def refusal(path):
    done = accy_run(path)
    assert (done.exit_code, done.stdout) == (1, "")
    return done.stderr


@every_target
def test_the_committed_files_still_run(target):
    path = FIXTURES / f"{target}-1.accy"
    done = accy_run(path, "--check", "--json", *emulating(target))
    assert done.exit_code == 0 and json.loads(done.stdout)["target"] == target
    assert accy.load(path).run({"X": X}, emulate=target == "cuda")["top"].tolist() == EXPECTED_TOP


@every_target
def test_the_committed_files_of_version_2_still_run(target):
    path = FIXTURES / f"{target}-2.accy"
    assert files.HEADER.unpack_from(path.read_bytes())[1] == 2
    loaded = accy.load(path)
    for outputs in (loaded.run({"X": X}, emulate=target == "cuda"), loaded(X)):
        assert (outputs["Y"] == X @ W).all() and (outputs["Z"] == U * 2 + X.max()).all()


@pytest.mark.parametrize("version", [1, 2])
@every_target
def test_a_committed_file_is_saved_again_in_the_current_version(here, target, version):
    old = accy.load(FIXTURES / f"{target}-{version}.accy")
    pickle.loads(pickle.dumps(old.artifact)).save("p.accy")
    new = accy.load("p.accy")
    assert files.HEADER.unpack_from(Path("p.accy").read_bytes())[1] == files.VERSION
    assert (new.artifact.fingerprint, new.ir(locations=True)) == (old.artifact.fingerprint, old.ir(locations=True))


@pytest.mark.parametrize(
    ("target", "dtype", "shape", "expression"),
    [
        *((target, "i8", (250, 301), "x @ w") for target in TARGETS),
        ("vulkan", "f32", (250, 101), "x @ w"),
        ("cuda", "bf16", (151, 250), "x @ transpose(w)"),
        ("gpu", "i4", (250, 601), "x @ w"),
        ("tpu", "i32", (250, 301), "x @ w"),
        ("tpu", "i8", (64, 128, 3, 3), "conv2d(x, w)"),
        ("vulkan", "f16", (32, 128, 3, 3), "conv2d(x, w)"),
    ],
)
def test_a_constant_is_stored_once(here, target, dtype, shape, expression):
    np.save("w.npy", np.random.default_rng(0).integers(-8, 8, shape))
    x = f"{'i8' if dtype[0] == 'i' else dtype}{[1, 128, 3, 3] if len(shape) == 4 else [2, 250]}"
    source = program(f'input x : {x}\nconst w : {dtype}{list(shape)} = load("w.npy")\ny = {expression}\noutput y')
    data = bytes(artifact := source.prepare(target).artifact())
    image = sum(map(len, artifact.image.code)) + (constants := sum(len(each) for _, each in artifact.image.constants))
    assert len(data) < image + 4000 and constants > 70_000 and (target != "ref" or image < constants + 1000)
    Path("p.accy").write_bytes(data)
    assert accy.load("p.accy").ir() == source.ir()


def test_constants_with_the_same_bits_in_another_order_are_told_apart():
    a = np.zeros((64, 64), np.int8)
    a[5, 7] = 1
    b = np.roll(a, 1)
    source = accy.program(accy.i8(2, 64))(lambda x: (x @ a, x @ b, x @ a.T))
    stored = accy.Artifact.from_bytes(bytes(source.prepare("vulkan").artifact())).provenance
    assert [each.data for each in stored.source_ir.constants] == [each.tobytes() for each in (a, b, a.T)]


def test_a_range_proof_survives_with_external_constants(here):
    checked = accy.program(accy.i8(2, 4))(lambda x: x @ W.astype(np.int8)).prepare("ref").ir()
    program(checked, "p.mlir").compile("ref").save("p.accy")
    assert "ranges_checked" in checked and accy.load("p.accy").ir() == checked


def test_the_committed_file_for_hopper_still_runs():
    done = accy_run(FIXTURES / "hopper-1.accy", "--check", "--json", "--emulate")
    assert done.exit_code == 0 and json.loads(done.stdout)["kernels"][0]["schedule"]["cluster_m"] == 2


@pytest.mark.parametrize(("target", "revision", "digest"), [("tpu", 2, "cdec7e9e2ac5"), ("gpu", 2, "23207ff20baa")])
def test_a_changed_instruction_set_has_a_new_revision(target, revision, digest):
    """If this fails, put the new digest here. If earlier code would no longer run right, raise the revision too."""
    package = (ROOT / f"hw/{target}/{target}_isa_pkg.sv").read_bytes()
    assert (accy.backend(target).revision, hashlib.sha256(package).hexdigest()[:12]) == (revision, digest)


@every_target
def test_a_file_runs_and_checks_without_its_source_or_any_compiling(here, target):
    np.save("w.npy", np.arange(400).reshape(20, 20) % 7)
    Path("p.tiny").write_text('input größe : i8[3, 20]\nconst w : i8[20, 20] = load("w.npy")\ny = größe @ w\noutput y')
    assert accy_opt(here / "p.tiny", "--target", target, "-O1", "--emit", "artifact", "-o", "p.accy").exit_code == 0
    direct = json.loads(accy_run("p.tiny", "--target", target, "-O1", "--json", *emulating(target)).stdout)
    for name in ("p.tiny", "w.npy"):
        Path(name).unlink()
    done = accy_run("p.accy", "--check", "--json", "--seed", 0, *emulating(target))
    assert (done.exit_code, done.stderr) == (0, "")
    for key in direct.keys() - {"seconds", "kernel_seconds", "kernels"}:
        assert json.loads(done.stdout)[key] == direct[key]
    loaded = accy.load("p.accy")
    loaded.run([np.ones((3, 20))], backend := accy.RecordingBackend(backend_of(target)))
    assert (backend.preparations, backend.creations, backend.loads) == (0, 0, 1) and "module" not in vars(loaded)
    assert str(here) not in loaded.ir(locations=True) and '"p.tiny":3' in loaded.ir(locations=True)


def test_check_compares_the_code_with_the_source(here):
    image = accy.load(SOURCE).prepare("vulkan").artifact().image
    zeroed = replace(image, constants=[(address, bytes(len(data))) for address, data in image.constants])
    done = accy_run(saved("vulkan", image=zeroed), "--check")
    assert done.exit_code == 3 and "output 'H'" in done.stderr


def test_hardware_is_recorded_and_other_options_compile_again(here):
    accy.load(SOURCE).compile("tpu", 1, SMALL, label="mine").save("p.accy")
    for words, notice, hw, level in (
        (["--hw", "array=4", "--target", "tpu"], None, SMALL, 1),
        (["--hw", "latency=9"], "other options", SMALL | {"latency": 9}, 1),
        (["--target", "gpu"], "tpu", {"lanes": 16}, 2),
    ):
        done = accy_run("p.accy", "--estimate", "--json", *words)
        assert done.stderr == (
            f"note: p.accy was built for {notice}, so it is compiled again from its source\n" * bool(notice)
        )
        assert json.loads(done.stdout)["hw"].items() >= hw.items() and json.loads(done.stdout)["opt"] == level
    assert accy.load("p.accy").artifact.label == "mine"
    assert accy_opt("p.accy", "--emit", "asm").stdout == accy.load(SOURCE).prepare("tpu", 1, SMALL).assembly()
    assert "tiny.matmul" in accy_opt("p.accy").stdout


def test_a_file_records_the_kind_of_device_that_it_is_tuned_for(here):
    here_kind = accy.load(saved("vulkan")).artifact.options.schedule["kind"]
    assert accy_run("p.accy", "--seed", 0, "--schedule", f"kind={here_kind}").stderr == ""
    accy.load(SOURCE).compile("vulkan", schedule={"kind": {"cpu": "gpu", "gpu": "cpu"}[here_kind]}).save("p.accy")
    done = accy_run("p.accy", "--seed", 0, "--check")
    assert done.exit_code == 0 and f"--schedule kind={here_kind} suits this one" in done.stderr


@every_target
def test_an_older_instruction_set_is_compiled_again_with_a_notice(here, target):
    image = accy.load(SOURCE).prepare(target).artifact().image
    path = saved(target, revision=0, image=replace(image, code=[b"old"], details={}))
    done = accy_run(path, "--check", "--seed", 0, *emulating(target))
    assert done.exit_code == 0 and "built for an older instruction set (revision 0" in done.stderr


def test_newer_files_are_refused(here, monkeypatch):
    assert "from a newer accy: it is for revision 99 of gpu" in refusal(saved("gpu", revision=99))
    with monkeypatch.context() as patch:
        patch.setattr(files, "VERSION", files.VERSION + 1)
        path = saved()
    assert f"from a newer accy: it has format version {files.VERSION + 1}" in refusal(path)


def test_any_cut_and_any_changed_byte_is_refused(here):
    whole = (path := saved()).read_bytes()
    for at in range(1, len(whole)):
        for data, problem in (
            (whole[:at], "is truncated"),
            (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "is (altered|truncated|not an artifact)"),
        ):
            path.write_bytes(data)
            with pytest.raises(accy.Error, match=problem):
                accy.load(path)
    for data, problem in ((whole + b"\n", "is altered"), (b"", "is empty"), (SOURCE.read_bytes(), "not an artifact")):
        path.write_bytes(data)
        assert problem in refusal(path)


def test_any_cut_and_any_changed_byte_of_external_constants_is_refused():
    whole = (FIXTURES / "gpu-2.accy").read_bytes()
    for at in range(1, len(whole)):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            with pytest.raises(accy.Error, match=r"is (altered|truncated|not an artifact)"):
                accy.Artifact.from_bytes(data)


@pytest.mark.parametrize(
    ("right", "wrong", "problem"),
    [(b'"constant": 0', b'"constant": 9', "is damaged"), (b'"strides": [1, 4]', b'"strides": [1, 3]', "not found")],
)
def test_a_wrong_view_is_refused(here, right, wrong, problem):
    body = (FIXTURES / "gpu-2.accy").read_bytes()[: -files.DIGEST_BYTES].replace(right, wrong)
    Path("p.accy").write_bytes(body + hashlib.sha256(body).digest())
    with pytest.raises(accy.Error, match=problem):
        accy.load("p.accy").ir()


def test_a_manifest_that_makes_no_sense(here):
    body = (path := saved()).read_bytes()[: -files.DIGEST_BYTES].replace(b'"dtype": "u8"', b'"dtype": "u9"')
    path.write_bytes(body + hashlib.sha256(body).digest())
    assert "manifest that makes no sense" in refusal(path)


def test_a_failed_save_leaves_the_old_file(here, monkeypatch):
    before, encoded = (path := saved()).read_bytes(), files.encoded

    def until_the_disk_is_full(contents):
        yield next(encoded(contents))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(files, "encoded", until_the_disk_is_full)
    with pytest.raises(accy.Error, match="No space left"):
        saved("tpu")
    assert path.read_bytes() == before and list(here.iterdir()) == [here / path]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-o", "p.accy"], "needs --emit artifact"),
        (["--emit", "artifact", "-o", "p.bin"], "must end in .accy"),
        (["--emit", "artifact", "--split-input-file"], "holds one program"),
    ],
)
def test_bad_usage(here, words, message):
    done = accy_opt(SOURCE, *words)
    assert done.exit_code == 2 and message in done.stderr and not list(here.iterdir())


def test_a_transformed_program_with_a_custom_call_needs_no_rules_later(here, monkeypatch):
    monkeypatch.setattr("accy.dialects.tiny.custom.RULES", rules := {})
    monkeypatch.setattr("accy.frontends.tracing.calls.RULES", rules)
    accy.register("cube", expand=lambda x: x * x * x)
    accy.program(accy.f32(4))(lambda x: accy.custom_call("cube", x)).compile("vulkan").save("p.accy")
    rules.clear()
    assert accy_run("p.accy", "--check").exit_code == 0
    Path("q.tiny").write_text("input x : f32[2]\ny = sum(x * x)\noutput y")
    assert accy_opt("q.tiny", "-p", "grad", "--target", "vulkan", "--emit", "artifact", "-o", "q.accy").exit_code == 0
    assert accy.load("q.accy")([1, 2]).tolist() == accy.load("q.accy").run([[1, 2]])["x"].tolist() == [2, 4]


def test_a_hand_written_kernel(here):
    text = (ROOT / "examples/collatz.simt").read_text()
    (compiled := program(text, "collatz.simt").compile()).save("p.accy")
    x = np.arange(2, 2 + compiled.inputs[0].spec.elements)
    assert all((accy.load("p.accy").run([x])[name] == array).all() for name, array in compiled.run([x]).items())
