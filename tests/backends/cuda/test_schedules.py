"""Hopper's product under every key: each draw is assembled and run against NumPy, or is refused as it must be."""

import re

import pytest
from hypothesis import HealthCheck, given, reject, seed, settings
from hypothesis import strategies as st

import accy
from accy.fuzz.ptx import spilled_bytes
from accy.support.diagnostics import UsageError
from tests.backends.cuda.products import Product, compiled, ptx_of, schedules
from tests.helpers import program

SIZES = (128, 256, 512, 2048)
CLUSTERS = [(m, n) for m in (1, 2, 4) for n in (1, 2, 4) if m * n <= 8]
TYPES = [("f16", "f16"), ("bf16", "bf16"), ("f32", "f32"), ("i8", "bf16"), ("u8", "f16")]


@st.composite
def draws(draw, largest):
    def one(*values):
        return draw(st.sampled_from(values))

    (lhs, rhs), (cluster_m, cluster_n) = one(*TYPES), one(*CLUSTERS)
    sizes = [one(*(size for size in SIZES if size <= largest)) for _ in "mnk"]
    return Product(*sizes, lhs, rhs, one("f32", rhs), one(False, True)), {
        "stages": one(2, 3, 4, 5),
        "swizzle": one(32, 64, 128),
        "tile_m": one(64, 128, 256),
        "tile_n": one(64, 128, 256),
        "grid_tile_n": one(1, 2, 4, 8, 16),
        "cluster_m": cluster_m,
        "cluster_n": cluster_n,
        "precision": "tf32" if rhs == "f32" else one("f32", "tf32"),
    }


def shortfalls(product, stages, swizzle, tile_m, tile_n, **others):
    """The resources that a schedule needs, by the formulas of docs/CUDA.md."""
    warpgroups, row = min(2, tile_m // 64), swizzle // 2 if product.lhs in ("i8", "u8") else swizzle
    shared = stages * (tile_m * row + tile_n * swizzle + 16) + 16_384 * warpgroups
    registers = tile_m * tile_n // (128 * warpgroups) + 40
    return [f"{shared:,} bytes of shared memory, but 232,448 are available"] * (shared > 232_448) + [
        f"{registers} registers a thread, but 232 are available"
    ] * (registers > 232)


def test_drawn_schedules(request):
    count, number, largest = map(request.config.getoption, ("--draws", "--draw-seed", "--largest"))
    executed, refused = [], []

    @seed(number)
    @settings(max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(draws(largest))
    def run(draw):
        product, keys = draw
        if lacking := shortfalls(product, **keys):
            with pytest.raises(accy.Error) as error:
                compiled(product.text, **keys)
            assert error.value.message == "this schedule needs " + "; and ".join(lacking)
            refused.append(draw)
            reject()
        report = product.check(compiled(product.text, len(executed), **keys))
        assert report["kernels"][-1]["schedule"] == keys | {"precision": "tf32" if product.rhs == "f32" else "f32"}
        executed.append(draw)

    run()
    print(f"{len(executed)} executed, {len(refused)} refused")
    assert len(executed) >= count


@pytest.mark.parametrize(("cluster_m", "cluster_n"), CLUSTERS)
def test_each_cluster_at_the_largest_size(request, cluster_m, cluster_n):
    side = request.config.getoption("--largest")
    product = Product(side, side, max(192, side // 8), transposed=cluster_m > cluster_n)
    loaded = compiled(product.text, cluster_m=cluster_m, cluster_n=cluster_n, tile_m=64, tile_n=64, stages=2)
    assert ("multicast" in ptx_of(loaded)) == (cluster_m * cluster_n > 1)
    product.check(loaded)


@pytest.mark.parametrize(
    "product",
    [
        *(Product(side, side, side, out="bf16") for side in (64, 512, 1024, 4096, 8192)),
        Product(4096, 4096, 4096, "f16", "f16", transposed=True),
        Product(4096, 8192, 4096, "i8", out="bf16"),
        Product(4096, 8192, 4096, "u8", "f16"),
        Product(4000, 4001, 4002, batch=(2,)),
        Product(4096, 4096, 4096, "f32", "f32"),
        Product(16384, 64, 4096, "i8"),
    ],
    ids=str,
)
@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_default_schedules_neither_spill_nor_serialise(product, precision):
    prepared = program(product.text).prepare("cuda", hw={"sm": 90}, schedule={"precision": precision})
    assert ("wgmma" in prepared.assembly()) == (product.rhs != "f32" or precision == "tf32")
    assert spilled_bytes(prepared.assembly()) == 0


def test_a_large_product_gets_all_that_the_fastest_kernels_have():
    ptx = program(Product(8192, 8192, 8192, out="bf16").text).prepare("cuda", hw={"sm": 90}).assembly()
    for feature in ("m64n256k16", "multicast::cluster", "setmaxnreg.inc", "%nctaid", "global.shared::cta"):
        assert feature in ptx
    assert ptx.count("wgmma.mma_async") == 4 and ptx.count(".entry") == 1


def test_keys_that_are_left_open_are_chosen_to_fit():
    product = Product(256, 256, 64)
    keys = product.check(compiled(product.text, tile_m=256, tile_n=128))["kernels"][0]["schedule"]
    assert (keys["stages"], keys["swizzle"]) == (4, 128)
    keys = product.check(compiled(product.text, tile_m=256, tile_n=128, stages=5))["kernels"][0]["schedule"]
    assert keys["swizzle"] == 64


def test_f32_keeps_its_precision_unless_asked():
    text = Product(128, 128, 128, "f32", "f32").text
    assert schedules(compiled(text)) == ["shared"]
    with pytest.raises(accy.Error, match="stages needs precision=tf32"):
        compiled(text, stages=3)
    # The first kernel transposes B.
    assert schedules(compiled(text, precision="tf32")) == ["registers", "wgmma"]
    assert schedules(compiled(Product(128, 128, 128, "f32", "f32", transposed=True).text, precision="tf32")) == [
        "wgmma"
    ]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schedule": {"stages": 6}}, "stages cannot be 6; it takes 2, 3, 4, 5"),
        ({"schedule": {"swizzle": "128"}}, "swizzle cannot be '128'"),
        ({"schedule": {"cluster_m": 4, "cluster_n": 4}}, "at most 8 blocks"),
        ({"schedule": {"precision": "f16"}}, "it takes f32 or tf32"),
        ({"schedule": {"stage": 2}}, "did you mean 'stages'"),
        ({"schedule": {"stages": 2}, "opt": 1}, "--schedule needs -O2"),
        ({"schedule": {"stages": 2}, "hw": {"sm": 80}}, "--hw sm=90 compiles for Hopper"),
        ({"hw": {"sm": 75}}, "sm cannot be 75"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        program(Product(128, 128, 128).text).prepare("cuda", **settings)
