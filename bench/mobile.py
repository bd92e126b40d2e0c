"""Prints the table of mobile networks in docs/BENCHMARKS.md: cycles on the RTL, beside Vela's estimates for Ethos-U."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import accy
from accy.support.sampling import sample_inputs
from bench import vela
from bench.tables import table, verdict

# Each published file's title, and the most cycles that it should take. Other files are listed by name.
PUBLISHED = {
    "kws_ref_model.tflite": ("Keyword spotting", 19_800),
    "vww_96_int8.tflite": ("Visual wake words", 57_400),
    "pretrainedResnet_quant.tflite": ("Image classification", 54_000),
    "ad01_int8.tflite": ("Anomaly detection", 18_400),
    "mobilenet_v2_1.0_224_quant.tflite": ("MobileNetV2", 1_560_000),
}


def measured(path: Path) -> tuple[int, float]:
    """The cycles on the RTL and the utilisation, from a run that has passed `--check`'s comparisons."""
    model = accy.load(path)
    compiled = model.compile("tpu")
    inputs = sample_inputs(compiled.inputs, 0)
    result = compiled.measure(inputs)
    if "LiteRT" not in model.check(inputs, result, compiled=compiled).fields["compared_with"]:
        sys.exit(f"{path} could not be compared with LiteRT")
    return result.report["cycles"], result.report["utilization"]


def rows(paths: Sequence[Path], vela_command: Path) -> Iterator[list[str]]:
    for path in paths:
        title, goal = PUBLISHED.get(path.name, (path.name, None))
        estimates = [vela.best_cycles(vela_command, path, accelerator) for accelerator in vela.SYSTEMS]
        cycles, utilisation = measured(path)
        yield [
            *(title, f"{cycles:,}", f"{utilisation:.0%}", *(f"{each:,}" for each in estimates)),
            f"{cycles / min(estimates):.2f}",
            f"at most {goal:,}, {verdict(cycles <= goal)}" if goal else "",
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the .tflite files")
    parser.add_argument("--vela", type=Path, required=True, help="the command vela, of the package ethos-u-vela")
    options = parser.parse_args()
    published = [options.folder / name for name in PUBLISHED if (options.folder / name).exists()]
    if not (paths := [*dict.fromkeys([*published, *sorted(options.folder.glob("*.tflite"))])]):
        sys.exit(f"{options.folder} has no .tflite file; docs/BENCHMARKS.md says where the models are published")
    head = ["Model", "accy", "Of the peak", *vela.SYSTEMS, "accy / Vela's best", "Goal"]
    try:
        table(f"Mobile networks on tpu, beside Vela {vela.version(options.vela)}", head, rows(paths, options.vela))
    except accy.Error as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
