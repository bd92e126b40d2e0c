"""`lower-to-kernel`: bufferises a `tiny` module, and turns its operations into kernels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.kernel.compute import Combine
from accy.dialects.kernel.device import Device
from accy.dialects.kernel.rows import Reduce, Reducer
from accy.dialects.kernel.work import Work
from accy.dialects.locations import label_of, span_of
from accy.dialects.tensors import spec_of
from accy.passes.kernel.utils.buffers import Buffers
from accy.passes.kernel.utils.convolutions import pooling_space
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.graph_kernels import graph_kernel
from accy.passes.kernel.utils.host import Host
from accy.passes.kernel.utils.indexing import lower_indexing
from accy.passes.kernel.utils.products import Product
from accy.passes.kernel.utils.scalars import literal, scalar
from accy.passes.kernel.utils.spaces import map_space
from accy.passes.layouts import is_view, readers, root_of
from accy.passes.mixed_inputs import mixed_inputs
from accy.passes.rewrites import Rewrites
from accy.passes.rows import RowSpace, is_reducing
from accy.passes.tiny.fuse import Group
from accy.passes.tiny.fuse_epilogue import head_of
from accy.passes.tiny.legalise import Legalise
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("lower-to-kernel", "cast in the loads")


@dataclass(frozen=True)
class LowerToKernel(Device, ModulePass):
    """Give each tensor a buffer, and turn each computation or fusion into a `kernel.compute` or a `kernel.rows`.

    Inputs and outputs are dense and row-major. Layout operations, slices and casts become strides, and a copy is
    made only where strides cannot express the result. Loads widen floats, cast to a float what only products read,
    and scale a matmul's narrow integers. An output's transposition happens in its producer's stores.
    The options describe the device.
    """

    name = "lower-to-kernel"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if op.ops and not any(each.dialect_name() == "tiny" for each in op.ops):
            return
        tiny.open_fusions(op, _is_one_kernel)
        Legalise(self.target).apply(ctx, op)
        lowering = _Lowering(buffers := Buffers(Device(**asdict(self)), op), op)
        for each in op.ops:
            buffers.origin = each
            lowering.lower(each)
        buffers.drop_unread(lowering.scaling)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(buffers.block)


class _Lowering:
    def __init__(self, buffers: Buffers, module: ModuleOp) -> None:
        self.buffers, self.mixed = buffers, mixed_inputs(module)
        self.host = Host(buffers, self.mixed)
        scales = (mixed.scale.root for mixed in self.mixed.values() if mixed.scale)
        self.scales = {root_of(scale, tiny.Layout | tiny.Slice) for scale in scales}
        # The casts and scalings that a matmul may fuse into its loads. Their kernels are dropped if nothing reads them.
        self.scaling = {op for mixed in self.mixed.values() if mixed.scale for op in mixed.ops}

    def lower(self, op: Operation) -> None:
        buffers = self.buffers
        if isinstance(op, tiny.Input):
            self.host.input(op)
        elif isinstance(op, tiny.Constant):
            self.host.constant(op)
        elif isinstance(op, tiny.Output):
            self.host.output(op)
        elif isinstance(op, tiny.Fusion):
            self._kernel(op.ops, op.results)
        elif isinstance(op, tiny.Indexing):
            lower_indexing(buffers, op)
        elif isinstance(op, tiny.Convert) and self._folds_into_loads(op):
            fired("cast in the loads")
            buffers.tensors[op.result], buffers.read_as[op.result] = buffers[op.operands[0]], op.spec.dtype
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            self._view(op)
        elif isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            self._kernel([*self._casts_scaled_by(op), op], op.results)
        elif not isinstance(op, tiny.RangesChecked):
            raise Error(f"{op.name} cannot be lowered to kernels", span_of(op))

    def _folds_into_loads(self, op: tiny.Convert) -> bool:
        """Whether the consumers' loads can do this cast. Never for an i32, which could round twice through f32."""
        source, dtype = spec_of(op.operands[0]).dtype, op.spec.dtype
        if source.is_float and dtype is DType.F32:
            # Every load widens to f32. But a product rounds its scaled factors to their scale's type in memory.
            return op.result not in self.scales
        is_exact = dtype.is_float and source is not DType.I32
        return is_exact and all(isinstance(reader, tiny.Product) for reader in readers(op.result))

    def _casts_scaled_by(self, op: Operation) -> list[tiny.Convert]:
        """The casts that only the scaling `op` reads, and that therefore share its kernel."""
        producers = (value.owner for value in op.operands if op in self.scaling and value.has_one_use())
        return [producer for producer in producers if isinstance(producer, tiny.Convert) and producer in self.scaling]

    def _view(self, op: tiny.TinyOp) -> None:
        tensor = self.buffers[op.operands[0]]
        if tensor.layout.after(op) is None:
            tensor = self.buffers.copied(tensor, tensor.layout.dtype.unpacked)
        layout = tensor.layout.after(op)
        assert layout is not None
        self.buffers.alias(op, tensor._replace(layout=layout))

    def _kernel(self, ops: Sequence[tiny.TinyOp], results: Sequence[SSAValue]) -> None:
        buffers, group = self.buffers, Group(ops)
        head = head_of(group) if len(results) == 1 else None
        needed = dict.fromkeys(
            value for op in ops if op is not head for value in op.operands if value.owner not in group
        )
        literals = {value: bits for value in needed if (bits := buffers.ranges.uniform_bits(value)) is not None}
        loaded = [value for value in needed if value not in literals]

        def body(emit: Emitter, arguments: Sequence[SSAValue]) -> list[SSAValue]:
            scalars = dict(zip([head.result, *loaded] if head else loaded, arguments, strict=True))
            scalars |= {value: literal(bits, spec_of(value).dtype, emit) for value, bits in literals.items()}
            for op in (op for op in ops if op is not head):
                emit.location = op.location
                scalars[op.result] = _in_body(op, [scalars[operand] for operand in op.operands], emit)
            return [scalars[tiny.definition(value)] for value in results]

        def epilogue(emit: Emitter, arguments: Sequence[SSAValue]) -> SSAValue:
            return body(emit, arguments)[0]

        product = Product(buffers, head, self.mixed) if isinstance(head, tiny.Product) else None
        others = [*(buffers[value] for value in loaded), *map(buffers.allocate_result, results)]
        if product:
            product.compute(others, epilogue)
        elif isinstance(head, tiny.MaxPool):
            buffers.compute(pooling_space(head, buffers[head.operands[0]], others), epilogue, Combine.MAX)
        elif isinstance(head, tiny.Reduction):
            source = buffers[head.input].reduced_last(head.record.axes)
            buffers.compute(map_space([source, *others]), epilogue, _combine_of(head))
        else:
            space = RowSpace.of(ops)
            assert space is not None
            others = [each._replace(layout=space.laid_out(each.layout)) for each in others]
            operands, outputs, origin = others[: len(loaded)], others[len(loaded) :], buffers.origin
            work = Work(**label_of(origin), kind=buffers.kind)
            buffers.add_kernel(graph_kernel(operands, outputs, len(space.shape), body, work, origin.location))


def _is_one_kernel(fusion: tiny.Fusion) -> bool:
    if any(op.result.first_use is None for op in fusion.ops):
        return False
    if len(fusion.results) == 1 and head_of(Group(fusion.ops)):
        return True
    space = RowSpace.of(fusion.ops)
    return space is not None and bool(space.reduced) == any(map(is_reducing, fusion.ops))


def _in_body(op: tiny.TinyOp, operands: list[SSAValue], emit: Emitter) -> SSAValue:
    if isinstance(op, tiny.Elementwise):
        return scalar(op, operands, emit)
    if is_reducing(op):
        return emit.add(Reduce.of(Reducer(_combine_of(op)), operands, operands[0].type)).results[0]
    # The views' strides do the reshapes and the broadcasts.
    return operands[0]


def _combine_of(op: tiny.TinyOp) -> Combine:
    return Combine.MAX if isinstance(op, tiny.Max) else Combine.SUM
