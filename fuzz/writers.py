"""Finds elements that two threads of a launch store to, by evaluating the store addresses in its `kernel` IR.

A driver cannot show such a race: lavapipe gives a right answer whichever thread wins.
"""

import math
import operator
from collections import ChainMap, defaultdict
from collections.abc import Callable

import numpy as np
from xdsl.dialects import arith, memref, scf
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects.kernel.launch import (
    STORES,
    VECTOR_LANES,
    Axis,
    Barrier,
    GlobalId,
    Id,
    Launch,
    ThreadId,
    is_shared,
    predicate_of,
)
from accy.dialects.kernel.memory import element_bytes, memory_bytes
from accy.dialects.locations import span_of
from accy.passes.kernel.utils.indices import constant_of
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array

INDEX_ARITHMETIC: dict[type, Callable[[Array, Array], Array]] = {
    arith.AddiOp: operator.add,
    arith.SubiOp: operator.sub,
    arith.MuliOp: operator.mul,
    arith.DivUIOp: operator.floordiv,
    arith.RemUIOp: operator.mod,
    arith.MinSIOp: np.minimum,
    arith.MaxSIOp: np.maximum,
}
# The values that have been evaluated, in each enclosing region. Each has one element, or one for each thread.
Scope = ChainMap[SSAValue, Array]


def second_writer(addresses: Array, writers: Array) -> tuple[int, int, int] | None:
    """An address that two different writers store to, and those two, if there is one."""
    order = np.argsort(addresses, kind="stable")
    addresses, writers = addresses[order], writers[order]
    clashes = np.flatnonzero((addresses[1:] == addresses[:-1]) & (writers[1:] != writers[:-1]))
    return next(((int(addresses[at]), int(writers[at]), int(writers[at + 1])) for at in clashes), None)


def check_writers(launch: Launch) -> None:
    """One thread at most may store to each element of a buffer, or between two barriers to one of shared memory.

    Shared memory is checked in the first block, since every block uses it alike.
    """
    for stores in (_Stores(launch, math.prod(launch.record.grid), shared=False), _Stores(launch, 1, shared=True)):
        for (memory, _), accesses in stores.accesses.items():
            elements, threads = np.concatenate(accesses, axis=1)
            name = "shared memory" if stores.shared else f"buffer {launch.body.args.index(memory)}"
            if (outside := elements[(elements < 0) | (elements * element_bytes(memory) >= memory_bytes(memory))]).size:
                raise CheckError(f"stray write: element {outside[0]} is outside {name}", span_of(launch))
            if clash := second_writer(elements, threads):
                element, first, second = clash
                problem = f"second writer: threads {first} and {second} both store element {element} of {name}"
                raise CheckError(problem, span_of(launch))


class _Stores:
    """The stores of the first `blocks` blocks, to shared memory or to the buffers."""

    def __init__(self, launch: Launch, blocks: int, *, shared: bool) -> None:
        self.shared, self.barriers, self.block_size = shared, 0, math.prod(launch.record.block)
        self.threads = np.arange(blocks * self.block_size)
        # The stores by memory and number of earlier barriers: a row of elements, and a row of the threads that store
        # them.
        self.accesses: dict[tuple[SSAValue, int], list[Array]] = defaultdict(list)
        self.relevant = {op for op in launch.body.walk() if any(map(self._is_recorded, op.walk()))}
        self._run(launch.body, ChainMap(), np.ones(len(self.threads), bool))

    def _is_recorded(self, op: Operation) -> bool:
        return is_shared(op.operands[-2]) == self.shared if type(op) in STORES else self.shared and type(op) is Barrier

    def _run(self, block: Block, scope: Scope, active: Array) -> None:
        for op in filter(self.relevant.__contains__, block.ops):
            if isinstance(op, scf.IfOp):
                taken = self._value(op.cond, scope)
                for region, mask in zip(op.regions, (taken, ~taken), strict=True):
                    for inner in region.blocks:
                        self._run(inner, scope.new_child(), active & mask)
            elif isinstance(op, scf.ForOp):
                counter, stop, step = (self._value(each, scope) for each in (op.lb, op.ub, op.step))
                while (running := active & (counter < stop)).any():
                    self._run(op.body.block, scope.new_child({op.body.block.args[0]: counter}), running)
                    counter = counter + step
            elif isinstance(op, Barrier):
                self.barriers += 1
            else:
                width = 1 if isinstance(op, memref.StoreOp) else VECTOR_LANES
                starts = np.broadcast_to(self._value(op.operands[-1], scope), active.shape)[active]
                rows = np.add.outer(starts, np.arange(width)).ravel(), self.threads[active].repeat(width)
                self.accesses[op.operands[-2], self.barriers].append(np.stack(rows))

    def _value(self, value: SSAValue, scope: Scope) -> Array:
        if value not in scope:
            scope[value] = self._evaluated(value, scope)
        return scope[value]

    def _evaluated(self, value: SSAValue, scope: Scope) -> Array:
        op = value.owner
        if (constant := constant_of(value)) is not None:
            return np.array([constant])
        if isinstance(op, GlobalId):
            return self.threads
        if isinstance(op, Id):
            flat: Array = np.divmod(self.threads, self.block_size)[isinstance(op, ThreadId)]
            return flat if op.record.axis is Axis.FLAT else flat // math.prod(op.sizes[: op.record.axis]) % op.count
        if isinstance(op, arith.CmpiOp) and predicate_of(op) == "slt":
            return self._value(op.lhs, scope) < self._value(op.rhs, scope)
        if isinstance(op, Operation) and type(op) in INDEX_ARITHMETIC:
            return INDEX_ARITHMETIC[type(op)](*(self._value(operand, scope) for operand in op.operands))
        source = op.name if isinstance(op, Operation) else "a value that a loop carries"
        raise CheckError(f"second writer: none can be ruled out, since {source} decides where a thread stores")
