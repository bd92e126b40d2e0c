"""The `wgmma` instructions, and the matrix descriptors of their shared-memory operands.

An operation holds its registers and shared memory until a wait covers it. Since nothing may touch them until then, its
arithmetic is done when it is issued.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from accy.backends.cuda.emulator.cluster import Warpgroup
from accy.backends.cuda.emulator.decoding import (
    SHARED_BASE,
    SM_90A,
    Operands,
    elements,
    instruction,
    integer,
    malformed,
)
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.floats import TF32_BITS, widened
from accy.backends.cuda.emulator.hazards import UNIT, out_of_bounds
from accy.backends.cuda.emulator.lanes import WARP, WARPGROUP, Continuation, Step, Values
from accy.backends.cuda.emulator.tensor_core import ROWS, a_fragment
from accy.backends.cuda.emulator.tensor_maps import swizzled

SWIZZLES = 0, 128, 64, 32
MULTIPLY = "wgmma.mma_async.sync.aligned.m64n([0-9]+)"


@lru_cache(maxsize=4096)
def operand_units(descriptor: int, extent: int, k_major: bool, limit: int) -> Values:
    """An operand's 16-byte units of shared memory: `extent` rows of two if it is K-major, and otherwise 16 rows."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * UNIT for shift in (0, 16, 32))
    swizzle = SWIZZLES[descriptor >> 62]
    if descriptor >> 49 & 7 or not swizzle:
        raise Fault("unsupported", "a matrix descriptor with a base offset, or with no swizzle")
    row, unit = np.ogrid[:extent, :2] if k_major else np.ogrid[:16, : extent // 8]
    # Blocks of eight rows as long as the swizzle. K never reaches a second block across.
    addresses = row // 8 * stride + row % 8 * swizzle + unit * UNIT // swizzle * leading + unit * UNIT % swizzle
    offsets: Values = swizzled(start + addresses, swizzle) - SHARED_BASE
    for offset in (int(offsets.min()), int(offsets.max())):
        if not 0 <= offset <= limit - UNIT:
            raise out_of_bounds(offset, UNIT, limit)
    return offsets // UNIT


def _values(words: Values, kind: str) -> Values:
    if kind == "tf32":
        return (words.view(np.uint32) & TF32_BITS).view(np.float32)
    return widened(words.view(np.uint16), kind)


def _from_shared(group: Warpgroup, clock: Values, descriptor: int, extent: int, k_major: bool, kind: str) -> Values:
    """Reads an operand through its descriptor, as a matrix whose second axis is K."""
    units = operand_units(group.uniform(descriptor), extent, k_major, group.block.size)
    values = _values(group.block.shared.read_for_wgmma(units, clock, group.number, group.tensor_core.issued), kind)
    return values if k_major else values.T


def _registers(operands: Operands, text: str, count: int) -> tuple[int, ...]:
    slots = tuple(slot for name in elements(text) if (slot := operands.register(name, 32)) is not None)
    if not len(slots) == len(elements(text)) == count:
        raise malformed(f"expected {count} registers")
    operands.slots.wgmma_slots.update(slots)
    return slots


def _enter(group: Warpgroup) -> None:
    if group.count < WARPGROUP:
        raise Fault("divergence", f"a warpgroup of only {group.count} threads")
    group.order_warps()


@instruction(rf"{MULTIPLY}k16.f32.(f16|bf16).\2", sm=SM_90A, converged_lanes=WARPGROUP)
@instruction(f"{MULTIPLY}k8.f32.(tf32).tf32", sm=SM_90A, converged_lanes=WARPGROUP)
def multiply(operands: Operands, columns_text: str, kind: str) -> Step:
    columns = int(columns_text)
    if columns % 8 or not 8 <= columns <= 256:
        raise Fault("unknown instruction", f"no wgmma has {columns} columns")
    in_registers = len(operands.texts) > 1 and operands.texts[1].startswith("{")
    transposable = 0 if kind == "tf32" else 1 if in_registers else 2
    accumulator_text, a_text, b_text, accumulates_text, *rest = operands.exactly(6 + transposable)
    a_scale, b_scale, *transposed = map(integer, rest)
    if not {a_scale, b_scale} <= {1, -1} or not set(transposed) <= {0, 1}:
        raise malformed("a scale must be 1 or -1, and a transposition 0 or 1")
    a_transposed, b_transposed = [0, 0, *transposed][-2:]
    accumulator = _registers(operands, accumulator_text, columns // 2)
    a_registers = _registers(operands, a_text, 4) if in_registers else ()
    a_descriptor = operands.source("0" if in_registers else a_text, 64)
    b_descriptor, accumulates = operands.source(b_text, 64), operands.source(accumulates_text, 1)

    def step(group: Warpgroup) -> None:
        _enter(group)
        matrix, clock = group.tensor_core.issue(group.registers, accumulator, a_registers), group.clocks.min(axis=0)
        if in_registers:
            a = _values(a_fragment(group.registers, a_registers), kind)
        else:
            a = _from_shared(group, clock, a_descriptor, ROWS, not a_transposed, kind)
        b = _from_shared(group, clock, b_descriptor, columns, not b_transposed, kind)
        product = (a if a_scale == b_scale else -a) @ b.T
        if group.uniform(accumulates):
            matrix += product
        else:
            matrix[:] = product

    return step


@instruction("wgmma.(fence|commit_group|wait_group).sync.aligned", sm=SM_90A, converged_lanes=WARPGROUP)
def synchronise(operands: Operands, action: str) -> Step:
    pending = [integer(text) for text in operands.exactly(int(action == "wait_group"))]

    def step(group: Warpgroup) -> None:
        _enter(group)
        core = group.tensor_core
        if action == "fence":
            core.fence()
        elif action == "commit_group":
            core.commits.append(core.issued)
        else:
            core.wait(*pending)
            # A warp learns only that its own quarter is done.
            first = group.cluster.agents.first_tensor_core + group.thread_agents[0] // WARP
            np.fill_diagonal(group.clocks[:, first : first + WARPGROUP // WARP], core.finished)

    return step


def checking_register_hazards(step: Step, operands: Operands) -> Step:
    """Wraps the step of an instruction that shares registers with a `wgmma`, so that it checks for hazards first."""
    shared = operands.slots.wgmma_slots
    reads, writes = ([slot for slot in slots if slot in shared] for slots in (operands.reads, operands.writes))
    if not (reads or writes):
        return step

    def checked_step(group: Warpgroup) -> Sequence[Continuation] | None:
        group.tensor_core.touch(group.registers, reads, writes)
        return step(group)

    return checked_step
