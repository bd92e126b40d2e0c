"""The range check, which refuses programs whose integers may overflow or whose indices may be out of bounds."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.proofs import ContentHash
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import operations, outputs_of
from accy.dialects.tiny.ranges import Ranges
from accy.passes.layouts import root_of
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, Interval, compact

OVERFLOW_HINT = (
    "declare a smaller range on an input (`in [low, high]`), narrow the value first with `clip` or `requant`, "
    "or use `wrap` to take it modulo 2^bits"
)


@dataclass(frozen=True)
class CheckRanges(ModulePass):
    """Prove that no integer overflows and that every scale is a positive, normal constant.

    Prove too that a gather's indices are on its axis. If the indices are an input, its range is narrowed to the
    axis instead, so that they are checked before each run.

    The proof is about the source. The pass marks the module and does nothing to a marked one, so that
    rewritten IR, whose bounds may be looser, is never refused.
    """

    name = "check-ranges"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not outputs_of(op) or any(isinstance(each, tiny.RangesChecked) for each in op.ops):
            return
        narrow_indices(op)
        ranges, needed = Ranges.of(op), _values_that_need_a_range(op)
        for each in operations(op):
            if isinstance(each, tiny.Requant):
                _check_scale(each, ranges[each.scale].constant)
            if isinstance(each, tiny.Gather):
                _check_indices(each, ranges[each.indices].range)
            if isinstance(each, tiny.TinyOp) and each.result in ranges.overflows and each.result in needed:
                dtype = spec_of(each.result).dtype
                raise Error(
                    f"this value may not fit {dtype}: it can reach {ranges.overflows[each.result]}, "
                    f"and {dtype} holds {dtype.range}",
                    span_of(each),
                    [OVERFLOW_HINT],
                )
        assert op.body.block.first_op is not None
        op.body.block.insert_op_before(tiny.RangesChecked.of(ContentHash()), op.body.block.first_op)


def narrow_indices(module: ModuleOp) -> None:
    """Narrows the range of each input that a gather uses as its indices to the valid ones."""
    for op in module.ops:
        if isinstance(op, tiny.Gather):
            source = root_of(op.indices, tiny.Layout | tiny.Slice | tiny.Cast).owner
            if isinstance(source, tiny.Input) and not (declared := source.bounds()).within(op.valid_indices):
                low, high = max(declared.low, op.valid_indices.low), min(declared.high, op.valid_indices.high)
                if low <= high:
                    source.record = replace(source.record, range=(low, high))


def _check_indices(op: tiny.Gather, indices: Interval) -> None:
    if not indices.within(valid := op.valid_indices):
        raise Error(
            f"the indices of gather can reach {indices}, but axis {op.record.axis} of {spec_of(op.input)} "
            f"takes {valid}",
            span_of(op),
            [
                f"bring them into range with `clip(indices, {valid.low}, {valid.high})`, declare a smaller "
                "range on an input (`in [low, high]`), or make them an input, which is checked before each run"
            ],
        )


def _values_that_need_a_range(module: ModuleOp) -> set[SSAValue]:
    needed: set[SSAValue] = set()
    for op in reversed(list(operations(module))):
        if isinstance(op, tiny.Cast):
            # A cast promises the same value in its new type, whatever is done with it later.
            needed.add(op.result)
        if not (isinstance(op, tiny.Wrap) or (_is_modular(op) and op.results[0] not in needed)):
            needed.update(map(tiny.definition, op.operands))
    return needed


def _is_modular(op: Operation) -> bool:
    return isinstance(op, tiny.TinyOp) and op.modular and op.spec.dtype.is_integer


def _check_scale(op: tiny.Requant, scale: Array | None) -> None:
    if scale is None:
        raise Error("the scale of requant must be a constant", span_of(op))
    scale, limits = compact(scale), np.finfo(np.float32)
    bad = scale[~((scale >= limits.smallest_normal) & (scale <= limits.max))]
    if bad.size:
        raise Error(
            f"the scale of requant must be a positive, normal f32 (at least {limits.smallest_normal:.2e}), "
            f"not {np.float32(bad[0])!s}",
            span_of(op),
        )
