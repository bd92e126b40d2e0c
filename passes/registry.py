"""Finds passes by name: ours, and those that other packages register with xDSL."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, cast

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from accy.support.diagnostics import Error, UsageError, suggestion

if TYPE_CHECKING:
    from xdsl.universe import Universe

# Under accy.passes. Each is imported when it is asked for.
BUILT_IN = {
    "jvp": "transforms.jvp:Jvp",
    "grad": "transforms.grad:Grad",
    "vmap": "transforms.vmap:Vmap",
    "expand-calls": "tiny.expand_calls:ExpandCalls",
    "check-ranges": "tiny.check_ranges:CheckRanges",
    "canonicalise": "tiny.canonicalise:Canonicalise",
    "fold-zero-points": "tiny.fold_zero_points:FoldZeroPoints",
    "expose-epilogues": "tiny.expose_epilogues:ExposeEpilogues",
    "fold": "tiny.fold:Fold",
    "cse": "tiny.cleanup:Cse",
    "dce": "tiny.cleanup:Dce",
    "fuse-epilogue": "tiny.fuse_epilogue:FuseEpilogue",
    "tpu-check-types": "tpu.check_types:CheckTypes",
    "tpu-fill-lanes": "tpu.fill_lanes:FillLanes",
    "lower-to-tpu": "tpu.lower:LowerToTpu",
    "tpu-skip-zero-tiles": "tpu.skip_zero_tiles:SkipZeroTiles",
    "tpu-keep-on-chip": "tpu.keep_on_chip:KeepOnChip",
    "tpu-tile": "tpu.tile:Tile",
    "tpu-double-buffer": "tpu.double_buffer:DoubleBuffer",
    "tpu-plan-memory": "tpu.plan_memory:PlanMemory",
    "tpu-synchronise": "tpu.synchronise:Synchronise",
    "lower-to-kernel": "kernel.lower:LowerToKernel",
    "kernel-expand-math": "kernel.expand_math:ExpandMath",
    "kernel-split-reductions": "kernel.split_reductions:SplitReductions",
    "kernel-spread-reductions": "kernel.spread_reductions:SpreadReductions",
    "kernel-tile-registers": "kernel.tile_registers:TileRegisters",
    "kernel-tile-shared": "kernel.tile_shared:TileShared",
    "kernel-tile-by-kind": "kernel.tile_by_kind:TileByKind",
    "kernel-expand": "kernel.expand:Expand",
    "kernel-simplify-indices": "kernel.simplify_indices:SimplifyIndices",
    "kernel-vectorise": "kernel.vectorise:Vectorise",
    "kernel-pack-dots": "kernel.pack_dots:PackDots",
    "kernel-licm": "kernel.licm:Licm",
    "kernel-unroll": "kernel.unroll:Unroll",
    "kernel-strength-reduce": "kernel.strength_reduce:StrengthReduce",
    "kernel-plan-memory": "kernel.plan_memory:PlanBuffers",
    "hopper-tile": "hopper.tile:TileForHopper",
    "hopper-expand": "hopper.expand:ExpandForHopper",
    "lower-to-simt": "simt.lower:LowerToSimt",
    "simt-attach-core": "simt.attach_core:AttachCore",
    "simt-recompute": "simt.recompute:Recompute",
    "simt-batch-loads": "simt.batch_loads:BatchLoads",
    "simt-fill-stalls": "simt.fill_stalls:FillStalls",
    "simt-allocate-registers": "simt.allocate:AllocateRegisters",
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
    return list(dict.fromkeys([*BUILT_IN, *_plug_ins()]))


def find_pass(name: str) -> type[ModulePass]:
    if name in BUILT_IN:
        return cast(type[ModulePass], resolve_name(f"accy.passes.{BUILT_IN[name]}"))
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
