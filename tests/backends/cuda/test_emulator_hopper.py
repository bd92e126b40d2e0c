"""The emulator on a small pipelined matmul, right and with one fault at a time.

Layouts are checked independently by scripts/calibrate.py. These tests are about what is reported.
"""

import numpy as np
import pytest

from accy.backends.cuda.emulator import Emulator
from accy.backends.cuda.machine import Call, Pointer, TensorMap
from tests.backends.cuda.test_emulator import assembled, module, reports, run, upload

# A cluster of two blocks makes two tiles each, of 64 x 16. A stage has 64 x 16 of A, and 16 x 16 of B, of which each
# block loads half for both. Shared memory holds two stages of 4096 bytes, the result, and the mbarriers.
ROWS, COLUMNS, DEPTH = 100, 32, 72
RESULT, FULL, EMPTY = 8192, 12288, 12304
ACCUMULATOR = "{%r100, %r101, %r102, %r103, %r104, %r105, %r106, %r107}"
DESCRIPTOR = 3 << 62 | 16 << 32
MULTIPLY = f"wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {ACCUMULATOR}"
LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
NEXT_STAGE = """
and.b32 stage, count, 1;
bfe.u32 parity, count, 1, 1;
mad.lo.u32 tiles, stage, 4096, base;
mad.lo.u32 barriers, stage, 8, base;
"""
PIPELINE = f"""
.reg .b32 rank, row, column, count, k, stage, parity, tiles, barriers;
.reg .pred leader;
mov.b64 %d0, a; cvta.param.u64 %d0, %d0;
mov.b64 %d1, b; cvta.param.u64 %d1, %d1;
mov.b64 %d2, c; cvta.param.u64 %d2, %d2;
mov.u32 rank, %cluster_ctarank;
mul.lo.u32 row, rank, 64;
mov.u32 count, 0;
mov.u32 column, 0;
setp.eq.u32 leader, thread, 0;
@leader prefetch.tensormap [%d0];
@leader mbarrier.init.shared::cta.b64 [base+{FULL}], 1;
@leader mbarrier.init.shared::cta.b64 [base+{FULL + 8}], 1;
@leader mbarrier.init.shared::cta.b64 [base+{EMPTY}], 8;
@leader mbarrier.init.shared::cta.b64 [base+{EMPTY + 8}], 8;
fence.mbarrier_init.release.cluster; // fence the initialisation
barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned; // start together
setp.lt.u32 %p0, thread, 128;
@%p0 bra consumer;

setmaxnreg.dec.sync.aligned.u32 40; // give registers
setp.eq.u32 %p0, thread, 128;
@!%p0 bra done;
produce_tile:
mov.u32 k, 0;
produce:
{NEXT_STAGE}
xor.b32 parity, parity, 1; // start with empty stages
drained: mbarrier.try_wait.parity.shared::cta.b64 %p1, [barriers+{EMPTY}], parity; @!%p1 bra drained; // wait for empty
mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers+{FULL}], 2560; // expect
{LOAD} [tiles], [%d0, {{k, row}}], [barriers+{FULL}];
mad.lo.u32 %r1, rank, 256, tiles;
mad.lo.u32 %r2, rank, 8, column;
mov.b16 %h0, 3; // receivers
{LOAD}.multicast::cluster [%r1+2048], [%d1, {{k, %r2}}], [barriers+{FULL}], %h0;
add.u32 count, count, 1;
add.u32 k, k, 16;
setp.lt.u32 %p1, k, {DEPTH};
@%p1 bra produce;
add.u32 column, column, 16;
setp.lt.u32 %p1, column, {COLUMNS};
@%p1 bra produce_tile;
bra done;

consumer:
setmaxnreg.inc.sync.aligned.u32 208;
and.b32 %r10, thread, 31;
setp.lt.u32 %p2, %r10, 2;
consume_tile:
mov.u32 k, 0;
consume:
{NEXT_STAGE}
filled: mbarrier.try_wait.parity.shared::cta.b64 %p1, [barriers+{FULL}], parity; @!%p1 bra filled; // wait for full
shr.u32 %r1, tiles, 4;
and.b32 %r1, %r1, 0x3fff;
cvt.u64.u32 %d3, %r1;
or.b64 %d3, %d3, {DESCRIPTOR:#x};
add.u64 %d4, %d3, 128;
setp.ne.u32 %p3, k, 0;
// load A
wgmma.fence.sync.aligned; // fence the registers
{MULTIPLY}, %d3, %d4, %p3, 1, 1, 0, 0; // multiply
wgmma.commit_group.sync.aligned; // commit the product
wgmma.wait_group.sync.aligned 0; // wait for the product
@%p2 mapa.shared::cluster.u32 %r2, barriers, %r10;
@%p2 mbarrier.arrive.shared::cluster.b64 _, [%r2+{EMPTY}]; // release
add.u32 count, count, 1;
add.u32 k, k, 16;
setp.lt.u32 %p1, k, {DEPTH};
@%p1 bra consume;

@leader cp.async.bulk.wait_group.read 0; // wait for the last tile
bar.sync 1, 128; // the result is free
shr.u32 %r3, thread, 5;
bfe.u32 %r4, thread, 2, 3;
mad.lo.u32 %r3, %r3, 16, %r4;
mad.lo.u32 %r3, %r3, 64, base;
and.b32 %r4, thread, 3;
mad.lo.u32 %r3, %r4, 8, %r3;
st.shared.v2.b32 [%r3+{RESULT}], {{%r100, %r101}};
st.shared.v2.b32 [%r3+{RESULT + 512}], {{%r102, %r103}};
st.shared.v2.b32 [%r3+{RESULT + 32}], {{%r104, %r105}};
st.shared.v2.b32 [%r3+{RESULT + 544}], {{%r106, %r107}};
fence.proxy.async.shared::cta; // fence the result
bar.sync 1, 128; // the result is written
@leader cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d2, {{column, row}}], [base+{RESULT}]; // store
cp.async.bulk.commit_group; // commit the store
add.u32 column, column, 16;
setp.lt.u32 %p1, column, {COLUMNS};
@%p1 bra consume_tile;
@leader cp.async.bulk.wait_group.read 0; // wait at the end

done:
barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned; // end together
"""
A_IN_REGISTERS = {
    "load A": """
    shr.u32 %r5, thread, 5;
    and.b32 %r6, thread, 15;
    mad.lo.u32 %r5, %r5, 16, %r6;
    shl.b32 %r6, thread, 2;
    xor.b32 %r6, %r6, thread;
    and.b32 %r6, %r6, 16;
    mad.lo.u32 %r5, %r5, 32, %r6;
    add.u32 %r5, %r5, tiles;
    ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r50, %r51, %r52, %r53}, [%r5];
    """,
    "multiply": f"{MULTIPLY}, {{%r50, %r51, %r52, %r53}}, %d4, %p3, 1, 1, 0;",
}


def edited(edits):
    """Replaces the lines that end in these comments. `...` stands for the line as it was."""
    lines = [line.partition("// ") for line in PIPELINE.splitlines()]
    assert set(edits) <= {comment for _, _, comment in lines}
    return "\n".join(edits.get(comment, "...").replace("...", code) for code, _, comment in lines)


def multiply(edits, seed=0, **a_map):
    """The kernel's result, and the expected one."""
    emulator, random = Emulator(seed), np.random.default_rng(0)
    a, b = (random.integers(-9, 9, (rows, DEPTH)).astype(np.float16) for rows in (ROWS, COLUMNS))
    result = Pointer(emulator.allocate(4 * ROWS * COLUMNS), 4 * ROWS * COLUMNS)
    maps = [
        TensorMap(upload(emulator, a), "f16", (DEPTH, ROWS), (2 * DEPTH,), (16, 64), 32)._replace(**a_map),
        TensorMap(upload(emulator, b), "f16", (DEPTH, COLUMNS), (2 * DEPTH,), (16, 8), 32),
        TensorMap(result, "f32", (COLUMNS, ROWS), (4 * COLUMNS,), (16, 64), 0),
    ]
    parameters = ", ".join(f".param .align 64 .b8 {name}[128]" for name in "abc")
    loaded = emulator.load(assembled(module(edited(edits), parameters, ".maxntid 256 .minnctapersm 2")))
    emulator.run(loaded, [Call("kernel", 2, 256, maps, EMPTY + 16, cluster=2)])
    return emulator.read(*result).view(np.float32).tolist(), (a.astype(np.float32) @ b.T).ravel().tolist()


@pytest.mark.parametrize("edits", [{}, A_IN_REGISTERS], ids=["A in shared memory", "A in registers"])
@pytest.mark.parametrize("seed", range(3))
def test_the_pipeline_is_right(edits, seed):
    result, expected = multiply(edits, seed)
    assert result == expected


def test_a_descriptor_with_another_swizzle_gives_another_result():
    result, expected = multiply({"load A": f"xor.b64 %d4, %d4, {1 << 62};"})
    assert result != expected


RELEASE = (
    f"@%p2 mapa.shared::cluster.u32 %r2, barriers, %r10; @%p2 mbarrier.arrive.shared::cluster.b64 _, [%r2+{EMPTY}];"
)
EARLY, WGMMA_READS, STORE_READS = "read before completion", "a wgmma may still be", "a bulk store may still be"
# What is reported depends on whether the load or the product is issued first.
UNORDERED = f"({EARLY}|race)"
FAULTS = [
    (UNORDERED, "", {"wait for full": ""}),
    (UNORDERED, "", {"wait for full": "xor.b32 parity, parity, 1; ..."}),
    (UNORDERED, "", A_IN_REGISTERS | {"wait for full": ""}),
    ("(race|bad mbarrier)", "", {"wait for empty": ""}),
    ("deadlock", f"phase 0 of the mbarrier at {EMPTY}", {"start with empty stages": ""}),
    ("deadlock", f"phase 0 of the mbarrier at {FULL}", {"expect": ""}),
    (f"({EARLY}|deadlock)", "", {"expect": f"mbarrier.arrive.shared::cta.b64 _, [barriers+{FULL}];"}),
    (f"({EARLY}|deadlock)", "", {"expect": f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [barriers+{FULL}], 2304;"}),
    ("bad mbarrier", "more than the 1 arrivals", {"expect": "... ..."}),
    ("deadlock", "", {"receivers": "mov.b16 %h0, 1;"}),
    ("out of bounds", "no block of rank 2", {"receivers": "mov.b16 %h0, 7;"}),
    (UNORDERED, "wgmma", {"wait for the product": ""}),
    (UNORDERED, "wgmma", {"commit the product": ""}),
    ("race", WGMMA_READS, {"wait for the product": RELEASE + "...", "release": ""}),
    # Each block hears only from its own consumers, twice, but writes to the other as well.
    ("race", "", {"release": f"@%p2 mbarrier.arrive.shared::cta.b64 _, [barriers+{EMPTY}];"}),
    (EARLY, "accumulator", {"wait for the product": "mov.b32 %r9, %r103; ..."}),
    ("race", "accumulator", {"wait for the product": "mov.b32 %r103, 0; ..."}),
    ("race", "reads as A", A_IN_REGISTERS | {"wait for the product": "mov.b32 %r52, 0; ..."}),
    ("race", "a thread may still be reading", {"release": "... ld.shared.b32 %r9, [tiles];"}),
    ("missing wgmma fence", "first", {"fence the registers": ""}),
    ("missing wgmma fence", "since", {"fence the registers": "... mov.b32 %r100, 0;"}),
    ("missing wgmma fence", "since", A_IN_REGISTERS | {"fence the registers": "... mov.b32 %r50, 0;"}),
    ("missing proxy fence", "bulk.tensor", {"fence the result": ""}),
    ("missing proxy fence", "bulk.tensor", {"fence the result": "@leader ..."}),
    ("missing proxy fence", "mma_async", {"load A": "@leader st.shared.b32 [tiles], 0; bar.sync 1, 128;"}),
    ("race", "another thread writes", {"the result is written": ""}),
    ("race", STORE_READS, {"wait for the last tile": ""}),
    ("race", STORE_READS, {"wait for the last tile": "@leader cp.async.bulk.wait_group.read 1;"}),
    ("race", STORE_READS, {"the result is free": ""}),
    ("race", STORE_READS, {"commit the store": ""}),
    ("race", "global memory", {"store": "mov.u32 row, 0; ..."}),
    ("race", "overwrites an mbarrier", {"store": f"st.shared.b32 [base+{FULL}], 0;"}),
    ("race", "mbarrier.init", {"start together": ""}),
    ("race", "mbarrier.init", {"start together": "bar.sync 0;"}),
    ("race", "mbarrier.init", {"fence the initialisation": ""}),
    ("early exit", STORE_READS, {"wait at the end": ""}),
    ("early exit", "", {"end together": ""}),
    ("early exit", "bulk load", {"end together": f"... @leader {LOAD} [base], [%d0, {{0, 0}}], [base+{FULL}];"}),
    ("deadlock", "registers from the block's pool", {"give registers": "setmaxnreg.dec.sync.aligned.u32 56;"}),
    ("deadlock", "barrier 1", {"the result is free": "bar.sync 1, 160;"}),
    ("divergence", "128 threads", {"fence the registers": "@%p2 ..."}),
    ("misaligned", "128", {"expect": "... add.u32 tiles, tiles, 64;"}),
    ("misaligned", "into a row", {"expect": "... add.u32 k, k, 1;"}),
    ("out of bounds", "shared memory", {"load A": "add.u64 %d3, %d3, 700;"}),
]


@pytest.mark.parametrize("kind, reason, edits", FAULTS, ids=[" and ".join(edits) for _, _, edits in FAULTS])
def test_a_fault_is_reported_whatever_the_seed(kind, reason, edits):
    for seed in range(3):
        with reports(kind, reason):
            multiply(edits, seed)


@pytest.mark.parametrize(
    "change",
    [
        {"strides": (2 * DEPTH - 8,)},
        {"box": (16, 257)},
        {"box": (32, 32)},
        {"box": (4, 64), "swizzle": 0},
        {"swizzle": 16},
        {"shape": (DEPTH, ROWS + 1)},
        {"shape": (DEPTH, 0)},
        {"shape": (DEPTH, ROWS, 1), "strides": (2 * DEPTH, 0), "box": (16, 64, 1)},
    ],
    ids=str,
)
def test_bad_tensor_maps(change):
    with reports("bad tensor map"):
        multiply({}, **change)


def test_shuffles_and_elections_keep_to_their_warp():
    body = (
        "shfl.sync.idx.b32 %r2, %r0, 5, 31, -1; elect.sync _|%p0, -1; @%p0 neg.s32 %r2, %r2; st.global.b32 [%d1], %r2;"
    )
    assert run(body).tolist() == [(thread // 32 * 32 + 5) * (1 if thread % 32 else -1) for thread in range(128)]


def test_one_thread_hands_what_it_wrote_to_another_warp():
    body = """
    setp.eq.u32 %p0, thread, 3;
    @%p0 mbarrier.init.shared.b64 [base], 1;
    bar.sync 0;
    setp.eq.u32 %p1, thread, WRITER;
    @%p1 st.shared.u32 [base+8], 77;
    @%p0 mbarrier.arrive.shared.b64 _, [base];
    setp.lt.u32 %p1, thread, 32;
    @%p1 ret;
    again: mbarrier.try_wait.parity.shared.b64 %p1, [base], 0; @!%p1 bra again;
    ld.shared.u32 %r2, [base+8];
    st.global.u32 [%d1], %r2;
    """
    assert run(body.replace("WRITER", "3"), blocks=1)[32:].tolist() == [77] * 32
    with reports("race", "another thread writes"):
        run(body.replace("WRITER", "4"), blocks=1)
