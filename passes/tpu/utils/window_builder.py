"""Builds the kernels of convolutions and pools, whose axes are the batch, the groups, two sides and the channels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from accy.dialects import tiny
from accy.dialects.tpu import ops
from accy.dialects.tpu.isa import OPERAND_RANGE, WINDOW_SIDE, OperandFormat
from accy.dialects.views import View
from accy.passes.layouts import IterationSpace, Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.kernel_builder import Link, limbs, stages_of
from accy.passes.tpu.utils.placement import Places
from accy.support.dtypes import DType, Interval, Shape

fired = Rewrites("lower-to-tpu", "pads written out", "weights kept to a byte")


class Windows:
    def __init__(self, op: tiny.Conv | tiny.MaxPool, places: Places) -> None:
        self.op, self.places, self.build = op, places, places.build
        self.groups = op.record.groups if isinstance(op, tiny.Conv) else 1

    def arranged(self, tensor: Tensor) -> Tensor:
        """From [N, C, ...]. With one spatial axis, the batch is the other side, which gives the array more rows."""
        (batch, channels, *sizes), (by_batch, by_channel, *pitches) = tensor.layout.shape, tensor.layout.strides
        axes = [(self.groups, by_channel * (channels // self.groups)), *zip(sizes, pitches, strict=True)]
        axes = [(batch, by_batch), *axes] if len(sizes) > 1 else [(1, 0), axes[0], (batch, by_batch), axes[1]]
        return _seen_as(tensor, [*axes, (channels // self.groups, by_channel)])

    def lower(self, links: Sequence[Link], output: Tensor) -> None:
        """Those are already arranged."""
        op, image, slides = self.op, *self._image()
        taps = (1, *(axis.taps for axis in op.axes))[-2:]
        fields: dict[str, Any] = {"shape": output.layout.shape, "sizes": image.layout.shape[2:4], "window_dims": slides}
        tensors = [image, output, *(link.operand for link in links if link.operand)]
        if isinstance(op, tiny.MaxPool):
            buffers, (image_view, output_view, *views) = _views(tensors)
            fields |= {"reduce": taps}
        else:
            weights, feeds = self._weights(op, taps)
            buffers, (weights_view, image_view, output_view, *views) = _views([weights, *tensors])
            fields |= {
                "reduce": (*taps, image.layout.shape[-1]),
                "weights": weights_view,
                "image_limbs": limbs(image),
                "weight_limbs": feeds,
                "fill": op.record.fill,
                "macs": op.macs,
            }
        fields |= self.build.label | {"image": image_view, "output": output_view}
        kind: type[ops.WindowOp] = ops.Pool if isinstance(op, tiny.MaxPool) else ops.Conv
        self.build.add(kind.of(kind.record_type(stages=stages_of(links, views), **fields), buffers))

    def _image(self) -> tuple[Tensor, tuple[tiny.WindowDim, ...]]:
        op, image = self.op, self.places[self.op.operands[0]]
        fill = op.record.fill if isinstance(op, tiny.Conv) else image.range.low
        image = image._replace(range=Interval.around(*image.range, fill))
        slides = tuple(slide.with_output_size(outputs, size, taps) for slide, size, taps, outputs in op.axes)
        order = self.places.orders[op.operands[0]]
        padded = [
            max(slide.padded_size(size), slide.low + size)
            for slide, size in zip(slides, image.layout.shape[2:], strict=True)
        ]
        if any(slide.has_padding and size >= WINDOW_SIDE for slide, size in zip(slides, padded, strict=True)):
            # A window's coordinates are too short to say where the pads are.
            fired("pads written out")
            steps = tiny.SliceParams((0, 0, *(slide.low for slide in slides)), (1,) * len(order))
            whole = self._scratch(image, (*image.layout.shape[:2], *padded), order)
            self.build.fill(fill, whole.transposed(order))
            self.build.move(image.transposed(order), whole.sliced(steps, image.layout.shape).transposed(order))
            image, slides = whole, tuple(replace(slide, low=0) for slide in slides)
        elif image.layout.dtype.size == 1 and not image.range.within(OPERAND_RANGE):
            # Its fill needs limbs, which bytes do not have.
            narrow, image = image, self._scratch(image, image.layout.shape, order)
            self.build.move(narrow.transposed(order), image.transposed(order))
        slides = (tiny.WindowDim(), *(replace(slide, high=0) for slide in slides))[-2:]
        return self.places.along_lanes(self.arranged(image)), slides

    def _scratch(self, like: Tensor, shape: Shape, order: Shape) -> Tensor:
        rows = Strided.rows(DType.narrowest(like.range), tuple(shape[axis] for axis in order))
        return Tensor(self.build.buffer(rows), rows, like.range).transposed([*map(order.index, range(len(order)))])

    def _weights(self, op: tiny.Conv, taps: Shape) -> tuple[Tensor, tuple[OperandFormat, ...]]:
        """Over the kernel's axes."""
        weights, offset = self.places[op.operands[1]], 0
        (low, high), constant = weights.range, self.places.ranges[op.operands[1]].constant
        is_shifted = weights.range.within(OPERAND_RANGE) and high - low <= DType.U8.range.high
        if constant is not None and weights.layout.dtype.size > 1 and is_shifted:
            # They are bytes less a zero point, which the array takes off for free.
            fired("weights kept to a byte")
            layout = replace(
                weights.layout, dtype=DType.U8, strides=tuple(each // 4 for each in weights.layout.strides)
            )
            layout = (
                layout if min(layout.strides) >= 0 and not layout.is_broadcast else Strided.rows(DType.U8, layout.shape)
            )
            weights, offset = self.build.constant(constant - low, layout, Interval(0, high - low)), low
        (filters, channels, *_), (by_filter, by_channel, *by_tap) = weights.layout.shape, weights.layout.strides
        filters //= self.groups
        axes = [(self.groups, by_filter * filters), *zip(taps, [0, *by_tap][-2:], strict=True)]
        laid = self.places.along_lanes(_seen_as(weights, [*axes, (channels, by_channel), (filters, by_filter)]))
        by_group, *reduced, by_filter = laid.layout.strides
        layout = Strided(laid.layout.dtype, (), (0, by_group, 0, 0, by_filter, *reduced))
        return laid._replace(layout=layout), limbs(laid, offset)


def _seen_as(tensor: Tensor, axes: Sequence[tuple[int, int]]) -> Tensor:
    shape, strides = tuple(size for size, _ in axes), tuple(stride * (size > 1) for size, stride in axes)
    return tensor._replace(layout=Strided(tensor.layout.dtype, shape, strides))


def _views(tensors: Sequence[Tensor]) -> tuple[list[Any], list[View]]:
    return IterationSpace.of((), (), tensors, [tensor.layout.strides for tensor in tensors])[2:]
