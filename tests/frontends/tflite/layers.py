"""Random layers. Each adds one form of an operator to a sketch, on an NHWC image, and returns its result."""

import math

import numpy as np

FLOATS, SIGNED, ALL = ("float32",), ("float32", "int8"), ("float32", "int8", "uint8")
SAME, VALID = 0, 1
# Each layer, with the types that LiteRT has reference kernels for.
LAYERS = {}


def layer(dtypes=ALL):
    def register(function):
        LAYERS[function.__name__] = function, dtypes
        return function

    return register


def pick(s, *choices):
    return choices[s.rng.integers(len(choices))]


def between(s, low, high):
    return int(s.rng.integers(low, high + 1))


def coin(s):
    return pick(s, False, True)


def some_axis(s, x):
    return between(s, -len(x.shape), len(x.shape) - 1)


def changed(shape, axis, *sizes):
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def fused(s):
    return {"fused_activation_function": between(s, 0, 3)}


def window(s, x, *, dilates):
    """A kernel's sizes, the result's height and width, and the options."""
    padding, kernel, sizes, options = pick(s, SAME, VALID), [], [], {}
    for size, side in zip(x.shape[1:3], "hw", strict=True):
        taps, stride, dilation = between(s, 1, 4), between(s, 1, 3), between(s, 1, 3) if dilates else 1
        taps = taps if padding == SAME else min(taps, (size - 1) // dilation + 1)
        kernel.append(taps)
        sizes.append(-(-(size - (taps - 1) * dilation * (padding == VALID)) // stride))
        options |= {f"stride_{side}": stride} | ({f"dilation_{side}_factor": dilation} if dilates else {})
    return kernel, sizes, options | {"padding": padding} | fused(s)


# ---- Products and pools ----


@layer()
def conv(s, x):
    (kernel, sizes, options), channels = window(s, x, dilates=True), x.shape[3]
    groups = pick(s, 1, *(count for count in (2, 3) if channels % count == 0 and s.dtype != np.uint8))
    filters = groups * between(s, 1, 6)
    operands = s.weights(x, (filters, *kernel, channels // groups), per_channel=coin(s))
    return s.op("CONV_2D", [x, *operands], s.activation((x.shape[0], *sizes, filters)), "Conv2D", **options)


@layer()
def depthwise(s, x):
    (kernel, sizes, options), multiplier = window(s, x, dilates=True), between(s, 1, 3)
    operands = s.weights(x, (1, *kernel, filters := x.shape[3] * multiplier), 3, per_channel=coin(s))
    y = s.activation((x.shape[0], *sizes, filters))
    return s.op("DEPTHWISE_CONV_2D", [x, *operands], y, "DepthwiseConv2D", depth_multiplier=multiplier, **options)


@layer()
def transposed_conv(s, x):
    padding, filters = pick(s, SAME, VALID), between(s, 1, 5)
    kernel, strides = ([between(s, 1, high) for _ in "hw"] for high in (4, 3))
    sizes = [
        (size - 1) * stride + (1 if padding == SAME else taps) + between(s, 0, stride - 1)
        for size, taps, stride in zip(x.shape[1:3], kernel, strides, strict=True)
    ]
    (weights, bias), shape = s.weights(x, (filters, *kernel, x.shape[3])), (x.shape[0], *sizes, filters)
    operands = [s.ints(shape), weights, x, *[bias] * coin(s)]
    options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]} | fused(s)
    return s.op("TRANSPOSE_CONV", operands, s.activation(shape), "TransposeConv", **options)


@layer()
def fully_connected(s, x):
    keeps, units = coin(s), between(s, 1, 9)
    depth = x.shape[3] if keeps else math.prod(x.shape[between(s, 1, 3) :])
    weights, bias = s.weights(x, (units, depth), per_channel=coin(s))
    y = s.activation((*x.shape[:3], units) if keeps else (math.prod(x.shape) // depth, units))
    operands = [x, weights, pick(s, bias, bias, None)]
    return s.op("FULLY_CONNECTED", operands, y, "FullyConnected", keep_num_dims=keeps, **fused(s))


@layer(SIGNED)
def batch_matmul(s, x):
    adj_x, adj_y, columns = coin(s), coin(s), between(s, 1, 6)
    rows, depth = x.shape[2:][:: -1 if adj_x else 1]
    batch = [pick(s, 1, size) for size in x.shape[between(s, 0, 2) : 2]]
    other = s.input(s.activation((*batch, *(depth, columns)[:: -1 if adj_y else 1]), 2))
    y = s.activation((*x.shape[:2], rows, columns), 8 * depth**0.5)
    return s.op("BATCH_MATMUL", [x, other], y, "BatchMatMul", adj_x=adj_x, adj_y=adj_y)


@layer()
def pool(s, x):
    kernel, sizes, options = window(s, x, dilates=False)
    name, y = pick(s, "AVERAGE_POOL_2D", "MAX_POOL_2D"), s.like(x, (x.shape[0], *sizes, x.shape[3]))
    return s.op(name, [x], y, "Pool2D", filter_height=kernel[0], filter_width=kernel[1], **options)


# ---- Reductions ----


def reduced(s, x, name, result):
    axes, keeps = pick(s, [1, 2], [some_axis(s, x) for _ in range(between(s, 1, 3))]), coin(s)
    chosen = {axis % 4 for axis in axes}
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keeps or axis not in chosen]
    return s.op(name, [x, s.ints(axes)], result(shape), "Reducer", keep_dims=keeps)


@layer()
def mean_or_sum(s, x):
    name = pick(s, "MEAN", "MEAN", "SUM")
    return reduced(s, x, name, lambda shape: s.activation(shape, 4 if name == "MEAN" else 60))


@layer()
def extreme(s, x):
    return reduced(s, x, pick(s, "REDUCE_MAX", "REDUCE_MIN"), lambda shape: s.like(x, shape))


@layer()
def arg_extreme(s, x):
    name, table = pick(s, ("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin"))
    axis, (dtype, code) = some_axis(s, x), pick(s, ("int32", 2), ("int64", 4))
    return s.op(name, [x, s.ints(axis)], s.tensor(changed(x.shape, axis), dtype), table, output_type=code)


@layer()
def softmax(s, x):
    return s.op("SOFTMAX", [x], s.fixed(x.shape, 1 / 256, -128), "Softmax", beta=pick(s, 1.0, 0.5, 2.0))


@layer()
def log_softmax(s, x):
    return s.op("LOG_SOFTMAX", [x], s.fixed(x.shape, 16 / 256, 127))


@layer()
def l2_normalisation(s, x):
    return s.op("L2_NORMALIZATION", [x], s.fixed(x.shape, 1 / 128, 0), "L2Norm")


# ---- Elementwise ----


def partner(s, x, *, alike=False):
    """An input or a constant that broadcasts over `x`."""
    shape = [pick(s, size, size, 1) for size in x.shape[pick(s, 0, 0, 3, 4) :]]
    return pick(s, s.input, s.constant)(s.like(x, shape) if alike else s.activation(shape))


@layer()
def arithmetic(s, x):
    name, operands = pick(s, "Add", "Add", "Sub", "Mul"), [x, partner(s, x)][:: pick(s, 1, -1)]
    return s.op(name.upper(), operands, s.activation(x.shape, 16), name, **fused(s))


@layer(SIGNED)
def squared_difference(s, x):
    return s.op("SQUARED_DIFFERENCE", [x, partner(s, x)], s.activation(x.shape, 80))


@layer()
def extremum(s, x):
    return s.op(pick(s, "MAXIMUM", "MINIMUM"), [x, partner(s, x, alike=True)], s.like(x))


@layer()
def clamp(s, x):
    return s.op(pick(s, "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"), [x], pick(s, s.like(x), s.activation(x.shape)))


@layer()
def sloped(s, x):
    if coin(s):
        return s.op("LEAKY_RELU", [x], s.activation(x.shape), "LeakyRelu", alpha=pick(s, 0.1, 0.3, 1.5))
    return s.op("PRELU", [x, s.constant(s.activation((1, 1, x.shape[3]), 2))], s.activation(x.shape))


@layer()
def saturating(s, x):
    name, scale, zero = pick(s, ("LOGISTIC", 1 / 256, -128), ("TANH", 1 / 128, 0))
    return s.op(name, [x], s.fixed(x.shape, scale, zero))


@layer()
def hard_swish(s, x):
    return s.op("HARD_SWISH", [x], s.activation(x.shape))


@layer(SIGNED)
def smooth(s, x):
    name = pick(s, "GELU", "ELU", "ABS")
    return s.op(name, [x], s.activation(x.shape), *["Gelu"] * (name == "GELU"), approximate=coin(s))


@layer(FLOATS)
def unary(s, x):
    name = pick(s, "NEG", "SQUARE", "FLOOR", "CEIL", "ROUND", "ZEROS_LIKE", "EXP", "LOG", "SQRT", "RSQRT")
    if name in ("EXP", "LOG", "SQRT", "RSQRT"):
        x = s.op("LOGISTIC", [x], s.like(x))
    return s.op(name, [x], s.like(x))


@layer(FLOATS)
def quotient(s, x):
    divisor = s.input(s.tensor(x.shape[3:]), s.rng.uniform(0.5, 2, x.shape[3:]))
    return (
        s.op("DIV", [x, divisor], s.like(x), "Div", **fused(s))
        if coin(s)
        else s.op("FLOOR_DIV", [x, divisor], s.like(x))
    )


@layer(FLOATS)
def add_n(s, x):
    return s.op("ADD_N", [x, s.input(x.shape), x], s.like(x))


@layer(FLOATS)
def selection(s, x):
    names = "EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"
    a, b = (s.op(pick(s, *names), [x, partner(s, x)], s.tensor(x.shape, "bool")) for _ in range(2))
    either = s.op(pick(s, "LOGICAL_AND", "LOGICAL_OR"), [a, s.op("LOGICAL_NOT", [b], s.like(b))], s.like(a))
    if coin(s):
        return s.op("SELECT_V2", [either, x, partner(s, x)], s.like(x))
    rows = s.op(pick(s, "REDUCE_ANY", "REDUCE_ALL"), [either, s.ints([1, 2, 3])], s.like(a, x.shape[:1]), "Reducer")
    return s.op("SELECT", [rows, x, s.input(x.shape)], s.like(x))


@layer()
def conversion(s, x):
    if not s.is_quantised:
        if coin(s):
            return s.op("CAST", [s.op("CAST", [x], s.tensor(x.shape, "int32"))], s.like(x))
        integers = s.op("QUANTIZE", [x], s.tensor(x.shape, pick(s, "int8", "uint8"), 0.04, 70))
        return s.op("DEQUANTIZE", [integers], s.like(x))
    other = s.tensor(x.shape, pick(s, "int8", "uint8"), x.scale * pick(s, 1, 0.5, 1.3), between(s, 0, 127))
    return s.op("QUANTIZE", [s.op("QUANTIZE", [x], other)], s.activation(x.shape))


# ---- Movement ----


@layer()
def resize(s, x):
    sizes = [pick(s, 2 * size, between(s, 1, 3 * size)) for size in x.shape[1:3]]
    options = pick(s, {}, {"align_corners": True}, {"half_pixel_centers": True})
    name, table = pick(s, ("RESIZE_BILINEAR", "ResizeBilinear"), ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"))
    return s.op(name, [x, s.ints(sizes)], s.like(x, (x.shape[0], *sizes, x.shape[3])), table, **options)


@layer()
def bilinear_upsampling(s, x):
    options = pick(s, {}, {"align_corners": True}, {"half_pixel_centers": True})
    corners = "align_corners" in options
    sizes = [pick(s, 1, 2, 2, 4, 8) * (size - corners) + corners for size in x.shape[1:3]]
    y = s.like(x, (x.shape[0], *sizes, x.shape[3]))
    return s.op("RESIZE_BILINEAR", [x, s.ints(sizes)], y, "ResizeBilinear", **options)


@layer()
def pad(s, x):
    name = pick(s, "PAD", "PADV2", "MIRROR_PAD")
    widths = np.array([[between(s, 0, min(2, size - (name == "MIRROR_PAD"))) for _ in "lh"] for size in x.shape])
    operands, y = [x, s.ints(widths)], s.like(x, (widths.sum(1) + x.shape).tolist())
    if name == "MIRROR_PAD":
        return s.op(name, operands, y, "MirrorPad", mode=between(s, 0, 1))
    return s.op(name, operands + [s.constant(s.like(x, ()))] * (name == "PADV2"), y)


@layer()
def slice_of(s, x):
    starts = [between(s, 0, size - 1) for size in x.shape]
    rests = [size - start for size, start in zip(x.shape, starts, strict=True)]
    sizes = [pick(s, -1, between(s, 1, rest)) for rest in rests]
    shape = [rest if size < 0 else size for size, rest in zip(sizes, rests, strict=True)]
    return s.op("SLICE", [x, s.ints(starts), s.ints(sizes)], s.like(x, shape))


def some_slice(s, size):
    start, stop = (pick(s, None, between(s, -size - 1, size + 1)) for _ in range(2))
    return slice(start, stop, pick(s, 1, 1, 2, -1, -2))


@layer()
def strided_slice(s, x):
    """NumPy's indexing gives the shape, and LiteRT the elements."""
    while True:
        index = [pick(s, between(s, -size, size - 1), *[some_slice(s, size)] * 3) for size in x.shape]
        match pick(s, "all", "fewer", "ellipsis", "new axis"):
            case "fewer":
                index = index[: between(s, 1, 3)]
            case "ellipsis":
                index[between(s, 0, 1) : between(s, 2, 3)] = [...]
            case "new axis":
                index.insert(between(s, 0, 4), None)
        if 0 not in (shape := np.empty(x.shape)[tuple(index)].shape):
            break
    slices = [each if isinstance(each, slice) else slice(each if isinstance(each, int) else 0, 0, 1) for each in index]
    flags = {
        "begin_mask": [each.start is None for each in slices],
        "end_mask": [each.stop is None for each in slices],
        "ellipsis_mask": [each is ... for each in index],
        "new_axis_mask": [each is None for each in index],
        "shrink_axis_mask": [isinstance(each, int) for each in index],
    }
    masks = {name: sum(bit << position for position, bit in enumerate(bits)) for name, bits in flags.items()}
    operands = [s.ints([getattr(each, field) or 0 for each in slices]) for field in ("start", "stop", "step")]
    return s.op("STRIDED_SLICE", [x, *operands], s.like(x, shape), "StridedSlice", **masks)


@layer()
def concatenation(s, x):
    axis, extra = some_axis(s, x), between(s, 1, 4)
    # Only uint8 parts may have scales of their own.
    make = s.activation if s.dtype == np.uint8 and coin(s) else lambda shape: s.like(x, shape)
    parts = [x, pick(s, s.input, s.constant)(make(changed(x.shape, axis, extra))), x]
    y = make(changed(x.shape, axis, 2 * x.shape[axis] + extra))
    return s.op("CONCATENATION", parts, y, "Concatenation", axis=axis)


@layer()
def split(s, x):
    """Splits, and joins the parts in the opposite order."""
    size = x.shape[axis := some_axis(s, x)]
    if size > 1 and coin(s):
        first = between(s, 1, size - 1)
        parts = [s.like(x, changed(x.shape, axis, each)) for each in (first, size - first)]
        sizes = pick(s, [first, -1], [-1, size - first], [first, size - first])
        s.op("SPLIT_V", [x, s.ints(sizes), s.ints(axis)], parts, "SplitV", num_splits=2)
    else:
        count = pick(s, *(each for each in range(1, 5) if size % each == 0))
        parts = [s.like(x, changed(x.shape, axis, size // count)) for _ in range(count)]
        s.op("SPLIT", [s.ints(axis), x], parts, "Split", num_splits=count)
    return s.op("CONCATENATION", parts[::-1], s.like(x), "Concatenation", axis=axis)


@layer()
def unpack_and_pack(s, x):
    old, new = pick(s, *(axis for axis in range(-4, 4) if x.shape[axis] <= max(min(x.shape), 8))), some_axis(s, x)
    rest, count = list(changed(x.shape, old)), x.shape[old]
    parts = s.op("UNPACK", [x], [s.like(x, rest) for _ in range(count)], "Unpack", num=count, axis=old)
    rest.insert(new % 4, count)
    return s.op("PACK", parts[::-1], s.like(x, rest), "Pack", values_count=count, axis=new)


@layer()
def reshape(s, x):
    shape = s.rng.permutation(x.shape).tolist()
    stated = list(changed(shape, some_axis(s, x), -1)) if coin(s) else shape
    if coin(s):
        return s.op("RESHAPE", [x, s.ints(stated)], s.like(x, shape))
    return s.op("RESHAPE", [x], s.like(x, shape), "Reshape", new_shape=stated)


@layer()
def expand_and_squeeze(s, x):
    axis = between(s, -5, 4)
    wider = s.op("EXPAND_DIMS", [x, s.ints(axis)], s.like(x, np.expand_dims(np.empty(x.shape), axis).shape))
    if coin(s):
        return s.op("SQUEEZE", [wider], s.like(x), "Squeeze", squeeze_dims=[axis])
    return s.op("SQUEEZE", [wider], s.like(x, [size for size in x.shape if size > 1]), "Squeeze")


@layer()
def transpose(s, x):
    axes = s.rng.permutation(4)
    return s.op("TRANSPOSE", [x, s.ints(axes)], s.like(x, [x.shape[axis] for axis in axes]))


@layer()
def gather_or_reverse(s, x):
    axis = some_axis(s, x)
    if coin(s):
        return s.op("REVERSE_V2", [x, s.ints([axis % 4])], s.like(x))
    indices = pick(s, s.input, s.constant)(s.tensor([3], "int32"), s.rng.integers(x.shape[axis], size=3))
    return s.op("GATHER", [x, indices], s.like(x, changed(x.shape, axis, 3)), "Gather", axis=axis)


@layer()
def repeat(s, x):
    if coin(s):
        return s.op("BROADCAST_TO", [x, s.ints((2, *x.shape))], s.like(x, (2, *x.shape)))
    counts = s.rng.integers(1, 3, 4)
    return s.op("TILE", [x, s.ints(counts)], s.like(x, (counts * x.shape).tolist()))


@layer()
def blocks_in_channels(s, x):
    (batch, height, width, channels), block = x.shape, between(s, 2, 3)
    x = s.op("TILE", [x, s.ints([1, block, block, 1])], s.like(x, (batch, height * block, width * block, channels)))
    deep = s.like(x, (batch, height, width, channels * block**2))
    s.op("SPACE_TO_DEPTH", [x], deep, "SpaceToDepth", block_size=block)
    reversed_channels = s.op("REVERSE_V2", [deep, s.ints([3])], s.like(deep))
    return s.op("DEPTH_TO_SPACE", [reversed_channels], s.like(x), "DepthToSpace", block_size=block)


@layer()
def blocks_in_batch(s, x):
    if coin(s):
        shape = (x.shape[0], x.shape[1] * x.shape[2], x.shape[3])
        x = s.op("RESHAPE", [x, s.ints(shape)], s.like(x, shape))
    sizes = np.array(x.shape[1:-1])
    block, low = s.rng.integers(1, 4, len(sizes)), s.rng.integers(0, 3, len(sizes))
    widths = np.stack([low, -(sizes + low) % block], 1)
    phases = s.like(x, [x.shape[0] * int(block.prod()), *((sizes + widths.sum(1)) // block).tolist(), x.shape[-1]])
    s.op("SPACE_TO_BATCH_ND", [x, s.ints(block), s.ints(widths)], phases)
    reversed_phases = s.op("REVERSE_V2", [phases, s.ints([0])], s.like(phases))
    return s.op("BATCH_TO_SPACE_ND", [reversed_phases, s.ints(block), s.ints(widths)], s.like(x))
