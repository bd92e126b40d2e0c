"""The package as users get it: installed in a new environment, and run outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, SMALL

PROGRAM = "input A : i8[9, 5]\ninput B : u8[5, 7]\nC = relu(A @ B)\noutput C\n"


def run(*words, **settings):
    done = subprocess.run(words, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree, committed to a repository of its own."""
    copy = tmp_path / "repository"
    shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "dist"))
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "Test"]):
        run("git", *words, cwd=copy)
    return copy


def install_and_run(requirement, repository, **variables):
    home = repository.with_name("a user's folder")
    run(sys.executable, "-m", "venv", home / "env")
    run(home / "env/bin/python", "-m", "pip", "install", "--no-compile", requirement)
    shutil.rmtree(repository)
    (home / "p.tiny").write_text(PROGRAM)
    hw = [f"{key}={value}" for key, value in SMALL.items()]
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | variables
    report = json.loads(
        run(home / "env/bin/accy-run", "p.tiny", "--check", "--json", "--hw", *hw, cwd=home, env=environment)
    )
    assert report["macs"] == 9 * 5 * 7 and report["predicted_cycles"] == [report["cycles"]] * 2


def test_the_wheel_builds_the_core_from_its_own_sources(repository, tmp_path):
    # By default the wheel is made from the sdist, so this tests both.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", repository)
    cache = tmp_path / "a cache"
    install_and_run(next((tmp_path / "dist").glob("*.whl")), repository, ACCY_CACHE=str(cache))
    assert len(list(cache.rglob("*.so"))) == 1


def test_a_git_url(repository):
    install_and_run(f"git+file://{repository}", repository)
