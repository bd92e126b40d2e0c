"""The `tpu-tile` pass: chooses which kernels share a layer and a plan for each layer, and writes the layers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Generic, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects.locations import span_of
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.assembler import assemble
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank, Unit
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
from accy.passes.tpu.tiling.partition import partition
from accy.passes.tpu.tiling.planner import Planner
from accy.passes.tpu.tiling.pool import PoolProblem
from accy.passes.tpu.tiling.problem import Plan, Problem
from accy.passes.tpu.tiling.stage import Role, Stage
from accy.passes.tpu.tiling.stripes import Link
from accy.passes.tpu.utils.banks import lifetimes, needs_of
from accy.support.diagnostics import Error

# A chain is not tried on kernels that already keep the array within this factor of its peak.
ARRAY_BOUND = 1.03
# Each further kernel saves a chain less, and has to share its banks and its slot counters with more others.
LONGEST_CHAIN = 6

P = TypeVar("P", Plan, ChainPlan)
# For each kernel of a layer, the buffers that back its views.
Backings = Sequence[tuple[SSAValue, ...]]


@dataclass(frozen=True)
class Tile(ModulePass):
    """Cut each kernel into tiles that fit on chip, and write its loops of instructions.

        tpu.matmul   ->   tpu.layer { loop { loop { load, load, matrix }, vector, store } }

    Where a tile size does not divide an axis, the remainder tile runs first, outside the loop. With `search`, an
    estimate shortlists tile sizes and loop orders and the exact cost model picks among them, once for all identical
    kernels. Convolutions and pools that feed each other then also share a layer, as a chain, where that is faster.
    """

    name = "tpu-tile"
    search: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if (hardware := ops.hardware_of(op)) is None:
            return
        tiler = _Tiler(ctx, hardware, [each for each in op.ops if isinstance(each, ops.KernelOp)])
        # Every search is found first, since a kernel loses its operands when its layer replaces it.
        searches = [(tiler.group(span), tiler.search(span)) for span in tiler.spans(chains=self.search)]
        for group, search in searches:
            _replace(group, search.layer(group, by_search=self.search))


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


def _replace(group: Sequence[ops.KernelOp], layer: ops.Layer) -> None:
    """Replace kernels, and any buffer between them, by their layer."""
    block = group[-1].parent
    assert block is not None
    block.insert_op_before(layer, group[-1])
    for op in (*group, *map(_between, group[:-1])):
        block.erase_op(op)


def _between(producer: ops.KernelOp) -> ops.Buffer:
    return ops.buffer_of(producer.operands[producer.record.output.buffer])


def _link(producer: ops.KernelOp, consumer: ops.KernelOp) -> Link | None:
    """The link between two kernels, if the first one's output has no other use than as the second one's operand."""
    link, between = Link.between(producer.record, consumer.record), _between(producer).result
    return link if link and between is consumer.operands[link.operand] and between.uses.get_length() == 2 else None


class _Tiler:
    """Keeps one search for each distinct group of kernels, and decides which kernels to chain.

    A span is the indices in `steps` of the kernels of one layer.
    """

    def __init__(self, ctx: Context, hardware: Hardware, steps: Sequence[ops.KernelOp]) -> None:
        self.ctx, self.hardware, self.steps = ctx, hardware, steps
        self.searches: dict[Hashable, _Single | _Chain] = {}
        self.stage = cache(self._stage)
        # For each kernel, the values that are kept on chip while it runs.
        self.kept: list[list[ops.Buffer]] = [[] for _ in steps]
        for buffer, life in lifetimes(steps).items():
            for index in life if buffer.record.bank is Bank.RESIDENT else ():
                self.kept[index].append(buffer)

    def group(self, span: range) -> Sequence[ops.KernelOp]:
        return self.steps[span.start : span.stop]

    def spans(self, *, chains: bool) -> Iterator[range]:
        """The span of each layer, in order."""
        linked = [chains and bool(_link(*pair)) for pair in pairwise(self.steps)]
        cuts = [0, *(index + 1 for index, is_linked in enumerate(linked) if not is_linked), len(self.steps)]
        for start, stop in pairwise(dict.fromkeys(cuts)):
            run = range(start, stop)
            yield from partition(run, self._estimates(run), lambda span: self.search(span).exact) if run[1:] else [run]

    def search(self, span: range) -> "_Single | _Chain":
        group, resident = self.group(span), needs_of(self._kept(span))[Bank.RESIDENT]
        banks = (ops.buffer_of(operand).record.bank for op in group for operand in op.operands)
        key = *(op.record for op in group), span.start > 0, resident, *banks
        if (search := self.searches.get(key)) is None:
            kind = _Chain if span[1:] else _Single
            search = self.searches[key] = kind(self, group, resident, follows_layer=span.start > 0)
        return search

    def _stage(self, op: ops.KernelOp, buffers: tuple[SSAValue, ...], role: Role) -> Stage:
        return Stage(_problem(op.record, buffers, self.hardware), role)

    def _kept(self, span: range) -> set[ops.Buffer]:
        """The values that are on chip during a layer, without those that its rolling buffers replace."""
        return {buffer for index in span for buffer in self.kept[index]} - set(map(_between, self.group(span)[:-1]))

    def _estimates(self, run: range) -> dict[range, float]:
        """The estimated cycles of each kernel of a linked `run`, and of each chain in it that is worth a search."""
        found = {span: self.search(span).estimate for span in (range(index, index + 1) for index in run)}
        for start in run:
            for span in (range(start, stop) for stop in range(start + 2, min(start + LONGEST_CHAIN, run.stop) + 1)):
                if self._can_gain(span) and self._can_interleave(span):
                    if (estimate := self.search(span).estimate) == math.inf:
                        break
                    found[span] = estimate
        return found

    def _can_gain(self, span: range) -> bool:
        apart = [each for index in span if isinstance(each := self.search(range(index, index + 1)), _Single)]
        on_array = all(each.planner.problem.unit is Unit.MATRIX for each in apart)
        if on_array and all(_between(op).record.bank is Bank.RESIDENT for op in self.group(span)[:-1]):
            # Such layers have no transfers to save, and overlap each other already.
            return False
        peak = sum(each.planner.problem.peak_cycles for each in apart if each.planner.problem.unit is Unit.MATRIX)
        return sum(each.estimate for each in apart) > ARRAY_BOUND * peak

    def _can_interleave(self, span: range) -> bool:
        """Whether no kernel uses what an earlier one writes, but through a link, and no two kept values share space."""
        written: set[SSAValue] = set()
        for op in self.group(span):
            if not written.isdisjoint(op.operands):
                return False
            written.update(op.operands[view.buffer] for view in op.record.more_outputs)
        kept = sorted((each.record.address or 0, each.record.bytes) for each in self._kept(span))
        return all(start + size <= later for (start, size), (later, _) in pairwise(kept))


class _Search(ABC, Generic[P]):
    """The search for the plan of one layer. Its results serve every group of identical kernels."""

    def __init__(self, tiler: _Tiler, group: Sequence[ops.KernelOp], resident: int, *, follows_layer: bool) -> None:
        """`resident` is the bytes of the scratchpad that values kept between layers take."""
        for op in group:
            if not fits_on_chip(op.record, tiler.hardware):
                raise Error("this kernel's epilogue does not fit on chip, even for the smallest tile", span_of(op))
        self.tiler, self.group, self.resident, self.follows_layer = tiler, group, resident, follows_layer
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
            hardware = self.tiler.hardware
            # Rewrites that fire in a trial are not counted for the program.
            with counting_rewrites():
                layer = self._layer(self.group, buffers, plan)
                if self.resident:
                    # The values that other layers keep on chip take room in the trial too.
                    layer.body.add_op(ops.Buffer.of(ops.Storage(self.resident, Bank.RESIDENT, address=0)))
                trial = ModuleOp([ops.Core.of(hardware), *copies.values(), layer])
                for step in (DoubleBuffer(), PlanMemory(), Synchronise()):
                    step.apply(self.tiler.ctx, trial)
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
        planned = self._write(LayerWriter(layer, self.tiler.hardware, follows_layer=self.follows_layer), buffers, plan)
        for operand in (operand for problem, _ in planned for operand in problem.operands):
            if margin := operand.margin():
                buffer = ops.buffer_of(operand.backing)
                buffer.record = replace(buffer.record, margin=max(buffer.record.margin, margin))
        macs = sum(problem.macs(own) for problem, own in planned)
        first, last = group[0].record, group[-1].record
        start = first.first or first.name
        on_lanes = isinstance(last, kernels.FloatProduct)
        kind = "+".join(op.record.kind for op in group)
        is_disjoint = len(group) == 1 and last.reads_an_output_buffer
        layer.record = ops.LayerInfo(
            last.name, last.line, macs, start * (start != last.name), on_lanes, kind, is_disjoint
        )
        return layer


class _Single(_Search[Plan]):
    @cached_property
    def planner(self) -> Planner:
        return Planner(self._problem(self.buffers), self.resident)

    def _problem(self, buffers: Backings) -> Problem:
        return _problem(self.group[0].record, buffers[0], self.tiler.hardware)

    def _candidates(self) -> dict[Plan, float]:
        return {plan: self.planner.estimate(plan) for plan in self.planner.candidates()}

    def _default(self) -> Plan:
        return self.planner.default_plan()

    def _write(self, writer: LayerWriter, buffers: Backings, plan: Plan) -> Sequence[tuple[Problem, Plan]]:
        problem = self.planner.problem if buffers == self.buffers else self._problem(buffers)
        LoopNest(problem, plan, writer).write(plan.order, {})
        return [(problem, plan)]


class _Chain(_Search[ChainPlan]):
    def _planner(self, buffers: Backings) -> ChainPlanner:
        last, shares_table = len(self.group) - 1, sum(bool(op.record.tables) for op in self.group) > 1
        stages = [
            self.tiler.stage(op, own, Role(index > 0, index < last, shares_table and bool(op.record.tables)))
            for index, (op, own) in enumerate(zip(self.group, buffers, strict=True))
        ]
        links = (Link.between(producer.record, consumer.record) for producer, consumer in pairwise(self.group))
        return ChainPlanner(stages, list(filter(None, links)), self.resident)

    def _candidates(self) -> dict[ChainPlan, float]:
        return self._planner(self.buffers).candidates()

    def _write(self, writer: LayerWriter, buffers: Backings, plan: ChainPlan) -> Sequence[tuple[Problem, Plan]]:
        ChainWriter(planner := self._planner(buffers), plan, writer).write()
        return list(zip(planner.problems, plan.plans, strict=True))
