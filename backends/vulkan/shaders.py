"""A `kernel.launch` as a SPIR-V entry point: its memory, its ids and its control flow."""

import math
import re
from collections.abc import Callable, Mapping, Sequence

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import FloatAttr, f32, i1
from xdsl.ir import Block, Operation, SSAValue

from accy.backends.vulkan.arithmetic import emit_pure_op
from accy.backends.vulkan.values import Value
from accy.dialects.kernel import launch as kernel
from accy.dialects.kernel.launch import (
    LOADS,
    STORES,
    VECTOR_LANES,
    WORD_BYTES,
    Axis,
    Launch,
    is_read_back,
    is_shared,
    is_written,
)
from accy.dialects.kernel.memory import element_bytes, element_type, memory_bytes
from accy.dialects.locations import span_of
from accy.dialects.spirv import isa
from accy.dialects.spirv.isa import BuiltIn, Capability, Decoration, Op, Storage
from accy.dialects.spirv.module import Module
from accy.passes.kernel.utils.indices import IndexAnalysis, constant_of
from accy.support.diagnostics import Error
from accy.support.rounding import ceil_div

# The most workgroups along one axis that every device takes.
GRID_SIDE = 65_535
# Lavapipe 22 silently ends all of a thread's loops once they have run this many iterations in total.
LOOP_LIMIT = 65_535
NARROW_STORAGE = {1: Capability.StorageBuffer8BitAccess, 2: Capability.StorageBuffer16BitAccess}

Results = Sequence[Value]


def spirv(launches: Mapping[str, Launch]) -> bytes:
    """One SPIR-V module, with an entry point for each of the named launches."""
    module = Module()
    for name, launch in launches.items():
        _Shader(module, launch).write(name)
    return module.binary()


def workgroups(launch: Launch) -> tuple[int, int]:
    """The dispatch's size: the flattened grid, in rows of at most GRID_SIDE. Spare workgroups do nothing."""
    blocks = math.prod(launch.record.grid)
    rows = ceil_div(blocks, GRID_SIDE)
    return ceil_div(blocks, rows), rows


class _Shader:
    def __init__(self, module: Module, launch: Launch) -> None:
        self.module, self.launch, self.indices = module, launch, IndexAnalysis()
        self.zero = Value.constant(module, module.word, 0)
        self.values: dict[SSAValue, Value] = {}
        # Keyed by the memory, and the size of the elements as which it is accessed.
        self.variables: dict[tuple[SSAValue, int], int] = {}
        self.built_ins: list[int] = []
        self.label = 0

    def write(self, name: str) -> None:
        module, launch = self.module, self.launch
        if (iterations := _total_iterations(launch.body)) >= LOOP_LIMIT:
            count = "an unknown number of" if iterations == math.inf else f"{iterations:,}"
            problem = (
                f"a thread of this kernel would loop {count} times, and some Vulkan drivers stop at {LOOP_LIMIT:,}"
            )
            raise Error(problem, span_of(launch), ["kernel-split-reductions or a larger tile_k shortens loops"])
        void, function = module.type(Op.TypeVoid), module.new_id()
        module.add(Op.Function, void, function, isa.NO_HINT, module.type(Op.TypeFunction, void))
        self._start(module.new_id())
        (width, rows), blocks = workgroups(launch), math.prod(launch.record.grid)
        (self.thread,), group = self._built_in(BuiltIn.LocalInvocationId, 1), self._built_in(BuiltIn.WorkgroupId, 3)
        self.opaque_zero = group[2]
        self.block = group[0] + group[1] * width if rows > 1 else group[0]
        if width * rows > blocks:
            self._if_else(self.block.test("<", blocks), lambda: self._body(launch.body), lambda: ())
        else:
            self._body(launch.body)
        module.add(Op.Return)
        module.add(Op.FunctionEnd)
        module.entry_point(function, name, [*self.built_ins, *self.variables.values()], math.prod(launch.record.block))

    def _body(self, block: Block) -> Results:
        for op in block.ops:
            if isinstance(op, scf.YieldOp):
                return [self.values[operand] for operand in op.operands]
            if (results := self._operation(op)) is None:
                types = ", ".join(map(str, dict.fromkeys(op.operand_types or op.result_types)))
                raise Error(f"{op.name} on {types} cannot run on vulkan in this form", span_of(op))
            self.values.update(zip(op.results, results, strict=False))
        return ()

    def _operation(self, op: Operation) -> Results | None:
        kind: type = type(op)
        if kind in LOADS:
            return [self._load(op)]
        if kind in STORES:
            return self._store(op)
        if kind is scf.ForOp or kind is scf.IfOp:
            return self._control(op)
        if kind is kernel.Barrier:
            scope, order = isa.WORKGROUP_SCOPE, isa.ACQUIRE_RELEASE | isa.WORKGROUP_MEMORY
            order |= isa.UNIFORM_MEMORY * any(map(is_read_back, self.launch.body.args))
            self.module.add(Op.ControlBarrier, *(self.zero.lift(each).id for each in (scope, scope, order)))
        if kind is kernel.Barrier or kind is kernel.Shared:
            return ()
        if not all(operand in self.values for operand in op.operands):
            return None
        value = emit_pure_op(op, self.values) if op.operands else self._leaf(op)
        return [self._opaque(value) if kind is arith.SIToFPOp else value] if value else None

    def _opaque(self, value: Value) -> Value:
        """Hide `value` from the driver's constant folding.

        If lavapipe can see a zero, it folds x * 0 to 0 and x + 0 to x, whatever the float controls say.
        """
        return (value.bits | self.opaque_zero).from_bits

    def _leaf(self, op: Operation) -> Value | None:
        module = self.module
        match op:
            case arith.ConstantOp(value=FloatAttr() as number) if op.result.type == f32:
                value = Value.constant(module, module.float32, number.value.data)
                may_give_zero = value.known == 0 or any(type(use.operation) is arith.SelectOp for use in op.result.uses)
                return self._opaque(value) if may_give_zero else value
            case arith.ConstantOp() if (whole := constant_of(op.result)) is not None:
                return Value.constant(module, module.bool if op.result.type == i1 else module.word, whole)
            case kernel.GlobalId():
                return self.block * math.prod(self.launch.record.block) + self.thread
            case kernel.Id():
                stride = 1 if op.record.axis is Axis.FLAT else math.prod(op.sizes[: op.record.axis])
                along = (self.thread if isinstance(op, kernel.ThreadId) else self.block) // stride
                return along % op.count if stride * op.count < math.prod(op.sizes) else along
        return None

    def _built_in(self, built_in: BuiltIn, count: int) -> Results:
        module = self.module
        triple = module.type(Op.TypeVector, module.word, 3)
        self.built_ins.append(variable := module.variable(Storage.Input, triple, built_in.name))
        module.decorate(variable, Decoration.BuiltIn, built_in)
        loaded = self.zero.emit(Op.Load, triple, variable)
        return [loaded.emit(Op.CompositeExtract, module.word, loaded.id, axis) for axis in range(count)]

    # ---- Memory ----
    # A buffer can be bound again with elements of another size. Shared memory cannot, so it is always words.

    def _load(self, op: Operation) -> Value:
        pointer, kind, shift = self._pointer(op)
        value = pointer.emit(Op.Load, kind, pointer.id)
        if shift:
            return value >> shift & (1 << 8 * _access_bytes(op)) - 1
        return value.emit(Op.UConvert, self.module.word, value.id) if _access_bytes(op) < WORD_BYTES else value

    def _store(self, op: Operation) -> Results:
        (pointer, kind, shift), (value, *others) = self._pointer(op), (self.values[each] for each in op.operands[:-2])
        if shift:
            # Other threads may be storing the rest of the word.
            mask, scope = value.lift((1 << 8 * _access_bytes(op)) - 1), value.lift(isa.WORKGROUP_SCOPE)
            for atomic, bits in ((Op.AtomicAnd, mask << shift ^ -1), (Op.AtomicOr, (value & mask) << shift)):
                value.emit(atomic, kind, pointer.id, scope.id, self.zero.id, bits.id)
            return ()
        if kind != value.type:
            value = value.emit(
                Op.CompositeConstruct if others else Op.UConvert, kind, value.id, *(x.id for x in others)
            )
        self.module.add(Op.Store, pointer.id, value.id)
        return ()

    def _pointer(self, op: Operation) -> tuple[Value, int, Value | None]:
        """The pointer for a load or store, its pointee type, and the data's bit offset if that type is wider."""
        module, memory, index = self.module, op.operands[-2], self.values[op.operands[-1]]
        size, shift = _access_bytes(op), None
        if size < WORD_BYTES and is_shared(memory):
            size, shift = WORD_BYTES, index * (8 * size) & 31
        kind = module.float32 if element_type(memory) == f32 else module.type(Op.TypeInt, 8 * min(size, WORD_BYTES), 0)
        kind = module.type(Op.TypeVector, kind, VECTOR_LANES) if size > WORD_BYTES else kind
        if (memory, size) not in self.variables:
            self.variables[memory, size] = self._declared(memory, kind, size)
        storage, member = (Storage.Workgroup, ()) if is_shared(memory) else (Storage.StorageBuffer, (self.zero.id,))
        pointer, index = module.type(Op.TypePointer, storage, kind), index // (size // element_bytes(memory))
        return index.emit(Op.AccessChain, pointer, self.variables[memory, size], *member, index.id), kind, shift

    def _declared(self, memory: SSAValue, kind: int, size: int) -> int:
        module = self.module
        if is_shared(memory):
            words = self.zero.lift(ceil_div(memory_bytes(memory), WORD_BYTES))
            return module.variable(Storage.Workgroup, module.type(Op.TypeArray, kind, words.id), "shared")
        binding = self.launch.body.args.index(memory)
        name = re.sub(r"\W", "_", memory.name_hint or f"buffer{binding}", flags=re.ASCII)
        variable = module.variable(Storage.StorageBuffer, module.buffer_type(kind, size), name[:64])
        module.capabilities.add(NARROW_STORAGE.get(size, Capability.Shader))
        module.decorate(variable, Decoration.DescriptorSet, 0)
        module.decorate(variable, Decoration.Binding, binding)
        if not is_written(memory):
            module.decorate(variable, Decoration.NonWritable)
        elif len({_access_bytes(use.operation) for use in memory.uses}) > 1:
            module.decorate(variable, Decoration.Aliased)
        if is_read_back(memory):
            module.decorate(variable, Decoration.Coherent)
        return variable

    # ---- Control flow ----

    def _start(self, label: int) -> None:
        self.label = label
        self.module.add(Op.Label, label)

    def _control(self, op: Operation) -> Results:
        operands = [self.values[operand] for operand in op.operands]
        if isinstance(op, scf.IfOp):
            then, otherwise = (region.block if region.blocks else Block() for region in op.regions)
            return self._if_else(operands[0], lambda: self._body(then), lambda: self._body(otherwise))
        assert isinstance(op, scf.ForOp)
        if self.indices.trip_count(op):
            return self._do_while(op.body.block, *operands)
        runs = operands[0].test("<", operands[1])
        return self._if_else(runs, lambda: self._do_while(op.body.block, *operands), lambda: operands[3:])

    def _if_else(self, condition: Value, *sides: Callable[[], Results]) -> Results:
        module, ends = self.module, []
        *labels, after = (module.new_id() for _ in range(3))
        module.add(Op.SelectionMerge, after, isa.NO_HINT)
        module.add(Op.BranchConditional, condition.id, *labels)
        for label, side in zip(labels, sides, strict=True):
            self._start(label)
            ends.append((side(), self.label))
            module.add(Op.Branch, after)
        self._start(after)
        (firsts, first_label), (seconds, second_label) = ends
        return [
            first.emit(Op.Phi, first.type, first.id, first_label, second.id, second_label)
            for first, second in zip(firsts, seconds, strict=True)
        ]

    def _do_while(self, block: Block, start: Value, stop: Value, step: Value, *carried: Value) -> Results:
        """Emit a loop that runs at least once."""
        module, before = self.module, self.label
        head, body, continue_label, after = (module.new_id() for _ in range(4))
        module.add(Op.Branch, head)
        self._start(head)
        phis = []
        for argument, first in zip(block.args, (start, *carried), strict=True):
            self.values[argument] = first.emit(Op.Phi, first.type, first.id, before)
            phis.append(module.code[-1])
        module.add(Op.LoopMerge, after, continue_label, isa.NO_HINT)
        module.add(Op.Branch, body)
        self._start(body)
        results = self._body(block)
        counter = self.values[block.args[0]] + step
        module.add(Op.BranchConditional, counter.test("<", stop).id, continue_label, after)
        self._start(continue_label)
        module.add(Op.Branch, head)
        self._start(after)
        for phi, value in zip(phis, (counter, *results), strict=True):
            phi.words.extend((value.id, continue_label))
        return results


def operations(block: Block) -> int:
    """An upper bound on the operations that a thread executes in `block`, plus one for entering it."""
    return 1 + sum(
        1 + int(_max_trip_count(op) if isinstance(op, scf.ForOp) else 1) * sum(map(operations, _inner_blocks(op)))
        for op in block.ops
    )


def _total_iterations(block: Block) -> float:
    """An upper bound on a thread's loop iterations in `block`. Each exit from a loop counts as one more."""
    total: float = 0
    for op in block.ops:
        inside = sum(map(_total_iterations, _inner_blocks(op)))
        total += _max_trip_count(op) * (inside + 1) + 1 if isinstance(op, scf.ForOp) else inside
    return total


def _inner_blocks(op: Operation) -> list[Block]:
    return [inner for region in op.regions for inner in region.blocks]


def _max_trip_count(loop: scf.ForOp) -> float:
    """An upper bound on the loop's trip count: at least 1, and infinite if none can be proved."""
    indices, step = IndexAnalysis(), constant_of(loop.step) or 0
    length = indices.bounds(indices.linear(loop.ub) + indices.linear(loop.lb) * -1).high
    return math.inf if step < 1 or length >= (1 << 31) - 1 else max(1, ceil_div(length, step))


def _access_bytes(op: Operation) -> int:
    size = element_bytes(op.operands[-2])
    return size if isinstance(op, memref.LoadOp | memref.StoreOp) else size * VECTOR_LANES
