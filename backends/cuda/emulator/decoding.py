"""Instruction decoding: the opcode table, and operands as slots of a register file.

A slot holds an unsigned (or boolean) array that is never changed in place, with an element for each lane or one for
all. Immediates and special registers have slots too, so that an instruction need not tell them apart.
"""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import UNSIGNED, Lanes, Step, Values
from accy.backends.cuda.emulator.syntax import Entry, Instruction, Scope

# The GPU reserves the first kilobyte of a CTA's shared memory.
SHARED_BASE = 1024
# Parameter i is at i * PARAMETER_STRIDE, and `cvta.param` adds PARAMETER_WINDOW to make a generic address.
PARAMETER_STRIDE = 128
PARAMETER_WINDOW = 1 << 60
SPECIALS = {"%tid.x", "%ntid.x", "%laneid", "%ctaid.x", "%nctaid.x"}
SPECIALS |= {"%cluster_ctarank", "%cluster_nctarank", "%clusterid.x", "%nclusterid.x"}
INTEGER = re.compile(r"(-?(?:0[xX][0-9a-fA-F]+|0|[1-9]\d*))U?")
FLOAT = re.compile(r"0[fF]([0-9a-fA-F]{8})")
ADDRESS = re.compile(r"\[\s*([\w$%]+)\s*(?:\+\s*(-?\w+)\s*)?\]")

Builder = Callable[..., Step]


class Form(NamedTuple):
    pattern: re.Pattern[str]
    build: Builder
    # The oldest target that has the instruction. 90.5 stands for sm_90a.
    sm: float
    # True if the instruction needs warpgroups that run independently of each other.
    concurrent: bool
    # How many adjacent lanes must execute the instruction together: 1, a warp or a warpgroup.
    converged_lanes: int


SM_90A = 90.5
FORMS: list[Form] = []


def instruction(
    pattern: str, sm: float = 0, concurrent: bool = False, converged_lanes: int = 1
) -> Callable[[Builder], Builder]:
    """Registers a function that builds a step from `Operands` and the pattern's groups.

    Dots in `pattern` are literal.
    """

    def register(build: Builder) -> Builder:
        FORMS.append(
            Form(re.compile(pattern.replace(".", r"\.")), build, sm, concurrent or converged_lanes > 1, converged_lanes)
        )
        return build

    return register


@cache
def form_of(opcode: str) -> tuple[Form, tuple[str | None, ...]]:
    for form in FORMS:
        if found := form.pattern.fullmatch(opcode):
            return form, found.groups()
    raise Fault("unknown instruction", f"the emulator has no {opcode}")


def bits_of(kind: str) -> int:
    """The width of a PTX type."""
    return 1 if kind == "pred" else 32 if kind.endswith("x2") else int(kind.lstrip("bsuf"))


def dtype_of(kind: str) -> np.dtype:
    """The NumPy type for a PTX integer type, `pred` or `f32`."""
    return (
        UNSIGNED[1] if kind == "pred" else np.dtype(f"{ {'s': 'i', 'f': 'f'}.get(kind[0], 'u') }{bits_of(kind) // 8}")
    )


def malformed(reason: str) -> Fault:
    return Fault("bad operand", reason)


class Slots:
    """The register file of one entry, and what else decoding finds out about it."""

    def __init__(self, entry: Entry, shared_names: set[str]) -> None:
        self.widths: list[int] = []
        self.constants: dict[int, Values] = {}
        self.specials: dict[str, int] = {}
        self.parameters = {parameter.name: (index, parameter.size) for index, parameter in enumerate(entry.parameters)}
        self.shared_names = shared_names
        self.concurrent = False
        self.wgmma_slots: set[int] = set()
        self.stores_tensors = False
        # The largest count of any `setmaxnreg`.
        self.max_registers = 0
        # The smallest store to each state space, in bytes, which is the granularity of race detection.
        self.smallest_store = {"global": 16, "shared": 16}
        self._immediates: dict[tuple[str, int], int] = {}

    def new(self, width: int) -> int:
        self.widths.append(width)
        return len(self.widths) - 1

    def register(self, name: str, scope: Scope | None) -> int | None:
        while scope:
            if name in scope.slots:
                return scope.slots[name]
            if width := scope.width(name):
                return scope.slots.setdefault(name, self.new(width))
            scope = scope.outer
        return None

    def non_register(self, text: str, width: int) -> int:
        """The slot of an immediate, a special register or the address of a variable."""
        if (slot := self._immediates.get((text, width))) is not None:
            return slot
        slot = self._immediates[text, width] = self.new(width)
        if width == 32 and (text in SPECIALS or text in self.shared_names):
            self.specials[text] = slot
            return slot
        if text in self.parameters:
            value = self.parameters[text][0] * PARAMETER_STRIDE
        elif width == 32 and (found := FLOAT.fullmatch(text)):
            value = int(found[1], 16)
        else:
            value = integer(text)
        self.constants[slot] = np.array([value % (1 << width) if width > 1 else value != 0], UNSIGNED[width])
        return slot


def integer(text: str) -> int:
    if not (found := INTEGER.fullmatch(text)):
        raise malformed(f"{text} is not declared, or is not of the kind or width needed here")
    return int(found[1], 0)


def elements(text: str) -> list[str]:
    """The elements of a vector operand `{a, b}`, or of a lone `a`."""
    return [element.strip() for element in text.strip("{} ").split(",")]


class Operands:
    """Decodes one instruction's operands, and records which registers it reads and writes."""

    def __init__(self, slots: Slots, instruction: Instruction, index: int) -> None:
        self.slots, self.texts, self.scope, self.index = slots, instruction.operands, instruction.scope, index
        self.reads: list[int] = []
        self.writes: list[int] = []

    def exactly(self, count: int) -> list[str]:
        if len(self.texts) != count:
            raise malformed(f"expected {count} operands")
        return self.texts

    def register(self, text: str, width: int, or_wider: bool = False) -> int | None:
        slot = self.slots.register(text, self.scope)
        if slot is not None and (found := self.slots.widths[slot]) != width and not (or_wider and found > width):
            raise malformed(f"{text} has {found} bits, and {width} are needed")
        return slot

    def source(self, text: str, width: int = 32, or_wider: bool = False) -> int:
        if (slot := self.register(text, width, or_wider)) is None:
            return self.slots.non_register(text, width)
        self.reads.append(slot)
        return slot

    def destination(self, text: str, width: int = 32, or_wider: bool = False) -> int:
        if text == "_":
            return self.slots.new(width)
        if (slot := self.register(text, width, or_wider)) is None:
            raise malformed(f"{text} is no declared register")
        self.writes.append(slot)
        return slot

    def label(self, name: str) -> int:
        scope: Scope | None = self.scope
        while scope:
            if name in scope.labels:
                return scope.labels[name]
            scope = scope.outer
        raise malformed(f"there is no label {name}")

    def address(self, text: str, width: int) -> Callable[[Lanes], Values]:
        """A function that computes the address of each active lane."""
        if not (found := ADDRESS.fullmatch(text)):
            raise malformed(f"{text} is no address")
        base = self.source(found[1], width)
        if not found[2]:
            return lambda lanes: lanes.get(base)
        offset = np.array([integer(found[2]) % (1 << width)], UNSIGNED[width])
        return lambda lanes: lanes.get(base) + offset

    def compute(self, function: Callable[..., Values], result: str, *kinds: str) -> Step:
        """The step for an instruction `d, a, b, ...`. `function` gets its arguments as the PTX types `kinds`."""
        destination_text, *texts = self.exactly(len(kinds) + 1)
        width, unsigned, widths, dtypes = _signature(result, kinds)
        if "f32" in kinds and any(
            kind == "f32" and INTEGER.fullmatch(text) for kind, text in zip(kinds, texts, strict=True)
        ):
            raise malformed("an integer stands where a float is needed")
        destination = self.destination(destination_text, width)
        sources = [self.source(text, bits) for text, bits in zip(texts, widths, strict=True)]
        if dtypes:
            typed = list(zip(sources, dtypes, strict=True))

            def step(lanes: Lanes) -> None:
                registers = lanes.registers
                lanes.set(destination, function(*[registers[slot].view(dtype) for slot, dtype in typed]).view(unsigned))

        else:

            def step(lanes: Lanes) -> None:
                registers = lanes.registers
                lanes.set(destination, function(*[registers[slot] for slot in sources]))

        return step


@cache
def _signature(result: str, kinds: tuple[str, ...]) -> tuple[int, np.dtype, list[int], list[np.dtype]]:
    """The widths and NumPy types of a result and its operands. The operand types are empty if all are unsigned."""
    plain = all(kind[0] in "bup" for kind in (result, *kinds))
    dtypes = [] if plain else [dtype_of(kind) for kind in kinds]
    return bits_of(result), UNSIGNED[bits_of(result)], [bits_of(kind) for kind in kinds], dtypes
