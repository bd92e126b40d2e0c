"""Convolutions, pools and matrix products. TFLite's images are NHWC, and are transposed around the NCHW operations."""

from ai_edge_litert import schema_py_generated as schema

from accy.dialects import tiny
from accy.dialects.tiny.base import require
from accy.dialects.tiny.convolution import checked_output_size
from accy.frontends.graphs.arithmetic import product
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.graphs.windows import convolved, same_padded, window_means
from accy.frontends.tflite.elementwise import activated, require_floats
from accy.frontends.tflite.registry import ProductOperands, computes
from accy.support.dtypes import Shape

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
CHANNELS_FIRST, CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _nchw(build: NodeBuilder, x: Tensor) -> Tensor:
    """An NHWC image as NCHW, or OHWI weights as OIHW."""
    require_floats(x)
    require(x.rank == 4 and x.size > 0, f"needs 4 axes, none of them empty, not {x}")
    return build.transpose(x, CHANNELS_FIRST)


def _nhwc(build: NodeBuilder, x: Tensor, fused_activation_function: int) -> Tensor:
    return build.transpose(activated(build, x, fused_activation_function), CHANNELS_LAST)


def _window_dims(
    sizes: Shape, kernel: Shape, padding: int, strides: Shape, dilations: Shape = (1, 1)
) -> tuple[tiny.WindowDim, ...]:
    require(padding in (SAME, VALID), f"has the unknown padding {padding}")
    require(min(*kernel, *strides, *dilations) > 0, "needs a window whose sizes, strides and dilations are above 0")
    dims = []
    for size, kernel_size, stride, dilation in zip(sizes, kernel, strides, dilations, strict=True):
        dim = tiny.WindowDim(stride, dilation=dilation)
        dims.append(same_padded(dim, size, kernel_size) if padding == SAME else dim)
        checked_output_size(dims[-1], size, kernel_size)
    return tuple(dims)


@computes("CONV_2D", "DEPTHWISE_CONV_2D", product=ProductOperands())
def convolution(
    build: NodeBuilder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int = SAME,
    stride_w: int = 0,
    stride_h: int = 0,
    dilation_w_factor: int = 1,
    dilation_h_factor: int = 1,
    depth_multiplier: int = 0,
    fused_activation_function: int = 0,
    quantized_bias_type: int = 0,
) -> Tensor:
    """As in LiteRT, the shapes give the depth multiplier and the groups, and the bias's own type counts."""
    require_floats(bias)
    x, weights = _nchw(build, x), _nchw(build, weights)
    if build.node.op_type == "DEPTHWISE_CONV_2D":
        # Its weights are [1, H, W, O].
        require(weights.shape[0] == 1, f"needs weights whose first axis has the size 1, not {weights.shape[0]}")
        weights = build.transpose(weights, (1, 0, 2, 3))
    groups, rest = divmod(x.shape[1], weights.shape[1])
    require(not rest, f"cannot split {x.shape[1]} input channels into groups of {weights.shape[1]}")
    steps = (stride_h, stride_w), (dilation_h_factor, dilation_w_factor)
    params = tiny.ConvParams(_window_dims(x.shape[2:], weights.shape[2:], padding, *steps), groups)
    return _nhwc(build, convolved(build, x, weights, bias, params), fused_activation_function)


@computes("TRANSPOSE_CONV", product=ProductOperands(input=2, weights=1, bias=3))
def transposed_convolution(
    build: NodeBuilder,
    output_shape: Tensor,
    weights: Tensor,
    x: Tensor,
    bias: Tensor | None = None,
    *,
    padding: int = SAME,
    stride_w: int = 0,
    stride_h: int = 0,
    fused_activation_function: int = 0,
    quantized_bias_type: int = 0,
) -> Tensor:
    """The gradient of the convolution that takes `output_shape`: a flipped kernel over the dilated input."""
    require_floats(bias)
    x, weights, shape = _nchw(build, x), _nchw(build, weights), build.integers(output_shape, "output shape")
    fits = len(shape) == 4 and min(shape) > 0 and (shape[0], shape[3]) == (x.shape[0], weights.shape[0])
    require(fits, f"has the output shape {shape}, for a batch of {x.shape[0]} and {weights.shape[0]} filters")
    kernel, outputs = weights.shape[2:], (shape[1], shape[2])
    forward = _window_dims(outputs, kernel, padding, (stride_h, stride_w))
    dims = tuple(
        tiny.WindowDim(low=taps - 1 - dim.low, input_dilation=dim.stride).with_output_size(count, size, taps)
        for dim, taps, count, size in zip(forward, kernel, outputs, x.shape[2:], strict=True)
    )
    result = convolved(build, x, weights, bias, tiny.ConvParams(dims, flip=True))
    return _nhwc(build, result, fused_activation_function)


@computes("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(
    build: NodeBuilder,
    x: Tensor,
    *,
    padding: int = SAME,
    stride_w: int = 0,
    stride_h: int = 0,
    filter_width: int = 0,
    filter_height: int = 0,
    fused_activation_function: int = 0,
) -> Tensor:
    """Padding counts in neither pool."""
    x, kernel = _nchw(build, x), (filter_height, filter_width)
    dims = _window_dims(x.shape[2:], kernel, padding, (stride_h, stride_w))
    if build.node.op_type == "MAX_POOL_2D":
        result = build.op(tiny.MaxPool, x, record=tiny.PoolParams(kernel, dims))
    else:
        result = window_means(build, x, kernel, dims, [(0, 0)] * 2)
    return _nhwc(build, result, fused_activation_function)


@computes("FULLY_CONNECTED", product=ProductOperands())
def fully_connected(
    build: NodeBuilder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    fused_activation_function: int = 0,
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
) -> Tensor:
    """`asymmetric_quantize_inputs` has no effect, since a float input is never quantised."""
    require_floats(x, weights, bias)
    require(weights.rank == 2 and weights.size > 0, f"needs a matrix of weights, not {weights}")
    units, depth = weights.shape
    fits = x.shape[-1:] == (depth,) if keep_num_dims else x.size % depth == 0
    require(fits, f"cannot cut {x} into rows of {depth} elements")
    acc = product(build, build.reshape(x, (x.size // depth, depth)), build.transpose(weights, (1, 0)))
    if bias:
        require(bias.size == units, f"needs a bias for each of {units} units, not {bias}")
        acc = acc + build.reshape(build.widened(bias), (units,))
    result = activated(build, build.cast(acc, x.dtype), fused_activation_function)
    return build.reshape(result, (*x.shape[:-1], units)) if keep_num_dims else result


@computes("BATCH_MATMUL", product=ProductOperands())
def batch_matmul(
    build: NodeBuilder,
    a: Tensor,
    b: Tensor,
    *,
    adj_x: bool = False,
    adj_y: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> Tensor:
    require_floats(a, b)
    require(min(a.rank, b.rank) >= 2, f"takes matrices, not {a} and {b}")
    left, right = (
        build.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2)) if is_adjoint else x
        for x, is_adjoint in ((a, adj_x), (b, adj_y))
    )
    return build.cast(product(build, left, right), a.dtype)
