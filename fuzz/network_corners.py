"""The corners among quantised networks: layers and chains of the shapes for which `tpu` has a mechanism of its own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from accy.fuzz.cases import Forest
from accy.fuzz.choices import Choices
from accy.fuzz.convolution_strategies import Window
from accy.fuzz.integer_strategies import IntegerStrategies
from accy.fuzz.network_strategies import TO_NHWC, Activation, Layers
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Node, Type

BUDGET = 6000


def _start(choose: Choices, channels: int, height: int, width: int) -> tuple[Layers, Activation]:
    """An image of about that size, whose zero point is not 0, so that padding and gaps must hold it."""
    byte, strategies = choose.one_of((Type.I8, Type.U8)), IntegerStrategies(choose, BUDGET, [])
    layers = Layers(strategies, byte, is_nhwc=choose.chance(0.4), input_share=0.3)
    x = layers.input(1, channels, height + choose.below(3), width + choose.below(3))
    return layers, x._replace(zero=byte.limits[0] + choose.one_of((121, 140)))


@dataclass(frozen=True)
class Layer:
    """One convolution."""

    image: tuple[int, int, int]
    # The filters of one group, and their height and width.
    filters: tuple[int, int, int]
    settings: Mapping[str, int]
    groups: int = 1

    def __call__(self, choose: Choices) -> Forest:
        layers, x = _start(choose, *self.image)
        y = layers.convolved(x, Window(dict(self.settings), self.filters[1:], ()), self.groups, self.filters[0])
        return Forest([layers.exported(y)])


def tall_bottleneck(choose: Choices) -> Forest:
    """Expand, depthwise and project, with expanded images that the small cores can hold only in stripes."""
    layers, x = _start(choose, 4, choose.one_of((20, 30, 44)), choose.one_of((8, 12)))
    x = layers.pointwise(x, choose.one_of((16, 32, 40)))
    x = layers.convolved(x, layers.same_window(x, choose.one_of((1, 2))), x.channels, 1)
    return Forest([layers.exported(layers.pool(x) if choose.chance(0.3) else layers.pointwise(x, 8))])


def wide_layer_and_pool(choose: Choices) -> Forest:
    """A convolution whose rows take several tiles, and a pool of its explicitly padded or unpadded result."""
    layers, x = _start(choose, choose.one_of((3, 8)), choose.one_of((8, 14)), choose.one_of((40, 70)))
    x = layers.convolved(x, Window({"pad": 1}, (3, 3), ()), filters=choose.one_of((8, 16)))
    x = layers.padded(x, [[0, 1], [1, 0]], layers.byte.limits[0]) if choose.chance(0.5) else x
    return Forest(
        [layers.exported(x._replace(node=layers.apply("maxpool2d", x.node, choose.one_of((2, 3)), stride=2)))]
    )


def widest_pool(choose: Choices) -> Forest:
    """A pool that is taken one axis at a time, as maxima of maxima."""
    layers, x = _start(choose, choose.one_of((8, 16)), 12, 12)
    size = choose.one_of((9, 13))
    return Forest([layers.exported(x._replace(node=layers.apply("maxpool2d", x.node, size, stride=1, pad=size // 2)))])


def moved_layers(choose: Choices) -> Forest:
    """Layers whose results are concatenated, activated, shuffled and upsampled."""
    layers, x = _start(choose, 8, 3, 4)
    halves = (layers.pointwise(x, 16).node for _ in range(2))
    y = x._replace(node=layers.apply("maximum", layers.apply("concat", *halves, axis=1), literal(x.zero - 50)))
    ends = layers.depthwise(layers.shuffled(y)), layers.upsampled(layers.pointwise(x, 16))
    return Forest([*map(layers.exported, ends)])


def flattened_layers(choose: Choices) -> Forest:
    """Layers whose results are read as matrices, with a number of channels that fills no vector."""
    layers, x = _start(choose, 8, 2, 4)
    y = layers.on_tokens(layers.pointwise(x, choose.one_of((6, 12, 20))))
    return Forest([layers.exported(y), layers.classifier(layers.pointwise(x, choose.one_of((6, 20))), flattens=True)])


def layouts_in_constants(choose: Choices) -> Forest:
    """A shuffle, a flatten and a transpose that cost nothing once the constants after them are rearranged."""
    layers, x = _start(choose, 8, 2, 3)
    layers = replace(layers, byte=Type.I8, is_nhwc=False, input_share=0)
    shuffled = layers.pointwise(layers.shuffled(layers.pointwise(x, choose.one_of((8, 12, 24)))), 8)
    scores = layers.classifier(layers.pointwise(x, 8), flattens=True)
    pixels = layers.apply("transpose", layers.pointwise(x, 6).node, TO_NHWC)
    offsets = Node("const", Type.I8, np.arange(pixels.array.size).reshape(pixels.shape), (0, pixels.array.size - 1))
    return Forest([shuffled.node, scores, layers.apply("+", pixels, offsets)])


def explicit_pads(choose: Choices) -> Forest:
    """Lopsided pads before a convolution and a pool, with the values that can be folded into them and others."""
    layers, x = _start(choose, 4, 5, 5)
    least, outputs = layers.byte.limits[0], []
    for conv_fill, pool_fill in ((x.zero, least), (x.zero + 1, x.zero)):
        pads = [choose.shuffled([0, 1]), choose.shuffled([choose.below(2), 2])]
        y = layers.convolved(layers.padded(x, pads, conv_fill), Window({}, (3, 3), ()), filters=4)
        outputs += [y.node, layers.apply("maxpool2d", layers.padded(y, pads, pool_fill).node, 3, stride=2)]
    return Forest(outputs[choose.below(2) :])


def rearranged_output(choose: Choices) -> Forest:
    """A layer's result after a reshape that no strides describe, and transposes that are not their own inverses."""
    layers, x = _start(choose, 4, 2, 6)
    y = layers.pointwise(x, 6).node
    rows = layers.apply("reshape", y, [2, -1, y.shape[-1]])
    turned = layers.apply("transpose", layers.apply("transpose", x.node, [0, 2, 3, 1]), [2, 1, 0, 3])
    return Forest([layers.apply("transpose", rows, choose.one_of(([1, 2, 0], [2, 0, 1]))), layers.apply("abs", turned)])


def dense_block(choose: Choices) -> Forest:
    """Layers that read one part of a concatenation and write another."""
    layers, x = _start(choose, 8, 6, 6)
    return Forest([layers.exported(layers.densely_connected(layers.pointwise(x, choose.one_of((16, 32)))))])


def preprocessed_images(choose: Choices) -> Forest:
    """First layers on an image whose channels are scaled, and on one that is joined with a layer's result."""
    layers, x = _start(choose, 3, 10, 10)
    scales = Node("const", Type.I8, np.array([2, 3, 5]).reshape(3, 1, 1), (2, 5))
    scaled = x._replace(node=layers.apply("requant", layers.apply("*", x.node, scales), 0.2, layers.byte))
    other = layers.input(1, 4, *x.node.shape[2:])
    joined = x._replace(
        node=layers.apply("concat", *choose.shuffled([other.node, layers.pointwise(scaled, 8).node]), axis=1)
    )
    return Forest([layers.exported(layers.convolved(joined, layers.same_window(joined), filters=8))])


NETWORK_CORNERS: list[Callable[[Choices], Forest]] = [
    tall_bottleneck,
    wide_layer_and_pool,
    widest_pool,
    moved_layers,
    flattened_layers,
    layouts_in_constants,
    explicit_pads,
    rearranged_output,
    dense_block,
    preprocessed_images,
    # First layers, whose taps are folded along a row or a column, gathered, or moved from space to depth.
    Layer((3, 10, 10), (16, 3, 3), {"pad": 1}),
    Layer((1, 24, 5), (32, 10, 2), {"pad": 1}),
    Layer((3, 14, 14), (64, 5, 5), {"pad": 2, "stride": 2}),
    Layer((3, 32, 32), (16, 4, 4), {"stride": 4}),
    # Few filters, narrow groups, and a tall depthwise layer.
    Layer((4, 10, 32), (2, 3, 3), {"pad": 1, "stride": 2}),
    Layer((32, 6, 32), (2, 3, 3), {"pad": 1}),
    Layer((16, 10, 10), (2, 5, 5), {"pad": 2}, groups=8),
    Layer((16, 24, 2), (1, 3, 2), {"pad": 1}, groups=16),
    # Transposed convolutions, the second with phases that no tap reaches.
    Layer((16, 7, 7), (16, 3, 3), {"pad": 1, "input_dilation": 2}),
    Layer((32, 7, 7), (16, 1, 1), {"input_dilation": 2}),
]
