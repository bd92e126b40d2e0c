"""Builds the kernels of pools, and what they share with convolutions.

Their axes are NGHWC: batch, group, height, width and channel.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.dag import Dag
from accy.dialects.tpu.isa import WINDOW_SIDE
from accy.dialects.tpu.kernels import LANE, H
from accy.dialects.views import View
from accy.passes.layouts import IterationSpace, Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.lowering.conv_forms import planar_axes
from accy.passes.tpu.lowering.kernel_builder import KernelBuilder, epilogue_fields
from accy.passes.tpu.lowering.phases import Phase, phases
from accy.passes.tpu.lowering.placement import Placement
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "pads written out")


class Windows(NamedTuple):
    """An NGHWC image, and the windows that slide over its H and W."""

    image: Tensor
    dims: tuple[tiny.WindowDim, ...]


def as_nghwc(tensor: Tensor) -> Tensor:
    """View [N, C, ...] as NGHWC, with one group. With one spatial axis, the batch serves as H."""
    batch, channels, *spatial = axes_of(tensor)
    outer = [batch, (1, 0)] if len(spatial) > 1 else [(1, 0), (1, 0), batch]
    return with_axes(tensor, [*outer, *spatial, channels])


def axes_of(tensor: Tensor) -> list[tuple[int, int]]:
    """The size and the stride of each axis."""
    return list(zip(tensor.layout.shape, tensor.layout.strides, strict=True))


def with_axes(tensor: Tensor, axes: Sequence[tuple[int, int]]) -> Tensor:
    shape, strides = tuple(size for size, _ in axes), tuple(stride * (size > 1) for size, stride in axes)
    return tensor._replace(layout=Strided(tensor.layout.dtype, shape, strides))


def views_of(tensors: Sequence[Tensor]) -> tuple[list[SSAValue], list[View]]:
    return IterationSpace.of((), (), tensors, [tensor.layout.strides for tensor in tensors])[2:]


def windows_of(build: KernelBuilder, image: Tensor, slides: Sequence[Phase], fill: float) -> Windows:
    """The windows of a phase of H and one of W. Padding that the core's 16-bit coordinates cannot reach is written."""
    lows = []
    for axis, phase in enumerate(slides, H):
        axes = axes_of(image)
        size, pitch = axes[axis]
        # Windows that lie wholly after the image read what they would read before it: only the fill value.
        start = phase.start if phase.start < size else -phase.extent
        axes[axis] = size - max(start, 0), pitch
        image = with_axes(image, axes)._replace(offset=image.offset + max(start, 0) * pitch)
        lows.append(max(-start, 0))
    sizes = image.layout.shape[H:LANE]
    padded = [max(low + size, phase.extent) for low, size, phase in zip(lows, sizes, slides, strict=True)]
    if any(size < whole >= WINDOW_SIDE for size, whole in zip(sizes, padded, strict=True)):
        fired("pads written out")
        image, lows = _padded(build, image, lows, padded, fill), [0, 0]
    dims = (tiny.WindowDim(phase.stride, low, 0, phase.dilation) for phase, low in zip(slides, lows, strict=True))
    return Windows(image, tuple(dims))


def _padded(build: KernelBuilder, image: Tensor, lows: Sequence[int], sizes: Sequence[int], fill: float) -> Tensor:
    shape, dtype = image.layout.shape, image.layout.dtype
    layout = Strided.rows(dtype if dtype.is_float else DType.narrowest(image.range), (*shape[:H], *sizes, shape[LANE]))
    copy = Tensor(build.buffer(layout), layout, image.range)
    build.fill(fill, copy)
    build.move(image, copy.sliced(tiny.SliceParams((0, 0, *lows, 0), (1,) * len(shape)), shape))
    return copy


def add_pool(op: tiny.MaxPool, placement: Placement, epilogue: Dag[Tensor]) -> None:
    """Add the kernel of a max pool. The reads and the outputs of `epilogue` must already be NGHWC."""
    build, image = placement.build, placement.lane_contiguous(as_nghwc(placement.reducible(op.input)))
    slides = [phases(axis, 1, undilated=False)[0] for axis in planar_axes(op)[1]]
    image, dims = windows_of(build, image, slides, image.range.low if op.spec.dtype.is_integer else -math.inf)
    buffers, (image_view, *views) = views_of([image, *epilogue.outputs, *epilogue.reads])
    pool = kernels.Pool(
        **build.label,
        shape=epilogue.outputs[0].layout.shape,
        reduce=tuple(phase.taps for phase in slides),
        **epilogue_fields(epilogue, views, buffers),
        image=image_view,
        sizes=image.layout.shape[H:LANE],
        window_dims=dims,
    )
    build.kernel(ops.Pool, pool, buffers)
