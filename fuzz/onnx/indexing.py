"""Generators of the operators that gather, scatter, scan, select and rearrange, and of Einsum and the losses."""

import math

import numpy as np

from accy.fuzz.onnx.check import INT64_REFUSALS
from accy.fuzz.onnx.drawing import ANY_RANK, Draw, draws
from accy.fuzz.onnx.layout import NOT_SCALAR, resized
from accy.fuzz.onnx.models import BOOL, F32, FLOATS, I32, I64, Attributes, Type, Value, type_code
from accy.fuzz.trees import Array, Shape

LOW_RANKS = NOT_SCALAR[:-1]


def _fresh(draw: Draw, shape: Shape) -> Value:
    return draw.given(draw.elements(shape, draw.type_among(draw.types())), is_main=True)


def _perhaps_long(draw: Draw, longest: int) -> tuple[Value, int]:
    """An operand and an axis, which is often long enough for the algorithms that work in blocks."""
    if draw.previous or draw.chance(0.5):
        x = draw.first(LOW_RANKS)
        return x, draw.axis(x.rank)
    shape, axis = _shape_with_long_axis(draw, longest)
    return _fresh(draw, shape), axis


def _shape_with_long_axis(draw: Draw, longest: int) -> tuple[Shape, int]:
    others = tuple(min(size, 3) for size in draw.shape((1, 2, 2, 3)))
    axis = draw.axis(len(others))
    return resized(others, axis, draw.between(1, longest)), axis


def _indices(draw: Draw, positions: Array, sizes: Shape | int, dtype: Type = I64) -> Value:
    """Indices of those positions, some of which count from the end."""
    is_negative = draw.random.random(positions.shape) < 0.3 * (draw.opset >= 11)
    return draw.setting(positions - is_negative * np.array(sizes, I64), dtype, varies=0.6)


# ---- Gathers and scatters ----


@draws("GatherND", data_movement=True, weight=2)
def gather_nd(draw: Draw) -> None:
    x = draw.first(LOW_RANKS)
    batch = draw.between(0, x.rank - 1) * draw.has("batch_dims")
    sizes = x.shape[batch : draw.between(batch + 1, x.rank)]
    positions = draw.random.integers(0, sizes, (*x.shape[:batch], *draw.shape((0, 1, 1, 2)), len(sizes)))
    draw.node(x, _indices(draw, positions, sizes), **draw.unless_default("batch_dims", batch, 0))


def _index_shape(draw: Draw, x: Value, axis: int, count: int) -> Shape:
    return resized(tuple(size if draw.chance(0.7) else draw.between(1, size) for size in x.shape), axis, count)


@draws("GatherElements", data_movement=True, weight=2)
def gather_elements(draw: Draw) -> None:
    x = draw.first(LOW_RANKS)
    axis = draw.axis(x.rank)
    positions = draw.random.integers(0, x.shape[axis], _index_shape(draw, x, axis, draw.between(1, 6)))
    indices = _indices(draw, positions, x.shape[axis], draw.one_of((I64, I32)))
    draw.node(x, indices, **draw.unless_default("axis", axis, 0))


def _reduction(draw: Draw, x: Value) -> Attributes:
    names = ["none", "add", "mul", *["max", "min"] * (draw.opset >= 18)]
    # Whether a product of many numbers overflows depends on their order.
    names = ["none", "add", "add"] if x.array.size > 500 else names
    attributes = draw.some(reduction=draw.one_of(names + ["mean"] * 2 * (draw.opset >= 29 and x.dtype != BOOL)))
    if attributes.get("reduction") == "mean" and x.dtype not in FLOATS:
        draw.must_refuse("takes the mean of integers")
    if attributes.get("reduction") == "mul" and x.dtype == I64:
        draw.may_refuse(INT64_REFUSALS)
    return attributes


def _targets(draw: Draw, size: int, attributes: Attributes) -> tuple[int, bool]:
    """How many updates go to `size` places, and whether they may repeat one, as only those of a reduction may."""
    may_repeat = attributes.get("reduction", "none") != "none"
    return draw.between(1, size + 4 * may_repeat), may_repeat


@draws("ScatterND", weight=3)
def scatter_nd(draw: Draw) -> None:
    x, _ = _perhaps_long(draw, 2500)
    sizes, attributes = x.shape[: draw.between(1, x.rank)], _reduction(draw, x)
    count, may_repeat = _targets(draw, size := math.prod(sizes), attributes)
    flat = draw.random.choice(size, count, may_repeat)
    if count <= size and draw.chance(0.2):
        # Consecutive constant rows are imported as a concatenation.
        flat = np.arange(count) + draw.between(0, size - count)
    shape = draw.one_of(((count,), (1, count), (count, 1)))
    indices = _indices(draw, np.stack(np.unravel_index(flat.reshape(shape), sizes), -1), sizes)
    draw.node(x, indices, draw.operand((*shape, *x.shape[len(sizes) :]), x.dtype), **attributes)


@draws("ScatterElements", "Scatter", weight=3)
def scatter_elements(draw: Draw) -> None:
    x, axis = _perhaps_long(draw, 1500)
    size, attributes = x.shape[axis], _reduction(draw, x)
    count, may_repeat = _targets(draw, size, attributes)
    shape = _index_shape(draw, x, axis, count)
    positions = np.apply_along_axis(lambda _: draw.random.choice(size, count, may_repeat), axis, np.empty(shape))
    indices = _indices(draw, positions, size, draw.one_of((I64, I32)))
    draw.node(x, indices, draw.operand(shape, x.dtype), **attributes, **draw.unless_default("axis", axis, 0))


@draws("TensorScatter", data_movement=True, weight=4)
def tensor_scatter(draw: Draw) -> None:
    cache, attributes = draw.first(ANY_RANK[3:]), draw.some(mode=draw.one_of(("linear", "circular", "circular")))
    axis = draw.signed(draw.between(1, cache.rank - 1), cache.rank)
    length, count = cache.shape[axis], draw.between(1, cache.shape[axis])
    highest = 3 * length if attributes.get("mode") == "circular" else length - count
    starts = draw.random.integers(0, highest, cache.shape[0], endpoint=True)
    update = draw.operand(resized(cache.shape, axis, count), cache.dtype)
    chosen = draw.setting(starts, varies=0.6) if draw.chance(0.85) else None
    draw.node(cache, update, chosen, **attributes, **draw.unless_default("axis", axis, -2))


# ---- Scans ----


@draws("CumSum", "CumProd", weight=3)
def cumulative(draw: Draw) -> None:
    x, axis = _perhaps_long(draw, 600 if draw.op_type == "CumSum" else 12)
    if draw.op_type == "CumProd" and x.dtype == I64:
        draw.may_refuse(INT64_REFUSALS)
    attributes = draw.some(exclusive=draw.flag(), reverse=draw.flag())
    draw.node(x, draw.setting(axis, draw.one_of((I64, I32))), **attributes)


@draws("LogCumSumExp", takes_infinities=True, weight=2)
def log_cum_sum_exp(draw: Draw) -> None:
    x, axis = _perhaps_long(draw, 40)
    draw.node(x, **draw.unless_default("axis", axis, 0))


# ---- Selection ----


@draws("TopK", takes_infinities=True, weight=3)
def top_k(draw: Draw) -> None:
    shape, axis = _shape_with_long_axis(draw, draw.one_of((8, 40, 1200)))
    # Finite differences need elements that are far enough apart to keep their order.
    if draw.chance(0.5):
        x = draw.given(draw.random.permutation(math.prod(shape)).reshape(shape).astype(F32) / 32 - 1, is_main=True)
    else:
        dtype = draw.type_among(draw.types())
        x = draw.setting(draw.elements(shape, dtype), dtype, varies=1)
        if dtype == I64 and draw.case.has_extremes:
            draw.may_refuse(INT64_REFUSALS)
    count = draw.between(1, draw.one_of((x.shape[axis], min(x.shape[axis], 10))))
    # With `sorted` 0 the order is not defined.
    attributes = draw.some(largest=draw.flag(), sorted=1) | draw.unless_default("axis", axis, -1)
    draw.step.is_exact = True
    if draw.has("k"):
        draw.nodes(2, x, k=count, **attributes)
    else:
        draw.nodes(2, x, draw.setting([count]), **attributes)


@draws("OneHot", data_movement=True, weight=2)
def one_hot(draw: Draw) -> None:
    depth, shape, dtype = draw.between(1, 6), draw.shape(NOT_SCALAR[:-2]), draw.one_of((I64, I64, I32, F32))
    # Opset 9 leaves negative indices undefined.
    positions = draw.random.integers((-depth - 2) * (draw.opset >= 11), depth + 2, shape)
    values = draw.given(draw.elements((2,), draw.type_among(draw.types(2))))
    size = draw.setting(np.full(draw.one_of(((), (1,))), depth), draw.one_of((I64, I32, F32)))
    attributes = draw.unless_default("axis", draw.axis(len(shape) + 1), -1)
    draw.node(draw.setting(positions, dtype, varies=0.7), size, values, **attributes)


# ---- Rearrangements ----


@draws("DepthToSpace", "SpaceToDepth", data_movement=True)
def move_blocks(draw: Draw) -> None:
    block, (n, c, h, w) = draw.one_of((1, 2, 2, 3)), draw.shape((4,))
    shape = (n, c * block**2, h, w) if draw.op_type == "DepthToSpace" else (n, c, h * block, w * block)
    draw.node(_fresh(draw, shape), blocksize=block, **draw.some(mode=draw.one_of(("DCR", "CRD", "CRD"))))


@draws("ReverseSequence", data_movement=True, weight=2)
def reverse_sequence(draw: Draw) -> None:
    x, batch = draw.first(ANY_RANK[3:]), draw.flag()
    lengths = draw.random.integers(1, x.shape[1 - batch], x.shape[batch], endpoint=True)
    attributes = draw.unless_default("batch_axis", batch, 1) | draw.unless_default("time_axis", 1 - batch, 0)
    draw.node(x, draw.setting(lengths, varies=0.6), **attributes)


@draws("CenterCropPad", data_movement=True, weight=2)
def center_crop_pad(draw: Draw) -> None:
    x = draw.first(LOW_RANKS)
    attributes = draw.some(axes=(axes := draw.axes(x.rank)))
    sizes = [draw.between(1, 7) for _ in range(len(axes) if attributes else x.rank)]
    draw.node(x, draw.setting(sizes, draw.one_of((I64, I32))), **attributes)


@draws("EyeLike", data_movement=True)
def eye_like(draw: Draw) -> None:
    dtype = type_code(draw.one_of(draw.types(of_output=True)))
    draw.node(draw.first((2,)), **draw.some(k=draw.between(-4, 4), dtype=dtype))


# ---- Einsum and the losses ----


@draws("Einsum", weight=6)
def einsum(draw: Draw) -> None:
    sizes = dict(zip("abiJk", draw.random.integers(1, 5, 5).tolist(), strict=True))
    batch, dtype = draw.shape((1, 2)) if draw.chance(0.3) else (), draw.type_among(draw.types())
    terms, operands = list[str](), list[Value]()
    for _ in range(draw.one_of((1, 2, 2, 2, 3))):
        labels = draw.random.choice([*sizes], draw.between(0, 3), replace=draw.chance(0.2)).tolist()
        shape, split = [sizes[label] for label in labels], draw.between(0, len(labels))
        shape[split:split] = [size if draw.chance(0.8) else 1 for size in batch]
        terms.append("".join([*labels[:split], "..." * bool(batch), *labels[split:]]))
        operands.append(draw.given(draw.elements(tuple(shape), dtype), is_main=not operands))
    kept = [label for label in sizes if label in "".join(terms) and draw.chance(0.5)][:4] + ["..."] * bool(batch)
    output = "->" + "".join(draw.random.permutation(kept)) if draw.chance(0.75) or terms == [""] else ""
    if dtype == I64 and terms[2:]:
        draw.may_refuse(INT64_REFUSALS)
    if len(batch) + len(set("".join(terms)) - {"."}) > 6:
        draw.may_refuse("axes; the limit is 6")
    draw.node(*operands, equation=draw.one_of((",", ", ")).join(terms) + output)


@draws("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss", weight=2)
def loss(draw: Draw) -> None:
    x = draw.first(ANY_RANK[3:])
    classes, ignored = x.shape[1], draw.one_of((-100, 0, 1, 9))
    labels = draw.random.integers(0, classes, (x.shape[0], *x.shape[2:]))
    attributes = draw.some(reduction=draw.one_of(("none", "sum", "mean")), ignore_index=ignored)
    if "ignore_index" in attributes:
        labels[draw.random.random(labels.shape) < 0.3] = ignored
    weights = draw.given(draw.random.uniform(0.2, 3, classes).astype(x.dtype)) if draw.chance(0.5) else None
    outputs = 1 + (draw.op_type == "SoftmaxCrossEntropyLoss" and draw.chance(0.4))
    draw.nodes(outputs, x, draw.setting(labels, draw.one_of((I64, I32)), varies=0.6), weights, **attributes)
