"""Builds the one kernel of a group of `tiny` operations: its DAG of lane operations, and what feeds that."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, takewhile

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tpu.dag import Dag, DagBuilder, Kind
from accy.dialects.tpu.isa import OPERAND_RANGE, TABLE_BYTES, Reduction
from accy.dialects.tpu.lane import Op
from accy.passes.kernel.utils.scaled_loads import Factor
from accy.passes.layouts import Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.rows import RowSpace, is_reducing
from accy.passes.tiny.fuse import Group
from accy.passes.tpu.lowering.byte_tables import byte_tables
from accy.passes.tpu.lowering.conv_builder import ConvBuilder
from accy.passes.tpu.lowering.float_products import LAYER_CYCLES, Contraction
from accy.passes.tpu.lowering.kernel_builder import epilogue_with
from accy.passes.tpu.lowering.placement import Placement
from accy.passes.tpu.lowering.recipes import emit_elementwise, emit_nearest, from_memory, rounding_before, to_memory
from accy.passes.tpu.lowering.window_builder import add_pool, as_nghwc
from accy.support.dtypes import DType

fired = Rewrites(
    "lower-to-tpu", "byte table", "channel constants repeated", "rounded as it is converted", "rows kept on chip"
)

# A constant is repeated along a row only if at least this many rows read it, so that loading it costs little.
REPEATED_ROWS = 8
REDUCTIONS: dict[type, Reduction] = {tiny.Sum: Reduction.SUM, tiny.Max: Reduction.MAX}
# Each reduction along a row, of integers and of floats.
ROW_REDUCTIONS: dict[type, tuple[Kind, Kind]] = {
    tiny.Sum: (Kind.ROW_SUM, Kind.ROW_FSUM),
    tiny.Max: (Kind.ROW_MAX, Kind.ROW_FMAX),
}
# Fewer lane operations than this on a row's result take no longer than storing that and loading it again.
COSTLY_TAIL = 5


def _reduce_row(dag: DagBuilder[Tensor], kind: Kind, value: int) -> int:
    """A sum of squares is a dot product. Unlike other products, a square cannot overflow unless the sum does too."""
    op, args, _ = dag.nodes[value]
    is_square = kind is Kind.ROW_FSUM and op is Op.FMUL and args[0] == args[1]
    return dag.emit(kind, *args) if is_square else dag.emit(kind, value)


def _has_costly_tail(dag: Dag[Tensor], space: RowSpace) -> bool:
    """Whether a row kernel ends with arithmetic on its rows' results that is faster in a kernel of its own.

    In a row kernel each such value takes a whole vector, where a map would have a row in every lane.
    """
    if any(any(each.layout.strides[len(space.shape) :]) for each in dag.outputs):
        return False
    reductions = set(chain(*ROW_REDUCTIONS.values()))
    tail = sum(isinstance(op, Op) for op, *_ in takewhile(lambda node: node.op not in reductions, reversed(dag.nodes)))
    return tail >= COSTLY_TAIL and tail * math.prod(space.shape) > COSTLY_TAIL * LAYER_CYCLES


class GroupBuilder:
    def __init__(self, group: Group, placement: Placement) -> None:
        self.group, self.placement, self.build, self.ranges = group, placement, placement.build, placement.ranges
        # At -O0, an operation that nothing uses is computed too.
        results = group.results or [group.ops[-1].result]
        self.outputs = {value: placement.destination(value, group.ops) for value in results}

    def with_head(self, head: tiny.TinyOp, factors: Sequence[Factor]) -> None:
        """Add a product, a pool or a reduction with its epilogue. A float matmul's operands are given as `factors`."""
        placement = self.placement
        if isinstance(head, tiny.Conv):
            conv = ConvBuilder(head, placement)
            if conv.form.pixels > 1:
                self.outputs = {value: placement.densely(value, each) for value, each in self.outputs.items()}
            conv.lower(self._arranged(self._dag(head), as_nghwc))
            return
        epilogue = self._dag(head)
        if isinstance(head, tiny.Matmul) and factors:
            Contraction.of_matmul(head, factors, epilogue).add_to(self.build, head.macs)
        elif isinstance(head, tiny.Matmul):
            (lhs, lhs_offset), (rhs, rhs_offset) = (self._matmul_operand(head, side) for side in (0, 1))
            arranged = self._arranged(epilogue, lambda each: each)
            self.build.matmul((lhs, rhs), arranged, (lhs_offset, rhs_offset), moves_only=head.record.moves_only)
        elif isinstance(head, tiny.MaxPool):
            add_pool(head, placement, self._arranged(epilogue, as_nghwc))
        else:
            assert isinstance(head, tiny.Reduction)
            order, source = placement.orders[head.result], placement.reducible(head.input)
            source = source.reduced_last(head.record.axes)
            source = source.transposed([*order, *range(len(order), len(source.layout.shape))])
            epilogue = self._arranged(epilogue, partial(Tensor.transposed, axes=order))
            self.build.map(source, epilogue, REDUCTIONS[type(head)])

    def rows(self, space: RowSpace) -> bool:
        """Add an elementwise kernel, which may reduce rows. False if those are strided, or if it is better split."""
        dag = epilogue_with(self._dag(None), lambda each: each._replace(layout=space.laid_out(each.layout)))
        rank, fullest = len(space.shape), max(dag.outputs, key=_stored_elements).layout
        order = sorted(range(rank), key=lambda axis: -fullest.strides[axis])
        if not space.reduced:
            dag = self._with_long_rows(epilogue_with(dag, partial(Tensor.transposed, axes=order)))
            self.build.map(*self._streamed(dag))
            return True
        along_rows = [each for each in (*dag.reads, *dag.outputs) if any(each.layout.strides[rank:])]
        if not along_rows or _has_costly_tail(dag, space):
            return False
        # The reduced axes are taken in the order of the largest tensor's, and must merge into one.
        largest = max(along_rows, key=_stored_elements).layout
        order += sorted(range(rank, len(largest.shape)), key=lambda axis: -largest.strides[axis])
        shape = (*(space.shape[axis] for axis in order[:rank]), math.prod(space.reduce))
        merged = {each: each.layout.transposed(order).reshaped(shape) for each in (*dag.reads, *dag.outputs)}
        layouts = {each: layout for each, layout in merged.items() if layout}
        are_contiguous = (
            layouts[each].is_contiguous_along(-1)
            for each in along_rows
            if _stored_elements(each) == largest.unbroadcast().elements
        )
        if len(layouts) < len(merged) or not any(are_contiguous):
            return False
        self.build.rows(*self._streamed(epilogue_with(dag, lambda each: each._replace(layout=layouts[each]))))
        fired("rows kept on chip")
        return True

    def _with_long_rows(self, dag: Dag[Tensor]) -> Dag[Tensor]:
        """`dag` with its constants for each channel repeated along W, if few channels then merge with that axis."""
        shape, tensors = dag.outputs[0].layout.shape, (*dag.reads, *dag.outputs)
        if len(shape) < 3 or shape[-1] >= self.build.hardware.array or math.prod(shape[:-2]) < REPEATED_ROWS:
            return dag
        repeated = {}
        for each in (each for each in tensors if not each.layout.reshaped((*shape[:-2], math.prod(shape[-2:])))):
            if any(each.layout.strides[:-1]) or (contents := self.build.contents(each)) is None:
                return dag
            rows = Strided.rows(each.layout.dtype, shape[-2:])
            row = self.build.constant(contents[(0,) * len(shape[:-2])], rows, each.range)
            repeated[each] = row._replace(layout=rows.broadcast(shape))
        fired("channel constants repeated", bool(repeated))
        return epilogue_with(dag, lambda each: repeated.get(each, each))

    def _streamed(self, dag: Dag[Tensor]) -> tuple[Tensor, Dag[Tensor]]:
        """Make the largest of a DAG's reads its source. A DAG of only constants gets a source that it ignores."""
        dag = self._arranged(dag, lambda each: each)
        if not dag.reads:
            return self.build.splat(0, DType.I32, dag.outputs[0].layout.shape), dag
        source = max(dag.reads, key=_stored_elements)
        return source, dag.with_source(source)

    def _arranged(self, dag: Dag[Tensor], to_kernel_axes: Callable[[Tensor], Tensor]) -> Dag[Tensor]:
        """`dag` on the kernel's axes, with a copy of each read that would otherwise be loaded element by element."""
        dag = epilogue_with(dag, to_kernel_axes)
        return dag._replace(reads=tuple(map(self.placement.lane_contiguous, dag.reads)))

    def _dag(self, head: tiny.TinyOp | None) -> Dag[Tensor]:
        """The group's DAG, whose source is the result of `head`. Each tensor has the axes of its `tiny` value."""
        dag, values = DagBuilder[Tensor](), dict[SSAValue, int]()
        tables = byte_tables(self.group.ops, self.ranges, self.build.hardware.array)

        def value_of(operand: SSAValue) -> int:
            if operand in values:
                return values[operand]
            if (bits := self.ranges.uniform_bits(operand)) is not None:
                return dag.constant(bits)
            tensor = self.placement[operand]
            if spec_of(operand).dtype.is_float and tensor.layout.dtype.is_integer:
                return dag.emit(Op.FROM_I32, dag.read(tensor))
            return from_memory(dag, dag.read(tensor), tensor.layout.dtype)

        for op in self.group.ops:
            if op is head:
                value = dag.source()
            elif function := tables.get(op.result):
                layout = Strided.rows(self.ranges.storage(op.result), (TABLE_BYTES,))
                table = self.build.constant(function.entries, layout, self.ranges[op.result].range)
                value = dag.lookup(value_of(function.argument), table)
            elif (rounding := rounding_before(op, self.ranges)) and rounding in self.group:
                fired("rounded as it is converted")
                value = emit_nearest(dag, value_of(rounding.input), op.spec.dtype)
            elif isinstance(op, tiny.Elementwise):
                value = emit_elementwise(dag, op, [value_of(operand) for operand in op.operands])
            elif is_reducing(op):
                value = _reduce_row(dag, ROW_REDUCTIONS[type(op)][op.spec.dtype.is_float], value_of(op.operands[0]))
            else:
                value = value_of(op.operands[0])
            values[op.result] = value
        for result, destination in self.outputs.items():
            for output in destination.tensors:
                dag.write(to_memory(dag, values[result], output.layout.dtype), output)
        finished = dag.finish()
        fired("byte table", len(finished.tables))
        return finished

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


def _stored_elements(tensor: Tensor) -> int:
    return tensor.layout.unbroadcast().elements
