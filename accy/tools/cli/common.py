"""What the commands share: options, and the turning of errors into messages and exit statuses."""

import os
import re
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from accy.backends.base import Options
from accy.runtime.driver import SUFFIXES, TARGETS, find_backend
from accy.support.collector import gc_paused
from accy.support.diagnostics import CheckError, Error, UsageError
from accy.support.version import __version__
from accy.tools.cli.streams import guard_standard_streams

INTERRUPTED = 128 + signal.SIGINT
PAIR_OPTIONS = ("--dim", "--hw", "--input", "--schedule")
PAIR_FORMS = {"--dim": "NAME=SIZE", "--input": "NAME=FILE"}
TARGET_NAMES = "|".join(TARGETS)
INTEGER = r"-?[0-9]{1,18}"

LevelOption = Annotated[int | None, typer.Option("-O", metavar="0|1|2", help="Optimisation level, by default 2.")]
ArchivesOption = Annotated[
    list[Path] | None, typer.Option("--inputs", metavar="FILE.npz", help="Inputs by name.", readable=False)
]
InputOption = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=FILE.npy", help="One input.")]
HardwareOption = Annotated[
    list[str] | None,
    typer.Option(
        "--hw",
        metavar="KEY=VALUE",
        help="Hardware parameters. tpu: array, scratchpad_kib, accumulator_kib, depthwise. "
        "gpu: lanes, warps, registers, shared_kib. Both: latency, bus_bytes. vulkan: threads, shared_kib. cuda: sm.",
    ),
]
ScheduleOption = Annotated[
    list[str] | None,
    typer.Option(
        "--schedule",
        metavar="KEY=VALUE",
        help="At -O2. vulkan: kind (cpu or gpu), tile_m, tile_n, tile_k, thread_m, thread_n. "
        "cuda: stages, swizzle, tile_m, tile_n, grid_tile_n, cluster_m, cluster_n, precision (f32 or tf32).",
    ),
]
DimensionOption = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=SIZE", help="A symbolic dimension of an imported model.")
]
DeviceOption = Annotated[
    str | None, typer.Option(metavar="N|NAME", help="For vulkan and cuda: a device's number, or a part of its name.")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"accy {__version__}")
        raise typer.Exit


VersionOption = Annotated[
    bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
]


class _App(typer.Typer):
    def __call__(self, *arguments: object, **settings: object) -> object:
        """A command's entry point. Typer prints help, the version and usage errors outside `reporting_errors`."""
        guard_standard_streams()
        try:
            return super().__call__(*arguments, **settings)
        except Error as error:
            print(error, file=sys.stderr)
            sys.exit(error.exit_status)


def new_app() -> typer.Typer:
    return _App(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


class PairsCommand(TyperCommand):
    """Lets `--hw a=1 b=2` stand for `--hw a=1 --hw b=2`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded: list[str] = []
        for word in args:
            is_pair = re.match(r"[^-=][^=]*=", word) and not word.lower().endswith(SUFFIXES)
            if is_pair and len(expanded) >= 2 and expanded[-2] in PAIR_OPTIONS:
                expanded.append(expanded[-2])
            expanded.append(word)
        return super().parse_args(ctx, expanded)


def before_equals(word: str) -> str:
    return word.partition("=")[0]


def pairs(option: str, words: Sequence[str], key_of: Callable[[str], str] = before_equals) -> dict[str, str]:
    values: dict[str, str] = {}
    for word in words:
        key = key_of(word)
        if not (key and (value := word[len(key) + 1 :])):
            raise UsageError(f"{option} takes {PAIR_FORMS.get(option, 'KEY=VALUE')}, not '{word}'")
        if values.setdefault(key, value) != value:
            raise UsageError(f"{option} gives '{key}' twice")
    return values


def check_target(target: str | None, level: int | None) -> None:
    """Refuses an unknown target or level, before the program is read."""
    find_backend(target or "ref")
    Options(level or 0)


def hardware_settings(words: Sequence[str] | None) -> dict[str, int]:
    settings = _settings("--hw", words)
    for key, value in settings.items():
        if not re.fullmatch(INTEGER, value):
            raise UsageError(f"hardware parameter {key} must be a whole number, not '{value}'")
    return {key: int(value) for key, value in settings.items()}


def hardware_choices(words: Sequence[str] | None) -> dict[str, list[int]]:
    """Parses a sweep's `--hw KEY=V1,V2` into each key's distinct values."""
    choices = {}
    for key, values in _settings("--hw", words).items():
        if not re.fullmatch(f"{INTEGER}(,{INTEGER})*", values):
            raise UsageError(f"hardware parameter {key} takes whole numbers with commas between them, not '{values}'")
        choices[key] = list(dict.fromkeys(map(int, values.split(","))))
    return choices


def dimension_sizes(words: Sequence[str] | None) -> dict[str, int]:
    sizes = _settings("--dim", words)
    for name, size in sizes.items():
        if not re.fullmatch(INTEGER, size):
            raise UsageError(f"the dimension '{name}' must be a whole number, not '{size}'")
    return {name: int(size) for name, size in sizes.items()}


def schedule_settings(words: Sequence[str] | None) -> dict[str, int | str]:
    return {
        key: int(value) if re.fullmatch(INTEGER, value) else value
        for key, value in _settings("--schedule", words).items()
    }


def _settings(option: str, words: Sequence[str] | None) -> dict[str, str]:
    return pairs(option, [part for word in words or () for part in re.split(r",(?=\w+=)", word)])


@contextmanager
def reporting_errors() -> Iterator[None]:
    # A termination request cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with gc_paused():
            yield
        sys.stdout.flush()
    except Error as error:
        print(error, file=sys.stderr)
        raise typer.Exit(error.exit_status) from None
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    except MemoryError:
        print(Error("this machine has too little memory for the program"), file=sys.stderr)
        raise typer.Exit(Error.exit_status) from None
    except BrokenPipeError:
        # The reader has all that it wants, so Typer ends the command with no message.
        raise
    except OSError as error:
        print(Error(f"{error.filename or 'input or output'}: {error.strerror}"), file=sys.stderr)
        raise typer.Exit(Error.exit_status) from None
    except Exception as error:
        if os.environ.get("ACCY_TRACEBACK"):
            raise
        notes = ["this is a fault in accy; ACCY_TRACEBACK=1 shows where"]
        print(CheckError(f"internal error: {type(error).__name__}: {error}", notes=notes), file=sys.stderr)
        raise typer.Exit(CheckError.exit_status) from None
