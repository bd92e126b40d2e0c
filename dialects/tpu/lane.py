"""A vector lane: the sections of its pipeline, their control word, and the operations that kernels are made of.

A lane takes four 32-bit operands, `a` to `d`, and gives one word. The running value `x` starts as `a`, and each section
in turn changes it or passes it on, so one instruction can do an operation in each. hw/tpu/tpu_lane.sv is the RTL.
Float arithmetic rounds to nearest even, reads subnormal operands as zeros and flushes subnormal results.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from accy.dialects.tpu.fields import bits

OPERANDS = ("a", "b", "c", "d")


class Section(IntEnum):
    """The sections of the pipeline, in order."""

    LOGIC = 0
    WIDEN = 1
    SCALE = 2
    SUM = 3
    NARROW = 4
    CLAMP = 5
    WRAP = 6


class Logic(IntEnum):
    """The first section: what needs only an adder or a comparator. `Op` defines those that have its names."""

    NONE = 0
    ADD = 1
    SUB = 2
    SUB_FROM = 3
    ABS = 4
    AND = 5
    OR = 6
    XOR = 7
    MIN = 8
    MAX = 9
    SELECT = 10
    SIGNIFICAND = 11
    FMIN = 12
    FMAX = 13
    FSELECT = 14
    QUOTIENT = 15


class Outcome(IntEnum):
    """The result of a comparison. A relation is the sum of the outcomes for which it holds."""

    LESS = 1
    EQUAL = 2
    GREATER = 4
    UNORDERED = 8


class Widen(IntEnum):
    """The type from which `x` is converted to f32."""

    NONE = 0
    I32 = 1
    F16 = 2
    BF16 = 3


class Scale(IntEnum):
    """`x * c`, or the function unit, which takes the time of the sum section too."""

    NONE = 0
    MUL = 1
    FMUL = 2
    EXP = 4
    RECIPROCAL = 5
    RSQRT = 6


class Sum(IntEnum):
    """The fused multiply-add `x * d + b`, its variants, and the integer sum `x + d`."""

    NONE = 0
    ADD = 1
    FADD = 2
    FSUB = 3
    FSUB_FROM = 4
    FMUL = 5
    FMA = 6
    REMAINDER = 7
    # x + b * d, rounded once.
    FMA_ONTO = 8


class Narrow(IntEnum):
    """The right shifter. NEAREST and TRUNCATE convert to an integer, to which they add `zero`."""

    NONE = 0
    SHR = 1
    NEAREST = 2
    TRUNCATE = 3
    F16 = 4
    BF16 = 5


class Wrap(IntEnum):
    NONE = 0
    I8 = 1
    U8 = 2
    I4 = 3


@dataclass(frozen=True)
class LaneControl:
    """What each section does. All zeros copy `a`."""

    logic_op: Logic = bits(4, Logic.NONE)
    outcomes: int = bits(4)
    widen: Widen = bits(2, Widen.NONE)
    scale: Scale = bits(3, Scale.NONE)
    sum: Sum = bits(4, Sum.NONE)
    narrow: Narrow = bits(3, Narrow.NONE)
    shift: int = bits(5)
    clamp: bool = bits(1, False)
    wrap: Wrap = bits(2, Wrap.NONE)
    low: int = bits(32, signed=True)
    high: int = bits(32, signed=True)
    zero: int = bits(32, signed=True)


class Op(Enum):
    """An operation on 32-bit words. Those that begin with F take f32, and integers wrap modulo 2^32.

    An argument in capitals must be a constant. A bool is the integer 0 or 1.
    """

    ADD = auto()
    SUB = auto()
    MUL = auto()
    ABS = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    MIN = auto()
    MAX = auto()
    # (x, AMOUNT), which rounds down.
    SHR = auto()
    # (x, LOW, HIGH), with LOW <= HIGH.
    CLAMP = auto()
    WRAP_I8 = auto()
    WRAP_U8 = auto()
    WRAP_I4 = auto()
    # (x, y, then, otherwise, OUTCOMES): `then` if comparing x with y has one of the outcomes.
    SELECT = auto()
    FSELECT = auto()
    # These pass a NaN on, and take -0 to be less than +0.
    FMIN = auto()
    FMAX = auto()
    FADD = auto()
    FSUB = auto()
    FMUL = auto()
    # (x, y, z): x * y + z, rounded once.
    FMA = auto()
    # The function unit's approximations.
    EXP = auto()
    RECIPROCAL = auto()
    RSQRT = auto()
    # The steps of a division. The significand of a float is in [1, 2), whatever its sign and exponent.
    SIGNIFICAND = auto()
    # (q, y, x): significand(x) - q * y, rounded once.
    REMAINDER = auto()
    # (q, x, y): x / y, where q is the quotient of their significands.
    QUOTIENT = auto()
    # To f32, from an integer or from the low half of a word.
    FROM_I32 = auto()
    FROM_F16 = auto()
    FROM_BF16 = auto()
    # From f32, into the low half of a word.
    TO_F16 = auto()
    TO_BF16 = auto()
    # (x, ZERO, LOW, HIGH): the nearest integer to a float, half to even, plus ZERO, saturated. NaN gives LOW.
    NEAREST = auto()
    # (x, LOW, HIGH): a float rounded towards zero, saturated. NaN counts as zero.
    TRUNCATE = auto()


class Placement(NamedTuple):
    """One way to run an operation: the sections that it takes, the fields that it sets, and where each argument goes.

    An argument goes to the running value "a", to another of `OPERANDS`, or, if it is a constant, to a field of
    `LaneControl`. Operations share an instruction if each takes the one before it as "a", their sections rise, and they
    put no two values into one operand.
    """

    first: Section
    last: Section
    fields: Mapping[str, int]
    arguments: tuple[str, ...]


_SECTIONS = {
    Logic: ("logic_op", Section.LOGIC),
    Widen: ("widen", Section.WIDEN),
    Scale: ("scale", Section.SCALE),
    Sum: ("sum", Section.SUM),
    Narrow: ("narrow", Section.NARROW),
    Wrap: ("wrap", Section.WRAP),
}


def _as(choice: IntEnum, *orders: str, through: Section | None = None) -> list[Placement]:
    """The placements that set one section to `choice`, with one for each order of the arguments."""
    name, section = _SECTIONS[type(choice)]
    fields = {name: choice} | ({"clamp": True} if through is Section.CLAMP else {})
    return [Placement(section, through or section, fields, tuple(order.split())) for order in orders or ["a"]]


# Each operation's placements, earliest section first.
PLACEMENTS: dict[Op, list[Placement]] = {
    Op.ADD: _as(Logic.ADD, "a b", "b a") + _as(Sum.ADD, "a d", "d a"),
    Op.SUB: _as(Logic.SUB, "a b") + _as(Logic.SUB_FROM, "b a"),
    Op.MUL: _as(Scale.MUL, "a c", "c a"),
    Op.ABS: _as(Logic.ABS),
    Op.AND: _as(Logic.AND, "a b", "b a"),
    Op.OR: _as(Logic.OR, "a b", "b a"),
    Op.XOR: _as(Logic.XOR, "a b", "b a"),
    Op.MIN: _as(Logic.MIN, "a b", "b a"),
    Op.MAX: _as(Logic.MAX, "a b", "b a"),
    Op.SHR: _as(Narrow.SHR, "a shift"),
    Op.CLAMP: [Placement(Section.CLAMP, Section.CLAMP, {"clamp": True}, ("a", "low", "high"))],
    Op.WRAP_I8: _as(Wrap.I8),
    Op.WRAP_U8: _as(Wrap.U8),
    Op.WRAP_I4: _as(Wrap.I4),
    Op.SELECT: _as(Logic.SELECT, "a b c d outcomes"),
    Op.FSELECT: _as(Logic.FSELECT, "a b c d outcomes"),
    Op.FMIN: _as(Logic.FMIN, "a b", "b a"),
    Op.FMAX: _as(Logic.FMAX, "a b", "b a"),
    Op.FADD: _as(Sum.FADD, "a b", "b a"),
    Op.FSUB: _as(Sum.FSUB, "a b") + _as(Sum.FSUB_FROM, "b a"),
    Op.FMUL: _as(Scale.FMUL, "a c", "c a") + _as(Sum.FMUL, "a d", "d a"),
    Op.FMA: _as(Sum.FMA, "a d b", "d a b") + _as(Sum.FMA_ONTO, "b d a", "d b a"),
    Op.EXP: _as(Scale.EXP, through=Section.SUM),
    Op.RECIPROCAL: _as(Scale.RECIPROCAL, through=Section.SUM),
    Op.RSQRT: _as(Scale.RSQRT, through=Section.SUM),
    Op.SIGNIFICAND: _as(Logic.SIGNIFICAND),
    Op.REMAINDER: _as(Sum.REMAINDER, "a d b", "d a b"),
    Op.QUOTIENT: _as(Logic.QUOTIENT, "a b c"),
    Op.FROM_I32: _as(Widen.I32),
    Op.FROM_F16: _as(Widen.F16),
    Op.FROM_BF16: _as(Widen.BF16),
    Op.TO_F16: _as(Narrow.F16),
    Op.TO_BF16: _as(Narrow.BF16),
    Op.NEAREST: _as(Narrow.NEAREST, "a zero low high", through=Section.CLAMP),
    Op.TRUNCATE: _as(Narrow.TRUNCATE, "a low high", through=Section.CLAMP),
}
