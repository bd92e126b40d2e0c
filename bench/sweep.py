"""Prints the sweep's table of docs/BENCHMARKS.md: what a point of ResNet-18 costs, against one --estimate."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.tables import table, verdict
from examples.resnet_model import resnet

POINTS = 6
CHOICES = ("array=8,16,32", "scratchpad_kib=64,256")
ROUNDS = 3


def seconds(cache: str, command: str, *arguments: str | Path) -> float:
    started = time.perf_counter()
    words = [Path(sys.executable).with_name(command), *arguments]
    done = subprocess.run(words, env=os.environ | {"ACCY_CACHE": cache}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - started


def round_of(model: Path) -> tuple[float, float, float]:
    """The seconds of one estimate, of a single-process sweep from an empty cache, and of the same sweep again."""
    sweep = ("accy-sweep", model, "--hw", *CHOICES, "--jobs", "1")
    with tempfile.TemporaryDirectory() as cache:
        return seconds(cache, "accy-run", model, "--estimate"), seconds(cache, *sweep), seconds(cache, *sweep)


def rows(model: Path) -> Iterator[list[str]]:
    estimate, sweep, again = map(min, zip(*(round_of(model) for _ in range(ROUNDS)), strict=True))
    point, against = sweep / POINTS, f"`--estimate`: {estimate:.2f} s"
    goal = f"at most 1, {verdict(point <= estimate)}"
    yield [f"A point, of {POINTS} with `--jobs 1`", f"{point:.2f} s", against, f"{point / estimate:.2f}", goal]
    yield [f"All {POINTS} again", f"{again:.2f} s", against, f"{again / estimate:.2f}", ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="another model than ResNet-18")
    model = parser.parse_args().model
    title = f"A sweep of {model.name if model else 'ResNet-18'}"
    table(title, ["Work", "accy", "Against", "Ratio", "Goal"], rows(model or resnet(18, 224)))


if __name__ == "__main__":
    main()
