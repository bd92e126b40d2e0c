"""The f32 programs that the GPUs' benchmarks share."""

from collections.abc import Callable
from typing import TypeVar

import accy

# A tensor of accy or of JAX.
T = TypeVar("T")

# In channels, out channels, length, kernel, pad and dilation.
VOCODER = (
    (64, 128, 512, 7, 3, 1),
    (128, 128, 512, 3, 1, 1),
    (128, 128, 512, 3, 3, 3),
    (128, 128, 512, 3, 9, 9),
    (96, 96, 501, 7, 3, 1),
)
BATCH, FEATURES, HIDDEN, CLASSES = 64, 256, 128, 10
WEIGHTS, BATCH_AXES = (0, 1, 2, 3), (None, None, None, None, 0, 0)


def matmul(size: int) -> accy.Program:
    return accy.program(accy.f32(size, size), accy.f32(size, size))(lambda a, b: a @ b)


def convolution(channels: int, filters: int, length: int, taps: int, pad: int, dilation: int) -> accy.Program:
    types = accy.f32(1, channels, length), accy.f32(filters, channels, taps)
    return accy.program(*types)(lambda x, w: accy.conv1d(x, w, pad=pad, dilation=dilation))


def softmax(size: int) -> accy.Program:
    return accy.program(accy.f32(size, size))(lambda x: accy.softmax(x))


def loss(relu: Callable[[T], T]) -> Callable[..., object]:
    return lambda w1, b1, w2, b2, x, y: ((relu(x @ w1 + b1) @ w2 + b2 - y) ** 2).sum()


def per_example_gradients() -> accy.Program:
    shapes = (FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, CLASSES), (CLASSES,), (FEATURES,), (CLASSES,)
    return accy.program(*map(accy.f32, shapes))(loss(accy.relu)).grad(WEIGHTS).vmap(BATCH, BATCH_AXES)
