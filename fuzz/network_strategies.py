"""The strategy for a small convolutional network: a chain of layers as mobile networks and their converters have them.

An integer network is quantised: each activation is a byte with a zero point. A float one has the same layers.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.choices import Choices
from accy.fuzz.convolution_strategies import Window, window
from accy.fuzz.float_strategies import FloatStrategies
from accy.fuzz.integer_strategies import MACS_PER_ELEMENT, IntegerStrategies
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Array, Node, Pads, Shape, Type, pad_pairs

TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
# The sizes of arrays are 4, 8, 16 and 32, so these fill one, leave most of it empty, or spill into a ragged tile.
FIRST_CHANNELS = (1, 1, 2, 3, 3, 4, 8, 8, 12, 16, 17, 32)
FILTERS = (1, 2, 3, 4, 4, 6, 8, 8, 8, 12, 16, 16, 20, 24, 32, 33, 48, 64)
WIDTHS = (1, 2, 3, 4, 5, 6, 7, 8, 8, 9, 10, 12, 14, 16, 17, 20, 24, 32, 33)


class Activation(NamedTuple):
    # An NCHW image, or after the global mean a matrix.
    node: Node
    zero: int = 0

    @property
    def channels(self) -> int:
        return self.node.shape[1]


def network(strategies: IntegerStrategies) -> list[Node]:
    """The outputs of a network whose activations have at most about `strategies.budget` elements."""
    choose = strategies.choose
    layers = Layers(strategies, choose.one_of((Type.I8, Type.U8)), is_nhwc=choose.chance(0.4))
    x, length = layers.image(), choose.one_of((1, 1, 2, 2, 3, 3, 4, 5) if layers.is_quantised else (1, 1, 2))
    for _ in range(length):
        if len(layers.activations) < length:
            x = layers.any_block(x)
    # An activation that is an output too must reach memory, even from the middle of a chain.
    shown = [choose.one_of(layers.activations)] if layers.activations and choose.chance(0.15) else []
    scores = [layers.classifier(x, flattens=choose.chance(0.35))] if choose.chance(0.2) else []
    # A few scores say little about the image that they come from.
    shown += [x] if not scores or choose.chance(0.3) else []
    return [*map(layers.exported, dict.fromkeys(shown)), *scores]


@dataclass
class Layers:
    strategies: IntegerStrategies
    byte: Type
    # Whether the inputs and outputs are NHWC, as a model from TensorFlow has them.
    is_nhwc: bool
    # How often weights are an input, and not a constant.
    input_share: float = 0.2
    # The result of each convolution and pool so far.
    activations: list[Activation] = field(default_factory=list)

    @property
    def choose(self) -> Choices:
        return self.strategies.choose

    @property
    def apply(self) -> Callable[..., Node]:
        return self.strategies.apply

    @property
    def is_quantised(self) -> bool:
        return not isinstance(self.strategies, FloatStrategies)

    def any_block(self, x: Activation) -> Activation:
        blocks: dict[Callable[[Activation], Activation], int] = {
            self.pointwise: 2,
            self.dense_window: 12 if x.channels <= 4 else 4,
            self.depthwise: 5,
            self.inverted_residual: 6,
            self.grouped: 3,
            self.pool: 3,
            self.branches: 3,
            self.split: 2,
            self.densely_connected: 1,
            self.on_tokens: 2,
            self.upsampled: 2,
            self.transposed: 2 if self.is_quantised else 1,
        }
        return self.choose.one_of([block for block, weight in blocks.items() for _ in range(weight)])(x)

    # ---- The ends ----

    def image(self) -> Activation:
        choose = self.choose
        batch, channels = choose.one_of((1, 1, 1, 1, 2, 3)), choose.one_of(FIRST_CHANNELS)
        # Leave room for the next layer to have more channels.
        pixels = max(4, self.strategies.budget // (batch * max(8, channels * choose.one_of((1, 2, 4)))))
        width = self._at_most(WIDTHS, 2 * math.isqrt(pixels))
        height = max(1, min(pixels // width, 48) - choose.below(3))
        return self.input(batch, channels, height, width)

    def input(self, batch: int, channels: int, height: int, width: int) -> Activation:
        if self.is_nhwc:
            x = self.apply("transpose", self._tensor("input", (batch, height, width, channels), self.byte), TO_NCHW)
        else:
            x = self._tensor("input", (batch, channels, height, width), self.byte)
        return Activation(x, self._zero_point())

    def exported(self, x: Activation) -> Node:
        return self.apply("transpose", x.node, TO_NHWC) if self.is_nhwc else x.node

    def classifier(self, x: Activation, *, flattens: bool) -> Node:
        """A dense layer, after a global mean or on the flattened image."""
        if not flattens:
            sums = self.apply("sum", self._centred(x), axis=(2, 3))
            x = self._finished(sums, per_channel=False)
        else:
            x = x._replace(node=self.apply("reshape", self.exported(x), [x.node.shape[0], -1]))
        return self._dense(x, 4 * self.strategies.budget // x.channels).node

    # ---- Layers ----

    def pointwise(self, x: Activation, filters: int | None = None) -> Activation:
        return self.convolved(x, Window({}, (1, 1), x.node.shape[2:]), filters=filters)

    def dense_window(self, x: Activation) -> Activation:
        return self.convolved(x, self._window(x))

    def depthwise(self, x: Activation, *, same: bool = False) -> Activation:
        shape = self.same_window(x) if same else self._window(x)
        multipliers = (1, 1, 1, 1, 2, 3, 4, 8)
        most = 1 if same else self.strategies.budget // (x.node.shape[0] * x.channels * math.prod(shape.outputs))
        return self.convolved(x, shape, x.channels, self._at_most(multipliers, most))

    def grouped(self, x: Activation) -> Activation:
        x = x if self._divisors(x) else self.pointwise(x, self.choose.one_of((4, 6, 8)))
        x = self.convolved(x, self._window(x), self.choose.one_of(self._divisors(x)))
        return self.pointwise(self.shuffled(x)) if self.choose.chance(0.6) else x

    def inverted_residual(self, x: Activation) -> Activation:
        """Expand, depthwise and project, mostly with the block's input added."""
        is_residual = self.choose.chance(0.6)
        most = max(1, self.strategies.budget // x.node.array.size)
        y = self.pointwise(x, x.channels * min(most, self.choose.one_of((6, 4, 3, 2))))
        y = self.pointwise(self.depthwise(y, same=is_residual), x.channels if is_residual else None)
        return self._added(x, y) if is_residual else y

    def transposed(self, x: Activation) -> Activation:
        """A transposed convolution, which is one with a dilated input."""
        choose, x = self.choose, self._shrunk(x)
        factors = [choose.one_of((2, 2, 2, 3))] * 2 if choose.chance(0.75) else choose.shuffled([1, 2])
        spread = [(size - 1) * factor + 1 for size, factor in zip(x.node.shape[2:], factors, strict=True)]
        if choose.chance(0.3):
            shape = window(choose, spread)
        else:
            size = choose.one_of((2, 3, 3, 4, 5))
            low, high = (size - 1 - choose.below((size + 1) // 2) for _ in range(2))
            high += choose.below(2)
            outputs = tuple(each + low + high - size + 1 for each in spread)
            shape = Window({"pad": [[low, high]] * 2}, (size, size), outputs)
        shape.settings["input_dilation"] = factors
        return self.convolved(x, shape, choose.one_of([1, 1, 1, *self._divisors(x)[-2:]]))

    def pool(self, x: Activation, *, same: bool = False) -> Activation:
        choose = self.choose
        sizes = [choose.one_of((2, 2, 3, 3, 5, 7, 9, 13))] * 2
        sizes[0] = choose.one_of((1, 2, 4, 9)) if choose.chance(0.2) else sizes[0]
        stride = 1 if same else choose.one_of((1, 2, 2, 3))
        is_padded = same or choose.chance(0.6) or np.less(x.node.shape[2:], sizes).any()
        pads = [[(size - 1) // 2, size // 2] if is_padded else [0, 0] for size in sizes]
        if np.any(pads) and choose.chance(0.3):
            # Only the least value can stand for a pool's own padding.
            least = self.byte.limits[0] if self.is_quantised else 0
            padded = self.padded(x, pads, choose.one_of((least, least, least + 1, x.zero)))
            y = self.apply("maxpool2d", padded.node, sizes, stride=stride)
        else:
            y = self.apply("maxpool2d", x.node, sizes, stride=stride, pad=pads)
        self.activations.append(Activation(y, x.zero))
        return self.activations[-1]

    def branches(self, x: Activation) -> Activation:
        """Several layers on one activation, concatenated or added."""
        choose = self.choose
        options: list[Callable[[], Activation]] = [
            lambda: self.pointwise(x),
            lambda: self.convolved(x, self.same_window(x)),
            lambda: self.depthwise(x, same=True),
            lambda: self.pool(x, same=True),
            lambda: x,
        ]
        parts = [branch() for branch in choose.shuffled(options)[: choose.one_of((2, 2, 3))]]
        if parts[0].channels == parts[1].channels and choose.chance(0.3):
            return self._added(*parts[:2])
        axis = choose.one_of((1, 1, 1, 2, 3)) if len({part.channels for part in parts}) == 1 else 1
        joined = self.apply("concat", *(part.node for part in parts), axis=axis)
        return Activation(self.apply("maximum", joined, literal(x.zero)) if choose.chance(0.3) else joined, x.zero)

    def densely_connected(self, x: Activation) -> Activation:
        """Layers that each append their channels to all those before, as in DenseNet."""
        x, growth = x if self.activations else self.pointwise(x, 8), self.choose.one_of((4, 8, 16))
        parts, is_nested = [x.node], self.choose.chance(0.4)
        for _ in range(2):
            parts = [*([x.node] if is_nested else parts), self.pointwise(x, growth).node]
            x = x._replace(node=self.apply("concat", *parts, axis=1))
        return x

    def on_tokens(self, x: Activation) -> Activation:
        """A dense layer on the pixels as the rows of a matrix, next to a depthwise one, as in MobileViT."""
        x = self.depthwise(x, same=True) if (is_after := self.choose.chance(0.5)) else x
        batch, channels, *sizes = x.node.shape
        rows = x._replace(node=self.apply("reshape", self.apply("transpose", x.node, TO_NHWC), [-1, channels]))
        y = self._dense(rows, self.strategies.budget // rows.node.shape[0])
        y = y._replace(node=self.apply("transpose", self.apply("reshape", y.node, [batch, *sizes, -1]), TO_NCHW))
        self.activations.append(y)
        return y if is_after else self.depthwise(y, same=True)

    def split(self, x: Activation) -> Activation:
        """A layer on some of the channels, which then join the others again, as in ShuffleNet."""
        choose, x = self.choose, x if x.channels > 1 and self.activations else self.pointwise(x, 8)
        cut = x.channels // 2 if choose.chance(0.7) else 1 + choose.below(x.channels - 1)
        kept, taken = choose.shuffled(
            [x._replace(node=self.apply("[]", x.node, (slice(None), part))) for part in (slice(cut), slice(cut, None))]
        )
        y = self.depthwise(taken, same=True) if choose.chance(0.4) else self.pointwise(taken, taken.channels)
        if choose.chance(0.2):
            return y
        joined = Activation(self.apply("concat", *choose.shuffled([kept.node, y.node]), axis=1), x.zero)
        return self.shuffled(joined) if choose.chance(0.6) else joined

    def upsampled(self, x: Activation) -> Activation:
        """Nearest upsampling, mostly with a layer after it, and at times with the skip connection of a U-Net."""
        choose, y = self.choose, self._shrunk(x)
        spelling, factor = choose.one_of(("gather", "broadcast", "concat")), choose.one_of((2, 2, 2, 3))
        batch, channels, height, width = y.node.shape
        if spelling == "gather":
            node = y.node
            for axis, size in ((2, height), (3, width)):
                indices = Node("const", Type.I32, np.arange(size * factor) // factor, (0, size - 1))
                node = self.apply("gather", node, indices, axis=axis)
        else:
            node = self.apply("reshape", y.node, [batch, channels, height, 1, width, 1])
            if spelling == "broadcast" and self.is_quantised:
                least = self.byte.limits[0]
                copies = Node("const", self.byte, np.full((factor, 1, factor), least), (least, least))
                node = self.apply("maximum", node, copies)
            else:
                node = self.apply("concat", *[self.apply("concat", *[node] * factor, axis=5)] * factor, axis=3)
            node = self.apply("reshape", node, [batch, channels, height * factor, width * factor])
        y = y._replace(node=node)
        if node.shape == x.node.shape:
            y = y._replace(node=self.apply("concat", node, x.node, axis=1)) if choose.chance(0.6) else self._added(x, y)
        return choose.one_of((self.pointwise, self.dense_window, self.depthwise))(y) if choose.chance(0.8) else y

    # ---- Parts of layers ----

    def convolved(self, x: Activation, shape: Window, groups: int = 1, filters: int | None = None) -> Activation:
        """A convolution with its bias, activation and requantisation. `filters` counts those of one group."""
        choose, budget, settings = self.choose, self.strategies.budget, dict(shape.settings)
        depth, pixels = x.channels // groups * math.prod(shape.kernel), x.node.shape[0] * math.prod(shape.outputs)
        most = min(budget // pixels, MACS_PER_ELEMENT * budget // (pixels * depth), 2 * budget // depth) // groups
        filters = filters or self._at_most(FILTERS[:4] if choose.chance(0.15) else FILTERS, most)
        if "pad" in settings and choose.chance(0.3) and "input_dilation" not in settings:
            # Only the zero point can stand for a convolution's own padding. Some of that may remain.
            pads = pad_pairs(cast(Pads, settings.pop("pad")), 2)
            if choose.chance(0.25):
                settings["pad"], pads = (pads // 2).tolist(), pads - pads // 2
            x = self.padded(x, pads.tolist(), choose.one_of((x.zero, x.zero, x.zero, 0, x.zero ^ 1)))
        w = self._weights((groups * filters, x.channels // groups, *shape.kernel))
        y = self._biased(self.apply("conv2d", self._centred(x), w, **settings, groups=groups))
        if self.is_nhwc and choose.chance(0.3):
            y = y._replace(node=self.apply("transpose", self.exported(y), TO_NCHW))
        self.activations.append(y)
        return y

    def _dense(self, x: Activation, most_columns: int) -> Activation:
        columns = self._at_most(FILTERS[3:], max(4, most_columns))
        return self._biased(self.apply("@", self._centred(x), self._weights((x.channels, columns))))

    def _window(self, x: Activation) -> Window:
        if self.choose.chance(0.4):
            return window(self.choose, list(x.node.shape[2:]))
        return self.same_window(x, self.choose.one_of((1, 1, 2)))

    def same_window(self, x: Activation, stride: int = 1) -> Window:
        """A window with TensorFlow's SAME padding."""
        size, dilation = self.choose.one_of((3, 3, 3, 3, 2, 5, 5, 7)), self.choose.one_of((1, 1, 1, 1, 2))
        outputs = tuple(-(-each // stride) for each in x.node.shape[2:])
        totals = [(size - 1) * dilation - (each - 1) % stride for each in x.node.shape[2:]]
        pads = [[each // 2, each - each // 2] for each in totals]
        return Window({"stride": stride, "dilation": dilation, "pad": pads}, (size, size), outputs)

    def padded(self, x: Activation, pads: list[list[int]], fill: int) -> Activation:
        if self.is_nhwc:
            padded = self.apply("pad", self.exported(x), [[0, 0], *pads, [0, 0]], literal(fill))
            return x._replace(node=self.apply("transpose", padded, TO_NCHW))
        return x._replace(node=self.apply("pad", x.node, [[0, 0], [0, 0], *pads], literal(fill)))

    def shuffled(self, x: Activation) -> Activation:
        batch, _, *sizes = x.node.shape
        grouped = self.apply("reshape", x.node, [batch, self.choose.one_of(self._divisors(x) or [1]), -1, *sizes])
        swapped = self.apply("transpose", grouped, [0, 2, 1, 3, 4])
        return x._replace(node=self.apply("reshape", swapped, list(x.node.shape)))

    def _shrunk(self, x: Activation) -> Activation:
        """`x`, after a strided layer if it could not grow to four times its size."""
        if 4 * x.node.array.size <= self.strategies.budget:
            return x
        return self.convolved(x, self.same_window(x, 2), x.channels, 1)

    def _added(self, a: Activation, b: Activation) -> Activation:
        a, b = self.choose.shuffled([a, b])
        if not self.is_quantised:
            return Activation(self.apply("+", a.node, b.node))
        (left, right), zero = self.choose.rng().uniform(0.02, 0.05, 2).tolist(), sum(self.byte.limits) // 2
        return Activation(self.apply("requant_add", a.node, left, a.zero, b.node, right, b.zero, 0.06, zero), zero)

    def _centred(self, x: Activation) -> Node:
        return self.apply("-", x.node, literal(x.zero)) if x.zero else x.node

    def _biased(self, sums: Node) -> Activation:
        shape = (sums.shape[1], *[1] * (len(sums.shape) - 2))
        if self.choose.chance(0.7):
            if self.is_quantised:
                # The bias centres each channel, or the next layer would see little but the channels' means.
                means = np.moveaxis(sums.array, 1, 0).reshape(shape[0], -1).mean(1).reshape(shape)
                values = self.choose.rng().integers(-999, 999, shape) - means.astype(np.int64)
                bias = Node("const", Type.I32, values, (int(values.min()), int(values.max())))
            else:
                bias = self.strategies.leaf(shape, constant=True)
            sums = self.apply("+", sums, bias)
        return self._finished(sums, per_channel=self.choose.chance(0.6))

    def _finished(self, sums: Node, *, per_channel: bool) -> Activation:
        """`sums` after an activation and a requantisation, whose scale spreads them over most of a byte's range."""
        choose = self.choose
        sums = self.apply("relu", sums) if choose.chance(0.25) else sums
        if not self.is_quantised:
            return Activation(sums)
        shape = (sums.shape[1], *[1] * (len(sums.shape) - 2)) if per_channel else ()
        scale = choose.rng().uniform(30, 70, shape) / max(1, math.sqrt(np.mean(np.square(sums.array, dtype=float))))
        factor = oracle.floating("const", Type.F32, np.asarray(scale, np.float32))
        y = self.apply("requant", sums, factor, self.byte, zero=(zero := self._zero_point()))
        if choose.chance(0.15):
            # ReLU6, as a converter leaves it when the scale does not absorb it.
            y = self.apply("clip", y, literal(min(zero, self.byte.limits[1] - 100)), literal(self.byte.limits[1] - 20))
        return Activation(y, zero)

    def _zero_point(self) -> int:
        return self.byte.limits[0] + self.choose.one_of((128, 128, 0, 0, 121, 140)) if self.is_quantised else 0

    def _weights(self, shape: Shape) -> Node:
        role = "input" if self.choose.chance(self.input_share) else "const"
        if self.is_quantised and self.byte is Type.U8 and self.choose.chance(0.25):
            return self.apply("-", self._tensor(role, shape, Type.U8), literal(self.choose.one_of((128, 119))))
        return self._tensor(role, shape, Type.I8)

    def _tensor(self, role: str, shape: Shape, kind: Type) -> Node:
        """Mostly uniform bytes, since a constant tensor early in a chain would hide every wrong address after it."""
        if not self.is_quantised or self.choose.chance(0.1):
            return self.strategies.leaf(shape, constant=role == "const", kind=kind)
        array: Array = self.choose.rng().integers(*kind.limits, shape, endpoint=True)
        return Node(role, kind, array, (int(array.min()), int(array.max())) if role == "const" else kind.limits)

    def _at_most(self, options: Sequence[int], most: int) -> int:
        return self.choose.one_of([each for each in options if each <= most] or [1])

    @staticmethod
    def _divisors(x: Activation) -> list[int]:
        """The numbers of groups, of more than one channel each, that `x` can be split into."""
        return [groups for groups in range(2, x.channels) if x.channels % groups == 0]
