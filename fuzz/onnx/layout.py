"""Generators of the operators that move elements, and of those that make constants."""

import math

import numpy as np

from accy.fuzz.onnx.drawing import ANY_RANK, Draw, draws
from accy.fuzz.onnx.models import BOOL, F32, FLOATS, I32, I64, Attributes, Value

NOT_SCALAR = ANY_RANK[1:]
TRAINING = "is in training mode"


def with_list(draw: Draw, x: Value, name: str, numbers: list[int] | None, others: Attributes, count: int = 1) -> None:
    """Adds a node with a list that older opsets have as an attribute, and newer ones as the second input."""
    if numbers is None:
        draw.nodes(count, x, **others)
    elif draw.has(name):
        draw.nodes(count, x, **{name: numbers}, **others)
    else:
        draw.nodes(count, x, draw.setting(numbers), **others)


@draws("Identity", "Size", "Shape", data_movement=True)
def measure(draw: Draw) -> None:
    draw.node(draw.first(may_be_empty=True), **draw.some(start=draw.between(-6, 3), end=draw.between(-3, 6)))


@draws("Dropout", data_movement=True)
def dropout(draw: Draw) -> None:
    x, is_training = draw.first(), (draw.has("is_test") or draw.opset >= 12) and draw.chance(0.15)
    attributes, operands = draw.some(ratio=0.25, seed=draw.between(0, 9)), []
    if is_training:
        draw.must_refuse(TRAINING)
    if draw.has("is_test"):
        attributes |= draw.some(is_test=0) if is_training else {"is_test": 1}
    if draw.opset >= 12 and (is_training or draw.chance(0.6)):
        operands = [draw.setting(0.25, F32), draw.setting(is_training, BOOL)]
    # Before opset 7, test mode leaves the mask unfilled.
    draw.nodes(1 + (draw.opset >= 7 and draw.chance(0.3)), x, *operands, **attributes)


@draws("Reshape", data_movement=True)
def reshape(draw: Draw) -> None:
    x, attributes = draw.first(may_be_empty=True), draw.some(allowzero=draw.flag())
    sizes = [int(size) for size in draw.random.permutation([*x.shape, 1])]
    while len(sizes) > 1 and (len(sizes) > 5 or draw.chance(0.5)):
        sizes.insert(0, sizes.pop() * sizes.pop())
    if not x.array.size:
        sizes = sizes if attributes.get("allowzero") else list(x.shape)
    else:
        if draw.chance(0.5):
            sizes[draw.between(0, len(sizes) - 1)] = -1
        if not attributes.get("allowzero"):
            sizes = [0 if x.shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(sizes)]
    with_list(draw, x, "shape", [] if x.array.size == 1 and draw.chance(0.5) else sizes, attributes)


@draws("Flatten", data_movement=True)
def flatten(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR, may_be_empty=True)
    draw.node(x, **draw.some(axis=x.rank if draw.chance(0.2) else draw.axis(x.rank)))


@draws("Squeeze", data_movement=True)
def squeeze(draw: Draw) -> None:
    x = draw.first()
    axes = [axis for axis in draw.axes(x.rank) if x.shape[axis] == 1]
    with_list(draw, x, "axes", axes or None, {})


@draws("Unsqueeze", data_movement=True)
def unsqueeze(draw: Draw) -> None:
    x, count = draw.first(ANY_RANK[:-1]), draw.between(1, 2)
    with_list(draw, x, "axes", draw.axes(x.rank + count, least=count)[:count], {})


@draws("Transpose", data_movement=True)
def transpose(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR, may_be_empty=True)
    draw.node(x, **draw.some(perm=draw.random.permutation(x.rank).tolist()))


@draws("Expand", data_movement=True, weight=2)
def expand(draw: Draw) -> None:
    x = draw.first(may_be_empty=True)
    draw.node(x, draw.setting(draw.partner(x.shape)))


@draws("Tile", data_movement=True)
def tile(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR[:-1])
    if draw.opset < 6:
        draw.node(x, draw.setting(draw.between(1, 3), x.dtype), draw.setting(draw.axis(x.rank), x.dtype))
    else:
        draw.node(x, draw.setting([draw.one_of((1, 1, 1, 2, 2, 2, 3, 3, 0)) for _ in x.shape]))


@draws("Concat", data_movement=True, weight=2)
def concat(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR, may_be_empty=True)
    axis = draw.axis(x.rank)
    parts = [x, *(draw.operand(resized(x.shape, axis, draw.between(0, 3)), x.dtype) for _ in range(draw.between(0, 3)))]
    draw.random.shuffle(order := list(range(len(parts))))
    draw.node(*(parts[position] for position in order), **({} if draw.opset < 4 and axis == 1 else {"axis": axis}))


def resized(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return tuple(size if position == axis % len(shape) else old for position, old in enumerate(shape))


@draws("Split", data_movement=True, weight=2)
def split(draw: Draw) -> None:
    x, count = draw.first(NOT_SCALAR), draw.between(1, 3)
    axis = draw.axis(x.rank)
    size, attributes = x.shape[axis], draw.unless_default("axis", axis, 0)
    if draw.has("num_outputs") and -(-size // count) * (count - 1) < size and draw.chance(0.5):
        draw.nodes(count, x, num_outputs=count, **attributes)
    elif draw.opset < 18 and size % count == 0 and draw.chance(0.5):
        draw.nodes(count, x, **attributes)
    else:
        sizes = np.diff([0, *sorted(draw.between(0, size) for _ in range(count - 1)), size]).tolist()
        if draw.opset < 2 and draw.chance(0.5):
            draw.nodes(count, x, draw.setting(sizes, x.dtype), **attributes)
        else:
            with_list(draw, x, "split", sizes, attributes, count)


@draws("Slice", data_movement=True, weight=3)
def slice_of(draw: Draw) -> None:
    x, dtype = draw.first(NOT_SCALAR), draw.one_of((I64, I64, I32))
    has_axes, has_steps, limits = draw.chance(0.7), draw.opset >= 10 and draw.chance(0.7), np.iinfo(dtype.name)
    axes = draw.axes(x.rank) if has_axes else list(range(x.rank))
    starts, ends, steps = [], [], []
    for axis in axes:
        size, step = x.shape[axis], draw.one_of((1, 1, 2, 3, -1, -1, -2)) if has_steps else 1
        low = draw.one_of((limits.min, -size - 2, draw.between(-size, -1), 0, draw.between(0, size // 2)))
        high = draw.one_of((limits.max - 1, size + 2, size, -1, draw.between(size // 2, size)))
        starts.append(low if step > 0 else high)
        ends.append(high if step > 0 else low)
        steps.append(step)
    if draw.has("starts"):
        draw.node(x, starts=starts, ends=ends, **({"axes": axes} if has_axes else {}))
    else:
        lists = starts, ends, axes * has_axes, steps * has_steps
        draw.node(x, *(draw.setting(numbers, dtype) if numbers else None for numbers in lists))


@draws("Pad", data_movement=True, weight=2)
def pad(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR[:-1])
    modes = ("constant", "constant", "edge", "reflect", *["wrap"] * (draw.opset >= 19))
    attributes, has_axes = draw.some(mode=draw.one_of(modes)), draw.opset >= 18 and draw.chance(0.5)
    axes = draw.axes(x.rank) if has_axes else list(range(x.rank))
    lows, highs = [], []
    for axis in axes:
        # A negative pad takes elements off, and at least one stays.
        lows.append(low := draw.between(max(1 - x.shape[axis], -1) * (draw.opset >= 2), 3))
        highs.append(draw.between(max(1 - x.shape[axis] - min(low, 0), -2) * (draw.opset >= 2), 3))
    if draw.opset < 2:
        if lows + highs != [count for pair in zip(lows, highs, strict=True) for count in pair]:
            draw.must_refuse("has paddings whose order opset 1 leaves ambiguous")
        draw.node(x, paddings=lows + highs, **attributes, **draw.some(value=draw.number()))
    elif draw.has("pads"):
        draw.node(x, pads=lows + highs, **attributes, **draw.some(value=draw.number()))
    else:
        value = draw.operand((), x.dtype) if draw.chance(0.6) else None
        chosen = draw.setting(axes, draw.one_of((I64, I32))) if has_axes else None
        draw.node(x, draw.setting(lows + highs), value, chosen, **attributes)


@draws("Gather", data_movement=True, weight=3)
def gather(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR[:-1])
    axis = draw.axis(x.rank, since=1)
    size, shape = x.shape[axis], draw.shape((0, 1, 1, 2), may_be_empty=True)
    indices = draw.random.integers(-size * (draw.opset >= 11), size, shape)
    if draw.chance(0.3):
        # Evenly spaced indices are imported as a slice.
        indices = np.arange(size)[draw.between(0, size - 1) :: draw.one_of((1, 2, -1, -2))]
    chosen = draw.setting(indices, draw.one_of((I64, I32)), varies=0.5)
    draw.node(x, chosen, **draw.unless_default("axis", axis, 0))


@draws("Trilu", data_movement=True, weight=3)
def triangle(draw: Draw) -> None:
    x = draw.first(ANY_RANK[3:])
    draw.node(x, draw.setting(draw.between(-5, 5)) if draw.chance(0.7) else None, **draw.some(upper=draw.flag()))


# ---- Constants ----


@draws("Constant", data_movement=True, weight=2)
def constant(draw: Draw) -> None:
    draw.is_folded = True
    forms: Attributes = {
        "value": draw.elements(draw.shape(), draw.one_of(draw.types(of_output=True))),
        "value_float": draw.number(),
        "value_floats": [draw.number() for _ in range(draw.between(1, 3))],
        "value_int": draw.between(-9, 9),
        "value_ints": [draw.between(-9, 9) for _ in range(draw.between(1, 3))],
    }
    name = draw.one_of([name for name in forms if draw.has(name)])
    draw.node(**{name: forms[name]})


@draws("ConstantOfShape", data_movement=True)
def constant_of_shape(draw: Draw) -> None:
    value = draw.elements((1,), draw.one_of(draw.types(of_output=True)))
    draw.node(draw.setting(draw.shape(may_be_empty=True), varies=0.3), **draw.some(value=value))


@draws("Range", weight=3)
def arange(draw: Draw) -> None:
    dtype = draw.type_among(draw.types())
    # Eighths are exact in every float type, so the number of elements does not depend on a rounding.
    unit = 0.125 if dtype in FLOATS else 1
    start, step = draw.between(-20, 20), draw.between(1, 6) * draw.one_of((1, -1))
    limit = start + math.trunc(step * draw.number(-1, 9))
    draw.node(*(draw.setting(each * unit, dtype) for each in (start, limit, step)), **draw.some(stash_type=1))
