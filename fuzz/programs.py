"""Builds valid `.tiny` programs at random, together with inputs and the outputs that they must give.

The answers are worked out here with NumPy as each statement is written, so they share no parser, IR or
operation code with the compiler. Each value carries a safe bound, by which the generator avoids overflow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

import numpy as np

from accy.support.dtypes import Array

LIMITS = {"i8": (-128, 127), "u8": (0, 255), "i32": (-(2**31), 2**31 - 1)}
NUMPY_TYPES = {"i8": np.int8, "u8": np.uint8, "i32": np.int32}
SIZES = (1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 64, 70)
LONG_SIZES = (100, 129, 256, 300, 1025)
MOST_ELEMENTS = 20_000

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    array: Array
    low: int
    high: int

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def reach(self) -> int:
        return max(-self.low, self.high)


@dataclass
class Case:
    source: str = ""
    # Constants that the source loads from constants.npz.
    constants: dict[str, Array] = field(default_factory=dict)
    inputs: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)


def generate(random: Random) -> Case:
    return _Generator(random).program()


class _Generator:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.numbers = np.random.default_rng(random.getrandbits(32))
        self.case = Case()
        self.values: list[Value] = []
        self.names = 0

    def program(self) -> Case:
        moves: list[Callable[[Value], Value]] = [
            *[self.matmul] * 4,
            *[self.binary] * 4,
            *[self.reduce, self.transpose, self.reshape, self.requant] * 2,
            *(self.unary, self.shift, self.clip, self.convert, self.zero_point),
        ]
        self.values.append(self.leaf(self.shape(), constant=False))
        for _ in range(self.random.randint(1, 9)):
            operand = self.values[-1] if self.chance(0.75) else self.random.choice(self.values)
            self.values.append(self.random.choice(moves)(operand))
        shown = [self.values[-1], *self.random.sample(self.values, self.random.choice((0, 0, 1, 2)))]
        self.case.outputs = {value.name: np.asarray(value.array, NUMPY_TYPES[value.dtype]) for value in shown}
        self.case.source += f"output {', '.join(self.case.outputs)}\n"
        return self.case

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def size(self, room: int) -> int:
        sizes = LONG_SIZES if self.chance(0.12) else SIZES
        return self.random.choice([size for size in sizes if size <= room] or [1])

    def shape(self) -> Shape:
        shape: list[int] = []
        for _ in range(self.random.choice((0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 4, 5, 6))):
            room = MOST_ELEMENTS // math.prod(shape)
            shape.append(self.size(room if len(shape) < 2 else min(room, 5)))
        return tuple(reversed(shape)) if self.chance(0.7) else tuple(shape)

    def new_name(self) -> str:
        self.names += 1
        return f"v{self.names}"

    def leaf(self, shape: Shape, *, constant: bool, dtype: str | None = None) -> Value:
        name, dtype = self.new_name(), dtype or self.random.choice(("i8", "i8", "u8", "i32"))
        low, high = LIMITS[dtype]
        if dtype == "i32":
            reach = self.random.choice((100, 255, 256, 40_000, 65_536, 2**24, 2**31 - 1))
            low, high = self.random.choice((-reach, -reach - 1, 0)), reach
        array = np.asarray(self.numbers.integers(low, high, shape, endpoint=True))
        if self.chance(0.3):
            array = np.where(self.numbers.random(shape) < self.random.random(), low, high)
        if constant and len(shape) >= 2 and self.chance(0.5):
            block = self.random.choice((4, 16, 32))
            live = self.numbers.random([-(-size // block) for size in shape[-2:]]) < self.random.random()
            array = array * live.repeat(block, 0).repeat(block, 1)[: shape[-2], : shape[-1]]
        if constant:
            self.case.constants[name] = array
            text = array.tolist() if array.size < 10 else f'load("constants.npz", "{name}")'
            self.case.source += f"const {name} : {dtype}{list(shape)} = {text}\n"
        else:
            self.case.inputs[name] = array
            self.case.source += f"input {name} : {dtype}{list(shape)} in [{low}, {high}]\n"
        return Value(name, dtype, array, low, high)

    def partner(self, shape: Shape) -> Value:
        earlier = [value for value in self.values if value.shape == shape]
        if earlier and self.chance(0.5):
            return self.random.choice(earlier)
        if len(shape) >= 2 and self.chance(0.3):
            # Computed, so that the host cannot do the transposition while it copies.
            turned = self.unary(self.leaf((*shape[:-2], shape[-1], shape[-2]), constant=self.chance(0.2)))
            return self.permute(turned, [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2])
        return self.leaf(shape, constant=self.chance(0.45))

    def define(self, text: str, dtype: str, array: Array, *bounds: int) -> Value:
        low, high = min(bounds), max(bounds)
        if low < LIMITS["i32"][0] or high > LIMITS["i32"][1]:
            dtype = self.random.choice(("i32", "i32", "i8", "u8"))
            low, high = LIMITS[dtype]
            text, array = f"wrap({text}, {dtype})", np.asarray(array).astype(NUMPY_TYPES[dtype])
        name = self.new_name()
        self.case.source += f"{name} = {text}\n"
        return Value(name, dtype, np.asarray(array, np.int64), low, high)

    def binary(self, left: Value) -> Value:
        kind = self.random.choice(("same", "same", "channel", "stretched", "literal", "grown"))
        shape = left.shape
        if kind == "literal":
            number = self.random.choice((0, 1, -1, 3, -128, 127, 200, 1000, -70_000))
            fits = LIMITS[left.dtype][0] <= number <= LIMITS[left.dtype][1]
            right = Value(str(number), left.dtype if fits else "i32", np.array(number), number, number)
        elif kind == "grown":
            room = MOST_ELEMENTS // left.array.size
            grown = (self.size(room), *shape) if len(shape) < 6 else shape
            right = self.partner(tuple(size if self.chance(0.6) else 1 for size in grown))
        else:
            stretched = tuple(size if self.chance(0.5) else 1 for size in shape)
            right = self.partner({"same": shape, "channel": shape[-1:], "stretched": stretched}[kind])
        a, b = (left, right) if self.chance(0.6) else (right, left)
        symbol = self.random.choice(("+", "+", "-", "*", "maximum", "minimum"))
        if symbol.isalpha():
            pick = np.maximum if symbol == "maximum" else np.minimum
            dtype = a.dtype if a.dtype == b.dtype else "i32"
            bounds = int(pick(a.low, b.low)), int(pick(a.high, b.high))
            return self.define(f"{symbol}({a.name}, {b.name})", dtype, pick(a.array, b.array), *bounds)
        apply = {"+": np.add, "-": np.subtract, "*": np.multiply}[symbol]
        corners = [int(apply(x, y)) for x in (a.low, a.high) for y in (b.low, b.high)]
        return self.define(f"{a.name} {symbol} {b.name}", "i32", apply(a.array, b.array), *corners)

    def matmul(self, value: Value) -> Value:
        if not value.shape:
            return self.binary(value)
        on_left = self.chance(0.7)
        depth = value.shape[-1 if on_left or len(value.shape) == 1 else -2]
        size = self.size(min(MOST_ELEMENTS * depth // value.array.size, MOST_ELEMENTS // depth))
        batch = tuple(each if self.chance(0.7) else 1 for each in value.shape[:-2]) if self.chance(0.4) else ()
        if math.prod(batch) * depth * size > 4 * MOST_ELEMENTS:
            batch = ()
        other = self.partner((depth,) if self.chance(0.1) else (*batch, *((depth, size) if on_left else (size, depth))))
        if other.dtype != "i32" and self.chance(0.2):
            other = self.zero_point(other)
        a, b = (value, other) if on_left else (other, value)
        reach = depth * a.reach * b.reach
        return self.define(f"{a.name} @ {b.name}", "i32", a.array @ b.array, -reach, reach)

    def zero_point(self, value: Value) -> Value:
        if self.chance(0.6):
            zero = self.random.choice((128, 3, -128, -200, 1000))
            return self.define(f"{value.name} - {zero}", "i32", value.array - zero, value.low - zero, value.high - zero)
        axis = self.random.randrange(len(value.shape) or 1)
        zeros = self.leaf(
            tuple(size if index == axis else 1 for index, size in enumerate(value.shape)),
            constant=True,
            dtype="u8",
        )
        return self.define(
            f"{value.name} - {zeros.name}", "i32", value.array - zeros.array, value.low - 255, value.high
        )

    def reduce(self, value: Value) -> Value:
        rank = len(value.shape)
        axes = tuple(
            self.random.sample(range(rank), self.random.choice((1, 1, self.random.randint(0, rank))) if rank else 0)
        )
        keep = self.chance(0.4)
        arguments = f"{value.name}, axis={tuple(axis - rank * self.chance(0.3) for axis in axes)}, keepdims={keep}"
        if self.chance(0.4):
            return self.define(
                f"max({arguments})", value.dtype, value.array.max(axes, keepdims=keep), value.low, value.high
            )
        count = math.prod(value.shape[axis] for axis in axes)
        return self.define(
            f"sum({arguments})",
            "i32",
            value.array.sum(axes, keepdims=keep),
            count * value.low,
            count * value.high,
        )

    def permute(self, value: Value, axes: list[int]) -> Value:
        return self.define(
            f"transpose({value.name}, {axes})",
            value.dtype,
            value.array.transpose(axes),
            value.low,
            value.high,
        )

    def transpose(self, value: Value) -> Value:
        return self.permute(value, self.random.sample(range(len(value.shape)), len(value.shape)))

    def reshape(self, value: Value) -> Value:
        shape, left = [], value.array.size
        for _ in range(self.random.choice((0, 1, 1, 2, 3))):
            shape.append(self.random.choice([size for size in range(1, min(left, 300) + 1) if left % size == 0]))
            left //= shape[-1]
        shape.insert(self.random.randint(0, len(shape)), left)
        return self.define(
            f"reshape({value.name}, {shape})", value.dtype, value.array.reshape(shape), value.low, value.high
        )

    def requant(self, value: Value) -> Value:
        dtype = self.random.choice(("i8", "u8"))
        zero = self.random.choice((0, 0, 5, 128, -3))
        typical = 200 / max(1, int(abs(value.array).max()))
        shape = self.random.choice(
            ((), (), value.shape[-1:], tuple(size if self.chance(0.5) else 1 for size in value.shape))
        )
        scale = np.asarray(typical * self.numbers.uniform(0.2, 2, shape), np.float32)
        if self.chance(0.3):
            # Powers of two make ties.
            scale = np.asarray(np.exp2(np.rint(np.log2(scale))), np.float32)
        text = repr(float(scale)) if not shape else self.new_name()
        if shape:
            self.case.constants[text] = scale
            self.case.source += f'const {text} : f32{list(shape)} = load("constants.npz", "{text}")\n'
        array = np.clip(np.rint(value.array.astype(np.float32) * scale).astype(np.int64) + zero, *LIMITS[dtype])
        return self.define(f"requant({value.name}, {text}, {dtype}, zero={zero})", dtype, array, *LIMITS[dtype])

    def unary(self, value: Value) -> Value:
        match self.random.choice(("relu", "relu", "abs", "-")):
            case "relu":
                return self.define(
                    f"relu({value.name})",
                    value.dtype,
                    np.maximum(value.array, 0),
                    max(value.low, 0),
                    max(value.high, 0),
                )
            case "abs":
                return self.define(f"abs({value.name})", "i32", abs(value.array), 0, value.reach)
        return self.define(f"-{value.name}", "i32", -value.array, -value.low, -value.high)

    def shift(self, value: Value) -> Value:
        amount = self.random.choice((0, 1, 3, 8, 15, 31))
        if self.chance(0.5):
            return self.define(
                f"{value.name} >> {amount}",
                "i32",
                value.array >> amount,
                value.low >> amount,
                value.high >> amount,
            )
        return self.define(
            f"{value.name} << {amount}",
            "i32",
            value.array << amount,
            value.low << amount,
            value.high << amount,
        )

    def clip(self, value: Value) -> Value:
        low, high = sorted(self.random.choice((-70_000, -256, -128, -5, 0, 6, 127, 255, 300)) for _ in range(2))
        dtype = value.dtype if LIMITS[value.dtype][0] <= low and high <= LIMITS[value.dtype][1] else "i32"
        return self.define(f"clip({value.name}, {low}, {high})", dtype, np.clip(value.array, low, high), low, high)

    def convert(self, value: Value) -> Value:
        dtype = self.random.choice(list(LIMITS))
        if LIMITS[dtype][0] <= value.low and value.high <= LIMITS[dtype][1]:
            return self.define(f"cast({value.name}, {dtype})", dtype, value.array, value.low, value.high)
        return self.define(
            f"wrap({value.name}, {dtype})", dtype, value.array.astype(NUMPY_TYPES[dtype]), *LIMITS[dtype]
        )
