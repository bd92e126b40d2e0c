"""accy-run: compile a program and run it."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from accy.arrays import array_names, read_array, write_arrays
from accy.backends.base import Result
from accy.backends.ref import Reference
from accy.cli.common import (
    TARGET_NAMES,
    DeviceOption,
    HardwareOption,
    PairsCommand,
    ScheduleOption,
    VersionOption,
    check_target,
    hardware_settings,
    new_app,
    pairs,
    reporting_errors,
    schedule_settings,
)
from accy.cli.summary import summary
from accy.dialects.simt.hardware import Hardware as Gpu
from accy.dialects.tpu.hardware import Hardware as Tpu
from accy.driver import find_backend
from accy.programs import load
from accy.stages.artifact import Compiled
from accy.support.comparison import agreement, differences
from accy.support.diagnostics import CheckError, Error, UsageError, note, suggestion
from accy.support.dtypes import Array, Port
from accy.support.sampling import sample_inputs

CORES = (Tpu(), Gpu())

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def run(
    program: Annotated[
        Path, typer.Argument(help="A .tiny file, the .mlir of any stage, a .simt listing or an .accy.", readable=False)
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
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Draw the inputs that are not given from this seed.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="Write the outputs here.", readable=False)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    check: Annotated[
        bool,
        typer.Option("--check", help="Compare the outputs with ref, and the cycles with the prediction."),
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
        settings, named_files = hardware_settings(hw), pairs("--input", files or ())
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
        loaded = load(program)
        if output:
            _check_destination(
                output, [program, *loaded.data_files, *(archives or ()), *map(Path, named_files.values())]
            )
        handle = find_backend(target or loaded.default_target, device, emulate=emulate)
        compiled = loaded.compile(handle, level, settings, keys)
        where = compiled.device
        seconds = {"compile": time.perf_counter() - started, "run": 0.0}
        verdict = None
        if estimate:
            result = Result({}, compiled.estimate())
        else:
            reference = loaded.reference if check else None
            inputs = _gather_inputs(compiled.inputs, archives or [], named_files, seed)
            started = time.perf_counter()
            result = compiled.measure(inputs)
            seconds["run"] = time.perf_counter() - started
            if reference:
                verdict = _check(result, reference, inputs)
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


def _gather_inputs(
    ports: list[Port], archives: list[Path], files: dict[str, str], seed: int | None
) -> dict[str, Array]:
    by_name = {port.name: port for port in ports}
    places: dict[str, tuple[Path, str | None]] = {}
    for archive in archives:
        held = array_names(archive)
        if by_name and by_name.keys().isdisjoint(held):
            raise Error(
                f"{archive} has none of the program's inputs, which are {', '.join(by_name)}",
                notes=[f"it holds {', '.join(held) or 'nothing'}; name arrays with np.savez(file, NAME=array)"],
            )
        places |= {name: (archive, name) for name in held if name in by_name}
    for name, file in files.items():
        if name not in by_name:
            raise Error(
                f"the program has no input '{name}'{suggestion(name, by_name)}",
                notes=[f"its inputs: {', '.join(by_name) or 'none'}"],
            )
        places[name] = Path(file).expanduser(), None
    missing = [port for port in ports if port.name not in places]
    if missing and seed is None:
        if archives or files:
            names = ", ".join(f"'{port.name}'" for port in missing)
            raise Error(
                f"no value is given for the input {names}",
                notes=["give it with --input NAME=FILE.npy, or draw it with --seed N"],
            )
        note("no inputs are given, so they are drawn from seed 0")
    given = {name: read_array(path, key, by_name[name], "input") for name, (path, key) in places.items()}
    return given | sample_inputs(missing, seed or 0)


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
