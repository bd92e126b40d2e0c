"""Runs the golden files: IR tests by their RUN lines, and bad programs against their expected messages."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.helpers import ENVIRONMENT, accy_run

HERE = Path(__file__).parent
IR_TESTS = sorted(path for folder in ("passes", "verifier") for path in (HERE / folder).iterdir())
DIAGNOSTICS = sorted((HERE / "diagnostics").glob("*.tiny"))


@pytest.mark.parametrize("path", IR_TESTS, ids=lambda path: path.name)
def test_run_lines(path):
    commands = re.findall(r"^(?://|#) RUN: (.*)$", path.read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        shell = ["bash", "-o", "pipefail", "-c", command.replace("%s", shlex.quote(path.name))]
        done = subprocess.run(shell, cwd=path.parent, env=ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("path", DIAGNOSTICS, ids=lambda path: path.stem)
def test_diagnostic(path, request, monkeypatch):
    monkeypatch.chdir(path.parent)
    result = accy_run(path.name, "--estimate")
    assert (result.exit_code, result.stdout) == (1, "")
    expected = path.with_suffix(".err")
    if request.config.getoption("--update-goldens"):
        expected.write_text(result.stderr)
    assert result.stderr == expected.read_text()
