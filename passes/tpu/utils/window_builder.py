"""Builds the kernels of convolutions and pools, whose axes are NGHWC: batch, group, height, width and channel."""

import math
from collections.abc import Sequence
from dataclasses import replace

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.dag import Dag
from accy.dialects.tpu.isa import OPERAND_RANGE, WINDOW_SIDE, OperandFormat
from accy.dialects.views import View
from accy.passes.layouts import IterationSpace, Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.float_products import Contraction
from accy.passes.tpu.utils.kernel_builder import epilogue_fields, limbs
from accy.passes.tpu.utils.placement import Placement
from accy.support.dtypes import DType, Interval, Shape

fired = Rewrites("lower-to-tpu", "pads written out", "weights kept to a byte")


def is_depthwise(op: tiny.Conv | tiny.MaxPool) -> bool:
    """Whether `op` is a convolution of several channels, with one filter for each."""
    if not isinstance(op, tiny.Conv):
        return False
    return 1 < op.record.groups == op.spec.shape[1] == spec_of(op.operands[0]).shape[1]


class WindowBuilder:
    def __init__(self, op: tiny.Conv | tiny.MaxPool, placement: Placement) -> None:
        self.op, self.placement, self.build = op, placement, placement.build
        self.on_lanes = isinstance(op, tiny.Conv) and op.spec.dtype.is_float
        # In depthwise mode the groups lie along the lanes, as the channels of one.
        self.depthwise = bool(self.build.hardware.depthwise or self.on_lanes) and is_depthwise(op)
        self.groups = op.record.groups if isinstance(op, tiny.Conv) and not self.depthwise else 1

    def as_nghwc(self, tensor: Tensor) -> Tensor:
        """View [N, C, ...] as NGHWC. With one spatial axis the batch serves as H, which gives the array more rows."""
        (batch, channels, *sizes), (batch_stride, channel_stride, *pitches) = tensor.layout.shape, tensor.layout.strides
        axes = [(self.groups, channel_stride * (channels // self.groups)), *zip(sizes, pitches, strict=True)]
        axes = [(batch, batch_stride), *axes] if len(sizes) > 1 else [(1, 0), axes[0], (batch, batch_stride), axes[1]]
        return _with_axes(tensor, [*axes, (channels // self.groups, channel_stride)])

    def lower(self, epilogue: Dag[Tensor]) -> None:
        """Add the kernel. The reads and the outputs of `epilogue` must already be NGHWC."""
        op, (image, window_dims) = self.op, self._image()
        taps = (1, *(axis.taps for axis in op.axes))[-2:]
        output, tensors = epilogue.outputs[0], [image, *epilogue.outputs, *epilogue.reads]
        if isinstance(op, tiny.MaxPool):
            buffers, (image_view, *views) = _views(tensors)
            pool = kernels.Pool(
                **self.build.label,
                shape=output.layout.shape,
                reduce=taps,
                **epilogue_fields(epilogue, views, buffers),
                image=image_view,
                sizes=image.layout.shape[2:4],
                window_dims=window_dims,
            )
            self.build.kernel(ops.Pool, pool, buffers)
            return
        weights, weight_limbs = self._weights(op, taps)
        if self.on_lanes:
            self._contraction(image, window_dims, taps, weights, epilogue).add_to(self.build, op.macs)
            return
        buffers, (weights_view, image_view, *views) = _views([weights, *tensors])
        kind = ops.Depthwise if self.depthwise else ops.Conv
        conv = kind.record_type(
            **self.build.label,
            shape=output.layout.shape,
            reduce=(*taps, image.layout.shape[-1])[: kind.reduced_axes],
            **epilogue_fields(epilogue, views, buffers),
            image=image_view,
            sizes=image.layout.shape[2:4],
            window_dims=window_dims,
            weights=weights_view,
            image_limbs=limbs(image),
            weight_limbs=weight_limbs,
            fill=op.record.fill,
            macs=op.macs,
        )
        self.build.kernel(kind, conv, buffers)

    def _contraction(
        self, image: Tensor, window_dims: Sequence[tiny.WindowDim], taps: Shape, weights: Tensor, epilogue: Dag[Tensor]
    ) -> Contraction:
        """A float convolution. The image, whose padding is in memory, is viewed as its im2col matrix."""
        batch, group, *pitches, channel = image.layout.strides
        dims = list(zip(window_dims, pitches, strict=True))
        steps, dilations = [dim.stride * pitch for dim, pitch in dims], [dim.dilation * pitch for dim, pitch in dims]
        lane, depth = (channel, ()) if self.depthwise else (0, (channel,))
        shape, reduce = epilogue.outputs[0].layout.shape, (*taps, image.layout.shape[-1])[: 2 + len(depth)]
        views = (image, (batch, group, *steps, lane, *dilations, *depth)), (weights, weights.layout.strides)
        factors = [[_with_axes(each, list(zip(shape + reduce, strides, strict=True)))] for each, strides in views]
        return Contraction(shape, reduce, factors, epilogue)

    def _image(self) -> tuple[Tensor, tuple[tiny.WindowDim, ...]]:
        """The input as NGHWC, copied first if the core cannot pad it on the fly, and its window dimensions H and W."""
        op = self.op
        image = self.placement[op.input] if isinstance(op, tiny.Conv) else self.placement.reducible(op.input)
        fill: float = -math.inf
        if isinstance(op, tiny.Conv) or op.spec.dtype.is_integer:
            fill = op.record.fill if isinstance(op, tiny.Conv) else image.range.low
            image = image._replace(range=Interval.around(*image.range, fill))
        window_dims = tuple(dim.with_output_size(outputs, size, taps) for dim, size, taps, outputs in op.axes)
        order = self.placement.orders[op.operands[0]]
        padded = [
            max(dim.padded_size(size), dim.low + size)
            for dim, size in zip(window_dims, image.layout.shape[2:], strict=True)
        ]
        # Padding is written to memory where the core's 16-bit coordinates cannot reach it, and for a float product.
        reach = 0 if self.on_lanes else WINDOW_SIDE
        if any(dim.has_padding and size >= reach for dim, size in zip(window_dims, padded, strict=True)):
            fired("pads written out")
            interior = tiny.SliceParams((0, 0, *(dim.low for dim in window_dims)), (1,) * len(order))
            copy = self._scratch(image, (*image.layout.shape[:2], *padded), order)
            self.build.fill(fill, copy.transposed(order))
            self.build.move(image.transposed(order), copy.sliced(interior, image.layout.shape).transposed(order))
            image, window_dims = copy, tuple(replace(dim, low=0) for dim in window_dims)
        elif image.layout.dtype.size == 1 and not image.range.within(OPERAND_RANGE):
            # The padding value needs several limbs, which only 32-bit elements can have, so widen the image.
            narrow, image = image, self._scratch(image, image.layout.shape, order)
            self.build.move(narrow.transposed(order), image.transposed(order))
        window_dims = (tiny.WindowDim(), *(replace(dim, high=0) for dim in window_dims))[-2:]
        image = self.as_nghwc(image)
        return image if self.on_lanes else self.placement.lane_contiguous(image), window_dims

    def _scratch(self, like: Tensor, shape: Shape, order: Shape) -> Tensor:
        dtype = like.layout.dtype if like.layout.dtype.is_float else DType.narrowest(like.range)
        rows = Strided.rows(dtype, tuple(shape[axis] for axis in order))
        return Tensor(self.build.buffer(rows), rows, like.range).transposed([*map(order.index, range(len(order)))])

    def _weights(self, op: tiny.Conv, taps: Shape) -> tuple[Tensor, tuple[OperandFormat, ...]]:
        """The weights, with a stride for each of the kernel's axes, and their limbs."""
        weights, offset = self.placement[op.operands[1]], 0
        (low, high), constant = weights.range, self.placement.ranges[op.operands[1]].constant
        is_shifted = (
            op.spec.dtype.is_integer and weights.range.within(OPERAND_RANGE) and high - low <= DType.U8.range.high
        )
        if constant is not None and weights.layout.dtype.size > 1 and is_shifted:
            # These weights are bytes minus a zero point. Store the bytes: the array subtracts it at no cost.
            fired("weights kept to a byte")
            layout = replace(
                weights.layout, dtype=DType.U8, strides=tuple(each // 4 for each in weights.layout.strides)
            )
            if min(layout.strides) < 0 or layout.is_broadcast:
                layout = Strided.rows(DType.U8, layout.shape)
            weights, offset = self.build.constant(constant - low, layout, Interval(0, high - low)), low
        filters, channels, *_ = weights.layout.shape
        filter_stride, channel_stride, *tap_strides = weights.layout.strides
        filters //= self.groups
        axes = [(self.groups, filter_stride * filters), *zip(taps, [0, *tap_strides][-2:], strict=True)]
        axes += (channels, channel_stride), (filters, filter_stride)
        contiguous = self.placement.lane_contiguous(_with_axes(weights, axes))
        group_stride, *reduced, filter_stride = contiguous.layout.strides
        layout = Strided(
            contiguous.layout.dtype, (), (0, group_stride, 0, 0, filter_stride, *reduced[: 2 if self.depthwise else 3])
        )
        return contiguous._replace(layout=layout), limbs(contiguous, offset)


def _with_axes(tensor: Tensor, axes: Sequence[tuple[int, int]]) -> Tensor:
    shape, strides = tuple(size for size, _ in axes), tuple(stride * (size > 1) for size, stride in axes)
    return tensor._replace(layout=Strided(tensor.layout.dtype, shape, strides))


def _views(tensors: Sequence[Tensor]) -> tuple[list[SSAValue], list[View]]:
    return IterationSpace.of((), (), tensors, [tensor.layout.strides for tensor in tensors])[2:]
