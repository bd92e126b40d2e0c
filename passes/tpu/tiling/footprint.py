"""The bytes that a kernel's plans take in each bank, and whether they fit."""

from collections.abc import Callable, Mapping
from functools import cache

from accy.dialects.tpu.isa import Bank
from accy.passes.tpu.tiling.epilogue import TEMPORARY_BANKS
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse
from accy.passes.tpu.utils.banks import HOMES, spare_banks, within_shares
from accy.support.dtypes import Shape

# The bytes that a layer takes in each virtual bank.
Needs = Mapping[Bank, int]


def _memoised(operand: Operand, measure: Callable[[Shape], int]) -> Callable[[Shape], int]:
    """Cache a measure of an operand's tile by the sizes that it depends on, which many plans have in common."""
    start, end = min(operand.invariant, default=0), max(operand.invariant, default=-1) + 1
    known: dict[Shape, int] = {}

    def lookup(sizes: Shape) -> int:
        if (key := sizes[:start] + sizes[end:]) not in known:
            known[key] = measure(sizes)
        return known[key]

    return lookup


class Footprints:
    def __init__(self, problem: Problem, resident: int, *, chained: bool = False) -> None:
        """`resident` is the bytes that values kept between layers take."""
        self.problem, self.chained, operands = problem, chained, problem.operands
        self.taken = dict.fromkeys(HOMES, 0) | {Bank.RESIDENT: resident}
        self._epilogue, self._full_axes = cache(problem.epilogue.footprint), cache(problem.full_axes)
        # For each operand: the bytes of a buffer of given sizes, and the beats that load it.
        self.bytes = [_memoised(each, each.bytes) for each in operands]
        self.beats = [_memoised(each, each.beats) for each in operands]

    def fits_accumulators(self, sizes: Shape) -> bool:
        problem = self.problem
        return self._epilogue(sizes[: problem.rank]).accumulator <= problem.hardware.bytes_in(Bank.ACCUMULATOR)

    def needs(self, plan: Plan, slots: int = 2) -> Needs | None:
        """The layer's needs if each buffer has `slots`, beside the kept values. None if they do not fit."""
        problem, sizes, needs = self.problem, plan.sizes, dict(self.taken)
        epilogue = self._epilogue(sizes[: problem.rank])
        needs[Bank.OPERAND] += slots * epilogue.operand + epilogue.held
        needs[Bank.RESULT] += slots * epilogue.result
        for bank, size in zip(TEMPORARY_BANKS, epilogue.temporaries, strict=True):
            needs[bank] += size
        for operand, reuse, bytes_of in zip(problem.operands, plan.reuse, self.bytes, strict=True):
            if reuse is Reuse.PANEL:
                held = problem.held(sizes, self._full_axes(plan.order, operand, reuse))
                needs[operand.bank] += (slots if self._refills(plan, operand) else 1) * bytes_of(held)
            else:
                needs[operand.bank] += slots * bytes_of(sizes)
        return needs if spare_banks(needs, problem.hardware) >= 0 else None

    def rings(self, plan: Plan) -> int:
        """How many of a plan's buffers in the scratchpad have several slots, and so need a counter."""
        epilogue, operands = self._epilogue(plan.sizes[: self.problem.rank]), self.problem.operands
        loaded = (each for each in zip(operands, plan.reuse, strict=True) if not each[0].on_chip)
        refilled = sum(reuse is not Reuse.PANEL or self._refills(plan, operand) for operand, reuse in loaded)
        return refilled + bool(epilogue.operand) + bool(epilogue.result)

    def _refills(self, plan: Plan, panel: Operand) -> bool:
        """Whether a panel needs a second slot: a loop outside it refills it, and no other kernel runs meanwhile."""
        outside = plan.order[: plan.order.index(panel.invariant[0])]
        return not self.chained and any(plan.sizes[axis] < self.problem.extents[axis] for axis in outside)

    def fit(self, plan: Plan, slots: int = 2, *, borrow: bool = False) -> bool:
        """Whether a plan fits the usual shares of its virtual banks, or with `borrow` any division of the banks."""
        needs = self.needs(plan, slots=slots) if self.fits_accumulators(plan.sizes) else None
        return needs is not None and (borrow or within_shares(needs, self.problem.hardware))
