"""Builds the operations inside kernels, each with a source location, and none twice."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import IntegerAttr, IntegerType, LocationAttr, i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from accy.dialects.kernel.launch import INDEX
from accy.dialects.kernel.memory import element_type
from accy.dialects.records import R, RecordOp
from accy.passes.kernel.indices import Linear
from accy.support.dtypes import DType

SIGNED_LESS = IntegerAttr(arith.CMPI_COMPARISON_OPERATIONS.index("slt"), i64)

LoopBody = Callable[["Emitter", Linear, Sequence[SSAValue]], Sequence[SSAValue] | None]


@lru_cache(maxsize=1 << 14)
def _integer(value: int, is_index: bool) -> Attribute:
    return IntegerAttr(value, INDEX if is_index else i32)


class Emitter:
    """Adds to the end of `block`, or ahead of `before`. `known` has the pure values that are in scope there."""

    def __init__(
        self,
        block: Block,
        location: LocationAttr,
        before: Operation | None = None,
        known: dict[Hashable, SSAValue] | None = None,
    ) -> None:
        self.block, self.location, self.before = block, location, before
        self.known = dict(known or {})

    @staticmethod
    def ahead_of(op: Operation) -> "Emitter":
        assert op.parent is not None
        return Emitter(op.parent, op.location, op)

    def move_to(self, op: Operation) -> "Emitter":
        """`op` is later in the same block."""
        self.before, self.location = op, op.location
        return self

    def inside(self, block: Block) -> "Emitter":
        return Emitter(block, self.location, known=self.known)

    def add(self, op: Operation, location: LocationAttr | None = None) -> Operation:
        op.location = location or self.location
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return op

    def _once(self, key: Hashable, build: Callable[[], Operation]) -> SSAValue:
        if (value := self.known.get(key)) is None:
            value = self.known[key] = self.add(build()).results[0]
        return value

    def op(self, kind: type[Operation], *operands: SSAValue, result: Attribute | None = None) -> SSAValue:
        """By default, the result has the last operand's type."""
        types = [result or operands[-1].type]
        return self._once((kind, operands, result), lambda: kind.create(operands=operands, result_types=types))

    def ours(self, kind: type[RecordOp[R]], record: R, *operands: SSAValue) -> SSAValue:
        return self._once((kind, operands, record), lambda: kind.of(record, operands))

    def constant(self, value: int, *, is_index: bool = False) -> SSAValue:
        return self._once(
            (value, is_index),
            lambda: arith.ConstantOp.create(
                result_types=[INDEX if is_index else i32], properties={"value": _integer(value, is_index)}
            ),
        )

    def widen(self, value: SSAValue, dtype: DType) -> SSAValue:
        if dtype.size > 1:
            return value
        return self.op(arith.ExtSIOp if dtype is DType.I8 else arith.ExtUIOp, value, result=i32)

    # ---- Indices ----

    def index(self, index: Linear) -> SSAValue:
        """Adds up the terms in their order, and the constant last, so that indices share what they can."""
        if not index.terms:
            return self.constant(index.constant, is_index=True)
        if (total := self.known.get(index.terms)) is None:
            *head, (total, factor) = index.terms
            if factor != 1:
                total = self.op(arith.MuliOp, total, self.constant(factor, is_index=True))
            if head:
                total = self.op(arith.AddiOp, self.index(Linear(tuple(head))), total)
            self.known[index.terms] = total
        return self.op(arith.AddiOp, total, self.constant(index.constant, is_index=True)) if index.constant else total

    def apply(self, kind: type[Operation], index: Linear, number: int) -> Linear:
        return Linear.of(self.op(kind, self.index(index), self.constant(number, is_index=True)))

    def digits(self, index: Linear, sizes: Sequence[int]) -> list[Linear]:
        """The coordinates of a point that is number `index` among `sizes`, the first of which counts fastest."""
        digits = []
        for size in sizes[:-1]:
            digits.append(self.apply(arith.RemUIOp, index, size))
            index = self.apply(arith.DivUIOp, index, size)
        return [*digits, index] if sizes else []

    def is_below(self, index: Linear, limit: int) -> SSAValue:
        operands = self.index(index), self.constant(limit, is_index=True)
        return self.add(
            arith.CmpiOp.create(operands=operands, result_types=[i1], properties={"predicate": SIGNED_LESS})
        ).results[0]

    # ---- Memory ----

    def load(self, memory: SSAValue, index: Linear, dtype: DType) -> SSAValue:
        op = memref.LoadOp.create(operands=[memory, self.index(index)], result_types=[element_type(memory)])
        return self.widen(self.add(op).results[0], dtype)

    def store(self, value: SSAValue, memory: SSAValue, index: Linear) -> None:
        if isinstance(stored := element_type(memory), IntegerType) and stored.bitwidth == 8:
            value = self.op(arith.TruncIOp, value, result=i8)
        self.add(memref.StoreOp.create(operands=[value, memory, self.index(index)]))

    # ---- Control flow ----

    def loop(self, trips: int, body: LoopBody, carried: Sequence[SSAValue] = ()) -> Sequence[SSAValue]:
        """`body` gets the trip's number and the carried values, and gives their next ones."""
        if trips <= 1:
            return (body(self, Linear(), carried) or ()) if trips else carried
        block = Block(arg_types=[INDEX, *(value.type for value in carried)])
        start, stop, step = (self.constant(number, is_index=True) for number in (0, trips, 1))
        inner = self.inside(block)
        inner.add(scf.YieldOp(*body(inner, Linear.of(block.args[0]), block.args[1:]) or ()))
        return self.add(scf.ForOp(start, stop, step, carried, block)).results

    def when(self, condition: SSAValue) -> "Emitter":
        inner = self.inside(Block())
        inner.before = inner.add(scf.YieldOp())
        self.add(scf.IfOp(condition, [], Region(inner.block)))
        return inner
