"""The instruction set, defined once. docs/TPU.md says what each instruction does.

The encoder, the disassembler, the `tpu` dialect, the cost model and hw/tpu/tpu_isa_pkg.sv all come from
the classes here. A field made by `bits` is packed into the instruction's head, in order. A field made by
`stream` is one of the addresses that the unit's address generator steps through.
"""

import math
import re
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, NamedTuple

from xdsl.parser import AttrParser

from accy.dialects.records import parse_value
from accy.dialects.tpu.fields import bits
from accy.support.dtypes import Interval

WORD_BYTES = 16
HEAD_WORDS = 4
PAGE_WORDS = 512
# The length of a load into the code bank: its head and its base addresses.
FETCH_WORDS = 2
MAX_AXES = 6
MAX_TRIP_COUNT = 1 << 16
LOOP_COUNTERS = 8
COUNTERS = 16
QUEUE_DEPTH = 8
MAX_WAIT_COUNT = 254
# The beats that the store unit can hold while the port stalls.
STORE_QUEUE_DEPTH = 16
# The index bank, and one of its entries.
INDEX_BYTES = 1024
INDEX_ENTRY_BYTES = 4
OPERAND_BITS = 9
SCRATCHPAD_BANKS = 8
BANK_BITS = 4
# The most rows of a depthwise filter that the array takes in one pass. It takes `array` / DEPTHWISE_ROWS columns.
DEPTHWISE_ROWS = 4
QUANTISED_ADD_BITS = 48
# The x and y coordinates of a sliding window are 16 bits each, and wrap at this value.
WINDOW_SIDE = 1 << 16
# The range of the array's operands in one pass, which is also the widest range that the requantiser saturates to.
OPERAND_RANGE = Interval(-(1 << OPERAND_BITS - 1), (1 << OPERAND_BITS - 1) - 1)

# The fields of an address word, from bit 0. The 16 bits left over hold a count or name a counter.
STREAM_BITS = {"position": 32, "a": 20, "b": 20, "c": 20, "d": 20}
HEADER_BITS = {"opcode": 4, "extra_words": 2, "terms": 5, "axes": 3, "waits": 32}


class Opcode(IntEnum):
    """Opcode zero is illegal, so that running into cleared memory faults."""

    HALT = 1
    REPEAT = 2
    ROTATE = 3
    SWAP = 4
    LOAD = 8
    MATRIX = 9
    VECTOR = 10
    STORE = 11


class Unit(IntEnum):
    LOAD = 0
    MATRIX = 1
    VECTOR = 2
    STORE = 3


class Bank(IntEnum):
    """The memory that an address counts from. In the scratchpad, an address may run on into the following banks."""

    B0 = 0
    B1 = 1
    B2 = 2
    B3 = 3
    B4 = 4
    B5 = 5
    B6 = 6
    B7 = 7
    ACCUMULATOR = 8
    CODE = 9
    MEMORY = 10
    INDEX = 11
    # Virtual banks, which have no encoding. Like virtual registers, they name a role until the compiler gives each
    # some of B0 to B7. Within a layer, no two share one.
    RESIDENT = 16
    TEMP0 = 17
    TEMP1 = 18
    RESULT = 19
    OPERAND = 20
    LHS = 21
    RHS = 22

    @property
    def is_virtual(self) -> bool:
        return self >= 1 << BANK_BITS


class Element(IntEnum):
    I32 = 0
    I8 = 1
    U8 = 2


class Alu(IntEnum):
    COPY = 0
    ADD = 1
    SUB = 2
    SUB_FROM = 3
    MUL = 4
    MIN = 5
    MAX = 6
    SHL = 7
    SHR = 8
    ABS = 9
    WRAP_I8 = 10
    WRAP_U8 = 11
    REQUANT_ADD = 12


class OperandSource(IntEnum):
    """Where the ALU's second operand comes from."""

    IMMEDIATE = 0
    STREAM = 1
    SAME = 2


class Reduction(IntEnum):
    NONE = 0
    SUM = 1
    MAX = 2


class ScaleSource(IntEnum):
    """Where the requantiser's scale comes from. NONE bypasses the requantiser."""

    NONE = 0
    IMMEDIATE = 1
    CHANNEL = 2
    STREAM = 3


class Fault(IntEnum):
    NONE = 0
    ILLEGAL_INSTRUCTION = 1
    BAD_ADDRESS = 2
    PORT_CONFLICT = 3
    BAD_INDEX = 4
    BAD_BASE = 5
    ABORTED = 6


class Cause(IntEnum):
    """What the array does in a cycle: BUSY if it takes a row, or else the first stall cause that applies."""

    BUSY = 0
    WEIGHTS = 1
    LOAD = 2
    VECTOR = 3
    DRAIN = 4
    FETCH = 5
    STORE = 6
    ISSUE = 7


class Address(NamedTuple):
    """An affine address: `offset` + counter * stride for each of `terms` + index * stride along each axis."""

    offset: int = 0
    strides: tuple[int, ...] = ()
    terms: tuple[tuple[int, int], ...] = ()

    def __str__(self) -> str:
        terms = "".join(f" + {stride}*c{counter}" for counter, stride in self.terms)
        return f"{self.offset}{terms}" + (f" by {list(self.strides)}" if self.strides else "")

    @staticmethod
    def parse(parser: AttrParser) -> "Address":
        """Reads `64 + 4096*c0 by [256, 16]`."""
        offset, terms = parser.parse_integer(), []
        while parser.parse_optional_punctuation("+"):
            stride = parser.parse_integer()
            parser.parse_punctuation("*")
            counter = re.fullmatch(r"c(\d\d?)", parser.parse_identifier())
            if counter is None:
                parser.raise_error("expected a counter such as c0 before this")
            terms.append((int(counter[1]), stride))
        strides = parse_value(parser, tuple[int, ...]) if parser.parse_optional_keyword("by") else ()
        return Address(offset, strides, tuple(terms))


class Wait(NamedTuple):
    """An instruction's wait counts: how many of each unit's latest instructions may be unfinished when it starts."""

    load: int | None = None
    matrix: int | None = None
    vector: int | None = None
    store: int | None = None


class Access(NamedTuple):
    """One address stream of an instruction: its field, its bank, whether it is written, and its bank's field."""

    field: str
    bank: Bank
    writes: bool
    bank_field: str = ""


def stream(name: str) -> Address:
    return field(default=Address(), metadata={"stream": name})


@dataclass(frozen=True)
class Instruction:
    opcode: ClassVar[Opcode]


@dataclass(frozen=True)
class Halt(Instruction):
    """Wait for every unit, then stop."""

    opcode = Opcode.HALT


@dataclass(frozen=True)
class Rotate(Instruction):
    """Step a counter, modulo `count`."""

    opcode = Opcode.ROTATE
    counter: int = bits(4)
    count: int = bits(32)


@dataclass(frozen=True)
class Repeat(Rotate):
    """Step a counter, and jump to word `target` of this page unless it wrapped."""

    opcode = Opcode.REPEAT
    target: int = bits(10)


@dataclass(frozen=True)
class Swap(Instruction):
    """Wait for the latest load into the code bank, and continue at the first word of that page."""

    opcode = Opcode.SWAP


@dataclass(frozen=True)
class Job(Instruction):
    """An instruction that a unit runs: a loop nest whose trip counts are `counts`, innermost axis first."""

    unit: ClassVar[Unit]
    wait: Wait = field(default=Wait(), kw_only=True)
    counts: tuple[int, ...] = ()

    def accesses(self) -> list[Access]:
        raise NotImplementedError

    def issue_cycles(self, array: int) -> int:
        """The number of cycles for which this instruction issues work into its unit's pipeline."""
        raise NotImplementedError


@dataclass(frozen=True)
class Transfer(Job):
    """A strided DMA: each iteration copies `run` contiguous bytes, in `beats` bus cycles.

    If `indexed`, each iteration adds the index bank's entry at `index` to its address in memory.
    """

    memory: Address = stream("position")
    chip: Address = stream("a")
    bank: Bank = bits(BANK_BITS, Bank.MEMORY)
    run: int = bits(21)
    beats: int = bits(20)
    indexed: bool = bits(1, False)
    index: Address = stream("b")

    @property
    def _index_accesses(self) -> list[Access]:
        return [Access("index", Bank.INDEX, False)] if self.indexed else []

    def issue_cycles(self, array: int) -> int:
        return math.prod(self.counts) * self.beats


@dataclass(frozen=True)
class Load(Transfer):
    """A transfer to the chip. Into the index bank, each run is an index of 1 or 4 bytes, which may be `signed`.

    An index selects one of `rows` rows, counted from the end if it is negative. Its entry is that row times `pitch`.
    """

    opcode = Opcode.LOAD
    unit = Unit.LOAD
    signed: bool = bits(1, False)
    rows: int = bits(32)
    pitch: int = bits(32)

    def accesses(self) -> list[Access]:
        return [Access("memory", Bank.MEMORY, False), Access("chip", self.bank, True, "bank"), *self._index_accesses]


@dataclass(frozen=True)
class Store(Transfer):
    opcode = Opcode.STORE
    unit = Unit.STORE

    def accesses(self) -> list[Access]:
        return [Access("memory", Bank.MEMORY, True), Access("chip", self.bank, False, "bank"), *self._index_accesses]


@dataclass(frozen=True)
class Window:
    """The image's bounds, for implicit padding: a `window` coordinate (y * 65536 + x) outside them reads as `fill`."""

    x_low: int = bits(16)
    x_high: int = bits(16)
    y_low: int = bits(16)
    y_high: int = bits(16)


@dataclass(frozen=True)
class OperandFormat:
    """How the array reads an operand: byte `limb` of each element, plus `offset`.

    A signed limb of a wide element takes the next bit up as its sign, so it spans nine bits.
    """

    wide: bool = bits(1, False)
    limb: int = bits(2)
    signed: bool = bits(1, False)
    offset: int = bits(OPERAND_BITS, signed=True)


@dataclass(frozen=True)
class QuantisedAdd:
    """The coefficients of `requant_add`, in fixed point. `left` multiplies `first`, or `other` if `swapped`."""

    left: int = bits(QUANTISED_ADD_BITS - 8)
    right: int = bits(QUANTISED_ADD_BITS - 8)
    base: int = bits(QUANTISED_ADD_BITS, signed=True)
    fraction_bits: int = bits(6)
    swapped: bool = bits(1, False)


@dataclass(frozen=True)
class Matrix(Job):
    """Multiply rows by weight tiles into the accumulators.

    The first `row_axes` axes iterate over the rows that pass one tile, the next `reduce_axes` over tiles whose
    products accumulate, and the rest start new sums. The top `masked_lanes` lanes count as zero in the last
    iteration of the first reduce axis.

    With `depthwise`, a tile is a filter of `filter_rows` by `filter_columns` vectors, and each lane is a channel. A
    step reads a pixel from each of the window's rows, and sums the filter over those of the latest `filter_columns`
    steps. The first `filter_columns` - 1 steps along the first axis only fill the window, and write nothing.
    """

    opcode = Opcode.MATRIX
    unit = Unit.MATRIX
    lhs: Address = stream("a")
    rhs: Address = stream("b")
    accumulator: Address = stream("c")
    window: Address = stream("position")
    row_axes: int = bits(2, 1)
    reduce_axes: int = bits(2, 1)
    accumulate: bool = bits(1, False)
    masked_lanes: int = bits(6)
    lhs_bank: Bank = bits(BANK_BITS, Bank.B0)
    rhs_bank: Bank = bits(BANK_BITS, Bank.B1)
    lhs_format: OperandFormat = field(default=OperandFormat(), metadata={"group": OperandFormat})
    rhs_format: OperandFormat = field(default=OperandFormat(), metadata={"group": OperandFormat})
    rhs_pitch: int = bits(20)
    transposed: bool = bits(1, False)
    bounded: bool = bits(1, False)
    fill: int = bits(OPERAND_BITS, signed=True)
    bounds: Window = field(default=Window(), metadata={"group": Window})
    depthwise: bool = bits(1, False)
    filter_rows: int = bits(3)
    filter_columns: int = bits(4)
    lhs_row_pitch: int = bits(20)
    rhs_row_pitch: int = bits(20)
    window_row_step: int = bits(16)

    def accesses(self) -> list[Access]:
        return [
            Access("lhs", self.lhs_bank, False, "lhs_bank"),
            Access("rhs", self.rhs_bank, False, "rhs_bank"),
            Access("accumulator", Bank.ACCUMULATOR, True),
        ]

    @property
    def busy_cycles(self) -> int:
        """The cycles in which the array takes a row."""
        return math.prod(self.counts)

    def issue_cycles(self, array: int) -> int:
        rows = math.prod(self.counts[: self.row_axes])
        return max(rows, array) * math.prod(self.counts[self.row_axes :])


@dataclass(frozen=True)
class Vector(Job):
    """Compute `requant(clamp(op(first + bias, other)))` on vectors of 32-bit lanes.

    `first` is the accumulator row, or the stream with `from_stream`. The stream is reduced over the first
    `reduce_axes` axes. With `cross_lane` its lanes are reduced too, and the next axis picks the result's lane.
    Bias and per-channel scale are read at each step of the last axis. `requant_add` replaces everything after
    the bias except the saturation.
    """

    opcode = Opcode.VECTOR
    unit = Unit.VECTOR
    stream_at: Address = stream("a")
    channel_at: Address = stream("b")
    accumulator: Address = stream("c")
    output_at: Address = stream("d")
    window: Address = stream("position")
    from_stream: bool = bits(1, False)
    stream_bank: Bank = bits(BANK_BITS, Bank.B0)
    channel_bank: Bank = bits(BANK_BITS, Bank.B0)
    element: Element = bits(2, Element.I32)
    splat: bool = bits(1, False)
    reduction: Reduction = bits(2, Reduction.NONE)
    reduce_axes: int = bits(2)
    cross_lane: bool = bits(1, False)
    masked_lanes: int = bits(6)
    bias: bool = bits(1, False)
    op: Alu = bits(4, Alu.COPY)
    other: OperandSource = bits(2, OperandSource.IMMEDIATE)
    clamp: bool = bits(1, False)
    scale_from: ScaleSource = bits(2, ScaleSource.NONE)
    output_bank: Bank = bits(BANK_BITS, Bank.ACCUMULATOR)
    narrow: bool = bits(1, False)
    bounded: bool = bits(1, False)
    immediate: int = bits(32, signed=True)
    low: int = bits(32, signed=True)
    high: int = bits(32, signed=True)
    # The scale's float32 bits, or for ScaleSource.CHANNEL its distance in bytes from `channel_at`.
    scale: int = bits(32)
    saturate_low: int = bits(OPERAND_BITS, signed=True)
    saturate_high: int = bits(OPERAND_BITS, signed=True)
    zero: int = bits(32, signed=True)
    fill: int = bits(32, signed=True)
    bounds: Window = field(default=Window(), metadata={"group": Window})
    quantised_add: QuantisedAdd = field(default=QuantisedAdd(), metadata={"group": QuantisedAdd})

    @property
    def reads_stream(self) -> bool:
        return self.from_stream or self.other is OperandSource.STREAM or self.scale_from is ScaleSource.STREAM

    @property
    def channel_reads(self) -> int:
        return self.bias + (self.scale_from is ScaleSource.CHANNEL)

    def accesses(self) -> list[Access]:
        in_place = self.output_bank is Bank.ACCUMULATOR
        candidates = [
            (self.reads_stream, Access("stream_at", self.stream_bank, False, "stream_bank")),
            (self.channel_reads, Access("channel_at", self.channel_bank, False, "channel_bank")),
            (in_place or not self.from_stream, Access("accumulator", Bank.ACCUMULATOR, in_place)),
            (not in_place, Access("output_at", self.output_bank, True, "output_bank")),
        ]
        return [access for used, access in candidates if used]

    def issue_cycles(self, array: int) -> int:
        return math.prod(self.counts) + self.channel_reads * math.prod(self.counts[-1:])


INSTRUCTIONS: dict[Opcode, type[Instruction]] = {
    kind.opcode: kind for kind in (Halt, Repeat, Rotate, Swap, Load, Matrix, Vector, Store)
}
