"""The `tpu-tile` pass: chooses which kernels share a layer and a plan for each layer, and writes the layers."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects.tpu import ops
from accy.dialects.tpu.isa import Bank, Unit
from accy.passes.tpu.tiling.partition import partition
from accy.passes.tpu.tiling.stripes import Link
from accy.passes.tpu.utils.banks import lifetimes, needs_of
from accy.passes.tpu.utils.search import ChainSearch, Scope, SingleSearch

# A chain is not tried on kernels that already keep the array within this factor of its peak.
ARRAY_BOUND = 1.03
# Each further kernel saves a chain less, and has to share its banks and its slot counters with more others.
LONGEST_CHAIN = 6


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
        tiler = _Tiler(Scope(ctx, hardware), [each for each in op.ops if isinstance(each, ops.KernelOp)])
        # Every search is found first, since a kernel loses its operands when its layer replaces it.
        searches = [(tiler.group(span), tiler.search(span)) for span in tiler.spans(chains=self.search)]
        for group, search in searches:
            _replace(group, search.layer(group, by_search=self.search))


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

    def __init__(self, scope: Scope, steps: Sequence[ops.KernelOp]) -> None:
        self.scope, self.steps = scope, steps
        self.searches: dict[Hashable, SingleSearch | ChainSearch] = {}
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

    def search(self, span: range) -> SingleSearch | ChainSearch:
        group, resident = self.group(span), needs_of(self._kept(span))[Bank.RESIDENT]
        banks = (ops.buffer_of(operand).record.bank for op in group for operand in op.operands)
        key = *(op.record for op in group), span.start > 0, resident, *banks
        if (search := self.searches.get(key)) is None:
            kind = ChainSearch if span[1:] else SingleSearch
            search = self.searches[key] = kind(self.scope, group, resident, follows_layer=span.start > 0)
        return search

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
        apart = [each for index in span if isinstance(each := self.search(range(index, index + 1)), SingleSearch)]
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
