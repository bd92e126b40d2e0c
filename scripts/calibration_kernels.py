"""Matmuls for Triton to compile. All layouts, descriptors and instructions in the result are Triton's choice.

Triton reads these functions' source, and takes an annotation for a type of its own, so most parameters have none.
"""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators, allow-untyped-calls

import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma


@triton.jit
def _tile(tensor, batch, row, column, transposed: tl.constexpr):
    if transposed:
        row, column = column, row
    if len(tensor.block_shape) == 3:
        tile = tensor.load([batch, row, column]).reshape(tensor.block_shape[1], tensor.block_shape[2])
    else:
        tile = tensor.load([row, column])
    return tile.T if transposed else tile


@triton.jit
def tiled(a, b, c, depth, TILE: tl.constexpr, A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr):
    """Triton makes the pipeline."""
    down, across = tl.cdiv(c.shape[-2], TILE[0]), tl.cdiv(c.shape[-1], TILE[1])
    block = tl.program_id(0)
    batch, row, column = block // (down * across), block // across % down * TILE[0], block % across * TILE[1]
    total = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for k in range(0, depth, TILE[2]):
        left, right = _tile(a, batch, row, k, A_TRANSPOSED), _tile(b, batch, k, column, B_TRANSPOSED)
        total = tl.dot(left.to(right.dtype), right, total)
    if len(c.block_shape) == 3:
        c.store([batch, row, column], total.to(c.dtype)[None])
    else:
        c.store([row, column], total.to(c.dtype))


@gluon.jit
def _produce(a, b, lefts, rights, full, empty, row, column, steps):
    stages: gl.constexpr = lefts.shape[0]
    for step in range(steps):
        stage, k = step % stages, step * a.block_shape[1]
        mbarrier.wait(empty.index(stage), step // stages % 2 ^ 1)
        mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, k], full.index(stage), lefts.index(stage))
        tma.async_load(b, [k, column], full.index(stage), rights.index(stage))


@gluon.jit
def _consume(c, lefts, rights, full, empty, row, column, steps):
    stages: gl.constexpr = lefts.shape[0]
    total = _zeros(c)
    for step in range(steps):
        stage = step % stages
        mbarrier.wait(full.index(stage), step // stages % 2)
        total = hopper.warpgroup_mma(lefts.index(stage), rights.index(stage), total)
        mbarrier.arrive(empty.index(stage))
    _store(c, total, row, column)


@gluon.jit
def _zeros(c):
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], [16, c.block_shape[1], 16], cga_layout=c.layout.cga_layout
    )
    return gl.zeros(c.block_shape, gl.float32, layout)


@gluon.jit
def _store(c, total, row, column):
    staged = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout, total.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, column], staged)
    tma.store_wait(0)


@gluon.jit
def _corner(c):
    across = gl.cdiv(c.shape[1], c.block_shape[1])
    return gl.program_id(0) // across * c.block_shape[0], gl.program_id(0) % across * c.block_shape[1]


@gluon.jit
def specialised(a, b, c, depth):
    """A producer warp and consumer warpgroups, with two stages between them."""
    lefts = gl.allocate_shared_memory(a.dtype, [2, a.block_shape[0], a.block_shape[1]], a.layout)
    rights = gl.allocate_shared_memory(b.dtype, [2, b.block_shape[0], b.block_shape[1]], b.layout)
    full, empty = mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2)
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    row, column = _corner(c)
    steps = gl.cdiv(depth, a.block_shape[1])
    gl.warp_specialize(
        [
            (_consume, (c, lefts, rights, full, empty, row, column, steps)),
            (_produce, (a, b, lefts, rights, full, empty, row, column, steps)),
        ],
        [1],
        [40],
    )


@gluon.jit
def stepwise(a, b, c, depth):
    """One stage. In a cluster, each block has rows of its own and all share B."""
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    row, column = _corner(c)
    total = _zeros(c)
    for step in range(gl.cdiv(depth, a.block_shape[1])):
        if gl.num_ctas() > 1:
            hopper.cluster.barrier()
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, step * a.block_shape[1]], full, left)
        tma.async_load(b, [step * a.block_shape[1], column], full, right, multicast=gl.num_ctas() > 1)
        mbarrier.wait(full, step % 2)
        total = hopper.warpgroup_mma(left, right, total)
    mbarrier.invalidate(full)
    _store(c, total, row, column)
