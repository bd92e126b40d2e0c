"""Collects a kernel's instructions, on virtual registers, and knows the core's ways to do arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr

from accy.dialects.simt.isa import VIRTUAL, ZERO, Instruction, Mode, Opcode, signed
from accy.dialects.simt.ops import Line
from accy.passes.simt.utils.liveness import without_dead
from accy.support.rounding import ceil_div


class Operand(NamedTuple):
    """Anything that can be an instruction's second operand."""

    register: int = ZERO
    mode: Mode = Mode.REGISTER
    immediate: int = 0


def number(value: int) -> Operand:
    return Operand(ZERO, Mode.IMMEDIATE, signed(value))


SIGN, MAGNITUDE = number(1 << 31), number((1 << 31) - 1)
# The float 2^23, from which on all floats are whole numbers.
WHOLE = number(0x4B00_0000)


class Code:
    def __init__(self, location: LocationAttr) -> None:
        self.location = location
        self.lines: list[Line] = []
        self._numbers = count(VIRTUAL)
        self._known: dict[Instruction, int] = {}

    def fresh(self) -> int:
        return next(self._numbers)

    def emit(self, opcode: Opcode, d: int = ZERO, a: int = ZERO, b: Operand | None = None, c: int = ZERO) -> int:
        b = b or Operand()
        self.lines.append(Line(Instruction(opcode, d, a, b.register, c, b.mode, b.immediate), self.location))
        return d

    def compute(self, opcode: Opcode, a: int, b: Operand, c: int = ZERO) -> Operand:
        """Arithmetic on the same registers is done once. Only a loop writes a register twice, as its trip ends."""
        key = Instruction(opcode, ZERO, a, b.register, c, b.mode, b.immediate)
        if (result := self._known.get(key)) is None:
            result = self.emit(opcode, self.fresh(), a, b, c)
            if key.is_arithmetic:
                self._known[key] = result
        return Operand(result)

    def register(self, operand: Operand) -> int:
        if operand.mode is Mode.REGISTER or operand == number(0):
            return operand.register
        return self.compute(Opcode.MOV, ZERO, operand).register

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Code that may not run."""
        known = dict(self._known)
        yield
        self._known = known

    def quotient(self, dividend: Operand, divisor: int, most: int) -> Operand:
        """Of a dividend from 0 to `most`, by multiplying with the divisor's reciprocal, rounded up."""
        if divisor == 1 or most < divisor:
            return dividend if divisor == 1 else number(0)
        if divisor.bit_count() == 1:
            return self.compute(Opcode.SHR, self.register(dividend), number(divisor.bit_length() - 1))
        # The reciprocal's error times the dividend must stay below one.
        shift = 0 if most * divisor < 1 << 32 else divisor.bit_length() - 1
        high = self.compute(Opcode.MULHI, self.register(dividend), number(ceil_div(1 << 32 + shift, divisor)))
        return self.compute(Opcode.SHR, high.register, number(shift)) if shift else high

    def remainder(self, dividend: Operand, divisor: int, most: int) -> Operand:
        if divisor == 1 or most < divisor:
            return number(0) if divisor == 1 else dividend
        if divisor.bit_count() == 1:
            return self.compute(Opcode.AND, self.register(dividend), number(divisor - 1))
        quotient = self.register(self.quotient(dividend, divisor, most))
        return self.compute(Opcode.MAD, quotient, number(-divisor), self.register(dividend))

    def with_sign(self, magnitude: Operand, signed_float: int) -> Operand:
        return self.compute(Opcode.OR, magnitude.register, self.compute(Opcode.AND, signed_float, SIGN))

    def rounded(self, value: int) -> Operand:
        """A float, to the nearest whole one: the addition does the rounding."""
        size = self.compute(Opcode.AND, value, MAGNITUDE)
        whole = self.compute(Opcode.FSUB, self.compute(Opcode.FADD, size.register, WHOLE).register, WHOLE)
        is_small = self.compute(Opcode.FLT, size.register, WHOLE)
        return self.with_sign(self.compute(Opcode.SELECT, whole.register, size, is_small.register), value)

    def finished(self) -> list[Line]:
        self.emit(Opcode.EXIT)
        return without_dead(self.lines)
