"""Constant propagation for each lane: the cycle model knows indices and addresses, but no loaded value."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from accy.dialects.simt.isa import Opcode, signed
from accy.support.dtypes import Array

WORD = (1 << 32) - 1
CACHED_RESULTS = 64


class KnownValue(NamedTuple):
    """A register's value, `lanes + offset` modulo 2^32. Arrays have a row a warp and a column a lane.

    The offset is kept apart so that stepping a pointer costs no array arithmetic.
    """

    offset: int
    lanes: Array | None = None
    # The lanes in which the value is known, or None for all.
    valid: Array | None = None

    @property
    def value(self) -> int | Array:
        return self.offset if self.lanes is None else signed(self.lanes + self.offset)


def _high_product(a: int | Array, b: int | Array) -> Array:
    return (np.asarray(a & WORD, np.uint64) * np.asarray(b & WORD, np.uint64) >> np.uint64(32)).astype(np.int64)


# Each function takes its operands in assembly order. Other opcodes, except mov and mad, give an unknown result.
ARITHMETIC: dict[Opcode, Callable[..., int | Array]] = {
    Opcode.ADD: operator.add,
    Opcode.SUB: operator.sub,
    Opcode.MUL: operator.mul,
    Opcode.MULHI: _high_product,
    Opcode.MIN: np.minimum,
    Opcode.MAX: np.maximum,
    Opcode.ABS: abs,
    Opcode.AND: operator.and_,
    Opcode.OR: operator.or_,
    Opcode.XOR: operator.xor,
    Opcode.SHL: lambda a, b: a << (b & 31),
    Opcode.SHR: lambda a, b: (a & WORD) >> (b & 31),
    Opcode.SAR: lambda a, b: a >> (b & 31),
    Opcode.LT: lambda a, b: 1 * (a < b),
    Opcode.EQ: lambda a, b: 1 * (a == b),
    Opcode.SELECT: lambda a, b, c: np.asarray(np.where(c, a, b)),
    Opcode.BYTE_I8: lambda a, b: signed(a << 24 - 8 * (b & 3)) >> 24,
    Opcode.BYTE_U8: lambda a, b: a >> 8 * (b & 3) & 255,
    Opcode.PACK: lambda a, b: a << 8 | b & 255,
}


class Arithmetic:
    """Evaluates instructions, memoised so that a loop which only advances an offset does no array work."""

    def __init__(self) -> None:
        self._results: dict[tuple[int, ...], tuple[KnownValue, list[KnownValue]]] = {}

    def compute(self, opcode: Opcode, operands: list[KnownValue]) -> KnownValue | None:
        return self._known(opcode, operands) if opcode in (Opcode.MOV, Opcode.MAD) or opcode in ARITHMETIC else None

    def _known(self, opcode: Opcode, operands: list[KnownValue]) -> KnownValue:
        if opcode is Opcode.MOV:
            return operands[0]
        if opcode is Opcode.MAD:
            return self._known(Opcode.ADD, [self._known(Opcode.MUL, operands[:2]), operands[2]])
        if opcode is Opcode.ADD:
            left, right = operands
            if left.lanes is None or right.lanes is None:
                return KnownValue(signed(left.offset + right.offset), right.lanes if left.lanes is None else left.lanes)
        if all(operand.lanes is None for operand in operands):
            return KnownValue(int(signed(ARITHMETIC[opcode](*(operand.offset for operand in operands)))))
        key = opcode, *(number for operand in operands for number in (operand.offset, id(operand.lanes)))
        if key not in self._results:
            if len(self._results) > CACHED_RESULTS:
                self._results.clear()
            # The key holds ids, so the entry keeps the operands alive to stop those from being reused.
            result = signed(ARITHMETIC[opcode](*(each.value for each in operands)))
            self._results[key] = KnownValue(0, np.asarray(result)), operands
        return self._results[key][0]


def masked_write(old: KnownValue | None, new: KnownValue | None, mask: Array) -> KnownValue | None:
    """A register's value after a write of `new` to only the lanes of `mask`."""
    if old is None or old.valid is mask:
        return new and new._replace(valid=mask)
    if new is None:
        return old._replace(valid=~mask if old.valid is None else old.valid & ~mask)
    return KnownValue(0, np.where(mask, new.value, old.value), None if old.valid is None else old.valid | mask)


def beats(addresses: Array, mask: Array, bus_bytes: int) -> Array:
    """The beats of each warp's coalesced global access: the number of bus lines that it touches."""
    return np.asarray(_distinct(addresses // bus_bytes, mask)[1].sum(axis=1))


def bank_cycles(addresses: Array, mask: Array) -> Array:
    """The cycles of each warp's shared access: the most distinct words that it needs from one bank."""
    warps, banks = mask.shape
    words, first = _distinct(addresses // 4, mask)
    bank_of_word = (np.arange(warps)[:, None] * banks + words % banks)[first]
    return np.asarray(np.bincount(bank_of_word, minlength=mask.size).reshape(mask.shape).max(axis=1))


def _distinct(numbers: Array, mask: Array) -> tuple[Array, Array]:
    """Each row of active lanes' numbers, sorted, and a mask of each number's first occurrence."""
    ordered = np.sort(np.where(mask, numbers & WORD, -1), axis=1)
    first = ordered >= 0
    first[:, 1:] &= ordered[:, 1:] != ordered[:, :-1]
    return ordered, first
