"""Control-flow and collective instructions: branches, barriers, `shfl`, `elect` and `setmaxnreg`."""

from collections.abc import Sequence

import numpy as np

from accy.backends.cuda.emulator.batch import Batch
from accy.backends.cuda.emulator.cluster import LANES, WARP_OF, BarrierPhase, Warpgroup
from accy.backends.cuda.emulator.decoding import SM_90A, Operands, instruction, integer, malformed
from accy.backends.cuda.emulator.faults import Fault, forbid
from accy.backends.cuda.emulator.lanes import EXIT, WARP, Continuation, Lanes, Mask, Step, converging

BARRIERS = 16
WHOLE_WARP = 0xFFFFFFFF


@instruction("bra(?:.uni)?")
def branch(operands: Operands) -> Step:
    target = operands.label(operands.exactly(1)[0])
    return lambda lanes: [Continuation(lanes.active, target)]


@instruction("ret|exit")
def exit_thread(operands: Operands) -> Step:
    operands.exactly(0)
    return lambda lanes: [Continuation(lanes.active, EXIT)]


def _wait_for(group: Warpgroup, phase: BarrierPhase, lanes: Mask, name: str) -> Continuation:
    def passes() -> bool:
        if phase.complete:
            group.acquire(phase.clock, lanes)
        return phase.complete

    return Continuation(lanes, group.pc + 1, passes, name)


@instruction("bar.(sync|arrive)")
@instruction("barrier.(sync|arrive)(?:.aligned)?")
def block_barrier(operands: Operands, action: str) -> Step:
    waits = action == "sync"
    texts = operands.exactly(1 if waits and len(operands.texts) < 2 else 2)
    operands.slots.concurrent |= texts != ["0"]
    name, *count = map(operands.source, texts)

    def arrive(group: Warpgroup) -> Sequence[Continuation] | None:
        block, continuations, names = group.block, [], group.registers[name]
        expected = group.uniform(count[0]) if count else None
        if expected is not None and (expected % WARP or not expected):
            raise Fault("bad barrier", f"{expected} threads are not whole warps")
        for barrier in sorted(set(group.get(name).tolist())):
            lanes = group.active & (names == barrier)
            if barrier >= BARRIERS:
                raise Fault("bad barrier", f"there is no barrier {barrier}")
            phase = block.barrier_phases.setdefault(barrier, BarrierPhase(group.cluster.agents.clock(), expected))
            phase.arrived += WARP * len(group.warps_of(lanes))
            if phase.expected != expected or phase.arrived > (expected or phase.arrived):
                raise Fault("bad barrier", f"barrier {barrier} expects {phase.expected or 'all'} threads")
            group.release(phase.clock, lanes)
            continuations.append(_wait_for(group, phase, lanes, f"barrier {barrier}"))
        block.update_barriers()
        return continuations if waits else None

    by_warps = converging(arrive, WARP)

    def step(lanes: Batch | Warpgroup) -> Sequence[Continuation] | None:
        return lanes.synchronise() if isinstance(lanes, Batch) else by_warps(lanes)

    return step


@instruction("barrier.cluster.arrive(?:.release|(.relaxed))?", sm=90, concurrent=True)
@instruction("barrier.cluster.arrive(?:.release|(.relaxed))?.aligned", sm=90, converged_lanes=WARP)
def cluster_arrive(operands: Operands, relaxed: str | None) -> Step:
    operands.exactly(0)

    def step(group: Warpgroup) -> None:
        cluster, arrivals = group.cluster, group.of_active(group.cluster_arrivals)
        forbid(
            arrivals != group.of_active(group.cluster_waits), "bad barrier", "a second arrival, with no wait between"
        )
        for number in sorted(set(arrivals.tolist())):
            if number == len(cluster.barrier_phases):
                cluster.barrier_phases.append(BarrierPhase(cluster.agents.clock()))
            clock = cluster.barrier_phases[number].clock
            if relaxed:
                np.maximum(clock, group.fenced_mbarriers, out=clock)
            else:
                group.release(clock, group.active & (group.cluster_arrivals == number))
        group.cluster_arrivals += group.active
        cluster.update_barriers()

    return step


@instruction("barrier.cluster.wait(?:.acquire)?", sm=90, concurrent=True)
@instruction("barrier.cluster.wait(?:.acquire)?.aligned", sm=90, converged_lanes=WARP)
def cluster_wait(operands: Operands) -> Step:
    operands.exactly(0)

    def step(group: Warpgroup) -> Sequence[Continuation]:
        waits = group.cluster_waits
        forbid(
            group.of_active(waits == group.cluster_arrivals),
            "deadlock",
            "a wait at the cluster's barrier with no arrival",
        )
        group.cluster_waits = waits + group.active
        return [
            _wait_for(
                group, group.cluster.barrier_phases[number], group.active & (waits == number), "the cluster's barrier"
            )
            for number in sorted(set(group.of_active(waits).tolist()))
        ]

    return step


def _check_members(lanes: Lanes, members: int) -> None:
    if lanes.uniform(members) != WHOLE_WARP:
        raise Fault("unsupported", "a member mask that is not the whole warp")


@instruction("bar.warp.sync", converged_lanes=WARP)
def warp_barrier(operands: Operands) -> Step:
    members = operands.source(operands.exactly(1)[0])

    def step(group: Warpgroup) -> None:
        _check_members(group, members)
        group.order_warps()

    return step


@instruction("shfl.sync.(idx|bfly).b32", converged_lanes=WARP)
def shuffle(operands: Operands, mode: str) -> Step:
    target_text, *texts = operands.exactly(5)
    target, (value, choice, limits, members) = operands.destination(target_text), map(operands.source, texts)

    def step(group: Warpgroup) -> None:
        _check_members(group, members)
        registers, own = group.registers, LANES % WARP
        chosen, segment = registers[choice] % WARP, (registers[limits] >> 8) % WARP
        last = (own & segment) | (registers[limits] % WARP & ~segment)
        wanted = (own & segment) | (chosen & ~segment) if mode == "idx" else own ^ chosen
        sources = WARP_OF * WARP + np.where(wanted <= last, wanted, own)
        forbid(
            group.of_active(~group.active[sources]), "divergence", "this reads a register of a thread that has exited"
        )
        group.set(target, registers[value][sources] if len(registers[value]) > 1 else registers[value])

    return step


@instruction("elect.sync", sm=90, converged_lanes=WARP)
def elect(operands: Operands) -> Step:
    targets_text, members_text = operands.exactly(2)
    leader_text, _, elected_text = targets_text.partition("|")
    leader, elected = operands.destination(leader_text.strip()), operands.destination(elected_text.strip(), 1)
    members = operands.source(members_text)

    def step(group: Warpgroup) -> None:
        _check_members(group, members)
        first = group.active.reshape(-1, WARP).argmax(axis=1).repeat(WARP)
        group.set(leader, first.astype(np.uint32))
        group.set(elected, first == LANES % WARP)

    return step


# The PTX manual requires a whole warpgroup at one `setmaxnreg`, but Triton's warps execute different ones.
@instruction("setmaxnreg.(inc|dec).sync.aligned.u32", sm=SM_90A, converged_lanes=WARP)
def set_register_limit(operands: Operands, direction: str) -> Step:
    limit = integer(operands.exactly(1)[0])
    if limit % 8 or not 24 <= limit <= 256:
        raise malformed("the count must be a multiple of 8 from 24 to 256")
    operands.slots.max_registers = max(operands.slots.max_registers, limit)

    def step(group: Warpgroup) -> Sequence[Continuation]:
        warps = group.warps_of(group.active)
        held = group.register_limits[warps]
        if not held.all():
            raise Fault("bad launch", "ptxas ignores setmaxnreg without .maxnreg, or .maxntid and .minnctapersm")
        if (held > limit if direction == "inc" else held < limit).any():
            raise Fault("bad launch", f"a thread has {held[0]} registers, and cannot {direction} to {limit}")
        more = WARP * int((limit - held).sum())

        def granted() -> bool:
            if more > group.block.register_pool:
                return False
            group.block.register_pool -= more
            group.register_limits[warps] = limit
            return True

        group.order_warps()
        return [Continuation(group.active, group.pc + 1, granted, f"{more} registers from the block's pool")]

    return step
