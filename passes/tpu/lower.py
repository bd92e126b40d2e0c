from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import OPERAND_RANGE, Alu, Reduction
from accy.dialects.tpu.kernels import Stage
from accy.passes.layouts import Strided, Tensor, is_view
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.check_types import CheckTypes
from accy.passes.tpu.utils.kernel_builder import KernelBuilder, Link
from accy.passes.tpu.utils.placement import Places, stands_for
from accy.passes.tpu.utils.stages import stage_of
from accy.passes.tpu.utils.window_builder import Windows
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "long chain cut", "reversal")

FOLDS: dict[type, Reduction] = {tiny.Sum: Reduction.SUM, tiny.Max: Reduction.MAX}

# From a tensor with a value's axes to one with a kernel's.
Arrange = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class LowerToTpu(Hardware, ModulePass):
    """Give each tensor a place in memory, and turn each computation or fusion into a kernel.

    Layout operations, slices and casts become strides; a copy is made only where strides cannot say it, or where
    a kernel would otherwise read element by element. Images have their channels last. The options are the `--hw`
    parameters.
    """

    name = "lower-to-tpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops.hardware_of(op) is not None:
            return
        CheckTypes().apply(ctx, op)
        hardware = Hardware(**asdict(self))
        lowered = Block([ops.Core.of(hardware)])
        lowering = _Lowering(Places(KernelBuilder(hardware, lowered, op), op))
        for each in op.ops:
            lowering.lower(each)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowered)


class _Lowering:
    def __init__(self, places: Places) -> None:
        self.places, self.build, self.ranges = places, places.build, places.ranges

    def lower(self, op: Operation) -> None:
        places, self.build.origin, self.build.head = self.places, op, None
        if isinstance(op, tiny.RangesChecked) or op in places.absorbed:
            return
        if isinstance(op, tiny.Input):
            places.input(op)
        elif isinstance(op, tiny.Constant):
            places.constant(op)
        elif isinstance(op, tiny.Output):
            places.output(op)
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            places.view(op)
        elif isinstance(op, tiny.Indexing):
            self._pieces(op)
        elif isinstance(op, tiny.Fusion | tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            self._chain(op.chain if isinstance(op, tiny.Fusion) else [op])
        else:
            notes = ["this program is lowered for --target gpu"] * (op.dialect_name() in ("kernel", "simt"))
            raise Error(f"{op.name} cannot run on tpu", span_of(op), notes)

    def _pieces(self, op: tiny.Indexing) -> None:
        sources, order = [self.places[operand] for operand in op.operands], self.places.orders[op.result]
        if isinstance(op, tiny.Slice) and min(op.record.steps, default=1) > 0:
            self.places.tensors[op.result] = sources[0].sliced(op.record, op.spec.shape)
            return
        whole = self.places.new(op.result)
        if isinstance(op, tiny.Slice):
            fired("reversal")
            parts = [(sources[0].sliced(op.record, op.spec.shape), whole)]
        elif isinstance(op, tiny.Pad):
            everywhere = sources[1]._replace(layout=sources[1].layout.broadcast(op.spec.shape))
            parts = [(everywhere, whole), (sources[0], whole.sliced(op.record, sources[0].layout.shape))]
        else:
            assert isinstance(op, tiny.Concat)
            parts, starts = [], [0] * len(order)
            for source in sources:
                parts.append(
                    (source, whole.sliced(tiny.SliceParams((*starts,), (1,) * len(order)), source.layout.shape))
                )
                starts[op.record.axis] += source.layout.shape[op.record.axis]
        for source, target in parts:
            self.build.move(source.transposed(order), target.transposed(order))

    def _chain(self, chain: Sequence[tiny.TinyOp]) -> None:
        """All but what the host does at its two ends."""
        computed = [op for op in chain if op not in self.places.absorbed and not isinstance(op, tiny.Dequantise)]
        # The smallest tile takes a line of the operand bank for its source, and one for each operation.
        longest = self.build.hardware.operand_lines - 1
        fired("long chain cut", len(computed) > longest)
        for start in range(0, len(computed), longest):
            part = computed[start : start + longest]
            self.build.head, self.build.origin = part[0], part[-1]
            self._kernel(part, stands_for(part[-1].result))
        if isinstance(chain[-1], tiny.Dequantise):
            self.places.dequantise(chain[-1])

    def _kernel(self, chain: Sequence[tiny.TinyOp], result: SSAValue) -> None:
        first, places, output = chain[0], self.places, self.places.new(result)
        in_order = partial(Tensor.transposed, axes=places.orders[result])
        if isinstance(first, tiny.Elementwise):
            running = min(first.operands, key=self._rank_as_source)
            source = places.along_lanes(in_order(places[running]))
            self.build.map(source, self._links(chain, running, in_order), in_order(output))
        elif isinstance(first, tiny.Matmul):
            (lhs, lhs_offset), (rhs, rhs_offset) = (self._matmul_operand(first, side) for side in (0, 1))
            links = self._links(chain[1:], first.result, lambda tensor: tensor)
            self.build.matmul((lhs, rhs), links, output, (lhs_offset, rhs_offset))
        elif isinstance(first, tiny.Conv | tiny.MaxPool):
            windows = Windows(first, places)
            windows.lower(self._links(chain[1:], first.result, windows.arranged), windows.arranged(output))
        else:
            assert isinstance(first, tiny.Reduction)
            source = places[first.operands[0]].reduced_last(first.record.axes)
            source = source.transposed(
                [*places.orders[result], *range(len(first.spec.shape), len(source.layout.shape))]
            )
            self.build.map(source, self._links(chain[1:], first.result, in_order), in_order(output), FOLDS[type(first)])

    def _rank_as_source(self, value: SSAValue) -> tuple[bool, bool, bool]:
        """Lowest for the operand that a chain should start from: the others may be immediates or biases."""
        is_scale = not spec_of(value).dtype.is_integer
        return is_scale, self.ranges.uniform_bits(value) is not None, self.places[value].layout.is_broadcast

    def _matmul_operand(self, op: tiny.Matmul, side: int) -> tuple[Tensor, int]:
        tensor, offset = self.places[op.operands[side]], op.offsets[side]
        if offset and not tensor.range.plus(offset).within(OPERAND_RANGE):
            values = tensor.range.plus(offset)
            layout = Strided.rows(DType.I32, tensor.layout.shape)
            shifted = Tensor(
                self.build.buffer(layout),
                layout,
                values if values.within(DType.I32.range) else DType.I32.range,
            )
            self.build.map(tensor, [Link(Stage(Alu.ADD, immediate=offset))], shifted)
            return shifted, 0
        # The array takes its weights by rows or by columns, but its activations only by rows.
        readable = tensor.layout.is_contiguous_along(-1) or (side == 1 and tensor.layout.is_contiguous_along(-2))
        return tensor if readable else self.places.along_lanes(tensor), offset

    def _links(self, chain: Sequence[tiny.TinyOp], running: SSAValue, arrange: Arrange) -> list[Link]:
        links = []
        for op in chain:
            other = next((value for value in op.operands if value is not running), None)
            if (stage := stage_of(op, running)) is not None:
                immediate = None if other is None else self.ranges.uniform_bits(other)
                if other is None:
                    links.append(Link(replace(stage, same=True) if len(op.operands) == 2 else stage))
                elif immediate is None:
                    links.append(Link(stage, self.places.along_lanes(arrange(self.places[other]))))
                else:
                    links.append(Link(replace(stage, immediate=immediate)))
            running = op.result
        return links
