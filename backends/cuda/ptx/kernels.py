"""Translates a `kernel.launch` into a PTX entry: its memory accesses, thread ids and control flow."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import FloatAttr, f32, i1
from xdsl.ir import Block, Operation, SSAValue

from accy.backends.cuda.ptx.arithmetic import quotient, remainder, select_instruction
from accy.backends.cuda.ptx.builder import B64, PRED, Operand, PtxBuilder, register_class, vector_operand
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import LOADS, STORES, VECTOR_LANES, Axis, Launch, is_shared, is_written
from accy.dialects.kernel.memory import element_bytes, element_type
from accy.dialects.locations import span_of
from accy.passes.kernel.utils.indices import IndexAnalysis, constant_of
from accy.support.diagnostics import Error

# The symbol of the CTA's dynamic shared memory, whose size the launch gives.
SHARED = "shared"
ELEMENTS = {1: "u8", 2: "b16", 4: "b32"}

Results = Sequence[Operand]


class Kernel:
    """Emits one entry. The launch's grid and block are each flattened to one axis, with x fastest."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.code, self.indices = launch, PtxBuilder(), IndexAnalysis()
        self.values: dict[SSAValue, Operand] = {}
        # Values that occupy several registers: vectors and accumulators.
        self.register_tuples: dict[SSAValue, list[str]] = {}
        # Registers whose definitions dominate the current point, for reuse.
        self.cache: dict[Hashable, str] = {}
        self.parameters: list[str] = []
        self.shared_ranges = launch.shared_ranges

    @property
    def directives(self) -> list[str]:
        return [f".maxntid {math.prod(self.launch.record.block)}, 1, 1"]

    def text(self) -> str:
        """The entry's PTX, from the parameter list on."""
        for buffer in self.launch.body.args:
            pointer = self.code.emit_value("ld.param.u64", f"[{self.parameter('.u64 {}')}]", into=B64)
            self.values[buffer] = self.code.emit_value("cvta.to.global.u64", pointer, into=B64)
        self._body(self.launch.body)
        self.code.emit("ret")
        parameters = ",\n".join(f"    .param {each}" for each in self.parameters)
        return "\n".join(
            ["(", parameters, ")", *self.directives, "{", *self.code.declarations, *self.code.live_lines(), "}"]
        )

    def parameter(self, declaration: str) -> str:
        self.parameters.append(declaration.format(name := f"argument{len(self.parameters)}"))
        return name

    def cached(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self.cache:
            self.cache[key] = make()
        return self.cache[key]

    def _body(self, block: Block) -> Results:
        outside, yielded = dict(self.cache), list[Operand]()
        for op in block.ops:
            if isinstance(op, scf.YieldOp):
                yielded = [self._operand(op, operand) for operand in op.operands]
            elif (results := self.operation(op)) is None:
                raise _unsupported(op)
            else:
                self.values.update(zip(op.results, results, strict=False))
        self.cache = outside
        return yielded

    def _operand(self, op: Operation, value: SSAValue) -> Operand:
        if value not in self.values or value in self.shared_ranges or value in self.launch.body.args:
            raise _unsupported(op)
        return self.values[value]

    def operation(self, op: Operation) -> Results | None:
        """Emits `op` and returns its results, or None if it is unsupported."""
        kind: type = type(op)
        if kind in LOADS or kind in STORES:
            return self._access(op) if op.operands[-2] in self.values else None
        if kind is scf.ForOp or kind is scf.IfOp:
            return self._control(op)
        if kind is kernel.Barrier:
            self.code.emit("bar.sync", 0)
            return ()
        if op.results and op.results[0] in self.shared_ranges:
            start = self.cached(SHARED, lambda: self.code.emit_value("mov.u32", SHARED))
            return [self.code.emit_value("add.s32", start, self.shared_ranges[op.results[0]].start)]
        if isinstance(op, kernel.Lane):
            return (
                [self.register_tuples[op.operands[0]][op.record.index]]
                if op.operands[0] in self.register_tuples
                else None
            )
        if len(op.results) != 1:
            return None
        operands = [self._operand(op, operand) for operand in op.operands]
        value = select_instruction(op, operands, self.code) if operands else self._leaf(op)
        return None if value is None else [value]

    def _leaf(self, op: Operation) -> Operand | None:
        code = self.code
        match op:
            case arith.ConstantOp(value=FloatAttr() as number) if op.result.type == f32:
                return f"0f{np.float32(number.value.data).view(np.uint32):08X}"
            case arith.ConstantOp() if (integer := constant_of(op.result)) is not None:
                return code.emit_value("setp.ne.s32", integer, 0, into=PRED) if op.result.type == i1 else integer
            case kernel.GlobalId():
                block, thread = (code.emit_value("mov.u32", name) for name in ("%ctaid.x", "%tid.x"))
                return code.emit_value("mad.lo.s32", block, math.prod(self.launch.record.block), thread)
            case kernel.Id():
                stride = 1 if op.record.axis is Axis.FLAT else math.prod(op.sizes[: op.record.axis])
                flat_id = code.emit_value("mov.u32", "%tid.x" if isinstance(op, kernel.ThreadId) else "%ctaid.x")
                flat_id = quotient(code, flat_id, stride)
                return remainder(code, flat_id, op.count) if stride * op.count < math.prod(op.sizes) else flat_id
        return None

    # ---- Memory ----

    def base_and_offset(self, memory: SSAValue, index: SSAValue, size: int) -> tuple[str, int]:
        """An element's address as a base register and a byte offset, so that nearby accesses share a base."""
        code, start, offset = self.code, str(self.values[memory]), 0
        while isinstance(sum_ := index.owner, arith.AddiOp) and (by := constant_of(sum_.rhs)) is not None:
            if abs(offset + by) * size >= 1 << 23:
                break
            index, offset = sum_.lhs, offset + by
        if (first := constant_of(index)) is not None and abs(first + offset) * size < 1 << 23:
            return start, (first + offset) * size
        opcode, into = ("mad.lo.s32", start[:2]) if is_shared(memory) else ("mad.wide.s32", B64)
        scaled = (opcode, self.values[index], size) if size > 1 or into == B64 else ("add.s32", self.values[index])
        return self.cached((memory, index), lambda: code.emit_value(*scaled, start, into=into)), offset * size

    def address(self, memory: SSAValue, index: SSAValue, size: int) -> str:
        register, offset = self.base_and_offset(memory, index, size)
        return f"[{register}+{offset}]" if offset else f"[{register}]"

    def _access(self, op: Operation) -> Results:
        code, (*stored, memory, index) = self.code, op.operands
        size, space = element_bytes(memory), "shared" if is_shared(memory) else "global"
        address, is_vector = self.address(memory, index, size), isinstance(op, kernel.LoadVector | kernel.StoreVector)
        kind = ELEMENTS[size] if isinstance(op, memref.LoadOp | memref.StoreOp) else "v4.b32" if is_vector else "b32"
        if stored:
            values = [code.in_register(self._operand(op, each)) for each in stored]
            code.emit(f"st.{space}.{kind}", address, vector_operand(*values) if is_vector else values[0])
            return ()
        opcode = f"ld.{space}{'' if is_shared(memory) or is_written(memory) else '.nc'}.{kind}"
        if not is_vector:
            return [code.emit_value(opcode, address, into=register_class(element_type(memory)))]
        self.register_tuples[op.results[0]] = [code.register() for _ in range(VECTOR_LANES)]
        code.emit(opcode, vector_operand(*self.register_tuples[op.results[0]]), address)
        return ()

    # ---- Control flow ----

    def _control(self, op: Operation) -> Results:
        code, operands = self.code, [self._operand(op, operand) for operand in op.operands]
        results, end = [code.register(register_class(kind)) for kind in op.result_types], code.label()
        if isinstance(op, scf.ForOp):
            self._loop(op, results, end, *operands)
        else:
            otherwise = code.label() if op.regions[1].blocks else end
            code.emit("bra", otherwise, guard=f"!{operands[0]}")
            self._assign(results, self._body(op.regions[0].block))
            if otherwise != end:
                code.emit("bra", end)
                code.bind_label(otherwise)
                self._assign(results, self._body(op.regions[1].block))
        code.bind_label(end)
        return results

    def _loop(self, op: scf.ForOp, carried: list[str], end: str, *operands: Operand) -> None:
        code, (start, stop, step, *first) = self.code, operands
        counter, head = code.register(), code.label()
        self._assign([counter, *carried], [start, *first])
        self.values.update(zip(op.body.block.args, [counter, *carried], strict=True))
        if not self.indices.trip_count(op):
            code.emit("bra", end, guard=code.emit_value("setp.ge.s32", counter, stop, into=PRED))
        code.bind_label(head)
        self._assign(carried, self._body(op.body.block))
        code.emit("add.s32", counter, counter, step)
        code.emit("bra", head, guard=code.emit_value("setp.lt.s32", counter, stop, into=PRED))

    def _assign(self, registers: Sequence[str], values: Results) -> None:
        """A parallel copy: a source may also be one of the destination registers."""
        moves = [(register, value) for register, value in zip(registers, values, strict=True) if register != value]
        overwritten = {register for register, _ in moves}
        for number, (register, value) in enumerate(moves):
            if value in overwritten:
                self.code.move(temporary := self.code.register(register[:2]), value)
                moves[number] = register, temporary
        for register, value in moves:
            self.code.move(register, value)


def _unsupported(op: Operation) -> Error:
    types = ", ".join(map(str, dict.fromkeys(op.operand_types or op.result_types)))
    return Error(f"{op.name} on {types} cannot run on cuda in this form", span_of(op))
