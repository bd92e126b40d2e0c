import pytest

from accy.backends.vulkan import handle
from accy.fuzz.spirv import validate


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the expected diagnostics")
    parser.addoption("--mutants", type=int, default=30, help="how many mutations of each text to try")
    parser.addoption("--mutant-seed", type=int, default=0, help="decides the mutations")


@pytest.fixture(autouse=True)
def valid_spirv(monkeypatch):
    """Every module that a test makes goes through spirv-val."""
    emit = handle.spirv

    def checked(launches):
        validate(code := emit(launches))
        return code

    monkeypatch.setattr(handle, "spirv", checked)


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
