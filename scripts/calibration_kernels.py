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
    """A plain tiled matmul, which Triton pipelines itself."""
    tiles_m, tiles_n = tl.cdiv(c.shape[-2], TILE[0]), tl.cdiv(c.shape[-1], TILE[1])
    block = tl.program_id(0)
    batch, row, column = block // (tiles_m * tiles_n), block // tiles_n % tiles_m * TILE[0], block % tiles_n * TILE[1]
    accumulator = tl.zeros((TILE[0], TILE[1]), tl.float32)
    for k in range(0, depth, TILE[2]):
        left, right = _tile(a, batch, row, k, A_TRANSPOSED), _tile(b, batch, k, column, B_TRANSPOSED)
        accumulator = tl.dot(left.to(right.dtype), right, accumulator)
    if len(c.block_shape) == 3:
        c.store([batch, row, column], accumulator.to(c.dtype)[None])
    else:
        c.store([row, column], accumulator.to(c.dtype))


@gluon.jit
def _produce(a, b, lefts, rights, full, empty, row, column, k_tiles):
    stages: gl.constexpr = lefts.shape[0]
    for k_tile in range(k_tiles):
        stage, k = k_tile % stages, k_tile * a.block_shape[1]
        mbarrier.wait(empty.index(stage), k_tile // stages % 2 ^ 1)
        mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, k], full.index(stage), lefts.index(stage))
        tma.async_load(b, [k, column], full.index(stage), rights.index(stage))


@gluon.jit
def _consume(c, lefts, rights, full, empty, row, column, k_tiles):
    stages: gl.constexpr = lefts.shape[0]
    accumulator = _zeros(c)
    for k_tile in range(k_tiles):
        stage = k_tile % stages
        mbarrier.wait(full.index(stage), k_tile // stages % 2)
        accumulator = hopper.warpgroup_mma(lefts.index(stage), rights.index(stage), accumulator)
        mbarrier.arrive(empty.index(stage))
    _store(c, accumulator, row, column)


@gluon.jit
def _zeros(c):
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], [16, c.block_shape[1], 16], cga_layout=c.layout.cga_layout
    )
    return gl.zeros(c.block_shape, gl.float32, layout)


@gluon.jit
def _store(c, accumulator, row, column):
    staged = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout, accumulator.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, column], staged)
    tma.store_wait(0)


@gluon.jit
def _tile_origin(c):
    tiles_n = gl.cdiv(c.shape[1], c.block_shape[1])
    return gl.program_id(0) // tiles_n * c.block_shape[0], gl.program_id(0) % tiles_n * c.block_shape[1]


@gluon.jit
def specialised(a, b, c, depth):
    """A producer warp and consumer warpgroups, with two stages between them."""
    lefts = gl.allocate_shared_memory(a.dtype, [2, a.block_shape[0], a.block_shape[1]], a.layout)
    rights = gl.allocate_shared_memory(b.dtype, [2, b.block_shape[0], b.block_shape[1]], b.layout)
    full, empty = mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2)
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    row, column = _tile_origin(c)
    k_tiles = gl.cdiv(depth, a.block_shape[1])
    gl.warp_specialize(
        [
            (_consume, (c, lefts, rights, full, empty, row, column, k_tiles)),
            (_produce, (a, b, lefts, rights, full, empty, row, column, k_tiles)),
        ],
        [1],
        [40],
    )


@gluon.jit
def stepwise(a, b, c, depth):
    """A single-stage matmul. In a cluster, each CTA has rows of its own, and B is multicast to all."""
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    full = mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    row, column = _tile_origin(c)
    accumulator = _zeros(c)
    for k_tile in range(gl.cdiv(depth, a.block_shape[1])):
        if gl.num_ctas() > 1:
            hopper.cluster.barrier()
        mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [row, k_tile * a.block_shape[1]], full, left)
        tma.async_load(b, [k_tile * a.block_shape[1], column], full, right, multicast=gl.num_ctas() > 1)
        mbarrier.wait(full, k_tile % 2)
        accumulator = hopper.warpgroup_mma(left, right, accumulator)
    mbarrier.invalidate(full)
    _store(c, accumulator, row, column)
