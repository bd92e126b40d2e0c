"""accy-sweep: cost a program on every combination of some hardware parameters."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from accy.backends.verilator.models import require_tools
from accy.runtime.driver import is_lowered
from accy.runtime.programs import Program
from accy.support.diagnostics import CheckError, Error, UsageError, note
from accy.support.files import atomic_write
from accy.support.jobs import workers
from accy.tools.cli.common import (
    ArchivesOption,
    DimensionOption,
    InputOption,
    LevelOption,
    PairsCommand,
    VersionOption,
    check_target,
    dimension_sizes,
    hardware_choices,
    hardware_settings,
    new_app,
    reporting_errors,
)
from accy.tools.cli.destinations import check_destinations
from accy.tools.cli.inputs import InputFiles
from accy.tools.sweep import tables
from accy.tools.sweep.confirmation import Confirmation
from accy.tools.sweep.points import Point, Settings, all_points, check_count, check_keys, core_of, format_settings
from accy.tools.sweep.runner import Sweep
from accy.tools.sweep.workload import Workload, reason_for

FRONT = "front"
LISTED_FAILURES = 10

app = new_app()


@app.command(cls=PairsCommand, no_args_is_help=True)
def sweep(
    program: Annotated[
        Path, typer.Argument(help="A .tiny, .onnx, .tflite, .mlir, .simt or .accy file.", readable=False)
    ],
    hw: Annotated[
        list[str],
        typer.Option(
            "--hw",
            metavar="KEY=V1,V2",
            help="The values to try. tpu: array, scratchpad_kib, accumulator_kib, depthwise. "
            "gpu: lanes, warps, registers, shared_kib. Both: latency, bus_bytes.",
        ),
    ],
    target: Annotated[
        str | None, typer.Option(metavar="tpu|gpu", help="By default tpu, or what the program is already compiled for.")
    ] = None,
    level: LevelOption = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the table here.", readable=False)] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page with the Pareto front.", readable=False)
    ] = None,
    confirm: Annotated[
        list[str] | None,
        typer.Option(
            metavar="front|all|KEY=V,KEY=V",
            help="Run these points on the RTL, and compare the cycles with the prediction and the outputs with ref.",
        ),
    ] = None,
    archives: ArchivesOption = None,
    files: InputOption = None,
    dims: DimensionOption = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="For --confirm: draw the inputs that are not given from this seed.")
    ] = None,
    jobs: Annotated[int | None, typer.Option(metavar="N", help="Local processes, by default one a core.")] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use a Dask scheduler's workers.")] = None,
    version: VersionOption = False,
) -> None:
    """Compile a program for every combination of some hardware parameters, and predict its cycles on each."""
    with reporting_errors():
        choices, given = hardware_choices(hw), InputFiles.of(archives, files, seed)
        check_target(target, level)
        check_count(choices)
        if target:
            check_keys(choices, core_of(target))
        wanted = [_wanted(word, choices) for word in confirm or ()]
        if wanted and not cluster:
            require_tools()

        with workers(jobs, cluster) as pool:
            loaded = given.loaded(program, dimension_sizes(dims))
            check_destinations({"--csv": csv, "--report": report}, [program, *loaded.data_files, *given.paths])
            target = target or loaded.default_target
            check_keys(choices, core_of(target))
            workload = Workload.of(loaded, target, level)
            confirmation = _confirmation(loaded, given) if wanted else None
            if given.paths and not (confirmation or loaded.open_inputs):
                note("inputs have no effect without --confirm")

            points, work = all_points(choices, workload.base), Sweep(workload, pool)
            work.estimate(points)
            if not (possible := [point for point in points if point.cycles]):
                _blame_program(loaded, workload, points)
                note("no point is possible")
            if confirmation:
                work.confirm(_chosen(possible, wanted), confirmation)

        table = tables.rows(points)
        if csv:
            _write(csv, tables.as_csv(table))
        if report:
            # Only a page needs the plotting library.
            from accy.tools.sweep.page import page

            _write(report, page(workload, list(choices), table))
        print(tables.as_text(table), flush=True)
        if failed := [f"{point}: {point.reason}" for point in points if point.has_failed]:
            raise CheckError(f"{len(failed):,} of {len(points):,} points failed", notes=failed[:LISTED_FAILURES])


def _wanted(word: str, choices: Mapping[str, Sequence[int]]) -> Settings | None:
    """The settings that a point to confirm must have, or None for the front."""
    if word in (FRONT, "all"):
        return None if word == FRONT else {}
    if "=" not in word:
        raise UsageError(f"--confirm takes front, all or KEY=VALUE, not '{word}'")
    for key, value in (settings := hardware_settings([word])).items():
        if value not in choices.get(key, ()):
            raise UsageError(f"--confirm asks for {key}={value}, which --hw does not give")
    return settings


def _chosen(possible: Sequence[Point], wanted: Sequence[Settings | None]) -> list[Point]:
    for settings in wanted:
        if settings and not any(point.has(settings) for point in possible):
            note(f"no point with {format_settings(settings)} is possible, so none is confirmed")
    return [each for each in possible if any(each.is_on_front if want is None else each.has(want) for want in wanted)]


def _confirmation(program: Program, given: InputFiles) -> Confirmation:
    if is_lowered(program.module):
        raise Error(f"--confirm compares with ref, which cannot run {program.source.name}: it is already lowered")
    reference = program.reference
    return Confirmation(reference, given.gathered(reference))


def _blame_program(program: Program, workload: Workload, points: Sequence[Point]) -> None:
    """Raises the points' error in full if the default hardware gives it too, so that the program is at fault."""
    if reasons := {point.reason for point in points if point.core}:
        try:
            program.prepare(workload.target, workload.opt, workload.base.settings).artifact().load().estimate()
        except Error as error:
            if reasons == {reason_for(error)}:
                raise


def _write(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode(errors="replace"))


if __name__ == "__main__":
    app()
