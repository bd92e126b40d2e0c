"""Strategies for float programs. They share layouts, reductions and products with the integer ones."""

from functools import partial, reduce
from typing import TypeVar, cast

import numpy as np

from accy.fuzz import floats, oracle
from accy.fuzz.integer_strategies import INTEGERS, IntegerStrategies, strategy
from accy.fuzz.oracle import literal
from accy.fuzz.trees import Array, Node, Shape, Type, post_order

T = TypeVar("T")
FLOATS = (Type.F32, Type.F32, Type.F32, Type.F16, Type.BF16)
LITERALS = (1, 1.0, 0.5, 2, 0, -0.0, 0.1, -3.25, 1e-3, 1000.0, 2049)
# Edge cases: the limits of the formats, the points where the approximations change their method, and ties.
EDGES = [0.0, 0.5, 0.625, 1.0, 1.5, 2.5, 4.0, 88.7, 103.9, 127.5, 255.5, 65504.0, 2.0**23, 2.0**31, 2.0**-14, 2.0**-24]
EDGES += [2.0**-126, 2.0**-133, 2.0**-149, floats.LARGEST, np.inf, np.nan]


class FloatStrategies(IntegerStrategies):
    """Each strategy takes a float and returns one, though it may pass through integers and bools."""

    near_ties = on_the_edge = requant = requant_add = shift = None  # type: ignore[assignment]

    def lets_overflow(self, name: str) -> bool:
        return False

    def start(self) -> Node:
        if self.choose.chance(0.15):
            integers = IntegerStrategies(self.choose, self.budget, [])
            return self.apply("cast", integers.apply_any(integers.start()), self.choose.one_of(FLOATS))
        return super().start()

    def leaf(self, shape: Shape, *, constant: bool, kind: Type | None = None, signs: Array | None = None) -> Node:
        kind = self.choose.one_of(FLOATS)
        with np.errstate(all="ignore"):
            return oracle.floating("const" if constant else "input", kind, floats.nearest(self.elements(shape), kind))

    def elements(self, shape: Shape) -> Array:
        style = self.choose.one_of(("whole", *["normal"] * 5, "wide", "edges", "rare edges"))
        rng = self.choose.rng()
        array = np.asarray(rng.standard_normal(shape))
        if style == "whole":
            return np.asarray(np.rint(4 * array) / 2)
        if style == "wide":
            return np.asarray(array * np.exp2(rng.integers(-24, 12, shape)))
        share = {"edges": 0.6, "rare edges": 1.5 / array.size}.get(style, 0)
        return np.where(rng.random(shape) < share, np.copysign(rng.choice(EDGES, shape), array), array)

    def operand(self, shape: Shape, signs: Array | None = None) -> Node:
        choose = self.choose
        nodes = [node for node in post_order(self.values) if node.type.is_float and node.operation != "literal"]
        if choose.chance(0.4) and (earlier := [node for node in nodes if node.shape == shape]):
            return choose.one_of(earlier)
        if choose.chance(0.15):
            return IntegerStrategies(choose, self.budget, []).leaf(shape, constant=choose.chance(0.4))
        if choose.chance(0.2) and len(shape) >= 2:
            transposed = self.leaf((*shape[:-2], shape[-1], shape[-2]), constant=False)
            return self.apply("transpose", transposed, [*range(len(shape) - 2), -1, -2])
        return self.sliced_leaf(shape) if choose.chance(0.1) else self.leaf(shape, constant=choose.chance(0.35))

    def number(self, x: Node) -> Node:
        return literal(self.choose.one_of(LITERALS))

    def zero_point(self, x: Node) -> Node:
        return x

    def positive(self, x: Node) -> Node:
        """Usually makes `x` non-negative, since a NaN hides what came before it."""
        return x if self.choose.chance(0.25) else self.apply("abs", x)

    @strategy(2)
    def clip(self, x: Node) -> Node:
        return self.apply(
            "clip", x, literal(self.choose.one_of((0, -1.0, -0.3))), literal(self.choose.one_of((1, 0.7, 6.0)))
        )

    @strategy(3)
    def divide(self, x: Node) -> Node:
        other = self.number(x) if self.choose.chance(0.3) else self.operand(self.choose.broadcastable(x.shape))
        return self.apply("/", *((other, x) if self.choose.chance(0.3) else (x, other)))

    @strategy(20)
    def function(self, x: Node) -> Node:
        name = self.choose.one_of(("stop_gradient", *floats.FUNCTIONS, *floats.APPROXIMATED))
        return self.apply(name, self.positive(x) if name in ("sqrt", "log") else x)

    @strategy(2)
    def round_halves(self, x: Node) -> Node:
        return self.apply("round", self.apply("*", self.apply("round", self.apply("*", x, literal(8))), literal(0.5)))

    @strategy(4)
    def convert(self, x: Node) -> Node:
        if self.choose.chance(0.5):
            x = self.apply("*", x, literal(self.choose.one_of((1, 50, 3e7 if x.type is not Type.F16 else 300))))
            x = self.apply("cast", x, self.choose.one_of((*INTEGERS, Type.I32, Type.BOOL)))
        return self.apply("cast", x, self.choose.one_of((*FLOATS[2:], Type.BF16)))

    @strategy(10)
    def compare(self, x: Node) -> Node:
        choose, sides = self.choose, [x, self.other_operand(x)]
        if choose.chance(0.2):
            sides = [
                IntegerStrategies(choose, self.budget, []).leaf(x.shape, constant=False, kind=Type.I8),
                literal(choose.one_of((0, 127))),
            ]
        test = self.apply(choose.one_of(list(floats.RELATIONS)), *sides)
        match choose.one_of(("where", "where", "mask", "count")):
            case "where":
                return self.apply(
                    "where",
                    test,
                    *choose.shuffled([x, self.number(x) if choose.chance(0.5) else self.operand(x.shape)]),
                )
            case "mask":
                return self.apply("*", x, test)
        return self.apply("+", x, self.apply("sum", test))

    @strategy(4)
    def normalise(self, x: Node) -> Node:
        choose = self.choose
        keywords: dict[str, object] = {"axis": choose.below(len(x.shape))} if x.shape and choose.chance(0.7) else {}
        name = choose.one_of(("mean", "argmax", "softmax") if x.shape else ("mean", "argmax"))
        result = self.apply(
            name, x, **keywords, **{"keepdims": True} if name != "softmax" and choose.chance(0.4) else {}
        )
        return self.apply("cast", result, Type.F32) if name == "argmax" else result

    @strategy(4)
    def composite(self, x: Node) -> Node:
        choose = self.choose
        if not x.shape or choose.chance(0.4):
            return self.apply("gelu", x, approximate=choose.one_of(("none", "tanh")))
        name, axis = choose.one_of(("layer_norm", "rms_norm")), choose.below(len(x.shape))
        affine = [self.operand(x.shape[axis : axis + 1]) for _ in range(choose.below(2 + (name == "layer_norm")))]
        return self.apply(name, x, *affine, axis=axis, eps=self.epsilon())

    def epsilon(self) -> float:
        return self.choose.one_of((1e-5, 1e-12, 0.25))

    @strategy(5)
    def attention(self, x: Node) -> Node:
        choose = self.choose
        if len(x.shape) < 2 or x.array.size > self.budget:
            return self.composite(x)
        keys = choose.size(min(33, max(2, self.budget // x.array.size)))
        heads = [choose.one_of([n for n in range(1, size + 1) if size % n == 0]) for size in x.shape[-3:-2]]
        k, v = (self.operand((*x.shape[:-3], *heads, keys, width)) for width in (x.shape[-1], choose.size(9)))
        masks = self.masks(self.operand(choose.broadcastable((*x.shape[:-1], keys))))
        scale = {"scale": 0.3} if choose.chance(0.4) else {}
        return self.apply("attention", x, k, v, *masks, causal=choose.chance(0.4), **scale)

    def masks(self, values: Node) -> list[Node]:
        """An attention's mask, if it is to have one."""
        return self.choose.one_of(([], [self.apply("cast", values, Type.F32)], [self.apply(">", values, literal(-1))]))

    @strategy(12)
    def spelled_out(self, x: Node) -> Node:
        """A composite in primitives, as people write it, and at times with a slip that makes it something else."""
        choose, apply, either, slip = self.choose, self.apply, self._in_either_order, self._slip
        x = apply("cast", x, Type.F32) if choose.chance(0.9) else x

        def over(a: Node, b: Node) -> Node:
            return apply("/", a, b) if choose.chance(0.6) else either("*", a, apply("/", literal(1), b))

        kinds_by_rank = (["gelu"], ["softmax", "norm"], ["attention", "attention"])
        kind = choose.one_of([each for kinds in kinds_by_rank[: 1 + len(x.shape)] for each in kinds])
        if kind == "gelu":
            return self.spelled_gelu(x)
        if kind == "attention" and x.array.size <= self.budget:
            keys = 1 + choose.size(min(9, self.budget // x.array.size))
            scores = apply("@", x, self.leaf((*x.shape[:-2], x.shape[-1], keys), constant=False))
            scores = apply(choose.one_of("*/"), scores, literal(0.3))
            mask = apply(">", self.operand((keys,)), literal(0))
            masked = apply("where", mask, *choose.shuffled([scores, literal(-30.0)]))
            weights = apply(
                "softmax", choose.one_of((scores, masked, masked, either("+", scores, self.operand((keys,)))))
            )
            return apply("@", weights, self.leaf((*x.shape[:-2], keys, choose.size(9)), constant=False))
        axis = choose.below(len(x.shape))
        along: dict[str, object] = {"axis": axis, "keepdims": True}
        other = slip(along, along | {"axis": (axis + 1) % len(x.shape)})
        if kind == "softmax":
            powers = apply("exp", apply("-", x, apply("max", x, **along)))
            return over(powers, apply("sum", powers, **other))
        d = apply("-", x, apply("mean", x, **other)) if choose.chance(0.6) else x
        return over(slip(d, x), apply("sqrt", either("+", apply("mean", apply("*", d, d), **along), self.epsilon())))

    def spelled_gelu(self, x: Node) -> Node:
        choose, apply, either, slip = self.choose, self.apply, self._in_either_order, self._slip
        if choose.chance(0.5):
            step = apply("erf", choose.one_of((either("*", x, 0.7071), apply("/", x, literal(2**0.5)))))
        else:
            first, *rest = choose.shuffled([x, x, x, literal(slip(0.044715, 0.04))])
            step = apply("tanh", either("*", either("+", x, reduce(partial(either, "*"), rest, first)), 0.79788456))
        a, b, c = choose.shuffled([x, either("+", step, slip(1.0, 2.0)), literal(0.5)])
        return either("*", either("*", a, b), c)

    def _in_either_order(self, symbol: str, *sides: Node | float) -> Node:
        operands = [each if isinstance(each, Node) else literal(each) for each in sides]
        return self.apply(symbol, *self.choose.shuffled(operands))

    def _slip(self, right: T, wrong: T) -> T:
        return wrong if self.choose.chance(0.2) else right

    @strategy(2)
    def chain(self, x: Node) -> Node:
        for _ in range(self.choose.one_of((2, 2, 3, 6))):
            x = self.choose.one_of((self.unary, self.function, self.divide, self.binary, self.binary))(x)
        return x

    @strategy(3)
    def layer(self, x: Node) -> Node:
        x = self.product(x)
        return self.function(self.apply("+", x, self.leaf(x.shape[-1:], constant=self.choose.chance(0.5))))


class SmoothStrategies(FloatStrategies):
    """Strategies for programs that are differentiated: values stay finite and moderate, and away from poles."""

    repeat = round_halves = None  # type: ignore[assignment]

    def start(self) -> Node:
        return IntegerStrategies.start(self)

    def apply(self, name: str, *arguments: object, **keywords: object) -> Node:
        if name == "/" and cast(Node, arguments[1]).operation != "literal":
            arguments = arguments[0], self.positive(self.apply("cast", arguments[1], Type.F32))
        result = super().apply(name, *arguments, **keywords)
        if result.type.is_float and (size := float(abs(result.array).max())) > 8:
            return super().apply("/", result, oracle.floating("const", Type.F32, np.exp2(np.ceil(np.log2(size)))))
        return result

    def elements(self, shape: Shape) -> Array:
        return np.asarray(self.choose.rng().standard_normal(shape))

    def number(self, x: Node) -> Node:
        return literal(self.choose.one_of((1, 0.5, 2, 0.1, -3.25)))

    def epsilon(self) -> float:
        return 0.25

    def masks(self, values: Node) -> list[Node]:
        """No bool mask, which could hide every key from a query."""
        return [each for each in super().masks(values) if each.type.is_float]

    def positive(self, x: Node) -> Node:
        return self.apply("+", self.apply("abs", x), literal(0.5))
