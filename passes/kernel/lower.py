import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from xdsl.context import Context
from xdsl.dialects import arith
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.kernel import memory
from accy.dialects.kernel.compute import Combine, Computation, Compute, Yield, register_type
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.launch import WORD_BYTES
from accy.dialects.kernel.sources import Source
from accy.dialects.locations import label_of, span_of
from accy.dialects.ports import Signature
from accy.dialects.records import EMPTY
from accy.dialects.tensors import Elements, spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.views import View
from accy.passes.kernel.convolutions import convolution_space, depth_axis
from accy.passes.kernel.emitter import Emitter
from accy.passes.kernel.scalars import literal, scalar
from accy.passes.kernel.scaled_loads import Factor, plain_factor, scaled_factor, scaled_space, summed_axes
from accy.passes.layouts import Space, Strided, Tensor, is_view, layout_for_output, readers
from accy.passes.mixed_inputs import mixed_inputs
from accy.passes.rewrites import Rewrites
from accy.support.diagnostics import Error
from accy.support.dtypes import DType, Interval, Shape
from accy.support.packing import packed

fired = Rewrites(
    "lower-to-kernel",
    "copy",
    "weights laid along the depth",
    "cast in the loads",
    "scale in the loads",
    "scale for each group",
    "stored transposed",
)

COMBINES: dict[type, Combine] = {
    tiny.Sum: Combine.SUM,
    tiny.Max: Combine.MAX,
    tiny.Matmul: Combine.PRODUCT,
    tiny.Conv: Combine.PRODUCT,
}
# A reduced axis that is shorter than this cannot keep a few warps busy.
SHORT_AXIS = 64

Body = Callable[[Emitter, Sequence[SSAValue]], SSAValue]


@dataclass(frozen=True)
class LowerToKernel(Device, ModulePass):
    """Give each tensor a buffer, and turn each computation or fusion into a `kernel.compute`.

    Inputs and outputs are dense and row-major. Layout operations and casts become strides, and a copy is
    made only where strides cannot say it. Loads widen floats, cast to a float what only products read,
    and scale a matmul's narrow integers. An output's transposition happens in the stores that make it.
    The options describe the device.
    """

    name = "lower-to-kernel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if op.ops and not any(each.dialect_name() == "tiny" for each in op.ops):
            return
        lowering = _Lowering(Device(**asdict(self)), op)
        for each in op.ops:
            if each not in lowering.deferred:
                lowering.lower(each)
        lowering.drop_unread_constants()
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowering.block)


class _Lowering:
    def __init__(self, device: Device, module: ModuleOp) -> None:
        self.device, self.block, self.ranges = device, Block([memory.Target.of(device)]), Ranges.of(module)
        self.origin: Operation = module
        self.tensors: dict[SSAValue, Tensor] = {}
        # The values whose buffers hold them as they were before a cast, with the type of that.
        self.read_as: dict[SSAValue, DType] = {}
        self.from_host: set[SSAValue] = set()
        self.copies: dict[tuple[Tensor, DType, int], Tensor] = {}
        self.mixed = mixed_inputs(module)
        self.scales = {mixed.scale.root for mixed in self.mixed.values() if mixed.scale}
        # What a matmul may do in its loads is lowered only once something else needs it. Each has its place in order.
        scaling = {op for mixed in self.mixed.values() if mixed.scale for op in mixed.ops}
        self.deferred = {op: place for place, op in enumerate(module.ops) if op in scaling}

    def lower(self, op: Operation) -> None:
        self.origin = op
        if isinstance(op, tiny.Input):
            self._input(op)
        elif isinstance(op, tiny.Constant):
            self._constant(op)
        elif isinstance(op, tiny.Output):
            self._output(op)
        elif isinstance(op, tiny.Fusion):
            self._kernel(op.chain, op.result)
        elif isinstance(op, tiny.Convert) and self._is_left_to_loads(op):
            fired("cast in the loads")
            self.tensors[op.result], self.read_as[op.result] = self._tensor(op.operands[0]), op.spec.dtype
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            self._view(op)
        elif isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            self._kernel([op], op.result)
        elif not isinstance(op, tiny.RangesChecked):
            raise Error(f"{op.name} cannot be lowered to kernels", span_of(op))

    def drop_unread_constants(self) -> None:
        """Those that became literals."""
        for op in list(self.block.ops):
            if isinstance(op, memory.Constant) and (buffer := memory.buffer_of(op.operands[0])).result.has_one_use():
                self.block.erase_op(op)
                self.block.erase_op(buffer)

    def _is_left_to_loads(self, op: tiny.Convert) -> bool:
        """An i32 is not, since rounding it to f32 on the way could round it twice."""
        source, dtype = spec_of(op.operands[0]).dtype, op.spec.dtype
        if source.is_float and dtype is DType.F32:
            # Every load does that. But a product rounds its scaled factors to the type that their scale is stored as.
            return op.result not in self.scales
        is_exact = dtype.is_float and source is not DType.I32
        return is_exact and all(isinstance(reader, tiny.Product) for reader in readers(op.result))

    def _tensor(self, value: SSAValue) -> Tensor:
        """Lowers the deferred operations that lead to it, if there are any."""
        needed, waiting, origin = [], [value.owner], self.origin
        while waiting:
            if isinstance(op := waiting.pop(), tiny.TinyOp) and op in self.deferred:
                needed.append((self.deferred.pop(op), op))
                waiting += [operand.owner for operand in op.operands]
        ops = [op for _, op in sorted(needed)]
        # A cast and the scaling that alone reads it share a kernel.
        casts = [op for op in ops if isinstance(op, tiny.Convert) and _only_scaled_by(op) in ops]
        for op in ops:
            if isinstance(op, tiny.Mul):
                self.origin = op
                self._kernel([*(each for each in casts if _only_scaled_by(each) is op), op], op.result)
            elif op not in casts:
                self.lower(op)
        self.origin = origin
        return self.tensors[value]

    def _add(self, op: Operation) -> None:
        op.location = self.origin.location
        self.block.add_op(op)

    def _new(self, layout: Strided, values: Interval, name: str | None = None) -> Tensor:
        kind = memory.memory_type(layout.dtype, layout.bytes // layout.dtype.size)
        self._add(buffer := memory.Buffer.of(memory.Placement(), result_type=kind))
        buffer.result.name_hint = name
        return Tensor(buffer.result, layout, values)

    def _place(self, value: SSAValue, layout: Strided) -> Tensor:
        self.tensors[value] = self._new(layout, self.ranges[value].range, value.name_hint)
        return self.tensors[value]

    def _input(self, op: tiny.Input) -> None:
        tensor = self._place(op.result, Strided.rows(op.spec.dtype, op.spec.shape))
        signature = Signature(op.record.name, op.spec.dtype, op.spec.shape, tuple(op.port.range or ()))
        self._add(memory.Input.of(signature, [tensor.buffer]))
        self.from_host.add(tensor.buffer)

    def _constant(self, op: tiny.Constant) -> None:
        """Weights lie along the axis that is summed over, each run starting where the device likes a row to."""
        shape, dtype = op.spec.shape, DType.I4 if op.spec.dtype is DType.I4 else self.ranges.storage(op.result)
        layout = Strided.rows(dtype, shape)
        if op.record.values.array.size == 1:
            layout = Strided.rows(dtype, ()).broadcast(shape)
        if len(depths := self._depths(op.result)) == 1 and (depth := depths.pop()) and not layout.repeats:
            fired("weights laid along the depth")
            layout = Strided.along(dtype, shape, depth, self.device.row_bytes)
        tensor = self._place(op.result, layout)
        flat = layout.scatter(op.array)
        stored = Elements.of(packed(flat), DType.U8) if dtype is DType.I4 else Elements.of(flat, dtype)
        self._add(memory.Constant.of(memory.Values(stored), [tensor.buffer]))
        self.from_host.add(tensor.buffer)

    def _depths(self, value: SSAValue) -> set[range | None]:
        """For each reader, the axes that it sums over last, or None if it is no product that takes them as weights."""
        mixed = [(each, side) for (_, side), each in self.mixed.items() if each.elements.root is value]
        on_the_way = {op for each, _ in mixed for op in each.ops}
        uses = (use for use in value.uses if use.operation not in on_the_way)
        axes = (_summed_last(use.operation, use.index, spec_of(value).shape) for use in uses)
        direct = {None if axis is None else range(axis, axis + 1) for axis in axes}
        return direct | {summed_axes(each.elements, side) for each, side in mixed}

    def _output(self, op: tiny.Output) -> None:
        tensor, spec = self._tensor(op.operands[0]), op.port.spec
        if tensor.buffer in self.from_host or tensor.layout != Strided.rows(spec.dtype.unpacked, spec.shape):
            tensor = self._copy(tensor, spec.dtype.unpacked)
        self._add(memory.Output.of(Signature(op.record.name, spec.dtype, spec.shape), [tensor.buffer]))

    def _view(self, op: tiny.TinyOp[Any]) -> None:
        tensor = self._tensor(op.operands[0])
        if tensor.layout.through(op) is None:
            tensor = self._copy(tensor, tensor.layout.dtype.unpacked)
        layout = tensor.layout.through(op)
        assert layout is not None
        self.tensors[op.result] = Tensor(tensor.buffer, layout, self.ranges[op.result].range)
        if op.operands[0] in self.read_as:
            self.read_as[op.result] = self.read_as[op.operands[0]]

    def _copy(self, tensor: Tensor, dtype: DType, addend: int = 0) -> Tensor:
        def body(emit: Emitter, values: Sequence[SSAValue]) -> SSAValue:
            return emit.op(arith.AddiOp, values[0], emit.constant(addend)) if addend else values[0]

        if (key := (tensor, dtype, addend)) not in self.copies:
            fired("copy")
            self.copies[key] = self._new(Strided.rows(dtype, tensor.layout.shape), tensor.range.plus(addend))
            self._compute(None, [], [tensor], self.copies[key], body)
        return self.copies[key]

    def _kernel(self, chain: Sequence[tiny.TinyOp[Any]], result: SSAValue) -> None:
        first, spec = chain[0], spec_of(result)
        elementwise = chain[type(first) in COMBINES :]
        made = {op.result for op in chain}
        needed = dict.fromkeys(value for op in elementwise for value in op.operands if value not in made)
        literals = {value: bits for value in needed if (bits := self.ranges.uniform_bits(value)) is not None}
        loaded = [value for value in needed if value not in literals]

        def body(emit: Emitter, arguments: Sequence[SSAValue]) -> SSAValue:
            scalars = dict(zip([first.result] * bool(sources) + loaded, arguments, strict=True))
            scalars |= {value: literal(bits, spec_of(value).dtype, emit) for value, bits in literals.items()}
            for op in elementwise:
                emit.location = op.location
                scalars[op.result] = scalar(op, [scalars[operand] for operand in op.operands], emit)
            return scalars[chain[-1].result]

        factors, operands = self._scaled_factors(first), list(map(self._tensor, loaded))
        sources = [factor.elements.tensor for factor in factors] or self._sources(first)
        is_output = any(isinstance(op, tiny.Output) for op in readers(result))
        dtype = spec.dtype.unpacked if is_output else self.ranges.storage(result)
        rows = Strided.rows(dtype, spec.shape)
        output = self._place(result, layout_for_output(result, replace(spec, dtype=dtype)) or rows)
        fired("stored transposed", output.layout != rows)
        self._compute(first, sources, operands, output, body, factors)

    def _scaled_factors(self, op: tiny.TinyOp[Any]) -> list[Factor]:
        """Both operands of a matmul that scales one or both in its loads, or else nothing."""
        left, right = (
            scaled_factor(mixed, side, self._tensor) if (mixed := self.mixed.get((op, side))) else None
            for side in range(2)
        )
        if left and right and len(left.groups | right.groups) > 1:
            # The larger operand has more to gain.
            is_left_larger = op.spec.shape[-2] >= op.spec.shape[-1]
            left, right = (left, None) if is_left_larger else (None, right)
        if not (left or right):
            return []
        fired("scale in the loads")
        fired("scale for each group", any(each.groups for each in (left, right) if each))
        return [each or plain_factor(self._tensor(op.operands[side]), side) for side, each in enumerate((left, right))]

    def _sources(self, op: tiny.TinyOp[Any]) -> list[Tensor]:
        if isinstance(op, tiny.Reduction):
            return [self._tensor(op.operands[0]).reduced_last(op.record.axes)]
        if not isinstance(op, tiny.Product):
            return []
        tensors = list(map(self._tensor, op.operands))
        if op.spec.dtype.is_float:
            return tensors
        # Bytes multiply four at a time, which repays a copy, but only if both sides can be bytes.
        offsets = op.offsets if isinstance(op, tiny.Matmul) else (0, 0)
        ranges = [tensor.range.plus(offset) for tensor, offset in zip(tensors, offsets, strict=True)]
        if isinstance(op, tiny.Conv):
            ranges[0] = Interval.around(*ranges[0], op.record.fill)
        dtypes = list(map(DType.narrowest, ranges))
        for side, (tensor, dtype, offset) in enumerate(zip(tensors, dtypes, offsets, strict=True)):
            is_too_narrow = not ranges[side].within(tensor.layout.dtype.range)
            if offset or is_too_narrow or (DType.I32 not in dtypes and tensor.layout.dtype is DType.I32):
                copied = self._copy(tensor._replace(layout=tensor.layout.without_repeats()), dtype, offset)
                tensors[side] = copied._replace(layout=copied.layout.broadcast(tensor.layout.shape))
        return tensors

    def _compute(
        self,
        first: tiny.TinyOp[Any] | None,
        sources: list[Tensor],
        operands: list[Tensor],
        output: Tensor,
        body: Body,
        factors: Sequence[Factor] = (),
    ) -> None:
        """`first` is what combines the sources, if there are any. If it scales them, `factors` say how."""
        others, label = [*operands, output], label_of(self.origin)
        total = DType.F32 if first and first.spec.dtype.is_float else DType.I32
        if isinstance(first, tiny.Product):
            space = self._product_space(first, sources, factors, others)
            widest = WORD_BYTES if total.is_float else max(tensor.layout.dtype.size for tensor in sources)
            label |= {"macs": math.prod(space.shape + space.reduce), "mac_bytes": widest}
        else:
            tensors = sources + others
            space = _arranged(Space.of_map(tensors[0], tensors[1:] or tensors))
        *views, written = space.views[: len(sources) + len(others)]
        record = Computation(shape=space.shape, reduce=space.reduce, operands=tuple(views), output=written, **label)
        if space.reduce:
            read = tuple(Source.of(view) for view in views[: len(sources)])
            record = replace(record, combine=COMBINES[type(first)], sources=read, operands=tuple(views[len(sources) :]))
        self._add(compute := Compute.of(record, space.buffers))
        for kind in [register_type(total)] * len(sources[:1]) + [
            register_type(tensor.layout.dtype) for tensor in operands
        ]:
            compute.body.insert_arg(kind, len(compute.body.args))
        emit = Emitter(compute.body, self.origin.location)
        emit.add(Yield.of(EMPTY, [body(emit, compute.body.args)]))

    def _product_space(
        self, op: tiny.Product[Any], sources: list[Tensor], factors: Sequence[Factor], others: list[Tensor]
    ) -> Space:
        if isinstance(op, tiny.Conv):
            space, values = convolution_space(op, sources[0], sources[1], others), op.operands[::-1]
        elif factors:
            space, values = scaled_space(op, factors[0], factors[1], others), op.operands[:]
        else:
            space, values = Space.of_product(sources[0], sources[1], others), op.operands[:]
        for side, value in enumerate(values):
            source = Source.of(space.views[side])
            space.views[side] = replace(source, read_as=source.read_as or self.read_as.get(value))
        return space


def _only_scaled_by(op: tiny.Convert) -> Operation | None:
    return user if isinstance(user := op.result.get_user_of_unique_use(), tiny.Mul) else None


def _summed_last(op: Operation, side: int, shape: Shape) -> int | None:
    """The axis of an operand that a product sums over last, if the operand is weights."""
    if isinstance(op, tiny.Matmul):
        return len(shape) - 1 - side
    return depth_axis(shape) if isinstance(op, tiny.Conv) and side else None


def _arranged(space: Space) -> Space:
    """Order the axes for threads, which cover the last two of `shape` and the last of `reduce` first."""
    rank, sizes = len(space.shape), space.shape + space.reduce
    outer, inner = list(range(rank)), list(range(rank, len(sizes)))
    for view in space.views:
        # A transposed tensor is contiguous along some other axis than the output is.
        if (size := view.dtype.size) in view.strides[: rank - 1]:
            outer.insert(-1, outer.pop(view.strides.index(size)))
            break
    if inner and sizes[-1] < SHORT_AXIS:
        inner.append(inner.pop(space.reduce.index(max(space.reduce))))

    def ordered(view: View) -> View:
        return replace(view, strides=tuple(view.strides[axis] for axis in (outer + inner)[: len(view.strides)]))

    shape, reduce = (tuple(sizes[axis] for axis in axes) for axes in (outer, inner))
    return Space(shape, reduce, space.buffers, [ordered(view) for view in space.views])
