"""The `tpu-tile` pass: chooses a plan for each kernel, and replaces the kernel by a layer."""

import math
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects.locations import span_of
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank, Unit
from accy.dialects.tpu.timing import predict
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tiling.conv import ConvProblem
from accy.passes.tpu.tiling.depthwise import DepthwiseProblem
from accy.passes.tpu.tiling.epilogue import Epilogue, fits_on_chip
from accy.passes.tpu.tiling.float_product import FloatProductProblem
from accy.passes.tpu.tiling.gather import GatherProblem
from accy.passes.tpu.tiling.layer_writer import LayerWriter
from accy.passes.tpu.tiling.map import MapProblem
from accy.passes.tpu.tiling.matmul import MatmulProblem
from accy.passes.tpu.tiling.planner import Planner
from accy.passes.tpu.tiling.pool import PoolProblem
from accy.passes.tpu.tiling.problem import Plan, Problem
from accy.passes.tpu.tiling.stripes import Edge, StripePlanner
from accy.passes.tpu.tiling.tile_buffer import is_resident
from accy.passes.tpu.utils.banks import can_share_layer, resident_bytes
from accy.support.diagnostics import Error

# Fusion saves traffic through the port, so it is not tried on convolutions that are within this factor of their peak.
ARRAY_BOUND = 1.25


@dataclass(frozen=True)
class Tile(ModulePass):
    """Cut each kernel into tiles that fit on chip, and write its loops of instructions.

        tpu.matmul   ->   tpu.layer { loop { loop { load, load, matrix }, vector, store } }

    Where a tile size does not divide an axis, the remainder tile runs first, outside the loop. With `search`, an
    estimate shortlists tile sizes and loop orders and the exact cost model picks among them, once for all identical
    kernels. A convolution or a pool then also shares a layer with the next one, where that is faster.
    """

    name = "tpu-tile"
    search: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        tiler = _Tiler(ctx, hardware, resident_bytes(op))
        worklist, follows_layer = deque(each for each in op.ops if isinstance(each, ops.KernelOp)), False
        while worklist:
            group = [worklist.popleft()]
            if self.search and tiler.should_fuse([*group, *islice(worklist, 2)], follows_layer=follows_layer):
                group.append(worklist.popleft())
            search = tiler.search(group, follows_layer=follows_layer)
            _replace(group, search.layer(group, search.fastest if self.search else search.default_plan))
            follows_layer = True


def _problem(kernel: kernels.Kernel, buffers: Sequence[SSAValue], hardware: Hardware) -> Problem:
    epilogue = Epilogue(kernel, buffers, hardware)
    match kernel:
        case kernels.Map():
            return MapProblem(kernel, epilogue)
        case kernels.Matmul():
            return MatmulProblem(kernel, epilogue)
        case kernels.FloatProduct():
            return FloatProductProblem(kernel, epilogue)
        case kernels.Gather():
            return GatherProblem(kernel, epilogue)
        case kernels.Depthwise():
            return DepthwiseProblem(kernel, epilogue)
        case kernels.Conv():
            return ConvProblem(kernel, epilogue)
    assert isinstance(kernel, kernels.Pool)
    return PoolProblem(kernel, epilogue)


def _replace(group: Sequence[ops.KernelOp], layer: ops.Layer) -> None:
    """Replace kernels, and any buffer between them, by their layer."""
    block = group[-1].parent
    assert block is not None
    block.insert_op_before(layer, group[-1])
    between = [op.operands[op.record.output.buffer] for op in group[:-1]]
    for op in (*group, *map(ops.buffer_of, between)):
        block.erase_op(op)


class _Tiler:
    """Keeps one search for each distinct group of kernels, and decides which kernels to fuse."""

    def __init__(self, ctx: Context, hardware: Hardware, resident: Mapping[Operation, int]) -> None:
        """`resident` has the bytes of the scratchpad that values kept between layers take during each kernel."""
        self.ctx, self.hardware, self.resident = ctx, hardware, resident
        self.searches: dict[Hashable, _Search] = {}

    def search(self, group: Sequence[ops.KernelOp], *, follows_layer: bool) -> "_Search":
        banks = (ops.buffer_of(operand).record.bank for op in group for operand in op.operands)
        key = *(op.record for op in group), follows_layer, max(self.resident[op] for op in group), *banks
        if (search := self.searches.get(key)) is None:
            search = self.searches[key] = _Search(self, group, follows_layer=follows_layer)
        return search

    def should_fuse(self, upcoming: Sequence[ops.KernelOp], *, follows_layer: bool) -> bool:
        """Whether fusing the first two kernels gains, and no less than fusing the second with the third would."""
        gain = self._gain(upcoming[:2], follows_layer=follows_layer)
        return gain > 0 and gain >= self._gain(upcoming[1:3], follows_layer=True)

    def _gain(self, pair: Sequence[ops.KernelOp], *, follows_layer: bool) -> float:
        """The cycles that two kernels save by sharing a loop of stripes, if they can."""
        if len(windows := [op for op in pair if isinstance(op, ops.WindowOp)]) < 2:
            return 0
        first, second = windows
        between = first.operands[first.record.output.buffer]
        is_only_use = between is second.operands[second.record.image.buffer] and between.uses.get_length() == 2
        if not is_only_use or not can_share_layer(pair) or not Edge(first.record, second.record).can_fuse:
            return 0
        # Rows outside the producer's output come from outside its image, which on chip only a mask can stand in for.
        is_unmasked = is_resident(first.operands[first.record.image.buffer]) and not first.record.is_padded(0)
        if is_unmasked and Edge(first.record, second.record).spare_rows:
            return 0
        apart = self.search([first], follows_layer=follows_layer), self.search([second], follows_layer=True)
        estimate, problems = sum(each.estimate for each in apart), [each.planner.problem for each in apart]
        on_array = all(each.unit is Unit.MATRIX for each in problems)
        if on_array and estimate < ARRAY_BOUND * sum(each.peak_cycles for each in problems):
            return 0
        fused = self.search(pair, follows_layer=follows_layer)
        assert isinstance(fused.planner, StripePlanner)
        if fused.estimate >= estimate or fused.planner.is_independent:
            return estimate - fused.estimate
        # Where the kernels compete for a unit, the exact model has to confirm the estimated gain.
        return sum(each.cycles(each.fastest) for each in apart) - fused.cycles(fused.fastest)


class _Search:
    """The search for the plan of one layer. Its results serve every group of identical kernels."""

    def __init__(self, tiler: _Tiler, group: Sequence[ops.KernelOp], *, follows_layer: bool) -> None:
        self.tiler, self.group, self.follows_layer = tiler, group, follows_layer
        self.resident = max(tiler.resident[op] for op in group)
        # Kept apart from the kernels, which lose their operands when their layer replaces them.
        self.buffers = [tuple(op.operands) for op in group]
        self.planner = self._planner(group, self.buffers)
        self._cycles: dict[Plan, int] = {}

    def _planner(self, group: Sequence[ops.KernelOp], buffers: Sequence[Sequence[SSAValue]]) -> Planner:
        for op in group:
            if not fits_on_chip(op.record, self.tiler.hardware):
                raise Error("this kernel's epilogue does not fit on chip, even for the smallest tile", span_of(op))
        problems = [_problem(op.record, own, self.tiler.hardware) for op, own in zip(group, buffers, strict=True)]
        if len(problems) == 1:
            return Planner(problems[0], self.resident)
        edge = Edge(*(op.record for op in group if isinstance(op, ops.WindowOp)))
        return StripePlanner(edge, problems[0], problems[1], self.resident)

    @cached_property
    def default_plan(self) -> Plan:
        return self.planner.default_plan()

    @cached_property
    def candidates(self) -> list[Plan]:
        return self.planner.candidates()

    @property
    def estimate(self) -> float:
        """The estimated cycles of the best candidate."""
        return self.planner.estimate(self.candidates[0]) if self.candidates else math.inf

    @property
    def fastest(self) -> Plan:
        return self.candidates[0] if len(self.candidates) == 1 else min(self.candidates, key=self.cycles)

    def cycles(self, plan: Plan) -> int:
        """The cycles of a plan by the exact cost model, when its layer is compiled as a module of its own."""
        if plan not in self._cycles:
            originals = dict.fromkeys(ops.buffer_of(buffer) for own in self.buffers for buffer in own)
            copies = {each.result: ops.Buffer.of(each.record, location=each.location) for each in originals}
            buffers, hardware = (
                [tuple(copies[each].result for each in own) for own in self.buffers],
                self.tiler.hardware,
            )
            # Rewrites that fire in a trial are not counted for the program.
            with counting_rewrites():
                layer = self._layer(self.group, buffers, plan)
                if self.resident:
                    # The values that other layers keep on chip take room in the trial too.
                    layer.body.add_op(ops.Buffer.of(ops.Storage(self.resident, Bank.RESIDENT, address=0)))
                trial = ModuleOp([ops.Core.of(hardware), *copies.values(), layer])
                for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
                    step.apply(self.tiler.ctx, trial)
            self._cycles[plan] = predict(assemble(trial, hardware).stream, hardware).cycles
        return self._cycles[plan]

    def layer(self, group: Sequence[ops.KernelOp], plan: Plan) -> ops.Layer:
        """The layer of `group`, which is this search's own or an identical one."""
        return self._layer(group, [tuple(op.operands) for op in group], plan)

    def _layer(self, group: Sequence[ops.KernelOp], buffers: list[tuple[SSAValue, ...]], plan: Plan) -> ops.Layer:
        planner = self.planner if buffers == self.buffers else self._planner(group, buffers)
        for operand in planner.problem.operands:
            if margin := operand.margin(planner.spare_rows):
                buffer = ops.buffer_of(operand.backing)
                buffer.record = replace(buffer.record, margin=max(buffer.record.margin, margin))
        first, last = group[0].record, group[-1].record
        start = first.first or first.name
        on_lanes = isinstance(last, kernels.FloatProduct)
        info = ops.LayerInfo(last.name, last.line, planner.macs(plan), start * (start != last.name), on_lanes)
        layer = ops.Layer.of(info, location=group[-1].location)
        planner.write(LayerWriter(layer, self.tiler.hardware, follows_layer=self.follows_layer), plan)
        return layer
