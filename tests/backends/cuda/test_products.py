"""The shapes, layouts, types and epilogues that Hopper's product takes."""

import json
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import accy
from accy.fuzz.ptx import spilled_bytes
from tests.backends.cuda.products import TYPES, Product, compiled, drawn, ptx_of, schedules
from tests.helpers import accy_run, agrees_with_ref, backend_of, program

CLUSTERED = {"tile_m": 128, "tile_n": 64, "cluster_m": 2, "cluster_n": 2, "swizzle": 64, "stages": 2, "grid_tile_n": 2}


@pytest.mark.parametrize("keys", [{"stages": 3}, CLUSTERED], ids=["plain", "clustered"])
@pytest.mark.parametrize(
    ("product", "kernels"),
    [
        (Product(200, 328, 72, out="bf16"), 1),
        (Product(300, 136, 40, "f16", "f16", "f16", transposed=True, batch=(3,)), 1),
        (Product(70, 40, 24, batch=(2, 3)), 1),
        (Product(130, 75, 64, transposed=True), 1),
        (Product(1, 1, 1), 1),
        (Product(2, 1, 8, "f16", "f16", "f16"), 1),
        (Product(1, 300, 200, transposed=True), 1),
        (Product(1, 75, 64, out="bf16", transposed=True), 1),
        (Product(90, 72, 80, "i8", "f16", batch=(2,)), 1),
        # Rows that are no multiple of 16 bytes are copied first.
        (Product(129, 131, 77, out="bf16"), 3),
        (Product(65, 64, 35, "u8", "bf16"), 2),
        (Product(72, 130, 96, "bf16", "i8", transposed=True), 1),
        (Product(72, 130, 96, "f16", "u8", "f16"), 2),
    ],
    ids=str,
)
def test_ragged_sizes_and_batches(product, kernels, keys):
    loaded = compiled(product.text, **keys)
    assert schedules(loaded)[kernels - 1 :] == ["wgmma"]
    product.check(loaded)


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("cluster_n", [1, 4])
def test_a_transposed_left_operand(swizzle, cluster_n):
    text = "input A : bf16[88, 200]\ninput B : bf16[88, 72]\nC = transpose(A) @ B\noutput C"
    a, b = drawn("bf16", (88, 200)), drawn("bf16", (88, 72))
    loaded = compiled(text, swizzle=swizzle, tile_m=256 // cluster_n, tile_n=64, cluster_n=cluster_n)
    assert schedules(loaded) == ["wgmma"]
    np.testing.assert_array_equal(loaded.run([a, b])["C"], a.T.astype(float) @ b.astype(float))


@pytest.mark.parametrize(
    ("expression", "kernels"),
    [
        ("cast(relu(A @ B + bias), bf16)", 1),
        ("cast(A @ B * column + residual, f16)", 1),
        ("tanh(A @ B / 7) > 0.25", 1),
        ("cast(A @ B, i8)", 1),
        ("cast(A @ B, i32) >> 1", 1),
        ("transpose(A @ B + bias)", 1),
        ("cast(wide, bf16) @ B", 2),
        ("stack @ B + bias", 1),
        ("A @ transpose(stack, [0, 2, 1])", 1),
    ],
)
def test_what_is_fused(expression, kernels):
    source = program(
        "input A : bf16[150, 48]\ninput B : bf16[48, 72]\ninput wide : f32[150, 48]\ninput stack : bf16[2, 40, 48]\n"
        f"input bias : bf16[72]\ninput column : f32[150, 1]\ninput residual : f16[150, 72]\nC = {expression}\noutput C"
    )
    report = agrees_with_ref(source, target="cuda", round_trip="relu" in expression, saved=True)
    assert [bool(kernel["schedule"]) for kernel in report["kernels"]] == [False] * (kernels - 1) + [True]


def test_a_long_epilogue_does_not_spill():
    text = "input A : bf16[4000, 4096]\ninput B : bf16[4096, 4000]\ninput b : f32[4000]\ninput r : bf16[4000, 4000]\n"
    prepared = program(text + "C = cast(sigmoid(A @ B + b) + r, bf16)\noutput C").prepare("cuda", hw={"sm": 90})
    assert len(prepared.kernels) == 1 and spilled_bytes(prepared.assembly()) == 0


def test_tf32_is_close_and_is_not_f32():
    a, b = np.random.default_rng(0).standard_normal((2, 128, 128)).astype(np.float32)
    text, exact = Product(128, 128, 128, "f32", "f32").text, a.astype(float) @ b
    full, reduced = (abs(compiled(text, precision=each).run([a, b])["C"] - exact).max() for each in ("f32", "tf32"))
    assert full < 1e-4 and 1e-3 < reduced < 0.1
    agrees_with_ref(program(text), target="cuda", schedule={"precision": "tf32"})


def relative_bias(found, exact):
    return np.mean(found / exact - 1)


@pytest.mark.parametrize(
    ("product", "keys"),
    [
        (Product(64, 64, 64, "f32", "f32", transposed=True), {}),
        (Product(64, 64, 63, "f32", "f32"), {}),
        (Product(128, 128, 64, "f32", "f32", transposed=True), CLUSTERED | {"tile_m": 64}),
        (Product(64, 64, 64, "f16", "f32"), {}),
        (Product(64, 64, 64, "f32", "u8"), {}),
    ],
    ids=["in place", "repacked", "multicast", "with f16", "with u8"],
)
def test_tf32_products_have_no_bias(product, keys):
    """Truncation takes 3.5e-4 off each f32 factor, on average."""
    random, types = np.random.default_rng(0), (product.lhs, product.rhs)
    a, b = (random.uniform(1, 64, shape).astype(TYPES[t]) for t, shape in zip(types, product.shapes, strict=True))
    loaded = compiled(product.text, precision="tf32", **keys)
    exact = a.astype(float) @ (b.T if product.transposed else b).astype(float)
    assert schedules(loaded)[-1] == "wgmma" and abs(relative_bias(loaded.run([a, b])["C"], exact)) < 2e-5


def test_tf32_rounds_factors_to_nearest_even_and_leaves_the_epilogue_and_the_result_in_f32():
    ulp = 2.0**-10
    given = 1 + ulp * np.resize([0.25, 0.5, 0.75, 1.5, 1023.5, 1], (64, 32))
    rounded = 1 + ulp * np.resize([0, 0, 1, 2, 1024, 1], (64, 32))
    signs, addend = np.resize([1, -1], (64, 1)), np.full((64, 32), 2.0**-10 + 2.0**-22)
    text = "input A : f32[64, 32]\ninput B : f32[32, 32]\ninput D : f32[64, 32]\nC = A @ B + D\noutput C"
    found = compiled(text, precision="tf32").run([signs * given, np.eye(32), addend])["C"]
    np.testing.assert_array_equal(found, signs * rounded + addend)


def test_an_artifact_with_a_truncating_tf32_kernel_is_compiled_again(tmp_path):
    """Revision 1 loaded tf32 factors through FLOAT32 tensor maps."""
    artifact = compiled(Product(64, 64, 64, "f32", "f32", transposed=True).text, precision="tf32").artifact
    details = json.loads(json.dumps(artifact.image.details).replace('"dtype": "tf32"', '"dtype": "f32"'))
    replace(artifact, revision=1, image=replace(artifact.image, details=details)).save(path := tmp_path / "old.accy")
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 64, 64)).astype(np.float32)
    loaded = accy.load(path).compile(backend_of("cuda"))
    assert schedules(loaded) == ["wgmma"] and abs(relative_bias(loaded.run([a, b])["C"], a.astype(float) @ b.T)) < 2e-5


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(("narrow", "low", "count"), [("i8", -128, 256), ("u8", 0, 256), ("i4", -8, 16)])
def test_every_narrow_value_is_widened_exactly_and_in_registers(narrow, low, count, dtype, swizzle):
    a = np.random.default_rng(0).permutation(128 * 128).reshape(128, 128) % count + low
    loaded = compiled(Product(128, 128, 128, narrow, dtype).text, swizzle=swizzle)
    result = loaded.measure([a, np.eye(128)])
    np.testing.assert_array_equal(result.outputs["C"], a)
    assert result.report["device_bytes"] == 128 * 128 * ((0.5 if narrow == "i4" else 1) + 2 + 4)


@pytest.mark.parametrize("swizzle", [32, 128])
@pytest.mark.parametrize(
    ("narrow", "dtype", "groups", "group"),
    [
        ("i4", "bf16", 2, 128),
        ("i4", "f16", 5, 32),
        ("i4", "bf16", 4, 24),
        ("i4", "bf16", 8, 4),
        ("i4", "bf16", 1, 96),
        ("i4", "f16", 7, 3),
        ("i8", "bf16", 48, 1),
        ("u8", "f16", 3, 16),
    ],
)
def test_scales_by_the_group(narrow, dtype, groups, group, swizzle):
    k = groups * group
    text = f"input A : {narrow}[2, 70, {groups}, {group}]\ninput scale : {dtype}[2, 70, {groups}, 1]\n"
    text += f"input B : {dtype}[2, {k}, 40]\nC = reshape(cast(A, {dtype}) * scale, [2, 70, {k}]) @ B\noutput C"
    a, b = drawn(narrow, (2, 70, groups, group)), drawn(dtype, (2, k, 40))
    scale = drawn(dtype, (2, 70, groups, 1), 1)
    weights = (a * scale.astype(float)).astype(TYPES[dtype]).astype(float).reshape(2, 70, k)
    loaded = compiled(text, swizzle=swizzle)
    assert f"mul.rn.{dtype}x2" in ptx_of(loaded) and len(loaded.kernels) == 1 + (k % 16 > 0)
    np.testing.assert_array_equal(loaded.run([a, scale, b])["C"], weights @ b.astype(float))


def test_an_infinite_scale_does_not_reach_the_padding_of_k():
    text = "input A : i8[64, 48]\ninput s : bf16[64, 1]\ninput B : bf16[48, 64]\nC = (cast(A, bf16) * s) @ B\noutput C"
    inputs = np.ones((64, 48)), np.full((64, 1), np.inf, ml_dtypes.bfloat16), np.ones((48, 64))
    assert (compiled(text).run(inputs)["C"] == np.inf).all()


def test_split_k():
    report = agrees_with_ref(program(Product(32, 8, 70_000).text), target="cuda")
    assert [kernel["macs"] for kernel in report["kernels"] if kernel["schedule"]] == [256 * 65_536, 256 * 4_464]


def test_a_nan_that_tf32_turns_into_an_infinity_passes_the_check(here):
    (here / "p.tiny").write_text(Product(64, 64, 32, "f32", "f32").text)
    np.savez("in.npz", A=np.full((64, 32), 0x7F80_0001, np.uint32).view(np.float32), B=np.ones((32, 64)))
    words = "p.tiny --target cuda --emulate --check --inputs in.npz --schedule precision=tf32"
    assert accy_run(*words.split()).exit_code == 0
