"""What all four commands do in an unusual process: no package metadata, or a standard stream that is gone."""

import tomllib
from importlib import metadata

import pytest
from typer.testing import CliRunner

from accy.cli import opt, run, sweep
from accy.fuzz import command as fuzz
from tests.helpers import ROOT


@pytest.mark.parametrize("command", [run, opt, sweep, fuzz])
def test_the_version_needs_no_installed_package(command, monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(command.app, ["--version"], catch_exceptions=False).stdout == f"accy {version}\n"
