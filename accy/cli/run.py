"""accy-run: compile a program and run it."""

import json
import time
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path
from typing import Annotated

import typer

from accy.arrays import write_arrays
from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.cli.common import (
    TARGET_NAMES,
    DeviceOption,
    DimensionOption,
    HardwareOption,
    PairsCommand,
    ScheduleOption,
    VersionOption,
    check_target,
    dimension_sizes,
    hardware_settings,
    new_app,
    pairs,
    reporting_errors,
    schedule_settings,
)
from accy.cli.inputs import InputFiles
from accy.cli.summary import summary
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import Hardware as Tpu
from accy.driver import find_backend, is_onnx
from accy.programs import Program, load
from accy.stages.artifact import Compiled
from accy.support.comparison import agreement, differences
from accy.support.diagnostics import CheckError, Error, UsageError, note
from accy.support.dtypes import Array

CORES = (Tpu(), Gpu())

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def run(
    program: Annotated[
        Path,
        typer.Argument(help="A .tiny or .onnx file, the .mlir of any stage, a .simt or an .accy.", readable=False),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            metavar=TARGET_NAMES, help="Where to run: by default tpu, or what the program is already compiled for."
        ),
    ] = None,
    level: Annotated[int | None, typer.Option("-O", metavar="0|1|2", help="Optimisation level, by default 2.")] = None,
    archives: Annotated[
        list[Path] | None,
        typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name.", readable=False),
    ] = None,
    files: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=FILE.npy", help="One input.")] = None,
    dims: DimensionOption = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Draw the inputs that are not given from this seed.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write the outputs here.", readable=False)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="Compare the outputs with ref and onnxruntime, and the cycles with the prediction."
        ),
    ] = False,
    estimate: Annotated[bool, typer.Option("--estimate", help="Predict the cycles, and run nothing.")] = False,
    hw: HardwareOption = None,
    schedule: ScheduleOption = None,
    device: DeviceOption = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="For cuda: run the PTX in the emulator.")] = False,
    version: VersionOption = False,
) -> None:
    """Compile a program and run it."""
    with reporting_errors():
        settings, given = hardware_settings(hw), InputFiles(archives or [], pairs("--input", files or ()))
        keys = schedule_settings(schedule)
        check_target(target, level)
        if target == "ref" and keys:
            note("--schedule has no effect on ref")
        if target == "ref" and settings:
            fitting = (core for core in CORES if settings.keys() <= core.legal.keys())
            next(fitting, CORES[0]).with_settings(settings)
            note("--hw has no effect on ref")
        if estimate and (output or check):
            raise UsageError(f"--estimate runs nothing, so it cannot go with {'--output' if output else '--check'}")
        if seed is not None and seed < 0:
            raise UsageError("--seed cannot be negative")

        started = time.perf_counter()
        loaded = load(program, dims=dimension_sizes(dims))
        loaded = loaded.specialised(given.as_they_are(loaded.open_inputs))
        if output:
            _check_destination(output, [program, *loaded.data_files, *given.paths])
        handle = find_backend(target or loaded.default_target, device, emulate=emulate)
        compiled = loaded.compile(handle, level, settings, keys)
        where = compiled.device
        seconds = {"compile": time.perf_counter() - started, "run": 0.0}
        verdict = None
        if estimate:
            result = Result({}, compiled.estimate())
        else:
            reference = loaded.reference if check else None
            inputs = given.gathered(compiled, seed)
            started = time.perf_counter()
            result = compiled.measure(inputs)
            seconds["run"] = time.perf_counter() - started
            if reference:
                # This comes first, since it can name the layer that is wrong.
                again = methodcaller("run", inputs, handle, level, settings, keys)
                peer = _check_onnx(loaded, inputs, result, again) if is_onnx(program) else None
                verdict = "\n".join(filter(None, (_check(result, reference, inputs), peer)))
            if output:
                write_arrays(output, result.outputs)

        report = {
            "target": compiled.artifact.target,
            "opt": compiled.artifact.options.opt,
            "device": where,
            "outputs": {
                port.name: {"dtype": str(port.spec.dtype), "shape": port.spec.shape} for port in compiled.outputs
            },
            "seconds": seconds,
            "host_ops": [],
        } | result.report
        print(json.dumps(report) if as_json else summary(report, {} if output else result.outputs, verdict))


def _check_destination(output: Path, sources: list[Path]) -> None:
    """Refuse before a long run, not after it."""
    if output.is_dir() or not output.parent.is_dir():
        raise Error(f"cannot write {output}: {'it is a folder' if output.is_dir() else 'its folder does not exist'}")
    if any(output.resolve() == source.resolve() for source in sources):
        raise UsageError(f"--output would replace {output}, which this run reads")
    if output.suffix.lower() == ".npy":
        raise UsageError("--output writes an archive of named arrays, so give it the suffix .npz")


def _check_onnx(
    model: Program, inputs: dict[str, Array], result: Result, run: Callable[[Program], dict[str, Array]]
) -> str | None:
    from accy.onnx.comparison import compare
    from accy.onnx.program import Model

    assert isinstance(model, Model)
    return compare(model, inputs, result.outputs, run)


def _check(result: Result, reference: Compiled, inputs: dict[str, Array]) -> str:
    assert isinstance(reference.executable, Reference)
    expected, verdict = reference.run(inputs), "bit-identical to ref"
    if differences(result.outputs, expected):
        allowed = reference.executable.enclosures(inputs, result.leeway)
        if found := differences(result.outputs, expected, allowed):
            raise CheckError(f"check failed: {found[0]}", notes=found[1:])
        verdict = agreement(result.outputs, expected, allowed)
    if "cycles" in result.report:
        cycles, (low, high) = result.report["cycles"], result.report["predicted_cycles"]
        if not low <= cycles <= high:
            raise CheckError(f"check failed: the run took {cycles} cycles, but the prediction was [{low}, {high}]")
    return verdict
