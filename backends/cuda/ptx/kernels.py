"""A `kernel.launch` as the body of a PTX entry: its memory, its ids and its control flow."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import FloatAttr, f32, i1
from xdsl.ir import Block, Operation, SSAValue

from accy.backends.cuda.ptx.arithmetic import computed, quotient, remainder
from accy.backends.cuda.ptx.code import TRUTH, WIDE, Code, Operand, class_of, listed
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import LOADS, STORES, VECTOR_LANES, Axis, Launch, is_shared, is_written
from accy.dialects.kernel.memory import element_bytes, element_type
from accy.dialects.locations import span_of
from accy.passes.kernel.utils.indices import IndexAnalysis, constant_of
from accy.support.diagnostics import Error

# All of a block's shared memory, which its launch sizes.
SHARED = "shared"
ELEMENTS = {1: "u8", 2: "b16", 4: "b32"}

Results = Sequence[Operand]


class Kernel:
    """The grid and the block have one axis each, in which a launch's x counts fastest."""

    def __init__(self, launch: Launch) -> None:
        self.launch, self.code, self.indices = launch, Code(), IndexAnalysis()
        self.values: dict[SSAValue, Operand] = {}
        # The values that take several registers.
        self.groups: dict[SSAValue, list[str]] = {}
        # What has been worked out on every path to here.
        self.known: dict[Hashable, str] = {}
        self.parameters: list[str] = []
        self.shared_ranges = launch.shared_ranges

    @property
    def directives(self) -> list[str]:
        return [f".maxntid {math.prod(self.launch.record.block)}, 1, 1"]

    def text(self) -> str:
        """All that follows the entry's name."""
        for buffer in self.launch.body.args:
            pointer = self.code.get("ld.param.u64", f"[{self.parameter('.u64 {}')}]", into=WIDE)
            self.values[buffer] = self.code.get("cvta.to.global.u64", pointer, into=WIDE)
        self._body(self.launch.body)
        self.code.do("ret")
        parameters = ",\n".join(f"    .param {each}" for each in self.parameters)
        return "\n".join(
            ["(", parameters, ")", *self.directives, "{", *self.code.declarations, *self.code.live_lines(), "}"]
        )

    def parameter(self, declaration: str) -> str:
        self.parameters.append(declaration.format(name := f"argument{len(self.parameters)}"))
        return name

    def once(self, key: Hashable, make: Callable[[], str]) -> str:
        if key not in self.known:
            self.known[key] = make()
        return self.known[key]

    def _body(self, block: Block) -> Results:
        outside, yielded = dict(self.known), list[Operand]()
        for op in block.ops:
            if isinstance(op, scf.YieldOp):
                yielded = [self._operand(op, operand) for operand in op.operands]
            elif (results := self.operation(op)) is None:
                raise _refusal(op)
            else:
                self.values.update(zip(op.results, results, strict=False))
        self.known = outside
        return yielded

    def _operand(self, op: Operation, value: SSAValue) -> Operand:
        if value not in self.values or value in self.shared_ranges or value in self.launch.body.args:
            raise _refusal(op)
        return self.values[value]

    def operation(self, op: Operation) -> Results | None:
        """None if it cannot run."""
        kind: type = type(op)
        if kind in LOADS or kind in STORES:
            return self._access(op) if op.operands[-2] in self.values else None
        if kind is scf.ForOp or kind is scf.IfOp:
            return self._control(op)
        if kind is kernel.Barrier:
            self.code.do("bar.sync", 0)
            return ()
        if op.results and op.results[0] in self.shared_ranges:
            start = self.once(SHARED, lambda: self.code.get("mov.u32", SHARED))
            return [self.code.get("add.s32", start, self.shared_ranges[op.results[0]].start)]
        if isinstance(op, kernel.Lane):
            return [self.groups[op.operands[0]][op.record.index]] if op.operands[0] in self.groups else None
        if len(op.results) != 1:
            return None
        operands = [self._operand(op, operand) for operand in op.operands]
        value = computed(op, operands, self.code) if operands else self._leaf(op)
        return None if value is None else [value]

    def _leaf(self, op: Operation) -> Operand | None:
        code = self.code
        match op:
            case arith.ConstantOp(value=FloatAttr() as number) if op.result.type == f32:
                return f"0f{np.float32(number.value.data).view(np.uint32):08X}"
            case arith.ConstantOp() if (whole := constant_of(op.result)) is not None:
                return code.get("setp.ne.s32", whole, 0, into=TRUTH) if op.result.type == i1 else whole
            case kernel.GlobalId():
                block, thread = (code.get("mov.u32", name) for name in ("%ctaid.x", "%tid.x"))
                return code.get("mad.lo.s32", block, math.prod(self.launch.record.block), thread)
            case kernel.Id():
                faster = 1 if op.record.axis is Axis.FLAT else math.prod(op.sizes[: op.record.axis])
                along = code.get("mov.u32", "%tid.x" if isinstance(op, kernel.ThreadId) else "%ctaid.x")
                along = quotient(code, along, faster)
                return remainder(code, along, op.count) if faster * op.count < math.prod(op.sizes) else along
        return None

    # ---- Memory ----

    def located(self, memory: SSAValue, index: SSAValue, size: int) -> tuple[str, int]:
        """A register and a number of bytes past it, so that neighbours share the register."""
        code, start, past = self.code, str(self.values[memory]), 0
        while isinstance(sum_ := index.owner, arith.AddiOp) and (by := constant_of(sum_.rhs)) is not None:
            if abs(past + by) * size >= 1 << 23:
                break
            index, past = sum_.lhs, past + by
        if (first := constant_of(index)) is not None and abs(first + past) * size < 1 << 23:
            return start, (first + past) * size
        opcode, into = ("mad.lo.s32", start[:2]) if is_shared(memory) else ("mad.wide.s32", WIDE)
        scaled = (opcode, self.values[index], size) if size > 1 or into == WIDE else ("add.s32", self.values[index])
        return self.once((memory, index), lambda: code.get(*scaled, start, into=into)), past * size

    def address(self, memory: SSAValue, index: SSAValue, size: int) -> str:
        register, past = self.located(memory, index, size)
        return f"[{register}+{past}]" if past else f"[{register}]"

    def _access(self, op: Operation) -> Results:
        code, (*stored, memory, index) = self.code, op.operands
        size, space = element_bytes(memory), "shared" if is_shared(memory) else "global"
        address, is_vector = self.address(memory, index, size), isinstance(op, kernel.LoadVector | kernel.StoreVector)
        kind = ELEMENTS[size] if isinstance(op, memref.LoadOp | memref.StoreOp) else "v4.b32" if is_vector else "b32"
        if stored:
            values = [code.held(self._operand(op, each)) for each in stored]
            code.do(f"st.{space}.{kind}", address, listed(*values) if is_vector else values[0])
            return ()
        opcode = f"ld.{space}{'' if is_shared(memory) or is_written(memory) else '.nc'}.{kind}"
        if not is_vector:
            return [code.get(opcode, address, into=class_of(element_type(memory)))]
        self.groups[op.results[0]] = [code.register() for _ in range(VECTOR_LANES)]
        code.do(opcode, listed(*self.groups[op.results[0]]), address)
        return ()

    # ---- Control flow ----

    def _control(self, op: Operation) -> Results:
        code, operands = self.code, [self._operand(op, operand) for operand in op.operands]
        results, end = [code.register(class_of(kind)) for kind in op.result_types], code.label()
        if isinstance(op, scf.ForOp):
            self._loop(op, results, end, *operands)
        else:
            otherwise = code.label() if op.regions[1].blocks else end
            code.do("bra", otherwise, when=f"!{operands[0]}")
            self._assign(results, self._body(op.regions[0].block))
            if otherwise != end:
                code.do("bra", end)
                code.place(otherwise)
                self._assign(results, self._body(op.regions[1].block))
        code.place(end)
        return results

    def _loop(self, op: scf.ForOp, carried: list[str], end: str, *operands: Operand) -> None:
        code, (start, stop, step, *first) = self.code, operands
        counter, head = code.register(), code.label()
        self._assign([counter, *carried], [start, *first])
        self.values.update(zip(op.body.block.args, [counter, *carried], strict=True))
        if not self.indices.trip_count(op):
            code.do("bra", end, when=code.get("setp.ge.s32", counter, stop, into=TRUTH))
        code.place(head)
        self._assign(carried, self._body(op.body.block))
        code.do("add.s32", counter, counter, step)
        code.do("bra", head, when=code.get("setp.lt.s32", counter, stop, into=TRUTH))

    def _assign(self, registers: Sequence[str], values: Results) -> None:
        """All at once, since a value may be one of the registers."""
        moves = [(register, value) for register, value in zip(registers, values, strict=True) if register != value]
        overwritten = {register for register, _ in moves}
        for number, (register, value) in enumerate(moves):
            if value in overwritten:
                self.code.move(spare := self.code.register(register[:2]), value)
                moves[number] = register, spare
        for register, value in moves:
            self.code.move(register, value)


def _refusal(op: Operation) -> Error:
    types = ", ".join(map(str, dict.fromkeys(op.operand_types or op.result_types)))
    return Error(f"{op.name} on {types} cannot run on cuda in this form", span_of(op))
