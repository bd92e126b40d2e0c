"""The `tpu-skip-zero-tiles` pass: block sparsity in constant operands."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.tpu import ops
from accy.dialects.tpu.kernels import LiveTiles
from accy.passes.rewrites import Rewrites

fired = Rewrites("tpu-skip-zero-tiles", "left operand", "right operand")


@dataclass(frozen=True)
class SkipZeroTiles(ModulePass):
    """Mark the array-sized tiles of a constant matmul operand that are all zeros.

    Tiling then neither loads nor multiplies them. If both operands are constant, the sparser one is marked.
    A constant that differs along a batch axis is left alone.
    """

    name = "tpu-skip-zero-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        constants = {
            each.operands[0]: each.record.values.data.ljust(ops.buffer_of(each.operands[0]).record.bytes, b"\0")
            for each in op.ops
            if isinstance(each, ops.Constant)
        }
        for matmul in op.ops:
            if isinstance(matmul, ops.Matmul):
                found = [
                    _live_tiles(matmul, lhs, constants[matmul.operands[view.buffer]])
                    for lhs, view in ((True, matmul.record.lhs), (False, matmul.record.rhs))
                    if matmul.operands[view.buffer] in constants and not any(view.strides[:-3])
                ]
                if sparse := [live for live in found if live.share < 1]:
                    sparsest = min(sparse, key=lambda live: live.share)
                    fired("left operand" if sparsest.lhs else "right operand")
                    matmul.record = replace(matmul.record, live=sparsest)


def _live_tiles(op: ops.Matmul, lhs: bool, data: bytes) -> LiveTiles:
    kernel, array = op.record, op.hardware.array
    view, limbs, axis = (kernel.lhs, kernel.lhs_limbs, -2) if lhs else (kernel.rhs, kernel.rhs_limbs, -1)
    shape, strides = (kernel.shape[axis], *kernel.reduce), (view.strides[axis - 1], view.strides[-1])
    stored = np.ndarray(shape, view.dtype.numpy, data, view.offset, strides)
    live = stored != -limbs[0].offset
    if view.dtype.size > 1 and limbs[0].offset:
        live[...] = True
    for each, size in enumerate(shape):
        live = np.logical_or.reduceat(live, np.arange(0, size, array), each)
    return LiveTiles(tuple("".join("01"[tile] for tile in group) for group in live.tolist()), lhs)
