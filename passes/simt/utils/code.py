"""Builds a kernel's instructions on virtual registers, with expansions of arithmetic that the core lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from xdsl.dialects.builtin import LocationAttr

from accy.dialects.simt.isa import VIRTUAL, ZERO, Instruction, Mode, Opcode, Operand, signed
from accy.dialects.simt.ops import Line
from accy.passes.simt.utils.liveness import without_dead
from accy.support.rounding import ceil_div


def number(value: int) -> Operand:
    return Operand(ZERO, Mode.IMMEDIATE, signed(value))


SIGN, MAGNITUDE = number(1 << 31), number((1 << 31) - 1)
# The float 2^23, at and above which all floats are integers.
TWO_TO_THE_23 = number(0x4B00_0000)


class CodeBuilder:
    def __init__(self, location: LocationAttr) -> None:
        self.location = location
        self.lines: list[Line] = []
        self._numbers = count(VIRTUAL)
        self._available: dict[Instruction, int] = {}

    def fresh(self) -> int:
        return next(self._numbers)

    def emit(self, opcode: Opcode, d: int = ZERO, a: int = ZERO, b: Operand | None = None, c: int = ZERO) -> int:
        b = b or Operand()
        self.lines.append(
            Line(Instruction(opcode, d, a, b.register, c, b.mode, b.immediate, b.argument), self.location)
        )
        return d

    def compute(self, opcode: Opcode, a: int, b: Operand, c: int = ZERO) -> Operand:
        """Emits an instruction into a fresh register, reusing the result of identical arithmetic.

        This value numbering is sound because only a loop writes a register twice, as its iteration ends.
        """
        key = Instruction(opcode, ZERO, a, b.register, c, b.mode, b.immediate)
        if (result := self._available.get(key)) is None:
            result = self.emit(opcode, self.fresh(), a, b, c)
            if key.is_arithmetic:
                self._available[key] = result
        return Operand(result)

    def register(self, operand: Operand) -> int:
        if operand.mode is Mode.REGISTER or operand == number(0):
            return operand.register
        return self.compute(Opcode.MOV, ZERO, operand).register

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """A scope for code that may not run, whose results are not reused after it."""
        available = dict(self._available)
        yield
        self._available = available

    def quotient(self, dividend: Operand, divisor: int, bound: int) -> Operand:
        """Divides a value from 0 to `bound` by a constant, by multiplying with its reciprocal, rounded up."""
        if divisor == 1 or bound < divisor:
            return dividend if divisor == 1 else number(0)
        if divisor.bit_count() == 1:
            return self.compute(Opcode.SHR, self.register(dividend), number(divisor.bit_length() - 1))
        # The reciprocal's error times the dividend must stay below one.
        shift = 0 if bound * divisor < 1 << 32 else divisor.bit_length() - 1
        high = self.compute(Opcode.MULHI, self.register(dividend), number(ceil_div(1 << 32 + shift, divisor)))
        return self.compute(Opcode.SHR, high.register, number(shift)) if shift else high

    def remainder(self, dividend: Operand, divisor: int, bound: int) -> Operand:
        if divisor == 1 or bound < divisor:
            return number(0) if divisor == 1 else dividend
        if divisor.bit_count() == 1:
            return self.compute(Opcode.AND, self.register(dividend), number(divisor - 1))
        quotient = self.register(self.quotient(dividend, divisor, bound))
        return self.compute(Opcode.MAD, quotient, number(-divisor), self.register(dividend))

    def copy_sign(self, magnitude: Operand, signed_float: int) -> Operand:
        return self.compute(Opcode.OR, magnitude.register, self.compute(Opcode.AND, signed_float, SIGN))

    def round_even(self, value: int) -> Operand:
        """Rounds a float to the nearest integer, ties to even, by adding and subtracting 2^23."""
        size = self.compute(Opcode.AND, value, MAGNITUDE)
        whole = self.compute(
            Opcode.FSUB, self.compute(Opcode.FADD, size.register, TWO_TO_THE_23).register, TWO_TO_THE_23
        )
        is_small = self.compute(Opcode.FLT, size.register, TWO_TO_THE_23)
        return self.copy_sign(self.compute(Opcode.SELECT, whole.register, size, is_small.register), value)

    def finished(self) -> list[Line]:
        self.emit(Opcode.EXIT)
        return without_dead(self.lines)
