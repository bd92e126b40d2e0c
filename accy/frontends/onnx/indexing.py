"""Indexing operators: Slice, Split, Concat and Pad."""

from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, axes_of, axis_of, require_within_limits
from accy.frontends.graphs.handlers import Numbers
from accy.frontends.graphs.movement import concat, padded, padded_with_itself, parts, sliced
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import handles
from accy.frontends.onnx.shapes import int_list


@handles("Slice")
def slice_of(
    build: NodeBuilder, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts, lasts = build.integers(starts, "starts"), build.integers(ends, "ends")
    chosen = axes_of(x, build.integers(axes, "axes") if axes else range(len(firsts)))
    strides = build.integers(steps, "steps") if steps else [1] * len(firsts)
    require(len(firsts) == len(lasts) == len(chosen) == len(strides), "needs a start, an end and a step for each axis")
    require(all(strides), "has a step of 0")
    indices = {}
    for axis, start, end, step in zip(chosen, firsts, lasts, strides, strict=True):
        # Unlike Python, ONNX clamps a start that is before the first element to 0 even when the step is negative.
        indices[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return sliced(build, x, indices)


@handles("Split")
def split_tensor(
    build: NodeBuilder,
    x: Tensor,
    split_input: Tensor | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    split: Numbers = None,
) -> list[Tensor]:
    axis, count = axis_of(x, axis), len(build.node.outputs)
    size, sizes = x.shape[axis], int_list(build, split_input, split, "sizes")
    require(num_outputs in (None, count), f"has {count} outputs, but num_outputs is {num_outputs}")
    if not sizes:
        each = -(-size // count)
        sizes = [*[each] * (count - 1), size - each * (count - 1) if num_outputs else each]
    fits = len(sizes) == count and sum(sizes) == size and min(sizes) >= 0
    require(fits, f"cannot split axis {axis} of {x} into {count} parts of {list(sizes)}")
    return parts(build, x, axis, sizes)


handles("Concat")(concat)


@handles("Pad")
def pad(
    build: NodeBuilder,
    x: Tensor,
    pads: Tensor,
    constant_value: Tensor | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    require(mode in ("constant", "edge", "reflect", "wrap"), f"has the unknown mode {mode!r}")
    counts, chosen = build.integers(pads, "pads"), axes_of(x, build.integers(axes, "axes") if axes else range(x.rank))
    require(len(counts) == 2 * len(chosen), f"needs two pads for each of {len(chosen)} axes, not {counts}")
    widths = dict.fromkeys(range(x.rank), (0, 0)) | {
        axis: (counts[index], counts[len(chosen) + index]) for index, axis in enumerate(chosen)
    }
    shape = tuple(x.shape[axis] + low + high for axis, (low, high) in widths.items())
    require(min(shape, default=0) >= 0, f"takes more off {x} than it has")
    require_within_limits(shape)
    # A negative pad crops.
    x = sliced(
        build, x, {axis: range(max(-low, 0), x.shape[axis] + min(high, 0)) for axis, (low, high) in widths.items()}
    )
    if x.shape == shape:
        return x
    added = [(max(low, 0), max(high, 0)) for low, high in widths.values()]
    if mode != "constant":
        return padded_with_itself(build, x, added, mode)
    fill = build.reshape(constant_value, ()) if constant_value and constant_value.size else Tensor.of(0, x.dtype)
    # A pad may crop more than its axis has, and so take off some of the opposite pad too.
    return padded(build, x, added, fill) if x.size else build.broadcast(fill, shape)
