"""Float networks for the quantiser. Their values are finite and well-conditioned, so that its error can be bounded."""

import math

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.cases import Forest
from accy.fuzz.choices import Choices
from accy.fuzz.oracle import apply, literal
from accy.fuzz.trees import Array, Node, Shape, Type

# Half of these are whole blocks of the rotation.
WIDTHS = (16, 8, 32, 9, 48, 20)
F32_LOWEST = float(np.finfo(np.float32).min)


def _leaf(role: str, array: Array) -> Node:
    return oracle.floating(role, Type.F32, array.astype(np.float32))


def _rows(choose: Choices, shape: Shape, decades: float) -> Array:
    """Normal values, in rows whose magnitudes are up to so many powers of ten from 1."""
    rng = choose.rng()
    return np.asarray(rng.normal(size=shape) * 10 ** rng.uniform(-decades, decades, (*shape[:-1], 1)))


def _weights(choose: Choices, filters: int, *taps: int) -> Array:
    return _rows(choose, (filters, depth := math.prod(taps)), 0.3).reshape(filters, *taps) / math.sqrt(depth)


def _affine(choose: Choices, x: Node, channels: Shape) -> Node:
    """Up to three steps of a bias or a batch norm."""
    for _ in range(choose.below(4)):
        name, rng = choose.one_of("+*-/"), choose.rng()
        numbers = rng.normal(0, 0.3, channels) if name in "+-" else rng.uniform(0.6, 1.6, channels)
        other = _leaf("const", numbers) if choose.chance(0.7) else literal(float(np.float32(numbers.flat[0])))
        x = apply(name, other, x) if name != "/" and choose.chance(0.3) else apply(name, x, other)
    return x


def _dense(choose: Choices, x: Node, width: int) -> Node:
    weights, role = _weights(choose, width, x.shape[-1]), choose.one_of(("const", "const", "const", "input"))
    right = apply("transpose", _leaf(role, weights), (1, 0)) if choose.chance(0.5) else _leaf(role, weights.T)
    return _affine(choose, apply("@", x, right), (width,))


def quantised_dense_layers(choose: Choices) -> Forest:
    """A transformer's feed-forward block, on rows of very different magnitudes."""
    shape = (*choose.one_of(((5,), (1,), (17,), (2, 3))), choose.one_of(WIDTHS))
    x = _leaf("input", _rows(choose, shape, 1.5))
    outputs = [first := _dense(choose, x, hidden := choose.one_of(WIDTHS))]
    outputs.append(_dense(choose, _leaf("input", _rows(choose, (3, choose.one_of((16, 32))), 1.5)), 8))
    if choose.chance(0.6):
        gate = _dense(choose, x, hidden) if choose.chance(0.4) else first
        inner = apply(choose.one_of(("gelu", "tanh", "layer_norm")), gate)
        outputs.append(apply("+", _dense(choose, inner, shape[-1]), x))
    if choose.chance(0.3):
        outputs.append(apply("@", _leaf("const", _weights(choose, 9, shape[-1])), apply("transpose", x, _swap(shape))))
    return Forest(outputs, transform="quantize", seed=choose.below(1 << 16))


def _swap(shape: Shape) -> Shape:
    return (*range(len(shape) - 2), len(shape) - 1, len(shape) - 2)


def quantised_attention(choose: Choices) -> Forest:
    """Attention with grouped heads. The keys that its mask hides have values that would ruin a shared scale."""
    groups, heads = choose.one_of(((1, 1), (1, 2), (2, 2), (2, 4)))
    queries, keys, width = choose.one_of((3, 1, 8)), choose.one_of((5, 16, 19)), choose.one_of(WIDTHS[:4])
    is_seen = (np.arange(keys) == 0) | (choose.rng().random(keys) < choose.one_of((0.6, 1)))
    q = _leaf("input", _rows(choose, (heads, queries, width), 0.3))
    k, v = (
        _leaf("input", _rows(choose, (groups, keys, width), decades) * np.where(is_seen, 1, 1e3)[:, None])
        for decades in (0.3, 1)
    )
    mask = _leaf("input", np.where(is_seen, 0, choose.one_of((-np.inf, F32_LOWEST))))
    masks = [] if is_seen.all() else [apply("==", mask, literal(0.0)) if choose.chance(0.4) else mask]
    y, causal = (apply("attention", q, k, v, *masks, causal=each) for each in (False, True))
    return Forest([y, causal, _dense(choose, y, 8)], transform="quantize", seed=choose.below(1 << 16))


def _convolution(choose: Choices, x: Node, filters: int, stride: int = 1) -> Node:
    channels, taps = x.shape[1], choose.one_of((3, 1, 3, 3))
    groups = channels if filters == channels and choose.chance(0.3) else 1
    weights = _leaf("const", _weights(choose, filters, channels // groups, taps, taps))
    return _affine(choose, apply("conv2d", x, weights, stride=stride, pad=taps // 2, groups=groups), (filters, 1, 1))


def _activation(choose: Choices, x: Node) -> Node:
    # The quantiser refuses a layer whose input is all zeros.
    name = choose.one_of(("relu", "relu", "tanh", "swish")) if (x.array > 0).mean() > 0.2 else "tanh"
    return apply("*", x, apply("sigmoid", x)) if name == "swish" else apply(name, x)


def quantised_convolutions(choose: Choices) -> Forest:
    """A normalised image, a first layer, perhaps a pool and a residual block, and a last layer."""
    channels, size, width = choose.one_of((3, 1, 4)), choose.one_of((8, 9, 12)), choose.one_of((4, 8, 16))
    pixels = _leaf("input", choose.rng().random((1, channels, size, size)))
    mean, deviation = (_leaf("const", choose.rng().uniform(low, low + 0.1, (channels, 1, 1))) for low in (0.4, 0.2))
    normalised = _convolution(choose, apply("/", apply("-", pixels, mean), deviation), width)
    other = _convolution(choose, _affine(choose, pixels, (channels, 1, 1)), width, choose.one_of((1, 2)))
    x = _activation(choose, choose.one_of((normalised, other)))
    if choose.chance(0.3):
        x = apply("maxpool2d", x, 2)
    if choose.chance(0.5):
        x = _activation(choose, apply("+", _convolution(choose, x, width), x))
    return Forest(
        [_convolution(choose, x, 8), choose.one_of((normalised, normalised, other))],
        transform="quantize",
        seed=choose.below(1 << 16),
    )


QUANTISER_CORNERS = [quantised_dense_layers, quantised_attention, quantised_convolutions]
