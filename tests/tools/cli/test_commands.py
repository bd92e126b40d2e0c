"""What all the commands do in an unusual process: no package metadata, or redirected standard streams."""

import json
import os
import subprocess
import tomllib
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from accy.fuzz import command as fuzz
from accy.tools.cli import opt, quantize, run, sweep
from tests.helpers import ENVIRONMENT, ROOT, accy_opt

FULL, CLOSED = (
    f"error: cannot write standard output: {why}\n" for why in ("No space left on device", "Bad file descriptor")
)


@pytest.fixture(autouse=True)
def files(here):
    Path("p.tiny").write_text('input x : i8[3]\nconst w : i8[3] = load("w.npy")\ny = x + w\noutput y\n')
    np.save("w.npy", np.arange(3))
    Path("p.mlir").write_text(accy_opt("p.tiny").stdout)


def shell(line, stdout=subprocess.PIPE):
    return subprocess.run(["sh", "-c", line], env=ENVIRONMENT, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize("command", [run, opt, quantize, sweep, fuzz])
def test_the_version_needs_no_installed_package(command, monkeypatch):
    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(command.app, ["--version"], catch_exceptions=False).stdout == f"accy {version}\n"


@pytest.mark.parametrize(
    ("line", "status", "errors"),
    [
        ("accy-run p.tiny --target ref --seed 0 >&-", 1, CLOSED),
        ("accy-fuzz --version >&-", 1, CLOSED),
        ("accy-sweep --help >/dev/full", 1, FULL),
        ("accy-opt p.tiny >/dev/full", 1, FULL),
        ("accy-opt - <&-", 1, "error: cannot read standard input: Bad file descriptor\n"),
        ("accy-opt p.tiny -o out.mlir <&- >&- 2>&- && cmp p.mlir out.mlir", 0, ""),
        ("accy-run p.tiny --target cpu 2>/dev/full", 2, ""),
    ],
)
def test_a_stream_that_is_closed_or_full(line, status, errors):
    done = shell(line)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", errors)


def test_with_no_standard_error_messages_stay_out_of_the_results_and_workers_run():
    assert json.loads(shell("accy-run p.tiny --target ref --json 2>&-").stdout)["target"] == "ref"
    done = shell("ACCY_CACHE=cache accy-sweep p.tiny --hw array=8 --jobs 1 <&- 2>&-")
    assert done.returncode == 0 and "cycles" in done.stdout


def test_a_pipe_that_nothing_reads_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    done = shell("accy-opt p.tiny", writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.parametrize("line", ["accy-opt - -o p.mlir < p.mlir", "accy-run p.mlir --target ref >> p.mlir"])
def test_a_redirection_never_lets_a_command_write_over_its_input(line):
    before, done = Path("p.mlir").read_bytes(), shell(line)
    assert done.returncode == 2 and "this run reads" in done.stderr and Path("p.mlir").read_bytes() == before


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to, None])
@pytest.mark.parametrize(("program", "read"), [("p.tiny", "p.tiny"), ("p.tiny", "w.npy"), ("p.mlir", "p.mlir")])
@pytest.mark.parametrize(("command", "flags"), [(opt, "-o"), (run, "--report"), (sweep, "--hw array=8 --jobs 1 --csv")])
def test_an_output_is_never_an_input_under_any_name(command, flags, program, read, link):
    before, output = Path(read).read_bytes(), Path("other" if link else read)
    if link:
        link(output, read)
    result = CliRunner().invoke(command.app, [program, *flags.split(), str(output)], catch_exceptions=False)
    assert result.exit_code == 2 and f"would replace {output}, which this run reads" in result.stderr
    assert Path(read).read_bytes() == output.read_bytes() == before


def test_a_link_to_itself_as_the_output_is_replaced():
    Path("loop").symlink_to("loop")
    assert accy_opt("p.tiny", "-o", "loop").exit_code == 0 and Path("loop").read_text() == Path("p.mlir").read_text()
