"""Loads and stores in the generic proxy: `ld`, `st`, `cvta`, `ldmatrix` and `stmatrix`."""

import numpy as np

from accy.backends.cuda.emulator.batch import Batch
from accy.backends.cuda.emulator.cluster import Warpgroup
from accy.backends.cuda.emulator.decoding import (
    ADDRESS,
    PARAMETER_WINDOW,
    Operands,
    bits_of,
    dtype_of,
    elements,
    instruction,
    malformed,
)
from accy.backends.cuda.emulator.epochs import chunk
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import UNSIGNED, WARP, Step, Values

SHAPE = "(?:.v([24]))?.([bsu](?:8|16|32|64)|f32)"
ADDRESS_BITS = {"global": 64, "global.nc": 64, "shared": 32}
MATRICES = ".sync.aligned.m8n8.x([124])(.trans)?.shared(?:::cta)?.b16"


@instruction("ld.param.([bsu](?:32|64)|f32)")
def load_parameter(operands: Operands, kind: str) -> Step:
    target_text, address_text = operands.exactly(2)
    width, found = bits_of(kind), ADDRESS.fullmatch(address_text)
    index, size = operands.slots.parameters.get(found[1] if found and not found[2] else "", (0, 0))
    if 8 * size != width:
        raise malformed(f"{address_text} is no parameter of {width} bits")
    target = operands.destination(target_text, width)
    return lambda lanes: lanes.set(target, np.array([lanes.launch.scalars[index]], UNSIGNED[width]))


@instruction("cvta.(param|global|to.global).u64")
def convert_address(operands: Operands, space: str) -> Step:
    window = PARAMETER_WINDOW if space == "param" else 0
    return operands.compute(lambda address: address + window, "u64", "u64")


def _vector(text: str, count: int, width: int = 32) -> list[str]:
    if len(names := elements(text)) != count or count * width > 128:
        raise malformed(f"expected {count} registers, of at most 128 bits in all")
    return names


@instruction(f"ld.(global(?:.nc)?){SHAPE}")
@instruction(f"ld.(shared)(?:::cta)?{SHAPE}")
def load(operands: Operands, space: str, vector: str | None, kind: str) -> Step:
    targets_text, address_text = operands.exactly(2)
    count, width = int(vector or 1), bits_of(kind)
    address, size = operands.address(address_text, ADDRESS_BITS[space]), count * width // 8
    targets = [operands.destination(name, width, or_wider=True) for name in _vector(targets_text, count, width)]
    element = dtype_of(kind) if kind[0] == "s" else UNSIGNED[width]
    held = UNSIGNED[operands.slots.widths[targets[0]]]

    def step(lanes: Batch | Warpgroup) -> None:
        if space == "shared":
            loaded = lanes.load_shared(address(lanes), size)
        else:
            loaded = lanes.launch.memory.load(address(lanes), size, lanes.stamps(), coherent=space == "global")
        columns = loaded.view(element).reshape(-1, count).T.astype(held, order="C", copy=False)
        for index, target in enumerate(targets):
            lanes.set_active(target, columns[index])

    return step


@instruction(f"st.(global){SHAPE}")
@instruction(f"st.(shared)(?:::cta)?{SHAPE}")
def store(operands: Operands, space: str, vector: str | None, kind: str) -> Step:
    address_text, sources_text = operands.exactly(2)
    count, width = int(vector or 1), bits_of(kind)
    address, size = operands.address(address_text, ADDRESS_BITS[space]), count * width // 8
    sources = [operands.source(name, width, or_wider=True) for name in _vector(sources_text, count, width)]
    operands.slots.smallest_store[space] = min(operands.slots.smallest_store[space], size)

    def step(lanes: Batch | Warpgroup) -> None:
        rows = np.empty((lanes.count, count), UNSIGNED[width])
        for index, source in enumerate(sources):
            rows[:, index] = lanes.get(source)
        values = rows.view(chunk(size)).ravel()
        if space == "shared":
            lanes.store_shared(address(lanes), values)
        else:
            lanes.side_effects += lanes.launch.memory.store(address(lanes), values, lanes.stamps())

    return step


def _row_lanes(group: Warpgroup, matrices: int) -> Values:
    """The indices of the active lanes that supply a row address: eight in each warp for each matrix."""
    if group.count % WARP:
        raise Fault("divergence", "some threads of the warp have exited")
    return np.flatnonzero(np.arange(group.count) % WARP < 8 * matrices)


@instruction(f"ldmatrix{MATRICES}", converged_lanes=WARP)
def load_matrices(operands: Operands, count_text: str, transposed: str | None) -> Step:
    targets_text, address_text = operands.exactly(2)
    count, address = int(count_text), operands.address(address_text, 32)
    targets = [operands.destination(name) for name in _vector(targets_text, count)]

    def step(group: Warpgroup) -> None:
        rows = _row_lanes(group, count)
        group.order_warps()
        matrices = group.load_shared(address(group)[rows], 16, rows).view(np.uint16).reshape(-1, count, 8, 8)
        group.order_warps()
        if transposed:
            matrices = matrices.swapaxes(2, 3)
        # Read row by row, a matrix gives each lane in turn two elements.
        for index, target in enumerate(targets):
            group.set_active(target, matrices[:, index].ravel().view(np.uint32))

    return step


@instruction(f"stmatrix{MATRICES}", sm=90, converged_lanes=WARP)
def store_matrices(operands: Operands, count_text: str, transposed: str | None) -> Step:
    address_text, sources_text = operands.exactly(2)
    count, address = int(count_text), operands.address(address_text, 32)
    sources = [operands.source(name) for name in _vector(sources_text, count)]

    def step(group: Warpgroup) -> None:
        rows = _row_lanes(group, count)
        matrices = np.array([group.get(source) for source in sources]).view(np.uint16).reshape(count, -1, 8, 8)
        by_warp = matrices.transpose((1, 0, 3, 2) if transposed else (1, 0, 2, 3))
        group.order_warps()
        group.store_shared(address(group)[rows], by_warp.ravel().view(chunk(16)), rows)
        group.order_warps()

    return step
