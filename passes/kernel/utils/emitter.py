"""An IR builder for the code inside kernels. It keeps source locations, and reuses pure values (local CSE)."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, IntegerType, LocationAttr, f32, i1, i8, i32, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from accy.dialects.kernel.launch import INDEX
from accy.dialects.kernel.memory import STORED_AS, element_type
from accy.dialects.records import RecordOp
from accy.passes.kernel.utils.indices import Linear
from accy.support.dtypes import DType

LoopBody = Callable[["Emitter", Linear, Sequence[SSAValue]], Sequence[SSAValue] | None]


@lru_cache(maxsize=1 << 14)
def _integer(value: int, is_index: bool) -> Attribute:
    return IntegerAttr(value, INDEX if is_index else i32)


@cache
def _predicate(kind: type, name: str) -> Attribute:
    names = arith.CMPF_COMPARISON_OPERATIONS if kind is arith.CmpfOp else arith.CMPI_COMPARISON_OPERATIONS
    return IntegerAttr(names.index(name), i64)


@cache
def _flags(kind: type) -> dict[str, Attribute]:
    """The fast-math flags of an operation of this `kind`: none are set on a float operation."""
    return {"fastmath": arith.FastMathFlagsAttr("none")} if hasattr(kind, "fastmath") else {}


class Emitter:
    """Inserts operations at the end of `block`, or ahead of `before`. `known` has the pure values in scope there."""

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
        """Insert ahead of `op` from now on. `op` must be later in the same block."""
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
        """Emit or reuse a pure `arith` or `math` operation. By default, the result has the last operand's type."""
        types = [result or operands[-1].type]
        return self._once(
            (kind, operands, result),
            lambda: kind.create(operands=operands, result_types=types, properties=_flags(kind)),
        )

    def compare(self, predicate: str, left: SSAValue, right: SSAValue) -> SSAValue:
        kind = arith.CmpfOp if left.type == f32 else arith.CmpiOp
        properties = _flags(kind) | {"predicate": _predicate(kind, predicate)}
        return self._once(
            (predicate, left, right),
            lambda: kind.create(operands=(left, right), result_types=[i1], properties=properties),
        )

    def pure_op(self, kind: type[RecordOp], record: object, *operands: SSAValue) -> SSAValue:
        """Emit or reuse a pure operation of one of accy's dialects."""
        return self._once((kind, operands, record), lambda: kind.of(record, operands))

    def effect_op(self, kind: type[RecordOp], record: object, *operands: SSAValue | Linear) -> RecordOp:
        """Emit an operation with side effects, which is never reused."""
        self.add(op := kind.of(record, [self.index(each) if isinstance(each, Linear) else each for each in operands]))
        return op

    def inline(self, body: Block, arguments: Sequence[SSAValue]) -> list[SSAValue]:
        """Inline the body of a `kernel.compute`, and return the values that it yields."""
        values: dict[SSAValue, SSAValue] = dict(zip(body.args, arguments, strict=True))
        *ops, last = body.ops
        for op in ops:
            self.add(op.clone_without_regions(values), op.location)
        return [values[value] for value in last.operands]

    def constant(self, value: int, *, is_index: bool = False) -> SSAValue:
        return self._once(
            (value, is_index),
            lambda: arith.ConstantOp.create(
                result_types=[INDEX if is_index else i32], properties={"value": _integer(value, is_index)}
            ),
        )

    def float_constant(self, value: float) -> SSAValue:
        # Keyed by its text, since 0.0 equals -0.0 and a NaN is not equal to itself.
        return self._once(repr(nearest := float(np.float32(value))), lambda: arith.ConstantOp(FloatAttr(nearest, f32)))

    def as_float(self, value: SSAValue) -> SSAValue:
        return value if value.type == f32 else self.op(arith.SIToFPOp, value, result=f32)

    def widen(self, value: SSAValue, dtype: DType) -> SSAValue:
        if dtype.size == 4:
            return value
        if dtype.is_float:
            return self.op(arith.ExtFOp, value, result=f32)
        return self.op(arith.ExtSIOp if dtype is DType.I8 else arith.ExtUIOp, value, result=i32)

    def rounded(self, value: SSAValue, dtype: DType) -> SSAValue:
        """Round an f32 to the float type `dtype`, and extend it back to f32."""
        return (
            value if dtype is DType.F32 else self.widen(self.op(arith.TruncFOp, value, result=STORED_AS[dtype]), dtype)
        )

    # ---- Indices ----

    def index(self, index: Linear) -> SSAValue:
        """Emit `index`. Terms are added in order and the constant last, so that indices share their common prefixes."""
        if not index.terms:
            return self.constant(index.constant, is_index=True)
        if (result := self.known.get(index.terms)) is None:
            *head, (result, factor) = index.terms
            if factor != 1:
                result = self.op(arith.MuliOp, result, self.constant(factor, is_index=True))
            if head:
                result = self.op(arith.AddiOp, self.index(Linear(tuple(head))), result)
            self.known[index.terms] = result
        return self.op(arith.AddiOp, result, self.constant(index.constant, is_index=True)) if index.constant else result

    def apply(self, kind: type[Operation], index: Linear, number: int) -> Linear:
        return Linear.of(self.op(kind, self.index(index), self.constant(number, is_index=True)))

    def delinearise(self, index: Linear, sizes: Sequence[int]) -> list[Linear]:
        """The coordinates of the flat `index` in a grid of `sizes`, whose first axis varies fastest."""
        coordinates = []
        for size in sizes[:-1]:
            coordinates.append(self.apply(arith.RemUIOp, index, size))
            index = self.apply(arith.DivUIOp, index, size)
        return [*coordinates, index] if sizes else []

    def is_below(self, index: Linear, limit: int) -> SSAValue:
        return self.compare("slt", self.index(index), self.constant(limit, is_index=True))

    # ---- Memory ----

    def load(self, memory: SSAValue, index: Linear, dtype: DType) -> SSAValue:
        if dtype is DType.I4:
            return self._load_nibble(memory, index)
        op = memref.LoadOp.create(operands=[memory, self.index(index)], result_types=[element_type(memory)])
        return self.widen(self.add(op).results[0], dtype)

    def load_once(self, memory: SSAValue, index: Linear, dtype: DType) -> SSAValue:
        """Emit or reuse a load. The kernel must not write `memory`."""
        if (key := (memory, index, dtype)) not in self.known:
            self.known[key] = self.load(memory, index, dtype)
        return self.known[key]

    def _load_nibble(self, memory: SSAValue, index: Linear) -> SSAValue:
        """Load an i4. Only the index's odd terms decide which half of a byte holds it, and often there are none."""
        # Division is unsigned, so a negative term gives only its lowest bit.
        odd = Linear(tuple((value, max(by, 1)) for value, by in index.terms if by % 2), index.constant % 2)
        even = index + odd * -1
        byte_index = Linear(tuple((value, by // 2) for value, by in even.terms), even.constant // 2)
        if odd.terms:
            byte_index += self.apply(arith.DivUIOp, odd, 2)
        # No kernel writes packed memory, so both halves can share one load.
        byte = self.load_once(memory, byte_index, DType.I8)

        def on_top(half: int) -> SSAValue:
            return self.op(arith.ShLIOp, byte, self.constant(28 - 4 * half))

        if odd.terms:
            is_low = self.is_below(self.apply(arith.RemUIOp, odd, 2), 1)
            return self.op(arith.ShRSIOp, self.op(arith.SelectOp, is_low, on_top(0), on_top(1)), self.constant(28))
        value, by = (byte, 4) if odd.constant else (on_top(0), 28)
        return self.op(arith.ShRSIOp, value, self.constant(by))

    def store(self, value: SSAValue, memory: SSAValue, index: Linear) -> None:
        if isinstance(stored := element_type(memory), IntegerType) and stored.bitwidth == 8:
            value = self.op(arith.TruncIOp, value, result=i8)
        elif isinstance(widening := value.owner, arith.ExtFOp) and widening.input.type == stored:
            value = widening.input
        elif stored != value.type:
            value = self.op(arith.TruncFOp, value, result=stored)
        self.add(memref.StoreOp.create(operands=[value, memory, self.index(index)]))

    # ---- Control flow ----

    def loop(self, trip_count: int, body: LoopBody, carried: Sequence[SSAValue] = ()) -> Sequence[SSAValue]:
        """Emit a counted loop. `body` gets the iteration's number and the loop-carried values, and returns the next."""
        if trip_count <= 1:
            return (body(self, Linear(), carried) or ()) if trip_count else carried
        return self.loop_from(Linear(), trip_count, Linear() + 1, body, carried)

    def loop_from(
        self, first: Linear, end: int, by: Linear, body: LoopBody, carried: Sequence[SSAValue] = ()
    ) -> Sequence[SSAValue]:
        block = Block(arg_types=[INDEX, *(value.type for value in carried)])
        start, stop, step = map(self.index, (first, Linear() + end, by))
        inner = self.inside(block)
        inner.add(scf.YieldOp(*body(inner, Linear.of(block.args[0]), block.args[1:]) or ()))
        return self.add(scf.ForOp(start, stop, step, carried, block)).results

    def when(self, condition: SSAValue) -> "Emitter":
        self.add(scf.IfOp(condition, [], Region((then := self._branch()).block)))
        return then

    def if_else(self, condition: SSAValue) -> tuple["Emitter", "Emitter"]:
        then, otherwise = self._branch(), self._branch()
        self.add(scf.IfOp(condition, [], Region(then.block), Region(otherwise.block)))
        return then, otherwise

    def _branch(self) -> "Emitter":
        inner = self.inside(Block())
        inner.before = inner.add(scf.YieldOp())
        return inner
