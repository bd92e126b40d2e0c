"""accy-quantize: quantise a float program to int8, and write it as an artifact."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from accy.runtime.programs import load
from accy.runtime.stages.files import require_suffix
from accy.support.arrays import read_named_arrays
from accy.tools.cli.common import (
    TARGET_NAMES,
    DimensionOption,
    PairsCommand,
    VersionOption,
    check_target,
    dimension_sizes,
    new_app,
    reporting_errors,
)
from accy.tools.cli.destinations import check_destinations

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def quantize(
    program: Annotated[Path, typer.Argument(help="A .tiny, .onnx, .tflite, .mlir or .accy file.", readable=False)],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE.accy", help="The quantised program.", readable=False)
    ],
    calibration: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA.npz",
            help="Sample inputs by name, each with one more leading axis. Convolutions need them.",
            readable=False,
        ),
    ] = None,
    wide: Annotated[
        list[str] | None,
        typer.Option(metavar="LAYER", help="Give this layer activations of up to 17 bits. * is a wildcard."),
    ] = None,
    keep_float: Annotated[
        list[str] | None, typer.Option(metavar="LAYER", help="Leave this layer in floats. * is a wildcard.")
    ] = None,
    dims: DimensionOption = None,
    target: Annotated[
        str | None, typer.Option(metavar=TARGET_NAMES, help="The target to compile the file for, by default tpu.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    version: VersionOption = False,
) -> None:
    """Quantise a float program to int8. With calibration data, print how far it is from the float one."""
    with reporting_errors():
        check_target(target, None)
        require_suffix(output)
        check_destinations({"-o": output}, filter(None, (program, calibration)))
        samples = read_named_arrays(calibration, "calibration data") if calibration else None
        source = load(program, dims=dimension_sizes(dims))
        check_destinations({"-o": output}, source.data_files)
        small = source.quantize(samples, wide=wide or (), keep_float=keep_float or (), verbose=not as_json)
        # The float weights would otherwise stay in memory throughout the compilation.
        del source
        artifact = small.compile(target or "tpu").artifact
        artifact.save(output)
        if as_json:
            accuracy = _finite(asdict(small.accuracy)) if small.accuracy else None
            summary = {"file": str(output), "target": artifact.target, "bytes": output.stat().st_size}
            print(json.dumps(summary | {"accuracy": accuracy}))
        else:
            print(f"wrote {output} for {artifact.target}: {output.stat().st_size:,} bytes")


def _finite(value: object) -> object:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value


if __name__ == "__main__":
    app()
