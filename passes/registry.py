"""Finds passes by name: ours, and those that other packages register with xDSL."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from inspect import getmembers, isclass
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from accy.support.diagnostics import Error, UsageError, suggestion

if TYPE_CHECKING:
    from xdsl.universe import Universe

# A pass is found in any module of these folders of accy.passes. The search stops importing once it has a match.
FOLDERS = ("tiny", "quantisation", "transforms", "tpu", "kernel", "hopper", "simt")


def built_in_passes() -> Iterator[type[ModulePass]]:
    for folder in FOLDERS:
        package = import_module(f"accy.passes.{folder}")
        for found in iter_modules(package.__path__, f"{package.__name__}."):
            for _, kind in getmembers(import_module(found.name), isclass):
                if kind.__module__ == found.name and issubclass(kind, ModulePass) and hasattr(kind, "name"):
                    yield kind


def _universes() -> Iterator["Universe"]:
    for plugin in entry_points(group="xdsl.universe"):
        # xDSL's passes are for dialects that accy does not load, and accy's own universe has only dialects.
        if plugin.module not in ("xdsl.universe", "accy.dialects.universe"):
            try:
                yield plugin.load()
            except Exception as error:
                raise Error(f"cannot load the plug-in '{plugin.name}': {error}") from None


@cache
def _plug_ins() -> dict[str, Callable[[], type[ModulePass]]]:
    return {name: load for universe in _universes() for name, load in universe.all_passes.items()}


def pass_names() -> list[str]:
    return list(dict.fromkeys([*(kind.name for kind in built_in_passes()), *_plug_ins()]))


@cache
def find_pass(name: str) -> type[ModulePass]:
    for kind in built_in_passes():
        if kind.name == name:
            return kind
    if name in _plug_ins():
        return _plug_ins()[name]()
    raise UsageError(
        f"unknown pass '{name}'{suggestion(name, pass_names())}",
        notes=["accy-opt --list-passes shows them all"],
    )


def parse_passes(pipeline: str) -> list[ModulePass]:
    """Reads xDSL's pipeline syntax: `fold,fuse-epilogue{limit=4}`."""
    try:
        specs = list(parse_pipeline(pipeline.strip()))
    except ArgSpecParseError as error:
        problem = str(error).strip().splitlines()[-1].strip()
        raise UsageError(
            f"bad pipeline '{pipeline}': {problem}", notes=["the syntax is 'pass{option=1 other=2},pass'"]
        ) from None
    passes = []
    for spec in specs:
        try:
            passes.append(find_pass(spec.name).from_spec(spec))
        except ValueError as error:
            raise UsageError(f"bad options for pass '{spec.name}': {error}") from None
    return passes
