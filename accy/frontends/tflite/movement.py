"""Operators that move elements or read shapes: reshapes, slices, concatenation and pads."""

from ai_edge_litert import schema_py_generated as schema

from accy.dialects.tiny.base import require
from accy.frontends.graphs import movement
from accy.frontends.graphs.building import NodeBuilder, axes_of, axis_of
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.tflite.elementwise import require_one_type
from accy.frontends.tflite.reductions import one_axis
from accy.frontends.tflite.registry import computes, current, selects
from accy.support.dtypes import Shape

MIRROR_MODES = {schema.MirrorPadMode.REFLECT: "reflect", schema.MirrorPadMode.SYMMETRIC: "symmetric"}


def _sizes(build: NodeBuilder, given: Tensor, role: str) -> Shape:
    sizes = build.integers(given, role)
    require(min(sizes, default=0) >= 0, f"has a negative number in its {role}, {sizes}")
    return tuple(sizes)


# ---- Shapes ----


@selects("SHAPE")
def shape_of(build: NodeBuilder, x: Tensor, *, out_type: int = 0) -> Tensor:
    """`out_type` repeats the result's type."""
    return Tensor.of(x.shape, current(build).output_types[0].dtype)


@selects("RESHAPE")
def reshape(build: NodeBuilder, x: Tensor, shape: Tensor | None = None, *, new_shape: Numbers = None) -> Tensor:
    if shape and shape.rank == 1:
        return movement.reshaped(build, x, build.integers(shape, "shape"))
    # Old converters write the shape of a scalar as [0].
    return movement.reshaped(build, x, () if new_shape in (None, (0,)) else new_shape or ())


@selects("SQUEEZE")
def squeeze(build: NodeBuilder, x: Tensor, *, squeeze_dims: Numbers = None) -> Tensor:
    axes = {axis_of(x, axis) for axis in squeeze_dims or ()} or {axis for axis, size in enumerate(x.shape) if size == 1}
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot drop the axes {sorted(axes)} of {x}")
    return build.drop_axes(x, sorted(axes))


@selects("EXPAND_DIMS")
def expand_dims(build: NodeBuilder, x: Tensor, axis: Tensor) -> Tensor:
    return _with_axis(build, x, one_axis(build, axis))


def _with_axis(build: NodeBuilder, x: Tensor, axis: int) -> Tensor:
    require(-x.rank - 1 <= axis <= x.rank, f"cannot add the axis {axis} to {x}")
    axis %= x.rank + 1
    return build.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


@selects("TRANSPOSE")
def transpose(build: NodeBuilder, x: Tensor, permutation: Tensor) -> Tensor:
    return build.transpose(x, axes_of(x, build.integers(permutation, "permutation")))


@selects("BROADCAST_TO")
def broadcast_to(build: NodeBuilder, x: Tensor, shape: Tensor) -> Tensor:
    return build.broadcast(x, _sizes(build, shape, "shape"))


@selects("FILL")
def fill(build: NodeBuilder, shape: Tensor, value: Tensor) -> Tensor:
    return broadcast_to(build, build.reshape(value, ()), shape)


@selects("ZEROS_LIKE")
def zeros_like(build: NodeBuilder, x: Tensor) -> Tensor:
    return build.broadcast(Tensor.of(0, x.dtype), x.shape)


@selects("TILE")
def tile(build: NodeBuilder, x: Tensor, multiples: Tensor) -> Tensor:
    return movement.tiled(build, x, _sizes(build, multiples, "multiples"))


# ---- Slices ----


@selects("SLICE")
def slice_of(build: NodeBuilder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    starts, sizes = _sizes(build, begin, "begin"), build.integers(size, "size")
    require(len(starts) == len(sizes) == x.rank, f"needs a begin and a size for each axis of {x}")
    ranges = {}
    for axis, (start, count, whole) in enumerate(zip(starts, sizes, x.shape, strict=True)):
        ranges[axis] = range(start, whole if count == -1 else start + count)
        require(start <= ranges[axis].stop <= whole, f"cannot take {sizes} elements from {list(starts)} on, of {x}")
    return movement.sliced(build, x, ranges)


@selects("STRIDED_SLICE")
def strided_slice(
    build: NodeBuilder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Tensor:
    """NumPy's indexing. Bit `i` of each mask is about index `i`. With `offset`, an end counts from its begin."""
    starts, ends, steps = build.integers(begin, "begin"), build.integers(end, "end"), build.integers(strides, "strides")
    require(len(starts) == len(ends) == len(steps), "needs as many ends and strides as begins")
    bits = [1 << position for position in range(len(starts))]
    # The axes of `x` that no index is for. The ellipsis stands for them, and without one they come last.
    unnamed = x.rank - sum(not bit & (ellipsis_mask | new_axis_mask) for bit in bits)
    require(unnamed >= 0 and sum(bool(bit & ellipsis_mask) for bit in bits) < 2, f"has too many indices for {x}")
    axis, ranges, shape = 0, {}, list[int]()
    for bit, start, stop, step in zip(bits, starts, ends, steps, strict=True):
        if bit & ellipsis_mask:
            shape += x.shape[axis : axis + unnamed]
            axis += unnamed
        elif bit & new_axis_mask:
            shape.append(1)
        else:
            require(step != 0, "has a stride of 0")
            whole = range(x.shape[axis])
            first = whole[None if bit & begin_mask else start :: step].start
            if bit & shrink_axis_mask:
                require(first in whole, f"has the index {start} for axis {axis} of {x}")
                ranges[axis] = range(first, first + 1)
            else:
                last = None if bit & end_mask else stop + first * offset
                ranges[axis] = whole[None if bit & begin_mask else start : last : step]
                shape.append(len(ranges[axis]))
            axis += 1
    return build.reshape(movement.sliced(build, x, ranges), (*shape, *x.shape[axis:]))


@selects("REVERSE_V2")
def reverse(build: NodeBuilder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = axes_of(x, build.integers(axes, "axes"))
    return movement.sliced(build, x, {axis: range(x.shape[axis])[::-1] for axis in chosen})


@selects("GATHER")
def gather(build: NodeBuilder, x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return movement.gathered(build, x, indices, axis)


@selects("SPLIT")
def split(build: NodeBuilder, axis: Tensor, x: Tensor, *, num_splits: int = 0) -> list[Tensor]:
    along = axis_of(x, one_axis(build, axis))
    fits = num_splits == len(build.node.outputs) and x.shape[along] % num_splits == 0
    require(fits, f"cannot split axis {along} of {x} into {num_splits} equal outputs")
    return movement.parts(build, x, along, [x.shape[along] // num_splits] * num_splits)


@selects("SPLIT_V")
def split_by_sizes(build: NodeBuilder, x: Tensor, sizes: Tensor, axis: Tensor, *, num_splits: int = 0) -> list[Tensor]:
    """One size may be -1, for the rest. `num_splits` repeats the number of sizes."""
    along, stated = axis_of(x, one_axis(build, axis)), build.integers(sizes, "sizes")
    counts = [x.shape[along] - sum(stated) - 1 if count == -1 else count for count in stated]
    fits = stated.count(-1) < 2 and sum(counts) == x.shape[along] and min(counts, default=0) >= 0
    require(fits, f"cannot split axis {along} of {x} into parts of {stated}")
    return movement.parts(build, x, along, counts)


@selects("UNPACK")
def unpack(build: NodeBuilder, x: Tensor, *, num: int = 0, axis: int = 0) -> list[Tensor]:
    axis = axis_of(x, axis)
    require(num == x.shape[axis] == len(build.node.outputs), f"cannot unpack axis {axis} of {x} into {num} outputs")
    return [build.drop_axes(each, [axis]) for each in movement.parts(build, x, axis, [1] * num)]


# ---- Concatenation and pads ----


@computes("CONCATENATION")
def concatenation(build: NodeBuilder, first: Tensor, *others: Tensor, axis: int = 0) -> Tensor:
    """A part whose scale or zero point is not the result's is requantised."""
    require_one_type(first, *others)
    return movement.concat(build, first, *others, axis=axis)


@selects("PACK")
def pack(build: NodeBuilder, first: Tensor, *others: Tensor, values_count: int = 0, axis: int = 0) -> Tensor:
    """`values_count` repeats the number of inputs."""
    require_one_type(first, *others)
    return movement.concat(build, *(_with_axis(build, each, axis) for each in (first, *others)), axis=axis)


def _widths(build: NodeBuilder, paddings: Tensor, count: int) -> list[tuple[int, int]]:
    require(paddings.shape == (count, 2), f"needs two widths for each of {count} axes, not {paddings}")
    widths = _sizes(build, build.reshape(paddings, (2 * count,)), "widths")
    return [*zip(widths[::2], widths[1::2], strict=True)]


def _padded(build: NodeBuilder, x: Tensor, added: list[tuple[int, int]], value: Tensor | None = None) -> Tensor:
    """Pads with `value`, or with the real number 0, which is the result's zero point."""
    quantisation = current(build).output_types[0].quantisation
    value = value or Tensor.of(quantisation.zeros[0] if quantisation else 0, x.dtype)
    require_one_type(x, value)
    return movement.padded(build, x, added, build.reshape(value, ())) if any(map(any, added)) else x


@selects("PAD", "PADV2")
def pad(build: NodeBuilder, x: Tensor, paddings: Tensor, value: Tensor | None = None) -> Tensor:
    return _padded(build, x, _widths(build, paddings, x.rank), value)


@selects("MIRROR_PAD")
def mirror_pad(build: NodeBuilder, x: Tensor, paddings: Tensor, *, mode: int = 0) -> Tensor:
    require(mode in MIRROR_MODES, f"has the unknown mode {mode}")
    added = _widths(build, paddings, x.rank)
    require(all(max(each) <= size for each, size in zip(added, x.shape, strict=True)), f"pads {x} by more than it has")
    return movement.padded_with_itself(build, x, added, MIRROR_MODES[mode])


# ---- Blocks of pixels, to and from the channels or the batch ----


def image_shape(x: Tensor) -> Shape:
    require(x.rank == 4 and x.size > 0, f"needs 4 axes, none of them empty, not {x}")
    return x.shape


def _rearranged(build: NodeBuilder, x: Tensor, split: Shape, axes: Shape, merged: Shape) -> Tensor:
    return build.reshape(build.transpose(build.reshape(x, split), axes), merged)


@selects("SPACE_TO_DEPTH")
def space_to_depth(build: NodeBuilder, x: Tensor, *, block_size: int = 0) -> Tensor:
    (batch, height, width, channels), block = image_shape(x), block_size
    require(block > 0 and height % block == width % block == 0, f"cannot cut {x} into blocks of {block} x {block}")
    rows, columns = height // block, width // block
    split = (batch * rows, block, columns, block * channels)
    return _rearranged(build, x, split, (0, 2, 1, 3), (batch, rows, columns, block * block * channels))


@selects("DEPTH_TO_SPACE")
def depth_to_space(build: NodeBuilder, x: Tensor, *, block_size: int = 0) -> Tensor:
    (batch, rows, columns, depth), block = image_shape(x), block_size
    require(block > 0 and depth % block**2 == 0, f"cannot make blocks of {block} x {block} from the channels of {x}")
    merged = (batch, rows * block, columns * block, depth // block**2)
    return _rearranged(build, x, (batch * rows, columns, block, depth // block), (0, 2, 1, 3), merged)


def _as_image(
    build: NodeBuilder, x: Tensor, block_shape: Tensor, margins: Tensor
) -> tuple[Tensor, Shape, list[tuple[int, int]]]:
    """The operands of an operator between space and the batch, with a width of 1 added to a sequence."""
    block = _sizes(build, block_shape, "block shape")
    require(len(block) == x.rank - 2 in (1, 2) and 0 not in block, f"cannot cut {x} into blocks of {list(block)}")
    added = [(0, 0), *_widths(build, margins, len(block)), (0, 0), (0, 0)][:4]
    return x if x.rank == 4 else _with_axis(build, x, 2), (*block, 1)[:2], added


@selects("SPACE_TO_BATCH_ND")
def space_to_batch(build: NodeBuilder, x: Tensor, block_shape: Tensor, paddings: Tensor) -> Tensor:
    image, (down, across), added = _as_image(build, x, block_shape, paddings)
    batch, height, width, channels = image_shape(image := _padded(build, image, added))
    require(height % down == width % across == 0, f"cannot cut {image} into blocks of {down} x {across}")
    rows, columns = height // down, width // across
    merged = (down * across * batch, *(rows, columns)[: x.rank - 2], channels)
    return _rearranged(build, image, (batch, rows, down, columns, across, channels), (2, 4, 0, 1, 3, 5), merged)


@selects("BATCH_TO_SPACE_ND")
def batch_to_space(build: NodeBuilder, x: Tensor, block_shape: Tensor, crops: Tensor) -> Tensor:
    image, (down, across), cropped = _as_image(build, x, block_shape, crops)
    phases, rows, columns, channels = image_shape(image)
    batch, rest = divmod(phases, down * across)
    require(not rest, f"cannot make blocks of {down} x {across} from the batch of {x}")
    merged = (batch, rows * down, columns * across, channels)
    image = _rearranged(build, image, (down, across, batch, rows, columns, channels), (2, 3, 0, 4, 1, 5), merged)
    ranges = {axis: range(low, merged[axis] - high) for axis, (low, high) in enumerate(cropped)}
    return build.drop_axes(movement.sliced(build, image, ranges), [] if x.rank == 4 else [2])
