"""The bytes that a kernel's plans take in each bank, and whether they fit."""

from collections.abc import Callable
from functools import cache

from accy.dialects.tpu.hardware import SCRATCHPAD_EIGHTHS
from accy.dialects.tpu.isa import Bank
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Plan, Problem, Reuse
from accy.support.dtypes import Shape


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
    def __init__(self, problem: Problem) -> None:
        self.problem, operands = problem, problem.operands
        self.capacity = {bank: problem.hardware.bytes_in(bank) for bank in (*SCRATCHPAD_EIGHTHS, Bank.ACCUMULATOR)}
        self._epilogue, self._full_axes = cache(problem.epilogue.footprint), cache(problem.full_axes)
        # For each operand: the bytes of a buffer of given sizes, and the beats that load it.
        self.bytes = [_memoised(each, each.bytes) for each in operands]
        self.beats = [_memoised(each, each.beats) for each in operands]

    def fits_accumulators(self, sizes: Shape) -> bool:
        return self._epilogue(sizes[: self.problem.rank]).accumulator <= self.capacity[Bank.ACCUMULATOR]

    def room_left(self, plan: Plan, room: dict[Bank, int] | None = None, slots: int = 2) -> dict[Bank, int] | None:
        """What is left of `room`, or of the whole scratchpad, if each buffer has `slots`. None if they do not fit."""
        problem, sizes, room = self.problem, plan.sizes, dict(room or self.capacity)
        epilogue = self._epilogue(sizes[: problem.rank])
        room[Bank.OPERAND] -= slots * epilogue.operand + epilogue.tables
        room[Bank.RESULT] -= slots * epilogue.result
        if max(epilogue.temporaries) > problem.hardware.bank_bytes:
            return None
        for operand, reuse, bytes_of in zip(problem.operands, plan.reuse, self.bytes, strict=True):
            if reuse is Reuse.PANEL:
                # A panel needs a second slot only if a loop outside it refills it.
                outside = plan.order[: plan.order.index(operand.invariant[0])]
                refills = any(sizes[axis] < problem.extents[axis] for axis in outside)
                held = problem.held(sizes, self._full_axes(plan.order, operand, reuse))
                room[operand.bank] -= (slots if refills else 1) * bytes_of(held)
            else:
                room[operand.bank] -= slots * bytes_of(sizes)
            if room[operand.bank] < 0:
                return None
        return room if room[Bank.OPERAND] >= 0 <= room[Bank.RESULT] else None

    def fit(self, plan: Plan, slots: int = 2) -> bool:
        return self.fits_accumulators(plan.sizes) and self.room_left(plan, slots=slots) is not None
