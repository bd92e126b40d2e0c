"""Generators of products, convolutions, pools, normalisations, reductions and resizing."""

from collections.abc import Sequence

import numpy as np

from accy.fuzz.onnx.drawing import ANY_RANK, Draw, draws
from accy.fuzz.onnx.layout import NOT_SCALAR, TRAINING, with_list
from accy.fuzz.onnx.models import F32, F64, FLOATS, I64, Attributes, Type, Value, type_code
from accy.fuzz.trees import Shape

IMAGES = (3, 4, 4, 4, 5)


def image(draw: Draw, types: Sequence[Type] | None = None) -> Value:
    """A batch with channels and one to three spatial axes, which are longer than other operands' axes."""
    if draw.previous:
        return draw.first(IMAGES, types)
    return draw.given(draw.elements(image_shape(draw), draw.type_among(types or draw.types())), is_main=True)


def image_shape(draw: Draw) -> Shape:
    count = draw.one_of(IMAGES) - 2
    return draw.between(1, 2), draw.one_of((1, 2, 3, 4)), *(draw.between(1, 12 // count + 1) for _ in range(count))


def window(draw: Draw, sizes: Shape, *, dilates: bool = True) -> tuple[list[int], Attributes]:
    """A kernel that fits the padded sizes, with its strides, dilations and pads."""
    auto_pad = draw.one_of(("NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    has_dilations, has_pads = (
        dilates and draw.has("dilations") and draw.chance(0.4),
        auto_pad == "NOTSET" and draw.chance(0.7),
    )
    axes = []
    for size in sizes:
        while True:
            taps, dilation = draw.between(1, 4), draw.between(1, 3) if has_dilations else 1
            low, high = (draw.between(0, taps - 1) * has_pads for _ in range(2))
            # A dilation up to the size keeps an element in every window.
            if dilation <= size and ((taps - 1) * dilation < size + low + high or auto_pad.startswith("SAME")):
                break
        axes.append((taps, dilation, low, high))
    kernel, dilations, lows, highs = np.transpose(axes).tolist()
    attributes = draw.some(strides=[draw.between(1, 3) for _ in sizes])
    attributes |= {"auto_pad": auto_pad} if auto_pad != "NOTSET" or (not has_pads and draw.chance(0.5)) else {}
    attributes |= {"dilations": dilations} if has_dilations else {}
    return kernel, attributes | ({"pads": lows + highs} if has_pads else {})


def filters(draw: Draw, shape: Shape) -> tuple[Shape, Attributes]:
    """The shape of a convolution's weights for an input of that shape, and its attributes."""
    kernel, attributes = window(draw, shape[2:])
    group = draw.one_of([count for count in range(1, shape[1] + 1) if shape[1] % count == 0])
    attributes |= draw.some(kernel_shape=kernel) | draw.unless_default("group", group, 1)
    return (group * draw.between(1, 3), shape[1] // group, *kernel), attributes


@draws("Conv", weight=4)
def conv(draw: Draw) -> None:
    x = image(draw)
    shape, attributes = filters(draw, x.shape)
    bias = draw.operand(shape[:1], x.dtype) if draw.chance(0.6) else None
    draw.node(x, draw.operand(shape, x.dtype), bias, **attributes)


@draws("ConvTranspose", weight=4)
def conv_transpose(draw: Draw) -> None:
    x = draw.first(IMAGES)
    channels, sizes = x.shape[1], x.shape[2:]
    group = draw.one_of([count for count in range(1, channels + 1) if channels % count == 0])
    kernel, strides, dilations = ([draw.between(1, 3) for _ in sizes] for _ in range(3))
    attributes = draw.some(kernel_shape=kernel, dilations=dilations) | {"group": group}
    if draw.chance(0.7):
        attributes |= {"strides": strides} | draw.some(output_padding=[draw.between(0, step - 1) for step in strides])
    if draw.chance(0.4):
        # The pads take elements off the result, and leave at least one.
        cuts = [draw.between(0, min(size + taps - 2, 4)) for size, taps in zip(sizes, kernel, strict=True)]
        lows = [draw.between(0, cut) for cut in cuts]
        attributes["pads"] = lows + [cut - low for cut, low in zip(cuts, lows, strict=True)]
    elif draw.chance(0.6):
        attributes["auto_pad"] = draw.one_of(("VALID", "NOTSET", "SAME_UPPER", "SAME_LOWER"))
    if "pads" not in attributes and attributes.get("auto_pad") != "VALID" and draw.chance(0.4):
        steps = strides if "strides" in attributes else [1] * len(sizes)
        lengths = ((size - 1) * step + 1 for size, step in zip(sizes, steps, strict=True))
        attributes["output_shape"] = [
            each + draw.between(0, taps - 1) for each, taps in zip(lengths, kernel, strict=True)
        ]
    elif attributes.get("auto_pad") in ("SAME_UPPER", "SAME_LOWER") and "strides" in attributes:
        spans = np.subtract(kernel, 1) * np.array(attributes.get("dilations", 1)) + 1
        if (spans + np.array(attributes.get("output_padding", 0)) < strides).any():
            draw.must_refuse("a stride past its kernel")
    w = draw.operand((channels, draw.between(1, 3), *kernel), x.dtype)
    draw.node(x, w, draw.operand((w.shape[1] * group,), x.dtype) if draw.chance(0.6) else None, **attributes)


def pooling(draw: Draw, sizes: Shape, *, dilates: bool = True) -> Attributes:
    kernel, attributes = window(draw, sizes, dilates=dilates)
    attributes |= draw.some(ceil_mode=draw.flag(), count_include_pad=draw.flag())
    if all(attributes.get(name) for name in ("dilations", "ceil_mode", "count_include_pad")):
        draw.may_refuse("has a dilation, ceil_mode and count_include_pad")
    return attributes | {"kernel_shape": kernel}


@draws("MaxPool", "AveragePool", takes_infinities=True, weight=3)
def pool(draw: Draw) -> None:
    x = image(draw)
    has_indices = draw.has("storage_order") and draw.chance(0.05)
    if has_indices:
        draw.must_refuse("MaxPool .* has the further output")
    draw.nodes(1 + has_indices, x, **pooling(draw, x.shape[2:]), **draw.some(storage_order=draw.flag()))


@draws("GlobalAveragePool", "GlobalMaxPool", takes_infinities=True)
def global_pool(draw: Draw) -> None:
    draw.node(image(draw))


# ---- Matrix products ----


def right_factor(draw: Draw, left: Shape) -> Shape:
    """The shape of a matrix, a vector or a batch of matrices by which a tensor can be multiplied."""
    return left[-1:] if draw.chance(0.15) else (*draw.partner(left[:-2]), left[-1], draw.between(1, 5))


@draws("MatMul", takes_infinities=True, weight=3)
def matmul(draw: Draw) -> None:
    a = draw.first(NOT_SCALAR[:-1], may_be_empty=True)
    draw.node(a, draw.operand(right_factor(draw, a.shape), a.dtype))


def gemm_shapes(draw: Draw, left: Shape) -> tuple[Shape, Shape, Attributes]:
    """The shapes of Gemm's second factor and its result, and the attributes that transpose the factors."""
    attributes, columns = draw.some(transA=draw.flag(), transB=draw.flag()), draw.between(1, 5)
    *rows, depth = (*left[:-2], *left[-2:][::-1]) if attributes.get("transA") else left
    return (columns, depth) if attributes.get("transB") else (depth, columns), (*rows, columns), attributes


@draws("Gemm", weight=2)
def gemm(draw: Draw) -> None:
    a = draw.first((1, 2, 3, 4) if draw.opset >= 29 else (2,), may_be_empty=True)
    right, result, attributes = gemm_shapes(draw, a.shape)
    if a.dtype in FLOATS:
        attributes |= draw.some(alpha=draw.number(), beta=draw.one_of((0.0, 1.0, draw.number())))
    elif draw.chance(0.1):
        attributes["alpha"] = 2.0
        draw.must_refuse("scales integers by alpha or beta")
    addend = draw.narrower(result)
    if draw.has("broadcast"):
        attributes |= {"broadcast": 1} if addend != result else draw.some(broadcast=draw.flag())
    c = draw.operand(addend, a.dtype) if draw.opset < 11 or draw.chance(0.7) else None
    draw.node(a, draw.operand(right, a.dtype), c, **attributes)


# ---- Normalisations ----


@draws("Softmax", "LogSoftmax", "Hardmax", takes_infinities=True, weight=2)
def softmax(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR)
    axis = draw.axis(x.rank)
    draw.node(x, **(draw.some(axis=axis) if x.rank > 1 else {"axis": axis}))


@draws("BatchNormalization", weight=2)
def batch_normalisation(draw: Draw) -> None:
    x = draw.first((4,) if draw.opset < 6 else NOT_SCALAR if draw.opset >= 9 else NOT_SCALAR[2:])
    attributes = draw.some(epsilon=draw.number(1e-3, 0.5), momentum=0.8, spatial=draw.flag(), training_mode=0)
    is_training, outputs = draw.chance(0.1), 1
    if draw.has("is_test"):
        attributes |= draw.some(is_test=0) if is_training else {"is_test": 1}
    elif is_training and draw.has("training_mode"):
        attributes["training_mode"], outputs = 1, 3
    elif is_training:
        outputs = 5
    if is_training:
        draw.must_refuse(TRAINING)
    shape = x.shape[1:] if draw.opset >= 7 and attributes.get("spatial") == 0 else x.shape[1:2] or (1,)
    affine, statistics = (
        draw.one_of(draw.types(position)) if draw.opset >= since else x.dtype for position, since in ((1, 15), (3, 14))
    )
    operands = [draw.operand(shape, dtype) for dtype in (affine, affine, statistics)]
    variance = draw.given(draw.random.uniform(0.2, 3, shape).astype(statistics))
    draw.nodes(outputs, x, *operands, variance, **attributes)


@draws("LayerNormalization", "RMSNormalization", weight=5)
def layer_normalisation(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR)
    axis = draw.axis(x.rank) if draw.chance(0.7) else -1
    attributes = draw.some(epsilon=draw.number(1e-3, 0.5), stash_type=1) | draw.unless_default("axis", axis, -1)
    if draw.chance(0.05):
        attributes["stash_type"] = type_code(F64)
        draw.must_refuse("has the stash_type")
    shapes = [x.shape[axis:] if draw.chance(0.7) else draw.narrower(x.shape) for _ in range(2)]
    if draw.op_type == "RMSNormalization":
        dtype = x.dtype if draw.chance(0.7) else draw.one_of(draw.types(1))
        draw.node(x, draw.operand(shapes[0], dtype), **attributes)
    else:
        bias = draw.operand(shapes[1], x.dtype) if draw.chance(0.6) else None
        draw.nodes(draw.one_of((1, 1, 2, 3)), x, draw.operand(shapes[0], x.dtype), bias, **attributes)


@draws("InstanceNormalization", "GroupNormalization", weight=2)
def group_normalisation(draw: Draw) -> None:
    x = image(draw)
    attributes = draw.some(stash_type=1) | {"epsilon": draw.number(1e-3, 0.5)}
    if draw.has("num_groups"):
        attributes["num_groups"] = draw.one_of([each for each in range(1, x.shape[1] + 1) if x.shape[1] % each == 0])
    draw.node(x, *(draw.operand(x.shape[1:2], x.dtype) for _ in range(2)), **attributes)


@draws("LpNormalization", weight=2)
def lp_normalisation(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR)
    draw.node(x, **draw.some(axis=draw.axis(x.rank, since=1), p=draw.between(1, 2)))


@draws("LRN", weight=2)
def local_response_normalisation(draw: Draw) -> None:
    attributes = draw.some(alpha=draw.number(0.1, 2), beta=draw.number(0.2, 1.5), bias=draw.number(0.5, 2))
    draw.node(draw.first(IMAGES), size=draw.between(1, 5), **attributes)


# ---- Reductions ----


@draws("ReduceSum", "ReduceMean", "ReduceSumSquare", "ReduceL2", "ReduceLogSumExp", takes_infinities=True)
@draws("ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceLogSum", takes_infinities=True)
def reduction(draw: Draw) -> None:
    if draw.op_type == "ReduceProd" and not draw.previous:
        draw.is_folded |= draw.chance(0.8)
    # ONNX leaves the mean of nothing undefined.
    x = draw.first(may_be_empty=draw.op_type != "ReduceMean")
    if draw.op_type == "ReduceProd" and not draw.is_folded:
        draw.may_refuse("ReduceProd .* takes a tensor that is not constant")
    if draw.op_type in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp") and x.dtype not in FLOATS:
        (draw.must_refuse if x.array.size else draw.may_refuse)("takes (floats|integers)")
    if x.dtype == I64 and not x.array.size:
        # The maximum or minimum of nothing is an end of int64.
        draw.may_refuse("do not fit i32")
    axes = draw.axes(x.rank, least=0) if draw.chance(0.8) else None
    attributes = draw.some(keepdims=draw.flag(), noop_with_empty_axes=draw.flag())
    with_list(draw, x, "axes", None if draw.has("axes") and not axes else axes, attributes)


@draws("ArgMax", "ArgMin", takes_infinities=True, weight=2)
def arg_extremum(draw: Draw) -> None:
    x = draw.first(NOT_SCALAR)
    draw.node(x, **draw.some(axis=draw.axis(x.rank), keepdims=draw.flag(), select_last_index=draw.flag()))


# ---- Resizing ----

GROWING, SHRINKING = (1, 1, 2, 3, 1.5, 1.3, 2.5), (0.5, 0.6, 0.75, 0.34)
# The forms of Resize that are refused: the first opset that has each, its attributes, and the refusal.
UNSUPPORTED_RESIZES: tuple[tuple[int, Attributes, str], ...] = (
    (11, {"coordinate_transformation_mode": "tf_crop_and_resize"}, "has the coordinates"),
    (19, {"coordinate_transformation_mode": "half_pixel_symmetric"}, "has the coordinates"),
    (18, {"antialias": 1}, "has antialias"),
    (18, {"keep_aspect_ratio_policy": "not_larger"}, "keeps the aspect ratio"),
)


def _scales(draw: Draw, sizes: Sequence[int], options: Sequence[float]) -> list[float]:
    """At most three axes change, and none vanishes."""
    changed = draw.random.permutation(len(sizes))[:3] if draw.chance(0.3) else range(len(sizes))[-2:]
    return [
        float(draw.one_of([each for each in options if size * each >= 1])) if axis in changed else 1.0
        for axis, size in enumerate(sizes)
    ]


def _mode(draw: Draw, x: Value, linear: str = "linear") -> Attributes:
    if x.dtype in FLOATS and draw.chance(0.5):
        return {"mode": linear}
    if x.dtype not in FLOATS and draw.chance(0.05):
        draw.must_refuse("as 'linear'")
        return {"mode": linear}
    return draw.some(mode="nearest")


@draws("Upsample", weight=3)
def upsample(draw: Draw) -> None:
    if draw.has("height_scale"):
        x = draw.first((4,))
        height, width = _scales(draw, x.shape[2:], GROWING)
        draw.node(x, height_scale=height, width_scale=width, **_mode(draw, x, "bilinear"))
        return
    x = draw.first(NOT_SCALAR[:-1])
    scales = _scales(draw, x.shape, GROWING)
    if draw.has("scales"):
        draw.node(x, scales=scales, **_mode(draw, x))
    else:
        draw.node(x, draw.setting(scales, F32), **_mode(draw, x))


@draws("Resize", weight=6)
def resize(draw: Draw) -> None:
    x = draw.first(ANY_RANK[1:-1])
    axes = draw.axes(x.rank) if draw.has("axes") and draw.chance(0.5) else None
    sizes = [x.shape[axis] for axis in axes or range(x.rank)]
    scales, attributes = _scales(draw, sizes, GROWING + SHRINKING), _mode(draw, x)
    if draw.opset < 11:
        draw.node(x, draw.setting(scales, F32), **attributes)
        return
    if attributes.get("mode") == "linear" and x.dtype in FLOATS and draw.chance(0.4):
        attributes["mode"] = "cubic"
    coordinates = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    coordinates += ["tf_half_pixel_for_nn"] * (draw.opset < 13)
    attributes |= {"axes": axes} if axes else {}
    attributes |= draw.some(
        coordinate_transformation_mode=draw.one_of(coordinates),
        nearest_mode=draw.one_of(("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
        antialias=0,
        cubic_coeff_a=-0.5,
        exclude_outside=draw.flag() * (attributes.get("mode") == "cubic"),
        extrapolation_value=draw.number(),
        keep_aspect_ratio_policy="stretch",
    )
    since, unsupported, refusal = draw.one_of(UNSUPPORTED_RESIZES)
    if draw.opset >= since and not draw.case.required_refusal and draw.chance(0.1):
        attributes |= unsupported
        draw.must_refuse(refusal)
    # Before opset 13, an input that is not used is an empty tensor.
    unused = draw.setting([], F32) if draw.opset < 13 else None
    if draw.chance(0.5):
        draw.node(x, unused, draw.setting(scales, F32), **attributes)
    else:
        wanted = [size if scale == 1 else draw.between(1, 3 * size) for size, scale in zip(sizes, scales, strict=True)]
        draw.node(x, unused, unused, draw.setting(wanted, I64), **attributes)
