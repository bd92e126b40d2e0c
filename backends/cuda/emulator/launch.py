"""One kernel launch: its check against an H100's limits, its arguments, and its threads' initial registers."""

from math import gcd
from typing import NamedTuple

import numpy as np

from accy.backends.cuda.emulator.decoding import PARAMETER_STRIDE, PARAMETER_WINDOW, SHARED_BASE, Slots
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import UNSIGNED, WARP, WARPGROUP, Step, Values
from accy.backends.cuda.emulator.memory import ArgumentMemory, Heap, random_bytes, round_up
from accy.backends.cuda.emulator.syntax import TENSOR_MAP_BYTES, Entry
from accy.backends.cuda.emulator.tensor_maps import Tensor, row_bytes, validate
from accy.backends.cuda.machine import Call, Pointer, TensorMap

MAX_THREADS, MAX_SHARED_BYTES, MAX_CLUSTER_SIZE, MAX_BLOCKS = 1024, 232_448, 8, (1 << 31) - 1
REGISTERS_PER_SM = 65_536
# A shared address holds its CTA's rank in the cluster from this bit up.
RANK_SHIFT = 24


class Kernel(NamedTuple):
    entry: Entry
    slots: Slots
    steps: list[Step]

    def registers_per_thread(self) -> int:
        """The register count before any `setmaxnreg`, or 0 if unknown. ptxas gives the largest request, if allowed."""
        directives = self.entry.directives
        allowed = directives.get("maxnreg", 0)
        threads = directives.get("reqntid", directives.get("maxntid", 0))
        if not allowed and (resident := round_up(threads, WARPGROUP) * directives.get("minnctapersm", 0)):
            allowed = REGISTERS_PER_SM // resident // 8 * 8
        return min(allowed, self.slots.max_registers)


def check_limits(kernel: Kernel, call: Call, sm: int) -> None:
    directives = kernel.entry.directives
    threads, cluster = directives.get("reqntid", call.threads), directives.get("reqnctapercluster", call.cluster)
    limits = [
        ("threads in a block", call.threads, 1, min(MAX_THREADS, directives.get("maxntid", MAX_THREADS))),
        ("threads in a block", call.threads, threads, threads),
        ("bytes of shared memory", call.shared_bytes, 0, MAX_SHARED_BYTES),
        ("blocks in a cluster", call.cluster, 1, MAX_CLUSTER_SIZE if sm >= 90 else 1),
        ("blocks in a cluster", call.cluster, cluster, cluster),
        ("blocks", call.blocks, 1, MAX_BLOCKS),
        ("registers in a block", call.threads * kernel.registers_per_thread(), 0, REGISTERS_PER_SM),
    ]
    for what, asked, least, most in limits:
        if not least <= asked <= most:
            allowed = f"{least} to {most}" if least < most else most
            raise Fault("bad launch", f"{asked} {what}, where there must be {allowed}")
    if call.blocks % call.cluster:
        raise Fault("bad launch", f"{call.blocks} blocks do not make whole clusters of {call.cluster}")


class Launch:
    def __init__(self, kernel: Kernel, call: Call, heap: Heap, random: np.random.Generator) -> None:
        self.kernel, self.call, self.random = kernel, call, random
        parameters = kernel.entry.parameters
        if len(call.arguments) != len(parameters):
            raise Fault("bad launch", f"{len(call.arguments)} arguments for {len(parameters)} parameters")
        self.scalars: dict[int, int] = {}
        maps: dict[int, TensorMap] = {}
        pointers = []
        for index, (argument, (name, size)) in enumerate(zip(call.arguments, parameters, strict=True)):
            if isinstance(argument, TensorMap) and size == TENSOR_MAP_BYTES:
                validate(argument)
                maps[PARAMETER_WINDOW + index * PARAMETER_STRIDE] = argument
                pointers.append(argument.memory)
            elif isinstance(argument, Pointer) and size == 8:
                self.scalars[index] = argument.address
                pointers.append(argument)
            elif isinstance(argument, int) and size <= 8 and -(1 << 8 * size - 1) <= argument < 1 << 8 * size:
                self.scalars[index] = argument % (1 << 8 * size)
            else:
                raise Fault("bad launch", f"{name} has {size} bytes and cannot take {argument}")
        granularity = kernel.slots.smallest_store["global"]
        if kernel.slots.stores_tensors:
            granularity = gcd(granularity, *map(row_bytes, maps.values()))
        self.memory = ArgumentMemory(heap, pointers, granularity)
        self.tensors = {address: Tensor(tensor_map, self.memory) for address, tensor_map in maps.items()}

    def registers(self, blocks: Values, threads: Values) -> list[Values]:
        """The initial register file of lanes with these CTA and thread indices."""
        call, slots = self.call, self.kernel.slots
        noise = random_bytes(self.random, 8 * len(threads))
        unset = {width: noise.view(dtype)[: len(threads)] for width, dtype in UNSIGNED.items()}
        unset[1] = unset[8] > 127
        registers = [unset[width] for width in slots.widths]
        for slot, value in slots.constants.items():
            registers[slot] = value
        if blocks[0] == blocks[-1]:
            blocks = blocks[:1]
        ranks = blocks % call.cluster if call.cluster > 1 else np.zeros(1, np.int64)
        specials = {
            "%tid.x": threads,
            "%ntid.x": [call.threads],
            "%laneid": threads % WARP,
            "%ctaid.x": blocks,
            "%nctaid.x": [call.blocks],
            "%cluster_ctarank": ranks,
            "%cluster_nctarank": [call.cluster],
            "%clusterid.x": blocks // call.cluster,
            "%nclusterid.x": [call.blocks // call.cluster],
        } | dict.fromkeys(slots.shared_names, ranks << RANK_SHIFT | SHARED_BASE)
        for name, slot in slots.specials.items():
            registers[slot] = np.array(specials[name], np.uint32)
        return registers
