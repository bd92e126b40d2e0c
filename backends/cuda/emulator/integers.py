"""Integer arithmetic, logic, comparisons and moves."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from accy.backends.cuda.emulator.decoding import Operands, bits_of, dtype_of, elements, instruction, integer, malformed
from accy.backends.cuda.emulator.lanes import UNSIGNED, Lanes, Step, Values

INTEGERS = "([su](?:16|32|64))"
BITS = "(b16|b32|b64)"
ANY = "([bsu](?:16|32|64)|f32)"
Function = Callable[..., Values]
COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
# In two's complement these do not depend on the sign.
SIGNLESS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul.lo": np.multiply,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def raw(kind: str) -> str:
    return kind if kind == "pred" else f"b{bits_of(kind)}"


@instruction(f"(add|sub|mul.lo).{INTEGERS}")
@instruction("(and|or|xor).(pred|b16|b32|b64)")
def signless(operands: Operands, name: str, kind: str) -> Step:
    target_text, left_text, right_text = operands.exactly(3)
    width, function = bits_of(kind), SIGNLESS[name]
    left, right = operands.source(left_text, width), operands.source(right_text, width)
    target = operands.destination(target_text, width)
    return lambda lanes: lanes.set(target, function(lanes.registers[left], lanes.registers[right]))


@instruction(f"mad.lo.{INTEGERS}")
def multiply_add(operands: Operands, kind: str) -> Step:
    return operands.compute(lambda a, b, c: a * b + c, *[raw(kind)] * 4)


@instruction("(mul|mad).wide.([su](?:16|32))")
def multiply_wide(operands: Operands, name: str, kind: str) -> Step:
    wide = f"{kind[0]}{2 * bits_of(kind)}"
    dtype = dtype_of(wide)
    if name == "mul":
        return operands.compute(lambda a, b: np.multiply(a, b, dtype=dtype), wide, kind, kind)
    return operands.compute(lambda a, b, c: np.multiply(a, b, dtype=dtype) + c, wide, kind, kind, wide)


@instruction("mul.hi.([su]32)")
def multiply_high(operands: Operands, kind: str) -> Step:
    wide = dtype_of(f"{kind[0]}64")
    return operands.compute(lambda a, b: (np.multiply(a, b, dtype=wide) >> 32).astype(a.dtype), kind, kind, kind)


def _divide(a: Values, b: Values) -> Values:
    # The PTX manual leaves division by zero unspecified. All ones is a result that nobody relies on by accident.
    return np.where(b == 0, ~b, (a - np.fmod(a, b)) // b)


def _remainder(a: Values, b: Values) -> Values:
    return np.where(b == 0, ~b, np.fmod(a, b))


@instruction(f"(div|rem|min|max).{INTEGERS}")
def signed_binary(operands: Operands, name: str, kind: str) -> Step:
    functions: dict[str, Function] = {"div": _divide, "rem": _remainder, "min": np.minimum, "max": np.maximum}
    return operands.compute(functions[name], kind, kind, kind)


@instruction("(abs|neg).(s16|s32|s64)")
@instruction("(not).(pred|b16|b32|b64)")
def unary(operands: Operands, name: str, kind: str) -> Step:
    functions: dict[str, Function] = {"abs": np.abs, "neg": np.negative, "not": np.invert}
    return operands.compute(functions[name], kind, kind)


@instruction(f"(shl).{BITS}")
@instruction("(shr).([bsu](?:16|32|64))")
def shift(operands: Operands, name: str, kind: str) -> Step:
    function: Function = np.left_shift if name == "shl" else np.right_shift
    width = np.uint32(bits_of(kind))
    # NumPy shifts everything out at the type's width, as PTX does.
    return operands.compute(lambda a, by: function(a, np.minimum(by, width).astype(a.dtype)), kind, kind, "u32")


@instruction("bfe.([su]32)")
def extract_field(operands: Operands, kind: str) -> Step:
    def extract(a: Values, start: Values, length: Values) -> Values:
        start, length = (start & 255).astype(np.int64), np.minimum(length & 255, 32).astype(np.int64)
        field = (a.astype(np.int64) >> start) & ((1 << length) - 1)
        if kind == "s32":
            sign = (1 << length) >> 1
            field = (field ^ sign) - sign
        return np.asarray(field, np.uint32)

    return operands.compute(extract, "b32", kind, "u32", "u32")


def _permute(low: Values, high: Values, selector: Values) -> Values:
    pool = low | (high.astype(np.uint64) << 32)
    if len(selector) == 1 and not int(selector[0]) & 0x8888:
        chosen = [int(selector[0]) >> shift & 7 for shift in (0, 4, 8, 12)]
        picked: Values = pool.view(np.uint8).reshape(-1, 8).take(chosen, axis=1)
        return picked.view(np.uint32).ravel()
    result = np.zeros(1, np.uint64)
    for position in range(4):
        nibble = selector >> (4 * position)
        byte = (pool >> ((nibble & 7) * 8)) & 255
        result = result | (np.where(nibble & 8, (byte >> 7) * 255, byte) << (8 * position))
    return result.astype(np.uint32)


@instruction("prmt.b32")
def permute(operands: Operands) -> Step:
    return operands.compute(_permute, "b32", "b32", "b32", "b32")


@instruction("lop3.b32")
def truth_table(operands: Operands) -> Step:
    table = integer(operands.exactly(5)[4])
    rows = [row for row in range(8) if table >> row & 1]

    def look_up(a: Values, b: Values, c: Values, _: Values) -> Values:
        first, second, third = (~a, a), (~b, b), (~c, c)
        terms = (first[row >> 2] & second[row >> 1 & 1] & third[row & 1] for row in rows)
        return reduce(np.bitwise_or, terms, np.zeros(1, np.uint32))

    return operands.compute(look_up, *["b32"] * 5)


@instruction("dp4a.([su])32.([su])32")
def dot_bytes(operands: Operands, left_sign: str, right_sign: str) -> Step:
    left, right = dtype_of(f"{left_sign}8"), dtype_of(f"{right_sign}8")

    def dot(a: Values, b: Values, c: Values) -> Values:
        a, b = np.ascontiguousarray(a).view(left), np.ascontiguousarray(b).view(right)
        products = np.multiply(a.reshape(-1, 4), b.reshape(-1, 4), dtype=np.int32).view(np.uint32)
        total: Values = c + products[:, 0] + products[:, 1] + products[:, 2] + products[:, 3]
        return total

    return operands.compute(dot, *["b32"] * 4)


@instruction(f"setp.(eq|ne|lt|le|gt|ge).{INTEGERS}")
@instruction(f"setp.(eq|ne).{BITS}")
def compare(operands: Operands, relation: str, kind: str) -> Step:
    return operands.compute(COMPARISONS[relation], "pred", kind, kind)


@instruction(f"selp.{ANY}")
def select(operands: Operands, kind: str) -> Step:
    def choose(a: Values, b: Values, holds: Values) -> Values:
        return np.where(holds, a, b)

    return operands.compute(choose, kind, kind, kind, "pred")


@instruction(f"mov.{ANY}")
@instruction("mov.(pred)")
def mov(operands: Operands, kind: str) -> Step:
    target_text, source_text = operands.exactly(2)
    width = bits_of(kind)
    if "{" not in target_text + source_text:
        return operands.compute(lambda a: a, kind, kind)
    parts = elements(source_text if "{" in source_text else target_text)
    part_width = width // len(parts)
    if kind[0] != "b" or len(parts) not in (1, 2, 4) or part_width < 16:
        raise malformed(f"{len(parts)} parts do not make a .{kind}")
    shifts = range(0, width, part_width)
    if "{" in source_text:
        sources = [(operands.source(part, part_width), by) for part, by in zip(parts, shifts, strict=True)]
        whole = operands.destination(target_text, width)

        def pack(lanes: Lanes) -> None:
            placed = (lanes.registers[slot].astype(UNSIGNED[width]) << by for slot, by in sources)
            lanes.set(whole, reduce(np.bitwise_or, placed))

        return pack
    targets = [(operands.destination(part, part_width), by) for part, by in zip(parts, shifts, strict=True)]
    whole = operands.source(source_text, width)

    def unpack(lanes: Lanes) -> None:
        for slot, by in targets:
            lanes.set(slot, (lanes.registers[whole] >> by).astype(UNSIGNED[part_width]))

    return unpack


@instruction("cvt.([su](?:8|16|32|64)).([su](?:8|16|32|64))")
def resize(operands: Operands, to: str, of: str) -> Step:
    return conversion(operands, to, of, lambda a: a.astype(dtype_of(to)))


def conversion(operands: Operands, to: str, of: str, function: Function) -> Step:
    """The step for a `cvt`. In registers wider than their types, the source is truncated and the result extended."""
    target_text, source_text = operands.exactly(2)
    source = operands.source(source_text, bits_of(of), or_wider=True)
    target = operands.destination(target_text, bits_of(to), or_wider=True)
    cut, seen, held = UNSIGNED[bits_of(of)], dtype_of(of), UNSIGNED[operands.slots.widths[target]]

    def step(lanes: Lanes) -> None:
        lanes.set(target, function(lanes.registers[source].astype(cut, copy=False).view(seen)).astype(held))

    return step
