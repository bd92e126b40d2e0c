"""Strategies for integer programs. To fuzz a new operation, give it a strategy here and a line in the oracle."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import TypeVar

import numpy as np

from accy.fuzz import oracle
from accy.fuzz.choices import Choices
from accy.fuzz.oracle import literal
from accy.fuzz.source import UNDECLARED_I32, NamedAxis, SpelledAsSum
from accy.fuzz.trees import CONVOLUTIONS, Array, Bounds, Node, Shape, Type, post_order

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Node])

# A product may have this many multiply-adds for each element of the budget.
MACS_PER_ELEMENT = 24
INTEGERS = (Type.I8, Type.U8, Type.I32)
# These magnitudes lie around the widths at which a value takes another byte, or another pass through the array.
MAGNITUDES = (1, 100, 127, 255, 256, 32_767, 32_768, 65_535, 65_536, 2**23, 2**24, 2**31 - 1)
LITERALS = (1, 0, -1, 2, 3, 127, 128, -128, 255, 256, 1000, -70_000, 2**31 - 1, -(2**31))


def strategy(weight: int) -> Callable[[F], F]:
    """Marks a method as a strategy, which makes a new value from an old one. `weight` is how often it is chosen."""

    def mark(method: F) -> F:
        method.weight = weight  # type: ignore[attr-defined]
        return method

    return mark


@dataclass
class IntegerStrategies:
    """Each strategy adds statements to a program. Their order and weights decide which program a seed draws."""

    choose: Choices
    # About the most elements that one tensor may have.
    budget: int
    values: Sequence[Node]

    def apply_any(self, x: Node) -> Node:
        names = dict.fromkeys(name for kind in type(self).__mro__ for name in vars(kind))
        methods = [getattr(self, name) for name in names if hasattr(getattr(type(self), name), "weight")]
        result: Node = self.choose.one_of([method for method in methods for _ in range(method.weight)])(x)
        return result

    def start(self) -> Node:
        if self.choose.chance(0.15) and self.budget > 300:
            return self.tiled_product()
        return self.leaf(self.choose.shape(self.budget), constant=False)

    def apply(self, name: str, *arguments: object, **keywords: object) -> Node:
        if not self.lets_overflow(name):
            arguments = tuple(map(self.bounded, arguments))
        return oracle.apply(name, *arguments, inline=self.choose.chance(0.4), **keywords)

    def lets_overflow(self, name: str) -> bool:
        return oracle.OPERATIONS[name].modular and not self.choose.chance(0.5)

    def bounded(self, argument: T) -> T | Node:
        if not oracle.may_overflow(argument):
            return argument
        return oracle.apply("wrap", argument, self.choose.one_of((Type.I32, *INTEGERS)), inline=True)

    # ---- Operands ----

    def leaf(self, shape: Shape, *, constant: bool, kind: Type | None = None, signs: Array | None = None) -> Node:
        """A new input or constant. With `signs`, each element is the extreme of its range that has that sign."""
        choose = self.choose
        kind = kind or choose.one_of((Type.I8, Type.I8, Type.U8, Type.U8, Type.I32))
        bounds = self._range(kind)
        array = choose.elements(shape, bounds)
        if signs is not None:
            array = np.where(np.broadcast_to(signs, shape) < 0, *bounds)
        if constant:
            array = choose.with_zero_tiles(array) if len(shape) >= 2 and choose.chance(0.5) else array
            return Node("const", kind, array, (int(array.min()), int(array.max())))
        named = {"named_axis": choose.below(len(shape))} if shape and choose.chance(0.1) else {}
        return Node("input", kind, array, bounds, keywords=named)

    def _range(self, kind: Type) -> Bounds:
        choose, (low, high) = self.choose, kind.limits
        if kind is not Type.I32:
            narrower = [(0, high), (low, low + 1), (3, min(high, 100)), (max(low, -1), 1)]
            return choose.one_of([(low, high)] * 7 + narrower)
        magnitude = choose.one_of(MAGNITUDES)
        centred = (-magnitude, magnitude), (-magnitude - 1, magnitude), (0, magnitude)
        return choose.one_of((UNDECLARED_I32, *centred * 2, (max(magnitude - 200, 0), magnitude)))

    def operand(self, shape: Shape, signs: Array | None = None) -> Node:
        choose = self.choose
        earlier = [
            node
            for node in post_order(self.values)
            if node.shape == shape and node.bounds and node.operation != "literal"
        ]
        if choose.chance(0.4) and earlier:
            return choose.one_of(earlier)
        if choose.chance(0.2) and len(shape) >= 2:
            # Mostly computed, so that the host cannot do the transposition while it copies.
            transposed = self.leaf((*shape[:-2], shape[-1], shape[-2]), constant=choose.chance(0.25))
            transposed = self.unary(transposed) if choose.chance(0.6) else transposed
            return self.apply("transpose", transposed, [*range(len(shape) - 2), -1, -2])
        if choose.chance(0.1):
            return self.sliced_leaf(shape)
        return self.leaf(shape, constant=choose.chance(0.45), signs=signs if choose.chance(0.15) else None)

    def sliced_leaf(self, shape: Shape, kind: Type | None = None) -> Node:
        """A slice of a larger tensor, whose offset and row stride are often unaligned."""
        if not shape:
            return self.apply("[]", self.leaf((3,), constant=False, kind=kind), (1,))
        choose, axis = self.choose, self.choose.below(len(shape))
        start, more = (choose.one_of([each for each in (1, 0, 2, 4, 16) if each <= shape[axis]]) for _ in range(2))
        sizes = tuple(size + (start + more) * (each == axis) for each, size in enumerate(shape))
        whole = self.leaf(sizes, constant=choose.chance(0.2), kind=kind)
        return self.apply("[]", whole, (*[slice(None)] * axis, slice(start, start + shape[axis])))

    def _edge(self, x: Node) -> int:
        """An integer at a bound of the range of `x`, or next to it."""
        end = self.choose.one_of(x.bounds or (0,)) + self.choose.one_of((0, 1, -1))
        return int(np.clip(end, *Type.I32.limits))

    # ---- Elementwise ----

    @strategy(3)
    def unary(self, x: Node) -> Node:
        for _ in range(self.choose.one_of((1, 1, 1, 2))):
            x = self.apply(self.choose.one_of(("relu", "abs", "negate")), x)
        return x

    @strategy(8)
    def binary(self, x: Node) -> Node:
        name, other = self.choose.one_of(("+", "+", "-", "-", "*", "*", "maximum", "minimum")), self.other_operand(x)
        return self.apply(name, *((other, x) if self.choose.chance(0.35) else (x, other)))

    def other_operand(self, x: Node) -> Node:
        choose = self.choose
        match choose.one_of(("literal", "literal", "itself", "same", "same", "channel", "broadcast", "grown")):
            case "literal":
                return self.number(x)
            case "itself":
                return x
            case "grown" if len(x.shape) < 6:
                return self.operand((choose.size(self.budget // x.array.size), *choose.broadcastable(x.shape)))
            case "broadcast":
                return self.operand(choose.broadcastable(x.shape))
            case style:
                return self.operand(x.shape[-1:] if style == "channel" else x.shape)

    def number(self, x: Node) -> Node:
        return literal(self._edge(x) if self.choose.chance(0.25) else self.choose.one_of(LITERALS))

    @strategy(2)
    def shift(self, x: Node) -> Node:
        amount = self.choose.one_of((1, 0, *map(SpelledAsSum, (3, 4, 8, 16)), 4, 7, 15, 16, 31))
        return self.apply(self.choose.one_of((">>", "<<")), x, amount)

    @strategy(2)
    def clip(self, x: Node) -> Node:
        ends = sorted(self.choose.one_of((0, 6, -5, 127, -128, 255, 256, -257, 300, -70_000)) for _ in range(2))
        ends = sorted((self._edge(x), self._edge(x))) if self.choose.chance(0.3) else ends
        return self.apply("clip", x, *map(literal, ends))

    @strategy(2)
    def on_the_edge(self, x: Node) -> Node:
        """Clips to a range that just does, or just does not, let a pass drop an operation or narrow a type."""
        choose = self.choose
        low, high = choose.one_of((0, 0, -128, -256)) - choose.below(2), choose.one_of((127, 255)) + choose.below(2)
        x = self.apply(
            "clip", x if choose.chance(0.5) else self.apply("*", x, literal(37)), literal(low), literal(high)
        )
        return choose.one_of(
            (IntegerStrategies.unary, IntegerStrategies.unary, IntegerStrategies.convert, IntegerStrategies.product)
        )(self, x)

    @strategy(2)
    def convert(self, x: Node) -> Node:
        kind = self.choose.one_of(INTEGERS)
        return self.apply("cast" if self.choose.chance(0.7) and x.bounds and kind.holds(x.bounds) else "wrap", x, kind)

    @strategy(3)
    def requant(self, x: Node, shape: Shape | None = None) -> Node:
        """Requantises `x` with a scale of the given `shape`."""
        choose, x = self.choose, self.bounded(x)
        if shape is None:
            shape = choose.one_of(((), (), x.shape[-1:], x.shape[-1:], choose.broadcastable(x.shape)))
        scale = choose.rng().uniform(30, 300, shape) / max(1, abs(x.array).max())
        # Powers of two make ties.
        scale = choose.one_of(
            (scale, scale, scale, *[np.exp2(np.rint(np.log2(scale)))] * 3, scale * 1e-25, scale * 1e30)
        )
        return self._requant(x, np.asarray(scale, np.float32))

    def _requant(self, x: Node, scale: Array) -> Node:
        factor = oracle.floating("const", Type.F32, scale) if scale.ndim or self.choose.chance(0.2) else float(scale)
        zero = self.choose.one_of((None, None, 0, 5, -3, 128, -128, 1000))
        return self.apply("requant", x, factor, self.choose.one_of(INTEGERS[:2]), **{"zero": zero} if zero else {})

    @strategy(2)
    def requant_add(self, x: Node) -> Node:
        choose, rng = self.choose, self.choose.rng()
        x = x if x.type in INTEGERS[:2] else self.requant(x)
        other = self.operand(choose.broadcastable(x.shape) if choose.chance(0.25) else x.shape)
        other = other if other.type is x.type else self.apply("wrap", other, x.type)
        # Mostly near 1, where little saturates. Powers of two make ties, and tenths make sums that are nearly ties.
        ratios = np.exp(rng.uniform(-1, 1, 2) * choose.one_of((1, 1, math.log(35))))
        ratios = choose.one_of((ratios, np.exp2(np.rint(np.log2(ratios))), np.ceil(ratios * 10) / 10))
        scale, zeros = choose.one_of((1.0, 0.0419)), rng.integers(*x.type.limits, 3, endpoint=True).tolist()
        (a, b), (left, right) = choose.shuffled([x, other]), (ratios * scale).tolist()
        return self.apply("requant_add", a, left, zeros[0], b, right, zeros[1], scale, zeros[2])

    @strategy(1)
    def near_ties(self, x: Node) -> Node:
        """Values so close to a half that rounding them or their products to float32 decides where they go."""
        rng = self.choose.rng()
        scale = np.float32(self.choose.one_of((1, rng.uniform(1, 2))) * 2.0 ** -self.choose.one_of(range(16, 24)))
        halves = rng.integers(-120, 120, x.shape) + 0.5
        near = np.rint(halves / scale + rng.integers(-2, 3, x.shape) * 2 ** rng.integers(6, size=x.shape))
        return self._requant(Node("input", Type.I32, np.asarray(near, np.int64), Type.I32.limits), np.asarray(scale))

    @strategy(2)
    def chain(self, x: Node) -> Node:
        """Enough operations in a row to fill a fusion, and the smallest register file."""
        for _ in range(self.choose.one_of((2, 2, 3, 3, 5, 14) if self.budget <= 1500 else (2, 3))):
            x = self.choose.one_of(
                (
                    IntegerStrategies.unary,
                    IntegerStrategies.shift,
                    IntegerStrategies.clip,
                    *[IntegerStrategies.binary] * 4,
                )
            )(self, x)
        return x

    @strategy(2)
    def repeat(self, x: Node) -> Node:
        """Repeats the last operation: on its own result, or again on its operands."""
        if not x.operands:
            return self.unary(x)
        if (
            self.choose.chance(0.7)
            and x.operation not in ("@", *CONVOLUTIONS, "sum", "max", "where", "cast")
            and x.operands[0].shape == x.shape
        ):
            first = x.arguments.index(x.operands[0])
            if x.operands[0].operation != "literal":
                return self.apply(x.operation, *x.arguments[:first], x, *x.arguments[first + 1 :], **x.keywords)
        return self.apply(self.choose.one_of(("+", "-", "maximum")), x, replace(x))

    # ---- Layout ----

    @strategy(3)
    def transpose(self, x: Node) -> Node:
        axes = [self.choose.shuffled(range(len(x.shape)))] if self.choose.chance(0.75) else []
        transposed = self.apply("transpose", x, *axes)
        return self.transpose(transposed) if self.choose.chance(0.4) else transposed

    @strategy(3)
    def reshape(self, x: Node) -> Node:
        choose, left, sizes = self.choose, x.array.size, list[int]()
        for _ in range(choose.one_of((0, 1, 1, 1, 2, 3))):
            sizes.append(choose.one_of([size for size in range(1, min(left, 300) + 1) if left % size == 0]))
            left //= sizes[-1]
        sizes.insert(choose.below(len(sizes) + 1), -1 if choose.chance(0.2) else left)
        return self.apply("reshape", x, sizes)

    def with_rank(self, x: Node, rank: int) -> Node:
        return x if len(x.shape) == rank else self.apply("reshape", x, [-1, *((1,) * rank + x.shape)[1 - rank :]])

    # ---- Slice, pad and concat ----

    @strategy(4)
    def index(self, x: Node) -> Node:
        choose = self.choose
        items: list[int | slice | EllipsisType | None] = [self._index(size) for size in x.shape]
        first, last = sorted(choose.below(len(items) + 1) for _ in range(2))
        if choose.chance(0.3) or not items:
            items[first:last] = [...]
        if choose.chance(0.15) and len(x.shape) < 6:
            items.insert(first, None)
        part = self.apply("[]", x, tuple(items))
        return self.index(part) if choose.chance(0.2) else part

    def _index(self, size: int) -> int | slice:
        choose = self.choose
        if choose.chance(0.12):
            return choose.below(2 * size) - size
        # Mostly near the ends, so that much is left.
        near = [each for each in (1, 2, 3, 4, 16, size // 2) if 0 < each < size]
        start, stop = (
            choose.one_of([None, None, -size - 1, *near]),
            choose.one_of([None, None, size + 5, *(-each for each in near)]),
        )
        step = choose.one_of((None, None, None, None, 1, 2, 3, -1, -1, -2, size))
        taken = slice(stop, start, step) if step and step < 0 else slice(start, stop, step)
        return taken if range(size)[taken] else slice(None, None, step)

    @strategy(3)
    def pad(self, x: Node) -> Node:
        choose, shape, widths = self.choose, list(x.shape), list[list[int]]()
        for axis, size in enumerate(x.shape):
            spare = max(self.budget * size // math.prod(shape) - size, 2 * (shape == list(x.shape)))
            widths.append([min(choose.one_of((0, 0, 1, 1, 2, 3, 4, 16)), spare // 2) for _ in range(2)])
            shape[axis] += sum(widths[-1])
        if choose.chance(0.6):
            return self.apply("pad", x, widths, self.operand(()) if choose.chance(0.25) else self.number(x))
        return self.apply("pad", x, widths)

    @strategy(3)
    def concat(self, x: Node) -> Node:
        choose, x = self.choose, x if x.shape else self.with_rank(x, 1)
        axis, parts, spare = choose.below(rank := len(x.shape)), [x], self.budget // x.array.size
        for _ in range(min(choose.one_of((1, 1, 1, 2, 4, 0)), spare)):
            size = choose.size(x.shape[axis])
            parts.append(x if choose.chance(0.2) else self.operand((*x.shape[:axis], size, *x.shape[axis + 1 :])))
        keywords = {"axis": axis - rank * choose.chance(0.3)} if axis else {}
        return self.apply("concat", *choose.shuffled(parts), **keywords)

    # ---- Reductions and products ----

    @strategy(2)
    def pool(self, x: Node) -> Node:
        choose, x = self.choose, self.with_rank(x, 4)
        sizes = [min(choose.one_of((2, 2, 3, 3, 1, 5, 7)), length + 2) for length in x.shape[2:]]
        pads = [
            [min(max(choose.one_of((0, 0, 1, 3)), size - length), size - 1) for _ in range(2)]
            for size, length in zip(sizes, x.shape[2:], strict=True)
        ]
        keywords: dict[str, object] = {"pad": pads} if np.any(pads) else {}
        if choose.chance(0.7):
            keywords["stride"] = choose.one_of((1, 2, 2, [1, 2], [3, 1]))
        return self.apply("maxpool2d", x, sizes[0] if sizes[0] == sizes[1] else sizes, **keywords)

    @strategy(4)
    def reduce(self, x: Node) -> Node:
        choose, rank = self.choose, len(x.shape)
        axes = [axis - rank * choose.chance(0.3) for axis in choose.shuffled(range(rank))]
        axis = choose.one_of((None, *axes[:1] * 3, tuple(axes[: choose.below(rank + 1)])))
        if isinstance(named := x.keywords.get("named_axis"), int):
            axis = NamedAxis(named)
        keywords = ({} if axis is None else {"axis": axis}) | ({"keepdims": True} if choose.chance(0.35) else {})
        return self.apply(choose.one_of(("sum", "sum", "max")), x, **keywords)

    @strategy(7)
    def product(self, x: Node) -> Node:
        choose = self.choose
        if not x.shape:
            return self.binary(x)
        on_right = choose.chance(0.3)
        depth = x.shape[-2 if on_right and len(x.shape) > 1 else -1]
        size = choose.size(min(self.budget * min(depth, MACS_PER_ELEMENT) // x.array.size, self.budget // depth))
        batch = choose.broadcastable(x.shape[:-2]) if choose.chance(0.4) else ()
        batch = batch if math.prod(batch) * depth * size <= self.budget else ()
        shape = (depth,) if choose.chance(0.1) else (*batch, *((size, depth) if on_right else (depth, size)))
        # Weights that follow the signs of one row reach the very bound on the sums.
        row = None if on_right else x.array.reshape(-1, depth)[0].reshape(depth, *[1] * (len(shape) > 1))
        other = self.operand(shape, row)
        x, other = (self.zero_point(each) if choose.chance(0.15) else each for each in (x, other))
        return self.apply("@", *((other, x) if on_right else (x, other)))

    def zero_point(self, x: Node) -> Node:
        choose = self.choose
        zero = literal(choose.one_of((128, 3, -128, 255, -200, 1000)))
        if choose.chance(0.35) and x.shape:
            axis = choose.below(len(x.shape))
            shape = tuple(size if each == axis else 1 for each, size in enumerate(x.shape))
            zero = self.leaf(shape, constant=True, kind=Type.U8)
        return self.apply("-", *((zero, x) if choose.chance(0.2) else (x, zero)))

    @strategy(4)
    def layer(self, x: Node) -> Node:
        """A dense layer: product, bias, activation and requantisation, which the passes are tuned for."""
        x = self.product(x)
        if self.choose.chance(0.7):
            x = self.apply("+", x, self.leaf(x.shape[-1:], constant=self.choose.chance(0.5), kind=Type.I32))
        return self.requant(self.apply("relu", x) if self.choose.chance(0.6) else x)

    def tiled_product(self) -> Node:
        """A product, mostly of bytes, that is large enough on every side to be worth tiles and shared memory."""
        choose = self.choose
        rows, columns = (choose.one_of((8, 12, 16, 17, 24, 32, 33, 40, 64)) for _ in range(2))
        depths = (16, 18, 20, 32, 35, 64, 100, 128, 130, 257, 600)
        depth = choose.one_of(
            [size for size in depths if rows * columns * size <= 2 * MACS_PER_ELEMENT * self.budget] or [16]
        )
        kinds = (Type.I8, Type.I8, Type.U8, Type.U8, None)
        left = self.leaf((rows, depth), constant=choose.chance(0.15), kind=choose.one_of(kinds))
        transposed = choose.chance(0.3)
        right = self.leaf(
            (depth, columns)[:: -1 if transposed else 1], constant=choose.chance(0.4), kind=choose.one_of(kinds)
        )
        return self.apply("@", left, self.apply("transpose", right) if transposed else right)

    def long_reduction(self) -> Node:
        """A reduction over an axis that is longer than a bank holds, an instruction counts or a kernel may loop."""
        choose, rows = self.choose, self.choose.one_of((1, 1, 2) if self.budget < 1 << 19 else (1,))
        length = (1 << self.budget.bit_length() - 1) + choose.one_of((1, 4, 0, 777))
        x = self.leaf((rows, length), constant=False)
        name = choose.one_of(("sum", "max", "@") if self.budget < 1 << 19 else ("sum", "max"))
        if name == "@":
            return self.bounded(self.apply("@", x, self.leaf((length,), constant=choose.chance(0.5))))
        return self.bounded(self.apply(name, x, axis=1))
