"""The `mbarrier`, `mapa` and `fence` instructions."""

from collections.abc import Iterator, Sequence

import numpy as np

from accy.backends.cuda.emulator.cluster import WARP_OF, Block, Warpgroup
from accy.backends.cuda.emulator.decoding import Operands, instruction, malformed
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import Continuation, Mask, Step, Values
from accy.backends.cuda.emulator.launch import RANK_SHIFT
from accy.backends.cuda.emulator.mbarrier_state import Mbarrier

LOCAL = ".shared(?:::cta)?.b64"
SCOPE = "(?:.cta|.cluster)?"
SIZE = 8
TRUE = np.ones(1, bool)


def find(group: Warpgroup, block: Block, address: int, lanes: Mask) -> Mbarrier:
    offset = block.offset(address, SIZE, SIZE)
    mbarrier = block.mbarriers.get(offset)
    if mbarrier and not mbarrier.valid:
        raise Fault("bad mbarrier", f"the one at {offset} in block {block.index} has been invalidated")
    if not mbarrier or any(group.clocks[warp, mbarrier.agent] < mbarrier.init_time for warp in group.warps_of(lanes)):
        raise Fault("race", f"no barrier puts this after an mbarrier.init at {offset} in block {block.index}")
    return mbarrier


def _group_lanes(group: Warpgroup, addresses: Values, values: Values) -> Iterator[tuple[int, int, Mask]]:
    """Groups the active lanes by their address and value."""
    keys = addresses.astype(np.uint64) << 32 | values
    distinct = sorted(set(keys.tolist())) if np.count_nonzero(keys != keys[0]) else [int(keys[0])]
    for key in distinct:
        lanes = group.active
        if len(distinct) > 1:
            lanes = lanes.copy()
            lanes[group.active] = keys == key
        yield key >> 32, key & 0xFFFFFFFF, lanes


@instruction(f"mbarrier.init{LOCAL}", concurrent=True)
def initialise(operands: Operands) -> Step:
    address_text, count_text = operands.exactly(2)
    address, count = operands.address(address_text, 32), operands.source(count_text)

    def step(group: Warpgroup) -> None:
        block, agents = group.block, group.cluster.agents
        for where, expected, lanes in _group_lanes(group, address(group), group.get(count)):
            offset = block.offset(where, SIZE, SIZE)
            earlier = block.mbarriers.get(offset)
            if earlier and earlier.valid and (earlier.phase, earlier.pending, earlier.bytes) != (0, expected, 0):
                raise Fault("bad mbarrier", f"the one at {offset} is in use, and has not been invalidated")
            init_time = earlier.init_time if earlier and earlier.valid else earlier.phase_end + 1 if earlier else 1
            mbarrier = block.mbarriers[offset] = Mbarrier(
                agents.named((block, offset)), expected, init_time, agents.clock()
            )
            block.shared.in_mbarrier[offset : offset + SIZE] = True
            group.clocks[group.warps_of(lanes), mbarrier.agent] = init_time

    return step


@instruction(f"mbarrier.inval{LOCAL}", concurrent=True)
def invalidate(operands: Operands) -> Step:
    address = operands.address(operands.exactly(1)[0], 32)

    def step(group: Warpgroup) -> None:
        for where in set(address(group).tolist()):
            find(group, group.block, where, group.active).valid = False
            group.block.shared.in_mbarrier[where - group.block.base :][:SIZE] = False

    return step


@instruction(
    f"mbarrier.arrive(.expect_tx)?(?:.release)?{SCOPE}.shared(?:::cta|(::cluster))?.b64", sm=90, concurrent=True
)
def arrive(operands: Operands, expects: str | None, remote: str | None) -> Step:
    state_text, address_text, *rest = operands.exactly(3 if expects or len(operands.texts) > 2 else 2)
    if state_text != "_":
        # Only a wait that is not by parity could use the state, so any value will do.
        operands.destination(state_text, 64)
        if remote:
            raise malformed("an arrival in the cluster gives no state")
    address, amount = operands.address(address_text, 32), operands.source(rest[0] if rest else "1")

    def step(group: Warpgroup) -> None:
        group.side_effects += 1
        for where, value, lanes in _group_lanes(group, address(group), group.get(amount)):
            block = group.cluster.block(where >> RANK_SHIFT) if remote else group.block
            mbarrier = find(group, block, where, lanes)
            if block is not group.block:
                block.remote_arrival_time[group.thread_agents[lanes]] = group.time
            group.release(mbarrier.arriving, lanes)
            for _ in range(np.count_nonzero(lanes)):
                mbarrier.update(*((1, value) if expects else (value, 0)))

    return step


@instruction(f"mbarrier.expect_tx(?:.relaxed)?{SCOPE}{LOCAL}", sm=90, concurrent=True)
def expect(operands: Operands) -> Step:
    address_text, amount_text = operands.exactly(2)
    address, amount = operands.address(address_text, 32), operands.source(amount_text)

    def step(group: Warpgroup) -> None:
        for where, value, lanes in _group_lanes(group, address(group), group.get(amount)):
            find(group, group.block, where, lanes).update(0, value * int(np.count_nonzero(lanes)))

    return step


@instruction(f"mbarrier.try_wait.parity(?:.acquire)?{SCOPE}{LOCAL}", sm=90, concurrent=True)
def wait(operands: Operands) -> Step:
    """`try_wait` may block for a time that the hardware chooses. Here there is no limit, so it never returns false."""
    done_text, address_text, parity_text = operands.exactly(3)
    done, address, parity = (
        operands.destination(done_text, 1),
        operands.address(address_text, 32),
        operands.source(parity_text),
    )

    def waiting(group: Warpgroup, where: int, awaited: int, lanes: Mask) -> Continuation | None:
        mbarrier = find(group, group.block, where, lanes)
        if awaited > 1:
            raise Fault("bad mbarrier", f"a parity of {awaited}")

        def passes() -> bool:
            if mbarrier.phase % 2 == awaited:
                return False
            group.acquire(mbarrier.completed, lanes)
            return True

        if passes():
            return None
        return Continuation(
            lanes, operands.index + 1, passes, f"phase {mbarrier.phase} of the mbarrier at {where - group.block.base}"
        )

    def step(group: Warpgroup) -> Sequence[Continuation] | None:
        continuations = [waiting(group, *each) for each in _group_lanes(group, address(group), group.get(parity))]
        group.set(done, TRUE)
        return [continuation for continuation in continuations if continuation] or None

    return step


@instruction("mapa.shared::cluster.u32", sm=90, concurrent=True)
def map_address(operands: Operands) -> Step:
    return operands.compute(lambda address, rank: address % (1 << RANK_SHIFT) | rank << RANK_SHIFT, "u32", "u32", "u32")


@instruction("fence.mbarrier_init.release.cluster", sm=90, concurrent=True)
def fence_initialisation(operands: Operands) -> Step:
    operands.exactly(0)

    def step(group: Warpgroup) -> None:
        known = group.clocks[group.warps_of(group.active)].max(axis=0)
        for mbarrier in group.block.mbarriers.values():
            group.fenced_mbarriers[mbarrier.agent] = min(known[mbarrier.agent], mbarrier.init_time)

    return step


@instruction("fence.proxy.async(?:.shared::cta|.shared::cluster)?", sm=90, concurrent=True)
def fence_proxy(operands: Operands) -> Step:
    operands.exactly(0)

    def step(group: Warpgroup) -> None:
        agents = group.cluster.agents
        fenced = group.clocks[:, agents.first_fenced : agents.first_tensor_core]
        for warp in group.warps_of(group.active):
            np.maximum(fenced[warp], group.clocks[warp, : agents.threads], out=fenced[warp])
        fenced[group.of_active(WARP_OF), group.of_active(group.thread_agents)] = group.tick()

    return step
