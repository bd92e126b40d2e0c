"""Finds passes by name: ours, and those that other packages register with xDSL."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import TYPE_CHECKING

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from accy.passes.tiny.canonicalise import Canonicalise
from accy.passes.tiny.check_ranges import CheckRanges
from accy.passes.tiny.cleanup import Cse, Dce
from accy.passes.tiny.fold import Fold
from accy.passes.tiny.fold_zero_points import FoldZeroPoints
from accy.passes.tiny.fuse_epilogue import FuseEpilogue
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.keep_on_chip import KeepOnChip
from accy.passes.tpu.lower import LowerToTpu
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.skip_zero_tiles import SkipZeroTiles
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tile import Tile
from accy.support.diagnostics import Error, UsageError, suggestion

if TYPE_CHECKING:
    from xdsl.universe import Universe

BUILT_IN: dict[str, type[ModulePass]] = {
    kind.name: kind
    for kind in (
        *(CheckRanges, Canonicalise, FoldZeroPoints, Fold, Cse, Dce, FuseEpilogue),
        *(LowerToTpu, SkipZeroTiles, KeepOnChip, Tile, DoubleBuffer, PlanMemory, Synchronise),
    )
}


def _universes() -> Iterator["Universe"]:
    for plugin in entry_points(group="xdsl.universe"):
        # xDSL's own passes are for dialects that accy does not load.
        if plugin.module != "xdsl.universe":
            try:
                yield plugin.load()
            except Exception as error:
                raise Error(f"cannot load the plug-in '{plugin.name}': {error}") from None


@cache
def _plug_ins() -> dict[str, Callable[[], type[ModulePass]]]:
    return {name: load for universe in _universes() for name, load in universe.all_passes.items()}


def pass_names() -> list[str]:
    return list(BUILT_IN | _plug_ins())


def find_pass(name: str) -> type[ModulePass]:
    if name in BUILT_IN:
        return BUILT_IN[name]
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
