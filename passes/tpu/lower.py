"""The `lower-to-tpu` pass: from `tiny` operations to kernels over buffers."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tpu import ops
from accy.dialects.tpu.dag import Dag, DagBuilder
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import OPERAND_RANGE, Reduction
from accy.dialects.tpu.lane import Op
from accy.passes.layouts import Strided, Tensor, is_view
from accy.passes.rewrites import Rewrites
from accy.passes.tiny.fuse import Group
from accy.passes.tiny.fuse_epilogue import is_chain
from accy.passes.tpu.check_types import CheckTypes
from accy.passes.tpu.utils.kernel_builder import KernelBuilder
from accy.passes.tpu.utils.placement import Placement, fusion_result
from accy.passes.tpu.utils.recipes import emit_elementwise
from accy.passes.tpu.utils.window_builder import WindowBuilder
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "long chain split", "reversal")

REDUCTIONS: dict[type, Reduction] = {tiny.Sum: Reduction.SUM, tiny.Max: Reduction.MAX}

# Turns a tensor with the axes of a `tiny` value into one with the axes of the kernel being built.
ToKernelAxes = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LowerToTpu(Hardware, ModulePass):
    """Give each tensor a buffer and a layout, and turn each computation or fusion into a kernel.

    Layout operations, slices and casts become strides; a copy is made only where strides cannot express them, or where
    a kernel would otherwise read element by element. Images are laid out as NHWC. The options are the `--hw`
    parameters.
    """

    name = "lower-to-tpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops.hardware_of(op) is not None:
            return
        tiny.open_fusions(op, lambda fusion: is_chain(Group(fusion.ops)))
        CheckTypes().apply(ctx, op)
        hardware = Hardware(**asdict(self))
        lowered = Block([ops.Core.of(hardware)])
        lowering = _Lowering(Placement(KernelBuilder(hardware, lowered, op), op))
        for each in op.ops:
            lowering.lower(each)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowered)


class _Lowering:
    def __init__(self, placement: Placement) -> None:
        self.placement, self.build, self.ranges = placement, placement.build, placement.ranges

    def lower(self, op: Operation) -> None:
        placement, self.build.origin, self.build.head = self.placement, op, None
        if isinstance(op, tiny.RangesChecked) or op in placement.absorbed:
            return
        if isinstance(op, tiny.Input):
            placement.input(op)
        elif isinstance(op, tiny.Constant):
            placement.constant(op)
        elif isinstance(op, tiny.Output):
            placement.output(op)
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            placement.view(op)
        elif isinstance(op, tiny.Indexing):
            self._slice_pad_concat(op)
        elif isinstance(op, tiny.Fusion | tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            self._chain(op.ops if isinstance(op, tiny.Fusion) else [op])
        else:
            notes = ["this program is lowered for --target gpu"] * (op.dialect_name() in ("kernel", "simt"))
            raise Error(f"{op.name} cannot run on tpu", span_of(op), notes)

    def _slice_pad_concat(self, op: tiny.Indexing) -> None:
        """Lower a slice, pad or concat. A slice with positive steps is a view, and the others are copies."""
        sources, order = [self.placement[operand] for operand in op.operands], self.placement.orders[op.result]
        if isinstance(op, tiny.Slice) and min(op.record.steps, default=1) > 0:
            self.placement.tensors[op.result] = sources[0].sliced(op.record, op.spec.shape)
            return
        output = self.placement.new(op.result)
        if isinstance(op, tiny.Slice):
            fired("reversal")
            parts = [(sources[0].sliced(op.record, op.spec.shape), output)]
        elif isinstance(op, tiny.Pad):
            fill = sources[1]._replace(layout=sources[1].layout.broadcast(op.spec.shape))
            parts = [(fill, output), (sources[0], output.sliced(op.record, sources[0].layout.shape))]
        else:
            assert isinstance(op, tiny.Concat)
            parts, starts = [], [0] * len(order)
            for source in sources:
                region = tiny.SliceParams((*starts,), (1,) * len(order))
                parts.append((source, output.sliced(region, source.layout.shape)))
                starts[op.record.axis] += source.layout.shape[op.record.axis]
        for source, target in parts:
            self.build.move(source.transposed(order), target.transposed(order))

    def _chain(self, chain: Sequence[tiny.TinyOp]) -> None:
        """Lower a chain of fused operations, except for the quantise or dequantise that the host does at its ends."""
        computed = [op for op in chain if op not in self.placement.absorbed and not isinstance(op, tiny.Dequantise)]
        # The smallest tile takes a line of the operand bank for its source, and one for each operation.
        longest = self.build.hardware.operand_lines - 1
        fired("long chain split", len(computed) > longest)
        for start in range(0, len(computed), longest):
            part = computed[start : start + longest]
            self.build.head, self.build.origin = part[0], part[-1]
            self._kernel(part, fusion_result(part[-1].result))
        if isinstance(chain[-1], tiny.Dequantise):
            self.placement.dequantise(chain[-1])

    def _kernel(self, chain: Sequence[tiny.TinyOp], result: SSAValue) -> None:
        first, placement, output = chain[0], self.placement, self.placement.new(result)
        in_order = partial(Tensor.transposed, axes=placement.orders[result])
        if isinstance(first, tiny.Elementwise):
            running = min(first.operands, key=self._source_priority)
            source = placement.lane_contiguous(in_order(placement[running]))
            self.build.map(source, self._epilogue(chain, running, output, in_order))
        elif isinstance(first, tiny.Matmul):
            (lhs, lhs_offset), (rhs, rhs_offset) = (self._matmul_operand(first, side) for side in (0, 1))
            epilogue = self._epilogue(chain[1:], first.result, output, lambda tensor: tensor)
            self.build.matmul((lhs, rhs), epilogue, (lhs_offset, rhs_offset))
        elif isinstance(first, tiny.Conv | tiny.MaxPool):
            builder = WindowBuilder(first, placement)
            builder.lower(self._epilogue(chain[1:], first.result, output, builder.as_nghwc))
        else:
            assert isinstance(first, tiny.Reduction)
            source = placement[first.operands[0]].reduced_last(first.record.axes)
            reduced = range(len(first.spec.shape), len(source.layout.shape))
            source = source.transposed([*placement.orders[result], *reduced])
            epilogue = self._epilogue(chain[1:], first.result, output, in_order)
            self.build.map(source, epilogue, REDUCTIONS[type(first)])

    def _source_priority(self, value: SSAValue) -> tuple[bool, bool, bool]:
        """A sort key, lowest for the operand that a chain should stream in: the others may be immediates or biases."""
        is_scale = not spec_of(value).dtype.is_integer
        return is_scale, self.ranges.uniform_bits(value) is not None, self.placement[value].layout.is_broadcast

    def _matmul_operand(self, op: tiny.Matmul, side: int) -> tuple[Tensor, int]:
        """One operand (0 is the left) in a form that the array can read, and the offset that the array must add."""
        tensor, offset = self.placement[op.operands[side]], op.offsets[side]
        if offset and not tensor.range.plus(offset).within(OPERAND_RANGE):
            values = tensor.range.plus(offset)
            layout = Strided.rows(DType.I32, tensor.layout.shape)
            shifted = Tensor(
                self.build.buffer(layout),
                layout,
                values if values.within(DType.I32.range) else DType.I32.range,
            )
            dag = DagBuilder[Tensor]()
            dag.write(dag.emit(Op.ADD, dag.source(), dag.constant(offset)), shifted)
            self.build.map(tensor, dag.finish())
            return shifted, 0
        # The array takes its weights by rows or by columns, but its activations only by rows.
        readable = tensor.layout.is_contiguous_along(-1) or (side == 1 and tensor.layout.is_contiguous_along(-2))
        return tensor if readable else self.placement.lane_contiguous(tensor), offset

    def _epilogue(
        self, chain: Sequence[tiny.TinyOp], source: SSAValue, output: Tensor, to_kernel_axes: ToKernelAxes
    ) -> Dag[Tensor]:
        """The DAG that applies `chain` to `source`, and writes the result to `output`."""
        dag = DagBuilder[Tensor]()
        values = {source: (result := dag.source())}

        def value_of(operand: SSAValue) -> int:
            if operand in values:
                return values[operand]
            if (immediate := self.ranges.uniform_bits(operand)) is not None:
                return dag.constant(immediate)
            return dag.read(self.placement.lane_contiguous(to_kernel_axes(self.placement[operand])))

        for op in chain:
            values[op.result] = result = emit_elementwise(dag, op, [value_of(each) for each in op.operands])
        dag.write(result, to_kernel_axes(output))
        return dag.finish()
