"""One line of a kernel's PTX is spoilt. The assembler takes it, and the emulator must not."""

import re
from dataclasses import replace

import pytest

from accy.backends.cuda import CudaBackend
from accy.fuzz.ptx import assemble
from accy.support.diagnostics import CheckError
from tests.backends.cuda.products import Product, compiled, ptx_of

KEYS = {"tile_m": 128, "tile_n": 128, "stages": 2, "cluster_m": 2}
PLAIN, MIXED, PORTABLE = Product(512, 384, 256), Product(512, 384, 256, "i8"), Product(64, 64, 128, "f32", "f32")
WAIT = r"mbarrier\.try_wait\S* (%p\d+).*"
UNSAFE = "race|read before completion"

# What to replace, with what, at which match, and the kinds of report that name it.
FAULTS = {
    "the consumers do not wait": (PLAIN, WAIT, r"setp.eq.s32 \1, 0, 0;", 0, UNSAFE),
    "the producer does not wait": (PLAIN, WAIT, r"setp.eq.s32 \1, 0, 0;", 1, f"{UNSAFE}|bad mbarrier"),
    "the producer leaves early": (PLAIN, WAIT, r"setp.eq.s32 \1, 0, 0;", 2, "early exit"),
    "the consumers' parity stays": (PLAIN, r"(mbarrier\.try_wait.*), %r\d+;", r"\1, 0;", 0, f"{UNSAFE}|deadlock"),
    "the producer's parity stays": (PLAIN, r"(mbarrier\.try_wait.*), %r\d+;", r"\1, 0;", 1, "deadlock"),
    "no bytes are expected": (PLAIN, r"\.expect_tx(.*), \d+;", r"\1;", 0, f"{UNSAFE}|deadlock"),
    "a stage is never released": (PLAIN, r"mbarrier\.arrive\.shared::cluster.*", "", 0, "deadlock"),
    "a stage is released early": (PLAIN, r"(wgmma\.wait_group\S*) 1;", r"\1 2;", 0, "race"),
    "the accumulators are read early": (PLAIN, r"wgmma\.wait_group\S* 0;", "", 0, UNSAFE),
    "no proxy fence": (PLAIN, r"fence\.proxy\.async.*", "", 1, "missing proxy fence"),
    "a subtile is overwritten early": (PLAIN, r"cp\.async\.bulk\.wait_group.*", "", 2, "race"),
    "a subtile is stored early": (PLAIN, r"bar\.sync %r.*", "", 1, "race|missing proxy fence"),
    "the cluster does not synchronise": (
        PLAIN,
        r"barrier\.cluster\.arrive;\s*barrier\.cluster\.wait;",
        "bar.sync 0;",
        0,
        "race",
    ),
    "a load is not shared": (PLAIN, r"\.multicast::cluster(.*), %h\d+;", r"\1;", 0, "deadlock"),
    "a wrong swizzle": (PLAIN, r"0x4(0000040)", r"0x8\1", 0, "wrong answer"),
    "a wrong stride": (PLAIN, r"0x4000004(0)", r"0x4000002\1", 1, "wrong answer"),
    "widened registers are overwritten": (MIXED, r"(wgmma\.wait_group\S*) 1;", r"\1 7;", None, "race"),
    "no barrier between copying and reading": (PORTABLE, r"bar\.sync 0;", "", 0, "race"),
    "no barrier between reading and copying": (PORTABLE, r"bar\.sync 0;", "", 1, "race"),
    "a load past the end": (PORTABLE, r"(ld\.global\S* %r\d+, \[%d\d+)\]", r"\1+16384]", 0, "out of bounds"),
}


def spoilt(ptx, pattern, replacement, occurrence):
    if occurrence is None:
        return re.sub(pattern, replacement, ptx)
    found = list(re.finditer(pattern, ptx))[occurrence]
    return ptx[: found.start()] + found.expand(replacement) + ptx[found.end() :]


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name):
    product, *change, reports = FAULTS[name]
    sound = compiled(product.text, **{} if product is PORTABLE else KEYS)
    ptx = spoilt(ptx_of(sound), *change)
    try:
        assemble(ptx)
    except CheckError as error:
        assert error.message.startswith("slow PTX")
    artifact = replace(sound.artifact, image=replace(sound.artifact.image, code=[ptx.encode()]))
    for seed in range(2):
        with pytest.raises((CheckError, AssertionError)) as caught:
            product.check(artifact.load(CudaBackend(emulate=True, seed=seed)))
        message = caught.value.message if isinstance(caught.value, CheckError) else f"wrong answer: {caught.value}"
        assert re.search(reports, message.partition(":")[0]), message


@pytest.mark.parametrize("product", [PLAIN, MIXED], ids=["plain", "mixed"])
def test_the_sound_kernels_pass_in_any_order_of_events(product):
    for seed in range(4):
        product.check(compiled(product.text, seed, **KEYS))
