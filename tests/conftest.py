import pytest


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the expected diagnostics")
    parser.addoption("--programs", type=int, default=240, help="how many random programs to try")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random program")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
