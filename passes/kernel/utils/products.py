"""Lowers a matmul or a convolution: which tensors it reads, and what its loads do to them."""

from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import Operation

from accy.dialects import tiny
from accy.dialects.kernel.compute import Combine
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.passes.kernel.utils.buffers import Body, Buffers
from accy.passes.kernel.utils.convolutions import convolution_space
from accy.passes.kernel.utils.scaled_loads import Factor, plain_factor, scaled_factor, scaled_space
from accy.passes.layouts import IterationSpace, Tensor
from accy.passes.mixed_inputs import MixedInput
from accy.passes.rewrites import Rewrites
from accy.support.dtypes import DType, Interval

fired = Rewrites("lower-to-kernel", "scale in the loads", "scale for each group")


class Product:
    """The lowering of one matmul or convolution. The constructor emits any operand copies, and `compute` the kernel."""

    def __init__(self, buffers: Buffers, op: tiny.Product, mixed: dict[tuple[Operation, int], MixedInput]) -> None:
        self.buffers, self.op = buffers, op
        self.factors = self._scaled_factors([mixed.get((op, side)) for side in range(2)])
        self.sources = [factor.elements.tensor for factor in self.factors] or self._sources()

    def compute(self, others: Sequence[Tensor], body: Body) -> None:
        """Emit the product's kernel. `others` are the operands of the epilogue `body`, and then the output."""
        op, (left, right), values = self.op, self.sources, self.op.operands[:]
        if isinstance(op, tiny.Conv):
            space, values = convolution_space(op, left, right, others), values[::-1]
        elif self.factors:
            space = scaled_space(op, self.factors[0], self.factors[1], others)
        else:
            space = IterationSpace.of_product(left, right, others)
        for side, value in enumerate(values):
            source = Source.of(space.views[side])
            space.views[side] = replace(source, read_as=source.read_as or self.buffers.read_as.get(value))
        widest = WORD_BYTES if op.spec.dtype.is_float else max(tensor.layout.dtype.size for tensor in self.sources)
        self.buffers.compute(space, body, Combine.PRODUCT, macs=op.macs, mac_bytes=widest)

    def _scaled_factors(self, mixed: Sequence[MixedInput | None]) -> list[Factor]:
        """Both operands of a matmul that scales one or both in its loads. Empty for any other product."""
        op, buffers = self.op, self.buffers
        left, right = (
            scaled_factor(each, side, buffers.__getitem__) if each else None for side, each in enumerate(mixed)
        )
        if left and right and len(left.groups | right.groups) > 1:
            # The larger operand has more to gain.
            is_left_larger = op.spec.shape[-2] >= op.spec.shape[-1]
            left, right = (left, None) if is_left_larger else (None, right)
        if not (left or right):
            return []
        fired("scale in the loads")
        fired("scale for each group", any(each.groups for each in (left, right) if each))
        return [each or plain_factor(buffers[op.operands[side]], side) for side, each in enumerate((left, right))]

    def _sources(self) -> list[Tensor]:
        op, tensors = self.op, [self.buffers[operand] for operand in self.op.operands]
        if op.spec.dtype.is_float:
            return tensors
        # Bytes multiply four at a time, which repays a copy, but only if both sides can be bytes.
        offsets = op.offsets if isinstance(op, tiny.Matmul) else (0, 0)
        ranges = [tensor.range.plus(offset) for tensor, offset in zip(tensors, offsets, strict=True)]
        if isinstance(op, tiny.Conv):
            ranges[0] = Interval.around(*ranges[0], op.record.fill)
        dtypes = list(map(DType.narrowest, ranges))
        for side, (tensor, dtype, offset) in enumerate(zip(tensors, dtypes, offsets, strict=True)):
            is_too_narrow = not ranges[side].within(tensor.layout.dtype.range)
            if offset or is_too_narrow or (DType.I32 not in dtypes and tensor.layout.dtype is DType.I32):
                copied = self.buffers.copied(tensor._replace(layout=tensor.layout.unbroadcast()), dtype, offset)
                tensors[side] = copied._replace(layout=copied.layout.broadcast(tensor.layout.shape))
        return tensors
