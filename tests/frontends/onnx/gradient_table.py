"""Every imported operator beside the same function in JAX, and the points at which their derivatives are compared.

Run as a script, it compares them all. JAX works in float64, so that its own overflows are not taken for the answer.
"""

import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import accy
import accy.frontends.onnx.translation  # Registers the handlers.
from accy.frontends.onnx.registry import HANDLERS
from tests.frontends.onnx.texts import normal, saved

NO_GRADIENT = {
    "its result is a bool": "And Or Xor Not Equal Less LessOrEqual Greater GreaterOrEqual IsNaN IsInf",
    "its result is an integer": """ArgMax ArgMin Shape Size ConvInteger MatMulInteger QLinearConv QLinearMatMul
        QLinearAdd QLinearMul QLinearConcat QLinearWhere QLinearLeakyRelu QLinearSigmoid QLinearSoftmax
        QLinearAveragePool QLinearGlobalAveragePool""",
    "its float operands must be constants": "Constant ConstantOfShape EyeLike Range ReduceProd Mod",
}


@dataclass
class Row:
    # ONNX's text for nodes that give `y`. The first one is the operator that the row is about.
    nodes: str
    # The same in JAX, with a parameter for each input.
    function: Callable
    # The inputs, which are called a, b, c, d and e. Each one is differentiated.
    inputs: list
    constants: dict = field(default_factory=dict)
    # A row that relies on exact results of exp and log also runs on a target that approximates them.
    targets: tuple = ("ref",)
    opset: int = 23

    def __post_init__(self):
        self.inputs = dict(zip("abcde", (np.asarray(each, np.float32) for each in self.inputs), strict=False))

    @property
    def operator(self):
        return re.search(r"= (?:com\.microsoft\.)?(\w+)", self.nodes)[1]


def ints(*values):
    return np.array(values, np.int64)


def pairs(left, right):
    return np.meshgrid(left, right)


POINTS = [-1e4, -30, -3, -2.5, -1, -0.5, -0.0, 0, 1e-3, 0.5, 1, 2.5, 3, 30, 1e4]
HUGE = [-1e30, *POINTS, 1e30]
NONZERO = [each for each in POINTS if each]
# Rows of zeros, ties, a tie for the maximum, and large values.
MATRIX = np.array([[0, 0, 0, 0], [1, -1, 1, -1], [0.5, 2, 2, -3], [1e4, 1e4 - 1, -1e4, 0], [-90, -91, -200, -90]])
MASKED = np.vstack([MATRIX, [0, -np.inf, 1, -np.inf], [1e30, -1e30, 1e30, 0]])
IMAGE = np.resize([0, 1, -1, 1, 1, 30, 0, -2.5, 0, 0.5, -1], (1, 2, 4, 5))
CHANNELS = [0, -1]


# ---- Where JAX has no function, or another convention ----


def power(x, y):
    """JAX has NaN for x^0 by x at 0, and for 0^y by y below 0. Both functions are constant there, so accy has 0."""
    is_zero = x == 0
    of_zero = jnp.where(is_zero & (y != 0), x, 1) ** lax.stop_gradient(y)
    return jnp.where(is_zero, of_zero, jnp.where(is_zero, 1, x) ** y)


def length(x):
    """JAX has NaN at the origin. accy has the subgradient 0."""
    is_zero = (x == 0).all(1, keepdims=True)
    return jnp.where(is_zero, 0, jnp.linalg.norm(jnp.where(is_zero, 1, x), axis=1, keepdims=True))


def hard_sigmoid(x, alpha, beta=0.5):
    """ONNX's formula, whose minimum and maximum share a tie as docs/PYTHON.md says. jax.nn's has 0 at the corners."""
    return jnp.clip(alpha * x + beta, 0, 1)


def max_pool(x):
    """2 x 2 windows with pads. Ties share equally, as docs/PYTHON.md says. JAX's own pool gives all to the first."""
    padded = jnp.pad(x, ((0, 0), (0, 0), (1, 0), (1, 0)), constant_values=-np.inf)
    return jnp.stack([padded[..., i : i + 4, j : j + 5] for i in (0, 1) for j in (0, 1)]).max(0)


def window_sums(x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 3), (1, 1, 1, 2), ((0, 0), (0, 0), (1, 0), (1, 1)))


def layer_norm(x, scale, bias):
    mean, inverse = x.mean(1, keepdims=True), lax.rsqrt(x.var(1, keepdims=True) + 1e-5)
    return jnp.hstack([(x - mean) * inverse * scale + bias, mean, inverse])


def batch_norm(x, *parameters):
    scale, bias, mean, variance = (each[:, None, None] for each in parameters)
    return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + bias


def conv_transpose(x, w, bias):
    """ConvTranspose by its definition: the transpose of a convolution."""
    forward = partial(lax.conv, rhs=w, window_strides=(2, 1), padding="VALID")
    return jax.linear_transpose(forward, jnp.zeros((1, 3, 8, 6)))(x)[0] + bias[:, None, None]


def dynamic_scale(x):
    return (jnp.maximum(x.max(), 0) - jnp.minimum(x.min(), 0)) / 255


def group_norm(x, scale, bias, groups):
    rows = x.reshape(len(x), groups, -1)
    normalised = (rows - rows.mean(2, keepdims=True)) * lax.rsqrt(rows.var(2, keepdims=True) + 1e-5)
    return normalised.reshape(x.shape) * scale[:, None, None] + bias[:, None, None]


def rms_norm(x, scale):
    return x * lax.rsqrt((x * x).mean(1, keepdims=True) + 1e-5) * scale


def unit_rows(x, p):
    """A row of zeros stays as it is, with the derivative 1."""
    is_zero = (x == 0).all(1, keepdims=True)
    return x / jnp.where(is_zero, 1, (jnp.abs(jnp.where(is_zero, 1, x)) ** p).sum(1, keepdims=True) ** (1 / p))


def recurrence(step, x, w, r, bias):
    """`step` takes the gates' terms from the input, those from the hidden state, and both states."""
    (w_bias, r_bias), zeros = jnp.split(bias[0], 2), jnp.zeros((x.shape[1], r.shape[2]))

    def scanned(states, row):
        states = step(row @ w[0].T + w_bias, states[0] @ r[0].T + r_bias, *states)
        return states, states[0][None]

    return lax.scan(scanned, (zeros, zeros), x)[1]


def gru_step(from_x, from_h, h, unused):
    from_x, from_h = jnp.split(from_x, 3, 1), jnp.split(from_h, 3, 1)
    update, reset = (jax.nn.sigmoid(from_x[gate] + from_h[gate]) for gate in range(2))
    return (1 - update) * jnp.tanh(from_x[2] + reset * from_h[2]) + update * h, unused


def lstm_step(from_x, from_h, h, c):
    admit, emit, forget, candidate = jnp.split(from_x + from_h, 4, 1)
    c = jax.nn.sigmoid(forget) * c + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    return jax.nn.sigmoid(emit) * jnp.tanh(c), c


def attention(query, key, value, mask):
    """A query that sees no key gives 0."""
    return jax.nn.softmax(query @ key.swapaxes(2, 3) / query.shape[3] ** 0.5, where=mask) @ value


def rotated(x, cos, sin):
    pairs = lax.complex(*jnp.split(x, 2, 3)) * lax.complex(cos, sin)
    return jnp.concatenate([pairs.real, pairs.imag], 3)


# ---- The table ----

UNARY = {
    "Neg": jnp.negative,
    "Abs": jnp.abs,
    "Sign": jnp.sign,
    "Round": jnp.round,
    "Floor": jnp.floor,
    "Ceil": jnp.ceil,
    "Sqrt": jnp.sqrt,
    "Log": jnp.log,
    "Reciprocal": jnp.reciprocal,
    "Tanh": jnp.tanh,
    "Sigmoid": jax.nn.sigmoid,
    "Erf": lax.erf,
    "Relu": jax.nn.relu,
    "LeakyRelu <alpha = 0.25>": partial(jax.nn.leaky_relu, negative_slope=0.25),
    "HardSigmoid": partial(hard_sigmoid, alpha=0.2),
    "HardSigmoid <alpha = 1.0, beta = 0.0>": partial(hard_sigmoid, alpha=1, beta=0),
    "HardSwish": lambda a: a * jnp.clip(a + 3, 0, 6) / 6,
    "Gelu": partial(jax.nn.gelu, approximate=False),
    'Gelu <approximate = "tanh">': jax.nn.gelu,
    "ThresholdedRelu": lambda a: jnp.where(a > 1, a, 0),
    "Elu <alpha = 0.5>": partial(jax.nn.elu, alpha=0.5),
    "Celu <alpha = 2.0>": lambda a: 2 * jax.nn.elu(a / 2),
    "Selu": jax.nn.selu,
    "Softplus": jax.nn.softplus,
    "Softsign": jax.nn.soft_sign,
    "Mish": jax.nn.mish,
    "com.microsoft.Gelu": partial(jax.nn.gelu, approximate=False),
    "com.microsoft.FastGelu": jax.nn.gelu,
    "com.microsoft.QuickGelu": lambda a: a * jax.nn.sigmoid(1.702 * a),
    "Identity": jnp.asarray,
    "Dropout": jnp.asarray,
}
BINARY = {"Add": jnp.add, "Sub": jnp.subtract, "Mul": jnp.multiply, "Min": jnp.minimum, "Max": jnp.maximum}
VARIADIC = {
    "Min": lambda *each: reduce(jnp.minimum, each),
    "Max": lambda *each: reduce(jnp.maximum, each),
    "Sum": lambda *each: sum(each),
    "Mean": lambda *each: sum(each) / 3,
}
REDUCTIONS = {
    "ReduceSum": partial(jnp.sum, axis=1, keepdims=True),
    "ReduceMean": partial(jnp.mean, axis=1, keepdims=True),
    "ReduceMax": partial(jnp.max, axis=1, keepdims=True),
    "ReduceMin": partial(jnp.min, axis=1, keepdims=True),
    "ReduceSumSquare": lambda a: (a * a).sum(1, keepdims=True),
}
LOG_SUM_EXP = partial(jax.nn.logsumexp, axis=1, keepdims=True)
AXIS = {"k": ints(1)}
BASES = [-30, -2, -1, -0.5, -0.0, 0, 1e-3, 0.5, 1, 4, 30]
EXPONENTS = [-17, -2, -1.5, -1, -0.5, 0, 0.25, 0.5, 1, 1.5, 2, 3, 17]
# The nodes that move elements, with their constant `k`.
LAYOUTS = {
    "Reshape(a, k)": (lambda a: a.reshape(2, 10), ints(2, -1)),
    "Flatten <axis = 0> (a)": (lambda a: a.reshape(1, 20), ints()),
    "Transpose(a)": (jnp.transpose, ints()),
    "Unsqueeze(a, k)": (lambda a: a[:, None], ints(1)),
    "Expand(a, k)": (lambda a: jnp.broadcast_to(a, (3, 5, 4)), ints(3, 1, 1)),
    "Tile(a, k)": (lambda a: jnp.tile(a, (2, 3)), ints(2, 3)),
    "Gather(a, k)": (lambda a: a[ints(3, -1, 3, 0)], ints(3, -1, 3, 0)),
    "Trilu(a, k)": (lambda a: jnp.triu(a, 1), np.array(1)),
    **{
        f'Pad <mode = "{mode}"> (a, k)': (partial(jnp.pad, pad_width=((2, 1), (0, 3)), mode=mode), ints(2, 0, 1, 3))
        for mode in ("edge", "reflect", "wrap")
    },
}
POOL = "kernel_shape = [2, 3], strides = [1, 2], pads = [1, 1, 0, 1]"
BYTES = np.int8([[-128, 0, 1], [127, -1, 5]])
REPEATED, COLUMNS, LABELS = ints(3, 0, 3), np.resize(ints(3, 0, 3, -1, 1), (5, 2)), ints(1, -100, 3, 0, 1)
SPREAD, UPDATES = normal(5, 4), normal(3, 4)


def mean_loss(logs, factors):
    (rows,) = np.nonzero(LABELS >= 0)
    return -(logs[rows, LABELS[rows]] * factors[LABELS[rows]]).sum() / factors[LABELS[rows]].sum()


INDEXING_ROWS = [
    *(Row(f"y = {name}(a)", getattr(jnp, name.lower()), [POINTS]) for name in ("Sin", "Cos", "Tan")),
    Row("y = Log1p(a)", jnp.log1p, [[-0.99, -1e-9, 0, 1e-9, 0.5, 1e30]], opset=29),
    Row("y = Expm1(a)", jnp.expm1, [[-1e30, -1, -0.4, -1e-9, 0, 1e-9, 0.5, 80]], opset=29),
    Row("y = ReduceL1(a, k)", lambda a: abs(a).sum(1, keepdims=True), [MATRIX], AXIS),
    Row("y = ReduceLogSum(a, k)", lambda a: jnp.log(a.sum(1, keepdims=True)), [abs(SPREAD)], AXIS),
    Row("y = CumSum <reverse = 1> (a, k)", partial(lax.cumsum, axis=1, reverse=True), [SPREAD], {"k": np.array(1)}),
    Row("y = CumProd(a, k)", partial(jnp.cumprod, axis=1), [MATRIX[:3]], {"k": np.array(1)}, opset=26),
    Row("y = LogCumSumExp <axis = 1> (a)", partial(lax.cumlogsumexp, axis=1), [MATRIX[[0, 1, 2, 4]]], opset=29),
    Row("y = GatherND(a, k)", lambda a: a[REPEATED], [MATRIX], {"k": REPEATED[:, None]}),
    Row("y = GatherElements <axis = 1> (a, k)", lambda a: jnp.take_along_axis(a, COLUMNS, 1), [MATRIX], {"k": COLUMNS}),
    *(
        Row(f'y = ScatterND <reduction = "{name}"> (a, k, b)', function, [SPREAD, UPDATES], {"k": REPEATED[:, None]})
        for name, function in {
            "add": lambda a, b: a.at[REPEATED].add(b),
            "mul": lambda a, b: a.at[0].mul(b[1], unique_indices=True).at[3].mul(b[0] * b[2], unique_indices=True),
            "max": lambda a, b: a.at[REPEATED].max(b),
        }.items()
    ),
    *(
        Row(
            f"y = {name}(a, k, b)", lambda a, b: a.at[3].set(b[0]), [MATRIX, UPDATES[:1]], {"k": [[3] * 4]}, opset=opset
        )
        for name, opset in (("Scatter", 10), ("ScatterElements", 23))
    ),
    Row(
        'y = TensorScatter <mode = "circular"> (a, b, k)',
        lambda a, b: a.at[:, ints(4, 0, 1)].set(b),
        [MATRIX[None], UPDATES[None]],
        {"k": ints(4)},
        opset=24,
    ),
    Row("y, i = TopK(a, k)", lambda a: lax.top_k(a, 2)[0], [MATRIX], {"k": ints(2)}),
    Row("y = Hardmax(a)", lambda a: jax.nn.one_hot(a.argmax(1), 4), [MATRIX]),
    Row(
        "y = OneHot(k, n, a)",
        lambda a: a[np.eye(4, dtype=int)[REPEATED]],
        [[-1, 2]],
        {"k": REPEATED, "n": np.array(4)},
    ),
    Row(
        'y = Einsum <equation = "ij,kj,kk->i"> (a, b, c)',
        partial(jnp.einsum, "ij,kj,kk->i"),
        [SPREAD, UPDATES, normal(3, 3)],
    ),
    Row("y = DepthToSpace <blocksize = 2> (a)", lambda a: a.reshape(1, 1, 2, 2), [normal(1, 4, 1, 1)]),
    Row("y = SpaceToDepth <blocksize = 2> (a)", lambda a: a.reshape(1, 4, 1, 1), [normal(1, 1, 2, 2)]),
    Row("y = ReverseSequence(a, k)", lambda a: a[ints(2, 1, 0, 3, 4)], [MATRIX], {"k": ints(3, 3, 3, 3)}),
    Row("y = CenterCropPad(a, k)", lambda a: jnp.pad(a[1:3], ((0, 0), (0, 1))), [MATRIX], {"k": ints(2, 5)}),
    Row(
        "y = NegativeLogLikelihoodLoss <ignore_index = -100> (a, k, b)",
        mean_loss,
        [SPREAD, [1, 2, 3, 4]],
        {"k": LABELS},
    ),
    Row(
        "y = SoftmaxCrossEntropyLoss <ignore_index = -100> (a, k, b)",
        lambda a, b: mean_loss(jax.nn.log_softmax(a), b),
        [MATRIX, [1, 2, 3, 4]],
        {"k": LABELS},
    ),
]

RECURRENCES = {
    "RNN": (1, lambda from_x, from_h, h, unused: (jnp.tanh(from_x + from_h), unused)),
    "GRU <linear_before_reset = 1>": (3, gru_step),
    "LSTM": (4, lstm_step),
}
SEEN = np.tri(3, 4, -1, bool)
# Two columns of 16 weights of 4 bits, the low bits first.
NIBBLES = np.arange(32).reshape(2, 16) * 7 % 16

ROWS = [
    *(Row(f"y = {node} (a)", function, [HUGE]) for node, function in UNARY.items()),
    Row("y = Exp(a)", jnp.exp, [[-1e30, -80, -1, 0, 1, 80]]),
    Row("h = Cast <to = 10> (a) y = Cast <to = 1> (h)", jnp.asarray, [POINTS]),
    Row("y = CastLike(a, b)", lambda a, b: a, [POINTS, 1]),
    *(Row(f"y = {node}(a, b)", function, pairs(POINTS, POINTS)) for node, function in BINARY.items()),
    Row("y = Div(a, b)", jnp.divide, pairs(POINTS, [*NONZERO, 1e30])),
    *(Row(f"y = {node}(a, b, c)", function, [MATRIX, [0, 1, 1, -1], 1]) for node, function in VARIADIC.items()),
    Row("y = PRelu(a, b)", lambda a, b: jax.nn.leaky_relu(a, b), [MATRIX, [0, 1, -1, 0.25]]),
    *(Row("y = Clip(a, b, c)", jnp.clip, [HUGE, *ends]) for ends in ((-1, 1), (0, 0), (1, -1))),
    Row("y = Where(k, a, b)", lambda a, b: jnp.where(MATRIX > 0, a, b), [MATRIX, 1], {"k": MATRIX > 0}),
    # Powers with both operands at run time, and with either one constant.
    Row("y = Pow(a, b)", power, pairs(BASES, EXPONENTS), targets=("ref", "vulkan")),
    Row("y = Pow(a, b)", power, pairs([1e-6, 1e4, 1e12], [-2, -1, 0, 0.5, 1, 1.5, 3])),
    Row("y = Pow(a, b)", lambda a, b: a**b, [[0, 0.5, 1, 4], 1.5]),
    Row("y = Pow(a, k)", partial(power, y=np.arange(-2.0, 4)), pairs(range(6), BASES)[1:], {"k": np.arange(-2, 4)}),
    *(Row("y = Pow(a, k)", partial(power, y=float(y)), [BASES], {"k": np.float32(y)}) for y in EXPONENTS),
    *(Row("y = Pow(k, a)", partial(power, float(x)), [EXPONENTS], {"k": np.float32(x)}) for x in (-2, 0, 1, 2)),
    *(Row(f"y = {node}(a, k)", function, [MATRIX], AXIS) for node, function in REDUCTIONS.items()),
    Row("y = ReduceL2(a, k)", length, [MATRIX], AXIS),
    Row("y = ReduceLogSumExp(a, k)", LOG_SUM_EXP, [MASKED], AXIS),
    Row("p = Exp(a) s = ReduceSum(p, k) y = Log(s)", LOG_SUM_EXP, [MASKED], AXIS),
    Row("y = Softmax(a)", jax.nn.softmax, [MASKED]),
    Row("y = LogSoftmax(a)", jax.nn.log_softmax, [MASKED]),
    Row(
        "n, m, i = LayerNormalization(a, b, c) y = Concat <axis = 1> (n, m, i)",
        layer_norm,
        [MATRIX, [0, 1, -1, 30], [0, 1, -1, 30]],
    ),
    *(Row(f"y = {name}Normalization(a, b)", rms_norm, [MATRIX, [0, 1, -1, 30]]) for name in ("RMS", "SimplifiedLayer")),
    Row(
        "y = com.microsoft.SkipLayerNormalization <epsilon = 1e-5> (a, b, c, d)",
        lambda a, b, c, d: layer_norm(a + b, c, d)[:, :4],
        [MATRIX, MATRIX, [0, 1, -1, 30], [0, 1, -1, 30]],
    ),
    Row(
        "y = com.microsoft.SkipSimplifiedLayerNormalization <epsilon = 1e-5> (a, b, c)",
        lambda a, b, c: rms_norm(a + b, c),
        [MATRIX, MATRIX, [0, 1, -1, 30]],
    ),
    Row("y = InstanceNormalization(a, b, c)", partial(group_norm, groups=2), [IMAGE, [1, -2], CHANNELS]),
    Row("y = GroupNormalization <num_groups = 1> (a, b, c)", partial(group_norm, groups=1), [IMAGE, [1, -2], CHANNELS]),
    *(Row(f"y = LpNormalization <p = {p}> (a)", partial(unit_rows, p=p), [MATRIX]) for p in (1, 2)),
    Row("y = LRN <size = 3, alpha = 3.0> (a)", lambda a: a * (1 + (a * a).sum(1, keepdims=True)) ** -0.75, [IMAGE]),
    Row("y = Swish(a)", jax.nn.silu, [HUGE], opset=24),
    Row("y = com.microsoft.BiasGelu(a, b)", lambda a, b: jax.nn.gelu(a + b, False), [MATRIX, [0, 1, -1, 30]]),
    *(
        Row(
            f"y = {node} (a, b, c, d)",
            partial(recurrence, step),
            [normal(3, 2, 3), normal(1, 2 * gates, 3), normal(1, 2 * gates, 2), normal(1, 4 * gates)],
        )
        for node, (gates, step) in RECURRENCES.items()
    ),
    Row(
        "y = Attention(a, b, c, k)",
        partial(attention, mask=SEEN),
        [normal(1, 2, 3, 2), normal(1, 2, 4, 2), normal(1, 2, 4, 3)],
        {"k": SEEN},
    ),
    Row("y = RotaryEmbedding(a, b, c)", rotated, [normal(1, 2, 3, 4), normal(1, 3, 2), normal(1, 3, 2)[:, ::-1]]),
    Row(
        "y = If <then_branch = t () => (p) { p = Log(a) }, else_branch = e () => (q) { q = Mul(a, a) }> (k)",
        jnp.square,
        [POINTS],
        {"k": False},
    ),
    Row(
        "y = com.microsoft.MatMulNBits <K = 16, N = 2, block_size = 16> (a, k, b)",
        lambda a, b: a @ (NIBBLES.T - 8.0) * b,
        [normal(3, 16), [0.5, -2]],
        {"k": np.uint8(NIBBLES[:, ::2] + 16 * NIBBLES[:, 1::2])},
    ),
    Row("y = BatchNormalization(a, b, c, d, e)", batch_norm, [IMAGE, [1, -1], CHANNELS, CHANNELS, [0, 1e4]]),
    Row("y = MatMul(a, b)", jnp.matmul, [IMAGE, MATRIX]),
    Row("y = MatMul(a, b)", jnp.matmul, [MATRIX, [0, 1, -1, 30]]),
    Row(
        "y = Gemm <alpha = 0.5, beta = -2.0, transA = 1, transB = 1> (a, b, c)",
        lambda a, b, c: 0.5 * a.T @ b.T - 2 * c,
        [MATRIX, normal(2, 5), CHANNELS],
    ),
    Row(
        "y = Conv <strides = [1, 2], pads = [1, 0, 0, 2], dilations = [2, 1], group = 2> (a, b, c)",
        lambda a, b, c: (
            lax.conv_general_dilated(a, b, (1, 2), ((1, 0), (0, 2)), None, (2, 1), None, 2) + c[:, None, None]
        ),
        [IMAGE, normal(2, 1, 2, 3), CHANNELS],
    ),
    Row("y = ConvTranspose <strides = [2, 1]> (a, b, c)", conv_transpose, [IMAGE, normal(2, 3, 2, 2), [0, 1, -1]]),
    Row("y = MaxPool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (a)", max_pool, [IMAGE]),
    Row(f"y = AveragePool <{POOL}> (a)", lambda a: window_sums(a) / window_sums(jnp.ones_like(a)), [IMAGE]),
    Row(f"y = AveragePool <{POOL}, count_include_pad = 1> (a)", lambda a: window_sums(a) / 6, [IMAGE]),
    Row("y = GlobalMaxPool(a)", partial(jnp.max, axis=(2, 3), keepdims=True), [IMAGE]),
    Row("y = GlobalAveragePool(a)", partial(jnp.mean, axis=(2, 3), keepdims=True), [IMAGE]),
    *(
        Row(
            f'y = Resize <mode = "{mode}"> (a, , , k)',
            partial(jax.image.resize, shape=(1, 2, 8, 3), method=mode, antialias=False),
            [IMAGE],
            {"k": ints(1, 2, 8, 3)},
        )
        for mode in ("nearest", "linear")
    ),
    Row("y = Upsample(a, k)", lambda a: a.repeat(2, 2), [IMAGE], {"k": np.float32([1, 1, 2, 1])}, opset=9),
    *(Row(f"y = {node}", function, [MATRIX], {"k": k}) for node, (function, k) in LAYOUTS.items()),
    Row("y = Squeeze(a)", jnp.squeeze, [IMAGE]),
    Row("y = Concat <axis = 1> (a, b, a)", lambda a, b: jnp.hstack([a, b, a]), [MATRIX, normal(5, 1)]),
    Row("p, q = Split <axis = 1, num_outputs = 2> (a) y = Sub(p, q)", lambda a: a[:, :2] - a[:, 2:], [MATRIX]),
    Row("y = Slice(a, i, j, , k)", lambda a: a[4:0:-2], [MATRIX], {"i": ints(4), "j": ints(0), "k": ints(-2)}),
    Row("y = Pad(a, k, b)", lambda a, b: lax.pad(a, b, ((2, -1, 0), (0, 1, 0))), [MATRIX, 1], {"k": ints(2, 0, -1, 1)}),
    *INDEXING_ROWS,
    # Integers have no derivative, but the scales that multiply them do.
    Row(
        "y = DequantizeLinear(k, a, z)", lambda a: (BYTES - 1.0) * a, [[0, 1, -1]], {"k": BYTES, "z": np.int8([1] * 3)}
    ),
    Row(
        "q = QuantizeLinear(a, b) y = DequantizeLinear(q, b)",
        lambda a, b: jnp.clip(jnp.round(a / b), 0, 255) * b,
        [POINTS, 0.5],
    ),
    *(Row("q, y, z = DynamicQuantizeLinear(a)", dynamic_scale, [x]) for x in (MATRIX, [0, 1, 1], [-1, -30])),
    Row(
        "y = com.microsoft.QGemm <transB = 1, alpha = 0.5> (k, a, z, k, b, z)",
        lambda a, b: 0.5 * ((BYTES - 1.0) * a) @ ((BYTES.T - 1.0) * b),
        [0.25, [1, 30]],
        {"k": BYTES, "z": np.int8(1)},
    ),
]


# ---- The comparison ----

QUICK_COMPILATION = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def weights(shape, seed):
    """A tangent or a cotangent. float16 holds its elements exactly, and none is 0, which would hide a slope."""
    generator = np.random.default_rng(seed)
    return np.asarray(generator.integers(8, 32, shape) / 16 * generator.choice([-1, 1], shape), np.float32)


def by_jax(row, inputs):
    """The result, the gradient of its weighted sum by each input, and its tangent along each input alone."""
    y, pullback = jax.vjp(row.function, *inputs.values())
    gradients = dict(zip(inputs, pullback(weights(y.shape, 0).astype(y.dtype)), strict=True))
    expected = {"value": y}
    for name, x in inputs.items():

        def of_one(moved, name=name):
            return row.function(*(inputs | {name: moved}).values())

        expected[f"grad by {name}"] = gradients[name]
        expected[f"jvp by {name}"] = jax.jvp(of_one, (x,), (weights(x.shape, 1).astype(x.dtype),))[1]
    return expected


def by_accy(row, shape, folder, target):
    parameters = ", ".join(f"float{list(x.shape) or ''} {name}" for name, x in row.inputs.items())
    nodes = f"{row.nodes} weighted = Mul(y, cotangent) loss = ReduceSum <keepdims = 0> (weighted)"
    constants = {name: np.asarray(each) for name, each in row.constants.items()} | {"cotangent": weights(shape, 0)}
    program = accy.load(saved(folder, f"({parameters}) => (float[] y, float loss) {{ {nodes} }}", row.opset, constants))
    found = {f"grad by {name}": each for name, each in program.grad(of="loss").run(row.inputs, target).items()}
    for name, x in row.inputs.items():
        outputs = program.jvp(name).run(row.inputs | {f"d_{name}": weights(x.shape, 1)}, target)
        found |= {"value": outputs["y"], f"jvp by {name}": outputs["d_y"]}
    return found


def differences(folder):
    listed = {row.operator for row in ROWS} | {name for names in NO_GRADIENT.values() for name in names.split()}
    for name in sorted(listed ^ {operator for _, operator in HANDLERS}):
        yield f"{name} is not in the importer" if name in listed else f"{name} has no row, and is not in NO_GRADIENT"
    # One compilation for all rows takes a fraction of the time of one for each primitive.
    everything = jax.jit(lambda inputs: [*map(by_jax, ROWS, inputs)], compiler_options=QUICK_COMPILATION)
    answers = everything([{name: x.astype(np.float64) for name, x in row.inputs.items()} for row in ROWS])
    for row, expected in zip(ROWS, answers, strict=True):
        for target in row.targets:
            found = by_accy(row, expected["value"].shape, folder, target)
            for what, theirs in expected.items():
                ours, theirs = found[what], np.asarray(theirs)
                assert ours.shape == theirs.shape, f"{row.nodes}: {what} has the shape {ours.shape}, not {theirs.shape}"
                with np.errstate(over="ignore"):
                    wrong = ~np.isclose(ours, theirs.astype(np.float32), rtol=3e-5, atol=3e-6, equal_nan=True)
                if wrong.any():
                    at = f"at {np.argwhere(wrong).tolist()} with {row.constants}"
                    yield f"{row.nodes}, on {target}: {what} is {ours[wrong]}, not {theirs[wrong]}, {at}"


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit("\n".join(differences(Path(folder))) or 0)
