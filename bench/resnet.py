"""Prints the ResNet table of docs/BENCHMARKS.md: a whole network on the RTL, through accy-run as users run it."""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime

from accy.backends.reports import Report
from bench.tables import table, verdict
from examples.resnet_model import PHOTOGRAPHS, photograph, resnet

UTILISATION, SECONDS, BYTES = 0.9, 60, 10**9
# A process starts out with its parent's peak memory, so a small one stands between this one and the command.
METER = """
import resource, subprocess, sys, time
started = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Run(NamedTuple):
    report: Report
    seconds: float
    peak_bytes: int

    @property
    def cycles_by_layer(self) -> list[tuple[str, int]]:
        return [(layer["name"], layer["cycles"]) for layer in self.report["layers"]]


def accy_run(*arguments: str | Path) -> Run:
    command = [sys.executable, "-c", METER, Path(sys.executable).with_name("accy-run"), *arguments, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(done.returncode)
    report, costs = done.stdout.splitlines()
    seconds, peak = costs.split()
    return Run(json.loads(report), float(seconds), int(peak))


def classify(model: Path, name: str, size: int) -> tuple[Run, bool]:
    """The run, and whether its logits have onnxruntime's bits."""
    image = photograph(name, size)
    (expected,) = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, {"input": image})
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "image.npy"), Path(folder, "logits.npz")
        np.save(source, image)
        run = accy_run(model, "--input", f"input={source}", "--output", result)
        with np.load(result) as outputs:
            return run, outputs["logits"].tobytes() == expected.tobytes()


def row(figure: str, measured: str, goal: str, met: bool) -> list[str]:
    return [figure, measured, f"{goal}, {verdict(met)}"]


def rows(model: Path, size: int, photographs: int) -> Iterator[list[str]]:
    # The first run on a machine builds the simulator, which is no part of any model's time.
    accy_run(Path(__file__).parents[1] / "examples/matmul.tiny", "--seed", "0")
    estimate = accy_run(model, "--estimate")
    runs, identical = zip(*(classify(model, name, size) for name in PHOTOGRAPHS[:photographs]), strict=True)
    typical = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    report = typical.report
    cycles, limit = report["cycles"], round(report["cycles"] * report["utilization"])
    # Rounded down to three figures: 7,870,000 for ResNet-18.
    goal = int(limit / UTILISATION)
    goal -= goal % 10 ** max(int(math.log10(goal)) - 2, 0)
    measured = f"{cycles:,} ({report['utilization']:.1%} of the limit, {limit:,})"
    yield row("Cycles", measured, f"at most {goal:,}", cycles <= goal)

    predicted = estimate.report["predicted_cycles"]
    is_exact = all(predicted == [run.report["cycles"]] * 2 for run in runs)
    yield row("Predicted cycles", f"{predicted[0]:,}", "equal to measured", is_exact)
    layers = estimate.cycles_by_layer
    equal = sum(all(run.cycles_by_layer[at : at + 1] == [layer] for run in runs) for at, layer in enumerate(layers))
    yield row("Layers predicted exactly", f"{equal} of {len(layers)}", "all", equal == len(layers))
    yield row("Logits with onnxruntime's bits", f"{sum(identical)} of {len(runs)} photographs", "all", all(identical))

    compiling, simulating = report["seconds"]["compile"], report["seconds"]["run"]
    yield row("Compile", f"{compiling:.1f} s", f"less than the simulation's {simulating:.1f} s", compiling < simulating)
    yield row("The whole command", f"{typical.seconds:.1f} s", f"under {SECONDS} s", typical.seconds < SECONDS)
    share = estimate.seconds / typical.seconds
    yield row("`--estimate`", f"{estimate.seconds:.1f} s ({share:.0%} of the whole)", "under a third", share < 1 / 3)
    peak = max(run.peak_bytes for run in runs)
    yield row("Peak memory", f"{peak / 1e6:,.0f} MB", "under 1 GB", peak < BYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, choices=(18, 50), default=18, help="which ResNet")
    parser.add_argument("--size", type=int, default=224, help="the image's side, in pixels")
    parser.add_argument("--photographs", type=int, choices=range(1, len(PHOTOGRAPHS) + 1), default=len(PHOTOGRAPHS))
    options = parser.parse_args()
    title = f"ResNet-{options.depth} on tpu, {options.size} x {options.size}, batch 1"
    model = resnet(options.depth, options.size)
    table(title, ["Figure", "Measured", "Goal"], rows(model, options.size, options.photographs))


if __name__ == "__main__":
    main()
