"""`make gpu-check` on a bare machine: no network, no Verilator, and a driver in a folder of its own."""

import os
import zipfile
from importlib import import_module

import pytest

from accy.backends import gpu, tpu
from tests.helpers import ROOT
from tests.regressions import test_corpus


@pytest.fixture
def script(monkeypatch, tmp_path):
    """scripts/gpu_check.py, with an empty bundle and an empty folder of packages."""
    monkeypatch.syspath_prepend(ROOT / "scripts")
    module = import_module("gpu_check")
    (tmp_path / "bundle" / module.WHEELS).mkdir(parents=True)
    for name, folder in (("ROOT", ""), ("BUNDLE", "bundle"), ("PACKAGES", "packages")):
        monkeypatch.setattr(module, name, tmp_path / folder)
    return module


def test_missing_packages_come_from_the_bundle(script, monkeypatch):
    files = {
        "METADATA": "Metadata-Version: 2.1\nName: accy-bundled\nVersion: 1\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(script.BUNDLE / script.WHEELS / "accy_bundled-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(f"accy_bundled-1.dist-info/{name}", text)
    monkeypatch.setattr(script, "requirements", lambda: ["numpy", "accy-bundled"])
    script.install_missing(script.environment_for(None), None)
    assert [each.name for each in script.PACKAGES.iterdir()] == ["accy_bundled-1.dist-info"]


def test_the_loader_and_the_drivers_manifests_are_found(script, tmp_path, monkeypatch):
    (shared := tmp_path / "driver/share").mkdir(parents=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/first")
    monkeypatch.delenv("XDG_DATA_DIRS", raising=False)
    environment = script.environment_for(script.Driver(13000, shared.parent))
    assert environment["LD_LIBRARY_PATH"].split(os.pathsep) == ["/first", str(script.BUNDLE / script.LIBRARIES)]
    assert environment["XDG_DATA_DIRS"].split(os.pathsep) == ["/usr/local/share", "/usr/share", str(shared)]


def test_every_step_names_files_that_exist(script):
    paths = [
        word for step in script.steps(rehearse=False) for word in step.arguments.split() if word.startswith("tests/")
    ]
    assert paths and all((ROOT / path).exists() for path in paths)


def test_the_corpus_on_cuda_replays_nothing_on_a_core(monkeypatch):
    for backend in (gpu.GpuBackend, tpu.TpuBackend):
        monkeypatch.setattr(backend, "load", lambda self, image: pytest.fail(f"{self.name} needs Verilator"))
    saved = [path for path in test_corpus.CORPUS if path.with_suffix(".npz").exists()]
    assert any(run.target == "gpu" for path in saved for run in test_corpus.saved_runs(path))
    test_corpus.test_saved_failure(saved[0], "cuda")
