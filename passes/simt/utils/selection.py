"""Instruction selection. Each operation is translated in order; those that later ones absorb become dead code."""

import math
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects import math as math_ops
from xdsl.dialects.builtin import FloatAttr, bf16, f16, f32, i1, i8, i32
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import INDEX, LOADS, STORES, WORD_BYTES, Axis, Launch, is_shared, predicate_of
from accy.dialects.kernel.memory import element_bytes, memory_bytes
from accy.dialects.locations import span_of
from accy.dialects.simt.isa import BLOCK_INDEX, GLOBAL_INDEX, THREAD_INDEX, ZERO, Mode, Opcode, Operand
from accy.dialects.simt.ops import Line
from accy.passes.kernel.utils.indices import IndexAnalysis, constant_of
from accy.passes.simt.utils.code import MAGNITUDE, SIGN, CodeBuilder, number
from accy.passes.simt.utils.opcodes import COMMUTATIVE, COMPARISONS, CONVERSIONS, DOTS, NON_COMMUTATIVE, STORE_OPCODES
from accy.support.diagnostics import Error
from accy.support.dtypes import DType
from accy.support.rounding import round_up

WORDS = (INDEX, i32)


def select(launch: Launch, addresses: Sequence[int] | None) -> list[Line]:
    """A launch's code. Without the `addresses` of its buffers, it takes them as arguments."""
    selector = _Selector(launch, addresses)
    selector.block(launch.body)
    selector.code.location = launch.location
    return selector.code.finished()


class _Selector:
    def __init__(self, launch: Launch, addresses: Sequence[int] | None) -> None:
        self.code, self.indices = CodeBuilder(launch.location), IndexAnalysis()
        buffers: Sequence[SSAValue] = launch.body.args
        self.addresses = dict(zip(buffers, addresses or [0] * len(buffers), strict=True))
        self.arguments = {} if addresses else {buffer: number for number, buffer in enumerate(buffers)}
        self.shared_end = 0
        # An i8 is the lowest byte of its register. `extended` says how the rest is filled, where that is known.
        self.values: dict[SSAValue, Operand] = {}
        self.extended: dict[SSAValue, bool] = {}
        # Loaded words that shared memory still holds, and whether each has been used from there or from its register.
        self.in_shared: dict[SSAValue, Operand] = {}
        self.read_in_place: dict[SSAValue, bool] = {}

    def block(self, block: Block) -> None:
        for op in block.ops:
            self.code.location = op.location
            if op.regions or type(op) is kernel.Barrier or (type(op) in STORES and is_shared(op.operands[-2])):
                self._statement(op)
                self.in_shared.clear()
            elif not op.results or type(op) is kernel.Shared:
                self._statement(op)
            elif (value := self._value(op)) is not None:
                self.values[op.results[0]] = value
            else:
                types = ", ".join(map(str, dict.fromkeys(op.operand_types or op.result_types)))
                raise Error(f"{op.name} on {types} cannot run on gpu in this form", span_of(op))

    # ---- Operands ----

    def _register(self, value: SSAValue) -> int:
        self.read_in_place[value] = False
        return self.code.register(self.values[value])

    def _second(self, value: SSAValue) -> Operand:
        if value in self.in_shared and self.read_in_place.setdefault(value, True):
            return self.in_shared[value]
        return self.values[value]

    def _cost_as_second(self, value: SSAValue) -> tuple[int, int]:
        """A sort key: lowest for the value that gains most as operand `b`, where it needs no register."""
        if self.values[value].mode is Mode.IMMEDIATE:
            return 0, 0
        if value in self.in_shared and self.read_in_place.get(value, True):
            return 1 + (value not in self.read_in_place), value.uses.get_length()
        return 3, 0

    def _either_way(self, opcode: Opcode, pair: Sequence[SSAValue], third: SSAValue | None = None) -> Operand:
        """Emits a commutative instruction, with the better of `pair` as operand `b`."""
        left, right = pair if self._cost_as_second(pair[1]) <= self._cost_as_second(pair[0]) else reversed(pair)
        return self.code.compute(
            opcode, self._register(left), self._second(right), self._register(third) if third else ZERO
        )

    def _address(self, memory: SSAValue, index: SSAValue) -> Operand:
        offset = 0
        while type(op := index.owner) is arith.AddiOp and (constant := constant_of(op.rhs)) is not None:
            index, offset = op.lhs, offset + constant
        base, size = self.values[index], element_bytes(memory)
        address = number(self.addresses[memory] + size * (offset + base.immediate)).immediate
        if size == 2 and base.register != ZERO:
            base = self.code.compute(Opcode.SHL, base.register, number(1))
        mode = Mode.WORD_ADDRESS if size == 4 and base.register != ZERO else Mode.ADDRESS
        return Operand(base.register, mode, address, self.arguments.get(memory))

    # ---- Values ----

    def _value(self, op: Operation) -> Operand | None:
        kind: type = type(op)
        code, result = self.code, op.results[0]
        if kind is arith.ConstantOp:
            if isinstance(value := op.properties["value"], FloatAttr) and result.type == f32:
                return number(int(np.float32(value.value.data).view(np.int32)))
            constant = constant_of(result)
            return number(constant & 1 if result.type == i1 else constant) if constant is not None else None
        if kind in (memref.LoadOp, kernel.LoadWord):
            return self._load(op)
        if op.dialect_name() == "kernel":
            return self._kernel_value(op)
        if kind in (arith.ExtSIOp, arith.ExtUIOp) and (op.operands[0].type, result.type) == (i8, i32):
            if self.extended.get(op.operands[0]) == (signed := kind is arith.ExtSIOp):
                return self.values[op.operands[0]]
            return code.compute(Opcode.BYTE_I8 if signed else Opcode.BYTE_U8, self._register(op.operands[0]), number(0))
        if isinstance(op, arith.SelectOp):
            # The instruction itself compares with zero.
            test = op.cond.owner
            is_plain = isinstance(test, arith.CmpiOp) and predicate_of(test) == "ne" and constant_of(test.rhs) == 0
            condition = self._register(test.operands[0] if is_plain and isinstance(test, Operation) else op.cond)
            return code.compute(Opcode.SELECT, self._register(op.lhs), self._second(op.rhs), condition)
        if not op.operands:
            return None
        types = op.operands[0].type, result.type
        if (kind is arith.ExtUIOp and types == (i1, i32)) or (
            kind is arith.BitcastOp and types in ((i32, f32), (f32, i32))
        ):
            return self.values[op.operands[0]]
        if kind in (arith.SIToFPOp, arith.FPToSIOp, arith.ExtFOp, arith.TruncFOp):
            opcode = CONVERSIONS.get((kind, *types))
            return code.compute(opcode, ZERO, self._second(op.operands[0])) if opcode else None
        if types[0] == f32:
            return self._float_arithmetic(op) or self._arithmetic(op)
        if types[0] not in WORDS:
            return None
        if (kind is arith.TruncIOp and result.type == i8) or (kind is arith.IndexCastOp and result.type in WORDS):
            return self.values[op.operands[0]]
        return self._arithmetic(op)

    def _float_arithmetic(self, op: Operation) -> Operand | None:
        code, first = self.code, op.operands[0]
        match op:
            case math_ops.FmaOp():
                return self._either_way(Opcode.FMA, op.operands[:2], op.operands[2])
            case arith.DivfOp():
                return code.compute(Opcode.FDIV, self._register(first), self.values[op.rhs])
            case math_ops.SqrtOp():
                return code.compute(Opcode.FSQRT, ZERO, self.values[first])
            case arith.NegfOp():
                return code.compute(Opcode.XOR, self._register(first), SIGN)
            case math_ops.AbsFOp():
                return code.compute(Opcode.AND, self._register(first), MAGNITUDE)
            case math_ops.CopySignOp():
                return code.copy_sign(
                    code.compute(Opcode.AND, self._register(first), MAGNITUDE), self._register(op.rhs)
                )
            case math_ops.RoundEvenOp():
                return code.round_even(self._register(first))
        return None

    def _arithmetic(self, op: Operation) -> Operand | None:
        kind: type = type(op)
        code = self.code
        if kind is arith.AddiOp:
            for term, other in (op.operands[::-1], op.operands):
                if type(product := term.owner) is arith.MuliOp and term.has_one_use() and product.parent is op.parent:
                    return self._either_way(Opcode.MAD, product.operands, other)
                if self.values[term] == number(0):
                    return self.values[other]
        if kind in COMMUTATIVE:
            return self._either_way(COMMUTATIVE[kind], op.operands)
        if kind in NON_COMMUTATIVE:
            return code.compute(NON_COMMUTATIVE[kind], self._register(op.operands[0]), self._second(op.operands[1]))
        if kind is math_ops.AbsIOp:
            return code.compute(Opcode.ABS, ZERO, self._second(op.operands[0]))
        if (
            isinstance(op, arith.DivUIOp | arith.RemUIOp)
            and op.lhs.type == INDEX
            and (divisor := constant_of(op.rhs) or 0) > 0
        ):
            divide = code.quotient if isinstance(op, arith.DivUIOp) else code.remainder
            return divide(self.values[op.lhs], divisor, self.indices.bounds(self.indices.linear(op.lhs)).high)
        if isinstance(op, arith.CmpiOp | arith.CmpfOp) and (comparison := COMPARISONS.get(predicate_of(op))):
            opcode, swapped, negated = comparison
            left, right = reversed(op.operands) if swapped else op.operands
            truth = code.compute(opcode, self._register(left), self._second(right))
            return code.compute(Opcode.XOR, truth.register, number(1)) if negated else truth
        return None

    def _load(self, op: Operation) -> Operand:
        (memory, index), result = op.operands, op.results[0]
        address, code = self._address(memory, index), self.code
        if result.type == i8:
            signed = self.extended[result] = not any(type(use.operation) is arith.ExtUIOp for use in result.uses)
            opcodes = (Opcode.LDS_U8, Opcode.LDS_I8) if is_shared(memory) else (Opcode.LD_U8, Opcode.LD_I8)
            return code.compute(opcodes[signed], ZERO, address)
        if result.type in (f16, bf16):
            return code.compute(Opcode.LDS_16 if is_shared(memory) else Opcode.LD_16, ZERO, address)
        if is_shared(memory):
            self.in_shared[result] = address
        return code.compute(Opcode.MOV if is_shared(memory) else Opcode.LD_32, ZERO, address)

    def _kernel_value(self, op: Operation) -> Operand | None:
        code = self.code
        match op:
            case kernel.GlobalId():
                return Operand(GLOBAL_INDEX)
            case kernel.Id():
                flat, bound = (
                    Operand(THREAD_INDEX if isinstance(op, kernel.ThreadId) else BLOCK_INDEX),
                    math.prod(op.sizes) - 1,
                )
                stride = 1 if op.record.axis is Axis.FLAT else math.prod(op.sizes[: op.record.axis])
                return code.remainder(code.quotient(flat, stride, bound), op.count, bound // stride)
            case kernel.Byte():
                opcode = Opcode.BYTE_I8 if op.record.signed else Opcode.BYTE_U8
                return code.compute(opcode, self._register(op.operands[0]), number(op.record.index))
            case kernel.Pack():
                word = self.values[op.operands[-1]]
                for lower in op.operands[-2::-1]:
                    word = code.compute(Opcode.PACK, code.register(word), self._second(lower))
                return word
            case kernel.Dot4():
                left, right, accumulator = op.operands
                signs = op.record.lhs_signed, op.record.rhs_signed
                swapped = self._cost_as_second(left) < self._cost_as_second(right)
                return self._either_way(DOTS[signs[::-1] if swapped else signs], [left, right], accumulator)
            case kernel.Requant():
                opcode = Opcode.REQUANT_I8 if op.record.dtype is DType.I8 else Opcode.REQUANT_U8
                value, zero = self._register(op.operands[0]), code.register(number(op.record.zero))
                return code.compute(opcode, value, self.values[op.operands[1]], zero)
        return None

    # ---- Effects and control flow ----

    def _statement(self, op: Operation) -> None:
        if isinstance(op, memref.StoreOp | kernel.StoreWord):
            value, memory, index = op.operands
            opcodes = STORE_OPCODES[element_bytes(memory) if isinstance(op, memref.StoreOp) else WORD_BYTES]
            self.code.emit(opcodes[is_shared(memory)], a=self._register(value), b=self._address(memory, index))
            # The kernel reads this buffer back, so later loads must see the store.
            if not is_shared(memory) and any(isinstance(use.operation, LOADS) for use in memory.uses):
                self.code.emit(Opcode.FENCE)
        elif isinstance(op, kernel.Shared):
            self.addresses[op.result] = self.shared_end
            self.shared_end += round_up(memory_bytes(op.result), WORD_BYTES)
        elif isinstance(op, kernel.Barrier):
            self.code.emit(Opcode.BARRIER)
        elif isinstance(op, scf.ForOp) and op.step.type in WORDS:
            self._loop(op)
        elif isinstance(op, scf.IfOp):
            self._conditional(op)
        elif not isinstance(op, scf.YieldOp):
            raise Error(f"{op.name} cannot run on gpu", span_of(op))

    def _variables(self, *groups: Sequence[SSAValue]) -> list[int]:
        """A fresh register for each position in the groups, shared by all the values at that position."""
        registers = [self.code.fresh() for _ in groups[0]]
        for values in groups:
            self.values |= {value: Operand(register) for value, register in zip(values, registers, strict=True)}
        return registers

    def _assign(self, registers: Sequence[int], values: Sequence[SSAValue]) -> None:
        """A parallel copy: every value is read before any register is written."""
        operands = [self.values[value] for value in values]
        saved = [self.code.compute(Opcode.MOV, ZERO, each) if each.register in registers else each for each in operands]
        for register, operand in zip(registers, saved, strict=True):
            self.code.emit(Opcode.MOV, register, b=operand)

    def _body(self, block: Block, results: Sequence[int]) -> None:
        self.in_shared.clear()
        with self.code.conditional():
            self.block(block)
            self._assign(results, block.last_op.operands if isinstance(block.last_op, scf.YieldOp) else ())

    def _loop(self, op: scf.ForOp) -> None:
        code, block, trip_count = self.code, op.body.block, self.indices.trip_count(op)
        (counter,), carried = self._variables(block.args[:1]), self._variables(block.args[1:], op.results)
        self._assign([counter, *carried], [op.lb, *op.iter_args])
        if not trip_count:
            code.emit(Opcode.IF_LT, a=counter, b=self.values[op.ub])
        code.emit(Opcode.LOOP)
        self._body(block, carried)
        code.location = op.location
        code.emit(Opcode.ADD, counter, counter, self.values[op.step])
        code.emit(Opcode.WHILE_LT, a=counter, b=self.values[op.ub])
        if not trip_count:
            code.emit(Opcode.END)

    def _conditional(self, op: scf.IfOp) -> None:
        code, results = self.code, self._variables(op.results)
        if isinstance(test := op.cond.owner, arith.CmpiOp) and predicate_of(test) == "slt":
            code.emit(Opcode.IF_LT, a=self._register(test.lhs), b=self.values[test.rhs])
        else:
            code.emit(Opcode.IF_NE, a=self._register(op.cond), b=number(0))
        self._body(op.true_region.block, results)
        if op.false_region.blocks:
            code.emit(Opcode.ELSE)
            self._body(op.false_region.block, results)
        code.emit(Opcode.END)
