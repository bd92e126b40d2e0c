"""TMA: the `cp.async.bulk` instructions, which copy boxes between a tensor and shared memory."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np

from accy.backends.cuda.emulator.cluster import LANES, Block, Warpgroup
from accy.backends.cuda.emulator.decoding import (
    PARAMETER_WINDOW,
    SHARED_BASE,
    Operands,
    elements,
    instruction,
    integer,
    malformed,
)
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.hazards import UNIT
from accy.backends.cuda.emulator.lanes import WARP, Step, Values
from accy.backends.cuda.emulator.launch import RANK_SHIFT
from accy.backends.cuda.emulator.mbarriers import find
from accy.backends.cuda.emulator.tensor_maps import Tensor, swizzled

BOX = re.compile(r"\[\s*([\w$%]+)\s*,\s*(\{[^}]*\})\s*\]")
COPY = "cp.async.bulk.tensor.([1-5])d"
ALIGNMENT = 128
Boxes = Callable[[Warpgroup], Iterator[tuple[int, Tensor, list[int]]]]


def _tensor(group: Warpgroup, address: int) -> Tensor:
    if address not in group.launch.tensors:
        raise Fault("bad tensor map", f"{address:#x} is not the generic address of one")
    return group.launch.tensors[address]


def _boxes(operands: Operands, text: str, rank: int) -> Boxes:
    """A function that yields each active lane, with its tensor and the coordinates of its box."""
    if not (found := BOX.fullmatch(text)) or len(elements(found[2])) != rank:
        raise malformed(f"expected a tensor map and {rank} coordinates")
    address, coordinate_slots = operands.source(found[1], 64), [operands.source(name) for name in elements(found[2])]

    def boxes(group: Warpgroup) -> Iterator[tuple[int, Tensor, list[int]]]:
        per_axis = [group.get(slot).view(np.int32).tolist() for slot in coordinate_slots]
        for lane, where, *coordinates in zip(
            group.active_lanes().tolist(), group.get(address).tolist(), *per_axis, strict=True
        ):
            tensor = _tensor(group, where)
            if tensor.rank != rank:
                raise Fault("bad tensor map", f"it has {tensor.rank} axes, and the instruction {rank}")
            yield lane, tensor, coordinates

    return boxes


@lru_cache(maxsize=512)
def _placement(offset: int, size: int, swizzle: int) -> tuple[Values, Values | slice]:
    """The shared-memory unit of each unit of a box, and the same set of units in the form that indexes fastest."""
    units = (swizzled(SHARED_BASE + offset + np.arange(0, size, UNIT), swizzle) - SHARED_BASE) // UNIT
    return units, units if size % ALIGNMENT else slice(offset // UNIT, (offset + size) // UNIT)


@instruction(
    f"{COPY}.shared::(cta|cluster).global(?:.tile)?.mbarrier::complete_tx::bytes(.multicast::cluster)?",
    sm=90,
    concurrent=True,
)
def load(operands: Operands, rank: str, space: str, multicast: str | None) -> Step:
    target_text, box_text, mbarrier_text, *mask_text = operands.exactly(4 if multicast else 3)
    if multicast and space == "cta":
        raise malformed("a multicast goes to shared::cluster")
    target, mbarrier = operands.address(target_text, 32), operands.address(mbarrier_text, 32)
    boxes, mask = _boxes(operands, box_text, int(rank)), operands.source(mask_text[0] if multicast else "0", 16)

    def step(group: Warpgroup) -> None:
        group.side_effects += 1
        columns = target(group).tolist(), mbarrier(group).tolist(), group.get(mask).tolist()
        for (lane, tensor, coordinates), to, signalled, receivers in zip(boxes(group), *columns, strict=True):
            named = group.cluster.block(to >> RANK_SHIFT) if space == "cluster" else group.block
            if multicast and not receivers:
                raise Fault("bad operand", "a multicast to no block")
            blocks = [group.cluster.block(bit) for bit in range(receivers.bit_length()) if receivers >> bit & 1]
            offset, box = named.offset(to, tensor.box_bytes, ALIGNMENT), tensor.load(coordinates)
            # Each receiver has the data, and the signal, at the same offsets.
            for block in blocks or [named]:
                _send(group, lane, block, box, offset, tensor.swizzle, signalled - named.base)

    return step


def _send(group: Warpgroup, lane: int, block: Block, box: Values, offset: int, swizzle: int, signalled: int) -> None:
    mbarrier = find(group, block, block.base + signalled, np.equal(LANES, lane))
    placed, units = _placement(offset, box.nbytes, swizzle)
    block.shared.begin_load(units, group.clocks[lane // WARP], group.thread_agents[lane], mbarrier.agent)
    pc = group.pc

    def complete() -> None:
        block.shared.units.put(placed, box)
        block.shared.end_load(units, mbarrier.phase_end)
        try:
            if not mbarrier.valid:
                raise Fault("bad mbarrier", "it is invalidated while this load is in flight")
            mbarrier.update(0, -box.nbytes)
        except Fault as fault:
            raise fault.at(group.location(pc, lane)) from None

    group.cluster.loads_in_flight.append(complete)


@instruction(f"{COPY}.global.shared::cta(?:.tile)?.bulk_group", sm=90, concurrent=True)
def store(operands: Operands, rank: str) -> Step:
    box_text, source_text = operands.exactly(2)
    boxes, source = _boxes(operands, box_text, int(rank)), operands.address(source_text, 32)
    operands.slots.stores_tensors = True

    def step(group: Warpgroup) -> None:
        group.side_effects += 1
        for (lane, tensor, coordinates), address in zip(boxes(group), source(group).tolist(), strict=True):
            if tensor.overruns(coordinates):
                raise Fault("out of bounds", "TMA clips a stored row only at a multiple of 16 bytes")
            offset = group.block.offset(address, tensor.box_bytes, ALIGNMENT)
            placed, _ = _placement(offset, tensor.box_bytes, tensor.swizzle)
            time = group.stores[lane] = group.stores.get(lane, 0) + 1
            agent, clock = group.cluster.agents.named((group, lane)), group.clocks[lane // WARP]
            # The source counts as being read until a wait says otherwise, so it can be copied at once.
            tensor.store(
                coordinates, group.block.shared.read_for_store(placed, clock, group.thread_agents[lane], agent, time)
            )

    return step


@instruction("cp.async.bulk.commit_group", sm=90, concurrent=True)
def commit(operands: Operands) -> Step:
    operands.exactly(0)

    def step(group: Warpgroup) -> None:
        for lane, issued in group.stores.items():
            if group.active[lane]:
                group.store_groups.setdefault(lane, []).append(issued)

    return step


@instruction("cp.async.bulk.wait_group(?:.read)?", sm=90, concurrent=True)
def wait(operands: Operands) -> Step:
    pending = integer(operands.exactly(1)[0])

    def step(group: Warpgroup) -> None:
        for lane, commits in group.store_groups.items():
            if group.active[lane] and len(commits) > pending:
                group.clocks[lane // WARP, group.cluster.agents.named((group, lane))] = commits[-pending - 1]
                del commits[: len(commits) - pending]

    return step


@instruction("prefetch(.param)?.tensormap", sm=90, concurrent=True)
def prefetch(operands: Operands, in_parameters: str | None) -> Step:
    address, window = operands.address(operands.exactly(1)[0], 64), PARAMETER_WINDOW if in_parameters else 0

    def step(group: Warpgroup) -> None:
        for where in set(address(group).tolist()):
            _tensor(group, where + window)

    return step
