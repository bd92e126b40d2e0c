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
from accy.dialects.tpu.lane import LaneControl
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
# The counter that picks an accumulator bank throughout a program, and those that each layer has for its other slots.
ACCUMULATOR_COUNTER, *SLOT_COUNTERS = range(LOOP_COUNTERS, COUNTERS)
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
# A vector instruction's sources and its immediates.
VECTOR_SOURCES = 4
VECTOR_IMMEDIATES = 3
TABLE_BYTES = 256
# The x and y coordinates of a sliding window are 16 bits each, and wrap at this value.
WINDOW_SIDE = 1 << 16
# The range of the array's operands in one pass.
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
    """The width of a vector's elements in memory. An I8 is sign-extended when read, and U8 and HALF zero-extended."""

    WORD = 0
    I8 = 1
    U8 = 2
    HALF = 3


class Feed(IntEnum):
    """What one of the lanes' operands takes."""

    ZERO = 0
    IMMEDIATE0 = 1
    IMMEDIATE1 = 2
    IMMEDIATE2 = 3
    SOURCE0 = 4
    SOURCE1 = 5
    SOURCE2 = 6
    SOURCE3 = 7


class Reduction(IntEnum):
    """SUM and MAX take integers. FMAX takes floats, and passes a NaN on."""

    NONE = 0
    SUM = 1
    MAX = 2
    FMAX = 3


class Lookup(IntEnum):
    """What a vector instruction does with the byte table: looks its results up in it, or fills it with them."""

    NONE = 0
    I8 = 1
    U8 = 2
    FILL = 3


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
class Read:
    """How a vector instruction reads one source: a vector of elements, or with `splat` one element for all lanes.

    It is read only at the first step of the first `held` axes, and kept in a register. If it is `alone`, each read
    takes a cycle of its own, which it needs if another source uses its bank or its port.
    """

    element: Element = bits(2, Element.WORD)
    splat: bool = bits(1, False)
    held: int = bits(3)
    alone: bool = bits(1, False)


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
    """Feed the operands `a` to `d` of the lanes from sources and immediates, and write what `lane` makes of them.

    With a `reduction`, source 0 is reduced over the first `inner_axes` axes, and each run of those has one result. With
    `cross_lane` its lanes are reduced too, and the last of the inner axes picks the result's lane. Source 3 shares the
    port of source 2, and in a `bounded` instruction its address is the window's coordinates instead.

    The fields that most instructions leave at zero come last, where they take no words.
    """

    opcode = Opcode.VECTOR
    unit = Unit.VECTOR
    source0: Address = stream("a")
    source1: Address = stream("b")
    source2: Address = stream("c")
    source3: Address = stream("position")
    output: Address = stream("d")
    a: Feed = bits(3, Feed.ZERO)
    b: Feed = bits(3, Feed.ZERO)
    c: Feed = bits(3, Feed.ZERO)
    d: Feed = bits(3, Feed.ZERO)
    output_bank: Bank = bits(BANK_BITS, Bank.B0)
    output_element: Element = bits(2, Element.WORD)
    lookup: Lookup = bits(2, Lookup.NONE)
    # Idle cycles before the first step, and between runs of the inner axes.
    delay: int = bits(5)
    pause: int = bits(5)
    bank0: Bank = bits(BANK_BITS, Bank.B0)
    read0: Read = field(default=Read(), metadata={"group": Read})
    bank1: Bank = bits(BANK_BITS, Bank.B0)
    read1: Read = field(default=Read(), metadata={"group": Read})
    reduction: Reduction = bits(2, Reduction.NONE)
    inner_axes: int = bits(3)
    cross_lane: bool = bits(1, False)
    masked_lanes: int = bits(5)
    bank2: Bank = bits(BANK_BITS, Bank.B0)
    read2: Read = field(default=Read(), metadata={"group": Read})
    bank3: Bank = bits(BANK_BITS, Bank.B0)
    read3: Read = field(default=Read(), metadata={"group": Read})
    # Source 2 is -0.0, and is not read, throughout the first run of the inner axes.
    from_zero: bool = bits(1, False)
    # If not zero, lane i of `b` is lane i + (array >> fold) of source 0, for the lanes below that distance.
    fold: int = bits(3)
    bounded: bool = bits(1, False)
    immediate0: int = bits(32, signed=True)
    immediate1: int = bits(32, signed=True)
    lane: LaneControl = field(default=LaneControl(), metadata={"group": LaneControl})
    immediate2: int = bits(32, signed=True)
    bounds: Window = field(default=Window(), metadata={"group": Window})

    @property
    def reads(self) -> dict[int, Read]:
        """The sources that the operands take, by their numbers."""
        feeds = self.a, self.b, self.c, self.d
        formats = enumerate((self.read0, self.read1, self.read2, self.read3))
        return {number: read for number, read in formats if Feed.SOURCE0 + number in feeds}

    def accesses(self) -> list[Access]:
        sources = [Access(f"source{each}", getattr(self, f"bank{each}"), False, f"bank{each}") for each in self.reads]
        return sources + [Access("output", self.output_bank, True, "output_bank")] * (self.lookup is not Lookup.FILL)

    def issue_cycles(self, array: int) -> int:
        turns = sum(math.prod(self.counts[read.held :]) for read in self.reads.values() if read.alone)
        pauses = self.pause * (math.prod(self.counts[self.inner_axes :]) - 1)
        return self.delay + math.prod(self.counts) + turns + pauses + self.cross_lane * tree_cycles(array)


def tree_cycles(array: int) -> int:
    """The cycles that a cross-lane reduction takes: one for each level of its tree."""
    return array.bit_length() - 1


INSTRUCTIONS: dict[Opcode, type[Instruction]] = {
    kind.opcode: kind for kind in (Halt, Repeat, Rotate, Swap, Load, Matrix, Vector, Store)
}
