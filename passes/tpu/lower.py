"""The `lower-to-tpu` pass: from `tiny` operations to kernels over buffers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import takewhile

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.passes.kernel.utils.scaled_loads import Factor, plain_factor, scaled_factor
from accy.passes.layouts import is_view, readers
from accy.passes.mixed_inputs import MixedInput, Path, mixed_inputs
from accy.passes.rewrites import Rewrites
from accy.passes.rows import RowSpace
from accy.passes.tiny.fuse import Group
from accy.passes.tiny.fuse_epilogue import epilogue_head
from accy.passes.tpu.check_types import CheckTypes
from accy.passes.tpu.decompose_windows import DecomposeWindows
from accy.passes.tpu.layout.destinations import concat_part, pad_borders
from accy.passes.tpu.layout.host import is_on_host
from accy.passes.tpu.lowering.group_builder import GroupBuilder
from accy.passes.tpu.lowering.kernel_builder import KernelBuilder, TooLargeForChip
from accy.passes.tpu.lowering.lane_permutations import LanePermutation
from accy.passes.tpu.lowering.placement import Placement
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "fusion split", "reversal", "gather", "widened on chip", "scaled on chip")


@dataclass(frozen=True)
class LowerToTpu(Hardware, ModulePass):
    """Give each tensor a buffer and a layout, and turn each computation or fusion into a kernel.

    Layout operations, slices and casts become strides; a copy is made only where strides cannot express them, or where
    a kernel would otherwise read element by element. Images are laid out as NHWC. A fusion that does not fit on chip is
    split. The options are the `--hw` parameters.
    """

    name = "lower-to-tpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops.hardware_of(op) is not None:
            return
        fusions = [each.ops for each in op.ops if isinstance(each, tiny.Fusion)]
        tiny.open_fusions(op, lambda _: False)
        CheckTypes().apply(ctx, op)
        DecomposeWindows().apply(ctx, op)
        hardware = Hardware(**asdict(self))
        lowered = Block([ops.Core.of(hardware)])
        # A fusion that lost an operation to those decompositions is lowered an operation at a time.
        groups: dict[Operation, list[tiny.TinyOp]] = {
            member: members for members in fusions if all(each.parent for each in members) for member in members
        }
        lowering = _Lowering(Placement(KernelBuilder(hardware, lowered, op), op, groups), op)
        for each in op.ops:
            if each not in groups:
                lowering.lower(each)
            elif each is groups[each][0]:
                lowering.lower_group(groups[each])
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowered)


class _Lowering:
    def __init__(self, placement: Placement, module: ModuleOp) -> None:
        self.placement, self.build, self.mixed = placement, placement.build, mixed_inputs(module)
        self.scalings = {mixed.multiply for mixed in self.mixed.values()}
        # The scaling of a matmul's operand, and the views after it, wait until a matmul cannot scale for itself.
        self.deferred = set[Operation | Block](filter(None, self.scalings))

    def lower(self, op: Operation) -> None:
        placement, self.build.origin, self.build.fused = self.placement, op, ()
        if is_view(op) and op.operands[0].owner in self.deferred:
            self.deferred.add(op)
        if isinstance(op, tiny.RangesChecked) or op in placement.absorbed or op in self.deferred:
            return
        if isinstance(op, tiny.Input):
            placement.input(op)
        elif isinstance(op, tiny.Constant):
            placement.constant(op)
        elif isinstance(op, tiny.Output):
            placement.output(op)
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            placement.view(op)
        elif isinstance(op, tiny.Dequantise) and is_on_host(op):
            placement.dequantise(op)
        elif isinstance(op, tiny.Convert) and self._widens_for_products(op):
            fired("widened on chip")
            placement.tensors[op.result] = placement[op.input]
        elif isinstance(op, tiny.Gather):
            self._gather(op)
        elif isinstance(op, tiny.Indexing):
            self._slice_pad_concat(op)
        elif isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            try:
                self._kernel(Group([op]))
            except TooLargeForChip:
                problem = f"{op.name.removeprefix('tiny.')} needs more room on chip than these --hw values give it"
                raise Error(problem, span_of(op), notes=["raise scratchpad_kib and accumulator_kib"]) from None
        else:
            notes = ["this program is lowered for --target gpu"] * (op.dialect_name() in ("kernel", "simt"))
            raise Error(f"{op.name} cannot run on tpu", span_of(op), notes)

    def lower_group(self, members: Sequence[tiny.TinyOp]) -> None:
        """Lower a fusion's operations as few kernels as will fit, each the longest that can start with what is left."""
        pending = [op for op in members if op not in self.placement.absorbed and op not in self.deferred]
        while pending := [*self._without_views(pending)]:
            count = self._longest_kernel([*takewhile(lambda op: not is_on_host(op), pending)])
            if not count:
                self.lower(pending[0])
            pending = pending[count or 1 :]
            fired("fusion split", bool(pending))

    def _without_views(self, pending: Sequence[tiny.TinyOp]) -> Iterator[tiny.TinyOp]:
        """Lower the views of values that are in memory, and yield the other operations."""
        for op in pending:
            if op in self.placement.absorbed or (is_view(op) and op.operands[0] in self.placement.tensors):
                self.lower(op)
            else:
                yield op

    def _longest_kernel(self, pending: Sequence[tiny.TinyOp]) -> int:
        """Lower two or more of the first operations as one kernel if that is possible, and return how many."""
        count = len(pending)
        while count > 1:
            group = Group(pending[:count])
            try:
                if group.results and self._kernel(group):
                    for op in group.ops:
                        if isinstance(op, tiny.Layout) and group.escapes(op.result):
                            self.lower(op)
                    return count
                count -= 1
            except TooLargeForChip:
                count = count * 3 // 4
        return 0

    def _kernel(self, group: Group) -> bool:
        """Lower `group` as one kernel. False if its structure or the strides of its tensors do not allow that."""
        head = epilogue_head(group)
        # A map reduces no 16-bit floats, so where those lie along rows, a row kernel saves widening them in memory.
        prefers_rows = isinstance(head, tiny.Reduction) and spec_of(head.input).dtype.size == 2
        space = RowSpace.of(group.ops) if head is None or prefers_rows else None
        if not (head or space):
            return False
        factors = self._factors(head) if isinstance(head, tiny.Matmul) and head.spec.dtype.is_float else ()
        self.build.fused, self.build.origin = group.ops, group.computations[-1]
        builder, is_added = GroupBuilder(group, self.placement), False
        with suppress(*[TooLargeForChip] * prefers_rows):
            is_added = space is not None and builder.rows(space)
        if head and not is_added:
            builder.with_head(head, factors)
        elif not is_added:
            return False
        for value, destination in builder.outputs.items():
            self.placement.written(value, destination)
        return True

    def _factors(self, op: tiny.Matmul) -> list[Factor]:
        """The operands of a float matmul. One is scaled in memory if no strides fit its scale, or if groups clash."""
        mixed = [self.mixed.get((op, side)) for side in (0, 1)]
        scaled = [each and self._scaled_factor(each, side) for side, each in enumerate(mixed)]
        if scaled[0] and scaled[1] and len(scaled[0].groups | scaled[1].groups) > 1:
            scaled[spec_of(op.rhs).elements < spec_of(op.lhs).elements] = None
        fired("scaled on chip", any(scaled))
        for each, factor in zip(mixed, scaled, strict=True):
            for step in _scaling(each) if each and not factor else ():
                if step in self.deferred:
                    self.deferred.remove(step)
                    self.lower(step)
        return [factor or plain_factor(self.placement[op.operands[side]], side) for side, factor in enumerate(scaled)]

    def _scaled_factor(self, mixed: MixedInput, side: int) -> Factor | None:
        if mixed.multiply is None:
            return None
        elements, scale = sorted(
            mixed.multiply.operands, key=lambda each: Path.to(each).root.owner is not mixed.convert
        )
        # Each scaled element is rounded to the type in which the scale is stored.
        if self.placement[scale].layout.dtype is not spec_of(scale).dtype:
            return None
        views = tuple(op for op in _scaling(mixed) if isinstance(op, tiny.Layout))
        stored = mixed._replace(elements=Path(elements, views), scale=Path(scale, views))
        return scaled_factor(stored, side, self.placement.__getitem__)

    def _widens_for_products(self, op: tiny.Convert) -> bool:
        """Whether `op` changes no value and only feeds products, so that they can widen its operand for themselves."""
        source, dtype = spec_of(op.input).dtype, op.spec.dtype
        is_exact = dtype.is_float and (source.size == 1 or (source.is_float and dtype is DType.F32))
        return is_exact and all(isinstance(each, tiny.Product) or each in self.scalings for each in readers(op.result))

    def _gather(self, op: tiny.Gather) -> None:
        table, indices = (self.placement[operand] for operand in op.operands)
        output = self.placement.written(op.result, self.placement.destination(op.result, [op], most=1))
        known = self.placement.ranges[op.indices].constant
        permutation = None if known is None else LanePermutation.of_gather(table, op.record.axis, known, output)
        if not self.build.permute(permutation, op.spec.elements):
            fired("gather")
            self.build.gather(table, op.record.axis, indices, output)

    def _slice_pad_concat(self, op: tiny.Indexing) -> None:
        """Lower a slice, pad or concat. A slice with positive steps is a view, and the others are copies."""
        placement, source = self.placement, self.placement[op.operands[0]]
        if isinstance(op, tiny.Slice) and min(op.record.steps, default=1) > 0:
            placement.tensors[op.result] = source.sliced(op.record, op.spec.shape)
            return
        output = placement.written(op.result, placement.assembled(op))
        if isinstance(op, tiny.Slice):
            fired("reversal")
            self.build.move_in_memory_order(source.sliced(op.record, op.spec.shape), output)
        elif isinstance(op, tiny.Pad):
            fill, borders = placement[op.padding_value], pad_borders(op)
            for part in [output] if borders is None else [output.sliced(*each) for each in borders]:
                self.build.move_in_memory_order(fill._replace(layout=fill.layout.broadcast(part.layout.shape)), part)
            placement.place(op, 0, output.sliced(op.record, source.layout.shape))
        else:
            assert isinstance(op, tiny.Concat)
            for number in range(len(op.operands)):
                placement.place(op, number, concat_part(op, number, output))


def _scaling(mixed: MixedInput) -> list[Operation]:
    """The multiplication of a mixed input by its scale, if it has one, and the layout operations after that."""
    found: list[Operation] = [mixed.multiply] if mixed.multiply else []
    for view in mixed.elements.views:
        if found and view.input.owner is found[-1]:
            found.append(view)
    return found
