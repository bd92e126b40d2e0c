"""The search for one layer's plan: the exact cost model picks among the plans that an estimate shortlists."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Generic, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from accy.dialects.locations import span_of
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.tpu.paging import PageSizes
from accy.dialects.tpu.timing import Timing, predict
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.double_buffer import DoubleBuffer
from accy.passes.tpu.plan_memory import PlanMemory
from accy.passes.tpu.synchronise import Synchronise
from accy.passes.tpu.tiling.chain import ChainPlan, ChainPlanner
from accy.passes.tpu.tiling.chain_writer import ChainWriter
from accy.passes.tpu.tiling.conv import ConvProblem
from accy.passes.tpu.tiling.depthwise import DepthwiseProblem
from accy.passes.tpu.tiling.epilogue import Epilogue, fits_on_chip
from accy.passes.tpu.tiling.float_product import FloatProductProblem
from accy.passes.tpu.tiling.gather import GatherProblem
from accy.passes.tpu.tiling.gathered_conv import GatheredConvProblem
from accy.passes.tpu.tiling.layer_writer import LayerWriter
from accy.passes.tpu.tiling.loop_nest import LoopNest
from accy.passes.tpu.tiling.map import MapProblem
from accy.passes.tpu.tiling.matmul import MatmulProblem
from accy.passes.tpu.tiling.planner import Planner
from accy.passes.tpu.tiling.pool import PoolProblem
from accy.passes.tpu.tiling.problem import Plan, Problem
from accy.passes.tpu.tiling.stage import Role, Stage
from accy.passes.tpu.tiling.stripes import Link
from accy.support.diagnostics import Error

P = TypeVar("P", Plan, ChainPlan)
# For each kernel of a layer, the buffers that back its views.
Backings = Sequence[tuple[SSAValue, ...]]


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
        case kernels.Conv(gathered=True):
            return GatheredConvProblem(kernel, epilogue)
        case kernels.Conv():
            return ConvProblem(kernel, epilogue)
    assert isinstance(kernel, kernels.Pool)
    return PoolProblem(kernel, epilogue)


class Scope:
    """What the searches of one module share."""

    def __init__(self, ctx: Context, hardware: Hardware) -> None:
        self.ctx, self.hardware = ctx, hardware
        # A kernel has the same options in every chain in which it has the same role.
        self.stage = cache(self._stage)

    def _stage(self, op: ops.KernelOp, buffers: tuple[SSAValue, ...], role: Role) -> Stage:
        return Stage(_problem(op.record, buffers, self.hardware), role)


class Search(ABC, Generic[P]):
    """The search for the plan of one layer. Its results serve every group of identical kernels."""

    def __init__(self, scope: Scope, group: Sequence[ops.KernelOp], resident: int, *, follows_layer: bool) -> None:
        """`resident` is the bytes of the scratchpad that values kept between layers take."""
        for op in group:
            if not fits_on_chip(op.record, scope.hardware):
                raise Error("this kernel's epilogue does not fit on chip, even for the smallest tile", span_of(op))
        self.scope, self.group, self.resident, self.follows_layer = scope, group, resident, follows_layer
        # Kept apart from the kernels, which lose their operands when their layer replaces them.
        self.buffers: Backings = [tuple(op.operands) for op in group]
        self._trials: dict[P, tuple[int, int]] = {}

    @cached_property
    def candidates(self) -> dict[P, float]:
        """The shortlisted plans, each with its estimated cycles."""
        return self._candidates()

    @abstractmethod
    def _candidates(self) -> dict[P, float]: ...

    @abstractmethod
    def _write(self, writer: LayerWriter, buffers: Backings, plan: P) -> Sequence[tuple[Problem, Plan]]:
        """Write the layer's instructions, and return each kernel's problem and plan."""

    @property
    def estimate(self) -> float:
        return min(self.candidates.values(), default=math.inf)

    @property
    def fastest(self) -> P:
        first, *others = self.candidates
        return min(self.candidates, key=self._trial) if others else first

    @property
    def exact(self) -> int:
        """The cycles of the fastest plan. After another layer, its first page of code is fetched already."""
        cycles, fetch = self._trial(self.fastest)
        return cycles - fetch * self.follows_layer

    def _trial(self, plan: P) -> tuple[int, int]:
        """A plan's cycles by the exact cost model, in a module of its own, and those of them that boot the core."""
        if plan not in self._trials:
            originals = dict.fromkeys(ops.buffer_of(buffer) for own in self.buffers for buffer in own)
            copies: dict[SSAValue, ops.Buffer] = {
                each.result: ops.Buffer.of(each.record, location=each.location) for each in originals
            }
            buffers: Backings = [tuple(copies[each].result for each in own) for own in self.buffers]
            hardware = self.scope.hardware
            # Rewrites that fire in a trial are not counted for the program.
            with counting_rewrites():
                layer = self._layer(self.group, buffers, plan)
                if self.resident:
                    # The values that other layers keep on chip take room in the trial too.
                    layer.body.add_op(ops.Buffer.of(ops.Storage(self.resident, Bank.RESIDENT, address=0)))
                trial = ModuleOp([ops.Core.of(hardware), *copies.values(), layer])
                for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
                    step.apply(self.scope.ctx, trial)
            stream = assemble(trial, hardware, [PageSizes()]).stream
            timing = Timing.of(stream, hardware)
            self._trials[plan] = predict(stream, hardware, timing=timing).cycles, timing.boot_steps
        return self._trials[plan]

    def layer(self, group: Sequence[ops.KernelOp], *, by_search: bool) -> ops.Layer:
        """The layer of `group`, which is this search's own or an identical one."""
        return self._layer(group, [tuple(op.operands) for op in group], self.fastest if by_search else self._default())

    def _default(self) -> P:
        """The plan to use without a search."""
        return next(iter(self.candidates))

    def _layer(self, group: Sequence[ops.KernelOp], buffers: Backings, plan: P) -> ops.Layer:
        layer = ops.Layer.of(ops.LayerInfo(""), location=group[-1].location)
        planned = self._write(LayerWriter(layer, self.scope.hardware, follows_layer=self.follows_layer), buffers, plan)
        for operand in (operand for problem, _ in planned for operand in problem.operands):
            if margin := operand.margin():
                buffer = ops.buffer_of(operand.backing)
                buffer.record = replace(buffer.record, margin=max(buffer.record.margin, margin))
        macs = sum(problem.macs(own) for problem, own in planned)
        first, last = group[0].record, group[-1].record
        start = first.first or first.name
        # An average pool is such a kernel too, but has no multiply-adds that quantising would move to the array.
        on_lanes = isinstance(last, kernels.FloatProduct) and macs > 0
        kind = "+".join(op.record.kind for op in group)
        is_disjoint = len(group) == 1 and last.reads_an_output_buffer
        layer.record = ops.LayerInfo(
            last.name, last.line, macs, start * (start != last.name), on_lanes, kind, is_disjoint
        )
        return layer


class SingleSearch(Search[Plan]):
    @cached_property
    def planner(self) -> Planner:
        return Planner(self._problem(self.buffers), self.resident)

    def _problem(self, buffers: Backings) -> Problem:
        return _problem(self.group[0].record, buffers[0], self.scope.hardware)

    def _candidates(self) -> dict[Plan, float]:
        return {plan: self.planner.estimate(plan) for plan in self.planner.candidates()}

    def _default(self) -> Plan:
        return self.planner.default_plan()

    def _write(self, writer: LayerWriter, buffers: Backings, plan: Plan) -> Sequence[tuple[Problem, Plan]]:
        problem = self.planner.problem if buffers == self.buffers else self._problem(buffers)
        LoopNest(problem, plan, writer).write(plan.order, {})
        return [(problem, plan)]


class ChainSearch(Search[ChainPlan]):
    def _planner(self, buffers: Backings) -> ChainPlanner:
        last, shares_table = len(self.group) - 1, sum(bool(op.record.tables) for op in self.group) > 1
        stages = [
            self.scope.stage(op, own, Role(index > 0, index < last, shares_table and bool(op.record.tables)))
            for index, (op, own) in enumerate(zip(self.group, buffers, strict=True))
        ]
        links = (Link.between(producer.record, consumer.record) for producer, consumer in pairwise(self.group))
        return ChainPlanner(stages, list(filter(None, links)), self.resident)

    def _candidates(self) -> dict[ChainPlan, float]:
        return self._planner(self.buffers).candidates()

    def _write(self, writer: LayerWriter, buffers: Backings, plan: ChainPlan) -> Sequence[tuple[Problem, Plan]]:
        ChainWriter(planner := self._planner(buffers), plan, writer).write()
        return list(zip(planner.problems, plan.plans, strict=True))
