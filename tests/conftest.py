import pytest

from accy.backends.vulkan import backend
from accy.fuzz.spirv import validate
from accy.fuzz.targets import ON_A_GPU
from accy.runtime.stages.run_cache import RUN_CACHE


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the expected diagnostics")
    parser.addoption("--mutants", type=int, default=15, help="how many mutations of each text to try")
    parser.addoption("--mutant-seed", type=int, default=0, help="decides the mutations")
    parser.addoption("--draws", type=int, default=24, help="how many of Hopper's schedules to run")
    parser.addoption("--draw-seed", type=int, default=0, help="decides the schedules")
    parser.addoption("--onnx-target", default="ref", help="where ONNX's conformance cases run")
    parser.addoption("--tflite-models", type=int, default=3, help="how many of each TFLite layer to draw")
    parser.addoption("--largest", type=int, default=512, help="the longest side of their products")


@pytest.fixture(autouse=not ON_A_GPU)
def valid_spirv(monkeypatch):
    """Every module that a test makes goes through spirv-val."""
    emit = backend.spirv

    def checked(launches):
        validate(code := emit(launches))
        return code

    monkeypatch.setattr(backend, "spirv", checked)


@pytest.fixture(autouse=True)
def empty_run_cache():
    """Tests share programs, and some patch the compiler or a device."""
    RUN_CACHE.clear()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
