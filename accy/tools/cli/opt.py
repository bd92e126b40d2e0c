"""accy-opt: run passes on a program and print the result."""

import inspect
import io
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, get_pass_option_infos

from accy.dialects.parameters import Parameters
from accy.dialects.text import print_module
from accy.passes.manager import PassManager
from accy.passes.registry import find_pass, parse_passes, pass_names
from accy.passes.tiny.check_ranges import CheckRanges
from accy.runtime.driver import find_backend, is_artifact, is_model, is_tiny, read_source
from accy.runtime.programs import Program, load
from accy.runtime.stages.files import require_suffix
from accy.runtime.stages.prepared import Prepared
from accy.support.diagnostics import Error, Source, UsageError
from accy.support.files import atomic_write
from accy.tools.cli.common import (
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
    reporting_errors,
    schedule_settings,
)
from accy.tools.cli.destinations import check_destinations
from accy.tools.cli.expectations import split, verify_diagnostics
from accy.tools.cli.inputs import InputFiles

# The path `-` means standard input as the program, and standard output after -o.
STANDARD_STREAM = Path("-")

app = new_app()


class Emit(StrEnum):
    IR = "ir"
    ASM = "asm"
    BINARY = "binary"
    ARTIFACT = "artifact"


@app.command(cls=PairsCommand, no_args_is_help=True)
def opt(
    program: Annotated[
        Path | None,
        typer.Argument(
            help="A .tiny, .onnx, .tflite, .mlir, .simt or .accy file, or - for IR on stdin.", readable=False
        ),
    ] = None,
    passes: Annotated[
        list[str] | None,
        typer.Option("-p", "--passes", metavar="PIPELINE", help="Passes to run first: 'pass{option=1},pass'."),
    ] = None,
    target: Annotated[
        str | None,
        typer.Option(metavar=TARGET_NAMES, help="Then run this target's passes. -O and --emit imply the default one."),
    ] = None,
    level: Annotated[
        int | None, typer.Option("-O", metavar="0|1|2", help="The target's optimisation level, by default 2.")
    ] = None,
    emit: Annotated[Emit, typer.Option(help="What to write.")] = Emit.IR,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE", help="Write here, not to standard output.", readable=False),
    ] = None,
    list_passes: Annotated[bool, typer.Option("--list-passes", help="Show the registered passes.")] = False,
    print_after_all: Annotated[
        bool, typer.Option("--print-after-all", help="Show the IR after each pass, on standard error.")
    ] = False,
    verify_each: Annotated[
        bool, typer.Option("--verify-each", help="After each pass, check the IR, and tiny IR's values.")
    ] = False,
    time_passes: Annotated[
        bool, typer.Option("--time-passes", help="Show each pass's time, on standard error.")
    ] = False,
    disable: Annotated[list[str] | None, typer.Option(metavar="PASS", help="Leave this pass out.")] = None,
    locs: Annotated[bool, typer.Option("--locs", help="Print source locations.")] = False,
    split_input_file: Annotated[
        bool, typer.Option("--split-input-file", help="Treat the parts between ----- comments separately.")
    ] = False,
    expect_errors: Annotated[
        bool, typer.Option("--verify-diagnostics", help="Check errors against expected-error comments.")
    ] = False,
    dims: DimensionOption = None,
    files: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=FILE.npy", help="An input that settles an imported model's shapes."),
    ] = None,
    hw: HardwareOption = None,
    schedule: ScheduleOption = None,
    device: DeviceOption = None,
    version: VersionOption = False,
) -> None:
    """Run passes on a program, and print its IR or its machine code."""
    with reporting_errors():
        if list_passes:
            print(_pass_list())
            return
        if program is None:
            raise UsageError("no program is given")
        settings, keys = hardware_settings(hw), schedule_settings(schedule)
        compiles = bool(
            target or level is not None or emit is not Emit.IR or keys or device or (settings and not passes)
        )
        check_target(target, level)
        job = _Job(
            [_with_hardware(step, settings) for each in passes or () for step in parse_passes(each)],
            compiles,
            target,
            device,
            level,
            settings,
            keys,
            {find_pass(name).name for names in disable or () for name in names.split(",")},
            emit,
            None if output == STANDARD_STREAM else output,
            locs,
            PassManager(verify_each),
        )
        if (
            settings
            and (target == "ref" or not compiles)
            and not any(isinstance(step, Parameters) for step in job.passes)
        ):
            raise UsageError(
                "--hw needs --target tpu, gpu, vulkan or cuda, or a pass that takes hardware, such as lower-to-tpu"
            )
        _check_output(output, emit, is_split=split_input_file)
        check_destinations({"-o": job.output}, [sys.stdin if program == STANDARD_STREAM else program])
        if print_after_all:
            job.manager.after_each = job.show

        if is_model(program):
            given = InputFiles.of(None, files)
            check_destinations({"-o": job.output}, given.paths)
            result = job.process(given.loaded(program, dimension_sizes(dims)))
        elif dims or files:
            raise UsageError(f"{'--dim' if dims else '--input'} is for an .onnx or .tflite file, and {program} is none")
        elif is_artifact(program):
            result = job.process(load(program))
        else:
            source = _standard_input() if program == STANDARD_STREAM else read_source(program)
            parts = split(source) if split_input_file else [source]
            results = map(job.expecting_errors, parts) if expect_errors else map(job.process, map(Program.of, parts))
            result = b"// -----\n".join(results)
        if job.output is None:
            sys.stdout.buffer.write(result)
        else:
            with atomic_write(job.output) as stream:
                stream.write(result)
        if time_passes:
            total = sum(seconds for _, seconds in job.manager.seconds)
            for name, seconds in (*job.manager.seconds, ("total", total)):
                print(f"{1000 * seconds:10.1f} ms  {name}", file=sys.stderr)


def _check_output(output: Path | None, emit: Emit, *, is_split: bool) -> None:
    if emit in (Emit.BINARY, Emit.ARTIFACT) and output is None and sys.stdout.isatty():
        raise UsageError(f"--emit {emit} needs -o FILE or a pipe; --emit asm is for reading")
    if emit is Emit.ARTIFACT and is_split:
        raise UsageError("an artifact holds one program, so --emit artifact cannot go with --split-input-file")
    if output is None:
        return
    if emit is Emit.ARTIFACT and output != STANDARD_STREAM and not output.is_char_device():
        require_suffix(output)
    if is_artifact(output) and emit is not Emit.ARTIFACT:
        raise UsageError(f"a file named {output.name} is an artifact, so it needs --emit artifact")


@dataclass
class _Job:
    passes: list[ModulePass]
    # Whether a target's passes follow.
    compiles: bool
    target: str | None
    device: str | None
    level: int | None
    hw: dict[str, int]
    schedule: dict[str, int | str]
    disabled: set[str]
    emit: Emit
    output: Path | None
    locations: bool
    manager: PassManager

    def process(self, program: Program) -> bytes:
        source, module = program.source, program.module
        check_destinations({"-o": self.output}, program.data_files)
        with source.quoted_in_errors():
            # The range check is about the source, so it comes before anything that rewrites.
            checks = bool(self.passes) if self.compiles else is_tiny(source) or is_model(Path(source.name))
            self._run([*[CheckRanges()] * checks, *self.passes], module)
            if self.compiles:
                backend = find_backend(self.target or program.default_target, self.device)
                options = program.resolve_options(backend, self.level, self.hw, self.schedule)[1]
                original = module.clone() if self.emit is Emit.ARTIFACT else module
                self._run(backend.pipeline(module, options), module)
                prepared = Prepared(backend, options, source, original, module, fixed_inputs=program.fixed_inputs)
                if self.emit is Emit.ARTIFACT:
                    return bytes(prepared.artifact())
                if self.emit is not Emit.IR:
                    return prepared.binary() if self.emit is Emit.BINARY else prepared.assembly().encode()
        return print_module(module, locations=self.locations).encode()

    def expecting_errors(self, source: Source) -> bytes:
        result, found = b"", None
        try:
            result = self.process(Program.of(source))
        except Error as error:
            found = error
        with source.quoted_in_errors():
            verify_diagnostics(source, found)
        return result

    def show(self, step: ModulePass, module: ModuleOp) -> None:
        print(
            f"// ----- IR after {step.name} -----\n{print_module(module, locations=self.locations)}",
            file=sys.stderr,
        )

    def _run(self, passes: list[ModulePass], module: ModuleOp) -> None:
        self.manager.run([step for step in passes if step.name not in self.disabled], module)


def _standard_input() -> Source:
    try:
        data = sys.stdin.buffer.read()
    except OSError as error:
        raise Error(f"cannot read standard input: {error.strerror}") from None
    return Source("<stdin>", io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read())


def _with_hardware(step: ModulePass, settings: dict[str, int]) -> ModulePass:
    return step.with_settings(settings) if isinstance(step, Parameters) else step


def _pass_list() -> str:
    lines = []
    for name in pass_names():
        kind = find_pass(name)
        lines.append(f"{name:26}{(inspect.getdoc(kind) or '').partition(chr(10))[0]}")
        if options := [f"{option.name}={option.default_value or ''}" for option in get_pass_option_infos(kind)]:
            lines.append(f"{'':26}{{{' '.join(options)}}}")
    return "\n".join(lines)


if __name__ == "__main__":
    app()
