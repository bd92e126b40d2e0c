"""DepthToSpace, SpaceToDepth, ReverseSequence and CenterCropPad."""

import math

import numpy as np

from accy.dialects.tiny import Relation
from accy.dialects.tiny.algorithms.movement import batch_gather, clamped, moved_axis
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axes_of
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import I64, Tensor
from accy.frontends.onnx.indexing import pad
from accy.frontends.onnx.registry import handles
from accy.support.dtypes import Interval

# The axes of an image whose blocks are in its space, and in its depth: the batch, the channel, the block's row and
# column (h and w), and the pixel's row and column within it (i and j).
IN_SPACE, IN_DEPTH = "nchiwj", {"DCR": "nijchw", "CRD": "ncijhw"}


@handles("DepthToSpace", "SpaceToDepth")
def move_blocks(build: NodeBuilder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    require(mode in IN_DEPTH, f"has the unknown mode {mode!r}")
    require(x.rank == 4 and blocksize > 0, f"needs an NCHW image and a positive block size, not {x} and {blocksize}")
    (n, c, h, w), area = x.shape, blocksize * blocksize
    if build.node.op_type == "DepthToSpace":
        require(c % area == 0, f"needs a multiple of {area} channels, not {x}")
        c, source, target = c // area, IN_DEPTH[mode], IN_SPACE
        shape = (n, c, h * blocksize, w * blocksize)
    else:
        require(h % blocksize == w % blocksize == 0, f"needs a height and width that {blocksize} divides, not {x}")
        h, w, source, target = h // blocksize, w // blocksize, IN_SPACE, IN_DEPTH[mode]
        shape = (n, c * area, h, w)
    sizes = dict(zip(IN_SPACE, (n, c, h, blocksize, w, blocksize), strict=True))
    blocks = build.reshape(x, [sizes[axis] for axis in source])
    return build.reshape(build.transpose(blocks, [source.index(axis) for axis in target]), shape)


@handles("ReverseSequence")
def reverse_sequence(
    build: NodeBuilder, x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    require(x.rank >= 2 and {batch_axis, time_axis} == {0, 1}, f"needs the batch and the time as axes 0 and 1 of {x}")
    batch, steps = x.shape[batch_axis], x.shape[time_axis]
    require(lengths.shape == (batch,), f"needs a length for each of {batch} sequences, not {lengths}")
    if not x.size:
        return x
    if lengths.array is None:
        build.constrain(lengths, Interval(0, steps), "lengths")
    else:
        bounds = Interval.of(lengths.array)
        require(bounds.within(Interval(0, steps)), f"has lengths in {bounds} for sequences of {steps}")
    times, lengths = Tensor.of(np.arange(steps), I64), build.reshape(lengths, (batch, 1))
    sources = build.where(build.compare(times, Relation.LT, lengths), lengths - 1 - times, times)
    sequences = moved_axis(build, x, batch_axis, 0)
    table = build.reshape(sequences, (batch, steps, math.prod(x.shape[2:])))
    result = build.reshape(batch_gather(build, table, clamped(build, sources, 0, steps - 1)), sequences.shape)
    return moved_axis(build, result, 0, batch_axis)


@handles("CenterCropPad")
def center_crop_pad(build: NodeBuilder, x: Tensor, shape: Tensor, *, axes: Numbers = None) -> Tensor:
    chosen, sizes = axes_of(x, range(x.rank) if axes is None else axes), build.integers(shape, "shape")
    require(len(sizes) == len(chosen), f"needs a size for each of {len(chosen)} axes, not {sizes}")
    changes = np.array(sizes, I64) - [x.shape[axis] for axis in chosen]
    # The odd element is added at the end, or taken from there.
    lows = np.sign(changes) * (abs(changes) // 2)
    return pad(build, x, Tensor.of([*lows, *changes - lows], I64), None, Tensor.of(chosen, I64))
