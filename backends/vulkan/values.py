"""SPIR-V values with operators, so that what is emitted reads like its formula."""

from dataclasses import dataclass

import numpy as np

from accy.dialects.spirv.isa import Decoration, Glsl, Op
from accy.dialects.spirv.module import Module

# The opcodes for words, which are signed wherever that matters, and for floats.
ARITHMETIC = {"+": (Op.IAdd, Op.FAdd), "-": (Op.ISub, Op.FSub), "*": (Op.IMul, Op.FMul)}
COMPARISONS = {
    "==": (Op.IEqual, Op.FOrdEqual),
    "!=": (Op.INotEqual, Op.FUnordNotEqual),
    "<": (Op.SLessThan, Op.FOrdLessThan),
    "<=": (Op.SLessThanEqual, Op.FOrdLessThanEqual),
    ">": (Op.SGreaterThan, Op.FOrdGreaterThan),
    ">=": (Op.SGreaterThanEqual, Op.FOrdGreaterThanEqual),
}


@dataclass(slots=True, eq=False)
class Value:
    """A SPIR-V word, float or bool. A Python number in an expression takes the type of the other operand."""

    module: Module
    type: int
    id: int
    # The number, if the value is a constant.
    known: float | None = None

    @staticmethod
    def constant(module: Module, kind: int, number: float) -> "Value":
        bits = np.float32(number).view(np.uint32) if kind == module.float32 else number
        return Value(module, kind, module.constant(kind, int(bits)), number)

    @property
    def is_float(self) -> bool:
        return self.type == self.module.float32

    def lift(self, other: "Value | float") -> "Value":
        return other if isinstance(other, Value) else Value.constant(self.module, self.type, other)

    def emit(self, op: Op, kind: int, *operands: int) -> "Value":
        self.module.add(op, kind, result := self.module.new_id(), *operands)
        return Value(self.module, kind, result)

    def apply(self, op: Op, other: "Value | float") -> "Value":
        return self.emit(op, self.type, self.id, self.lift(other).id)

    def glsl(self, function: Glsl, *others: "Value | float") -> "Value":
        ids = [self.lift(other).id for other in others]
        return self.emit(Op.ExtInst, self.type, self.module.glsl, function, self.id, *ids)

    def _arithmetic(self, symbol: str, other: "Value | float") -> "Value":
        result = self.apply(ARITHMETIC[symbol][self.is_float], other)
        if self.is_float:
            # Without NoContraction, the driver may fuse the operation with its neighbours, and reorder them.
            self.module.decorate(result.id, Decoration.NoContraction)
        return result

    def __add__(self, other: "Value | float") -> "Value":
        return self._arithmetic("+", other)

    def __sub__(self, other: "Value | float") -> "Value":
        return self._arithmetic("-", other)

    def __rsub__(self, other: float) -> "Value":
        return self.lift(other) - self

    def __mul__(self, other: "Value | float") -> "Value":
        return self._arithmetic("*", other)

    def __and__(self, other: "Value | int") -> "Value":
        return self.apply(Op.LogicalAnd if self.type == self.module.bool else Op.BitwiseAnd, other)

    def __or__(self, other: "Value | int") -> "Value":
        return self.apply(Op.LogicalOr if self.type == self.module.bool else Op.BitwiseOr, other)

    def __xor__(self, other: "Value | int") -> "Value":
        return self.apply(Op.BitwiseXor, other)

    def __lshift__(self, other: "Value | int") -> "Value":
        return self if other == 0 else self.apply(Op.ShiftLeftLogical, other)

    def __rshift__(self, other: "Value | int") -> "Value":
        """A logical shift: zeros come in."""
        return self if other == 0 else self.apply(Op.ShiftRightLogical, other)

    def __floordiv__(self, other: "Value | int") -> "Value":
        """Unsigned division."""
        return self if other == 1 else self.apply(Op.UDiv, other)

    def __mod__(self, other: "Value | int") -> "Value":
        return self.apply(Op.UMod, other)

    def signed_shift(self, other: "Value | int") -> "Value":
        return self.apply(Op.ShiftRightArithmetic, other)

    def clamped(self, low: int, high: int) -> "Value":
        return self.glsl(Glsl.SMax, low).glsl(Glsl.SMin, high)

    def test(self, symbol: str, other: "Value | float") -> "Value":
        return self.emit(COMPARISONS[symbol][self.is_float], self.module.bool, self.id, self.lift(other).id)

    def where(self, condition: "Value", then: "Value | float") -> "Value":
        """Select `then` where `condition` holds, and this value elsewhere."""
        return self.emit(Op.Select, self.type, condition.id, self.lift(then).id, self.id)

    @property
    def as_word(self) -> "Value":
        """A bool as 0 or 1."""
        return Value.constant(self.module, self.module.word, 0).where(self, 1)

    @property
    def bits(self) -> "Value":
        return self.emit(Op.Bitcast, self.module.word, self.id)

    @property
    def from_bits(self) -> "Value":
        return self.emit(Op.Bitcast, self.module.float32, self.id)

    @property
    def to_float(self) -> "Value":
        return self.emit(Op.ConvertSToF, self.module.float32, self.id)

    @property
    def truncated(self) -> "Value":
        """This float rounded towards zero to an integer, which must fit a word."""
        return self.emit(Op.ConvertFToS, self.module.word, self.id)
