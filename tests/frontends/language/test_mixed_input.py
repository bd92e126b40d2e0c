"""The i4 type, and products that widen and scale an operand in their loads."""

import ml_dtypes
import numpy as np
import pytest

import accy
from accy.dialects.kernel.compute import Compute
from accy.dialects.kernel.device import Device
from accy.passes.kernel.lower import LowerToKernel
from accy.passes.manager import PassManager
from tests.helpers import accy_run, agrees_with_ref, program

M, K, N, G = 6, 24, 5, 8
LIMITS = {"i4": (-8, 7), "i8": (-128, 127), "u8": (0, 255)}
FLOATS = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32}


def numbers(shape, low=-8, high=7, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True)


def widened(values, scales, kind):
    """Each product is exact in float64, and is then rounded once."""
    return (values * scales.astype(np.float64)).astype(np.float32).astype(kind).astype(np.float64)


def by_groups(values, scales, kind):
    return widened(values.reshape(-1, K), scales.reshape(-1, K // G).repeat(G, axis=1), kind)


# The shapes of the weights and of their scales, how a program spells the float matrix, and how NumPy does.
SPELLINGS = {
    "per row": ((M, K), (M, 1), lambda a, s, t: a.astype(t) * s, widened),
    "per column": ((M, K), (K,), lambda a, s, t: s * a.astype(t), widened),
    "per element": ((M, K), (M, K), lambda a, s, t: a.astype(t) * s, widened),
    "batched": ((2, M, K), (2, M, 1), lambda a, s, t: a.astype(t) * s, widened),
    "groups": ((M, K // G, G), (M, K // G, 1), lambda a, s, t: (a.astype(t) * s).reshape(M, K), by_groups),
    "reshaped first": (
        *((M, K), (M, K // G)),
        lambda a, s, t: (s[:, :, None] * a.reshape(M, -1, G).astype(t)).reshape(M, K),
        by_groups,
    ),
    "cast first": (
        *((M, K), (M, K // G)),
        lambda a, s, t: (a.astype(t).reshape(M, -1, G) * s[:, :, None]).reshape(M, K),
        by_groups,
    ),
    "scales repeated": (
        *((M, K), (M, K // G, 1)),
        lambda a, s, t: a.astype(t) * accy.broadcast_to(s, (M, K // G, G)).reshape(M, K),
        by_groups,
    ),
    "no scale": ((M, K), (1,), lambda a, s, t: a.astype(t), lambda a, s, kind: a.astype(np.float64)),
}


def layer(spelling, narrow="i4", wide="bf16", *, constant=False, on_right=False, other=np.eye(K)):  # noqa: B008
    """A program, its inputs and its answer. Beside an identity matrix, that shows each scaled weight bit for bit."""
    shape, scale_shape, spelled, expected = SPELLINGS[spelling]
    narrow_type, wide_type = getattr(accy, narrow), getattr(accy, wide)
    values = numbers(shape, *LIMITS[narrow])
    scales = np.random.default_rng(1).standard_normal(scale_shape).astype(FLOATS[wide])
    types = {"x": wide_type(other.shape)} | ({} if constant else {"a": narrow_type(shape), "s": wide_type(scale_shape)})

    def function(x, a=None, s=None):
        if constant:
            a, s = accy.constant(values, narrow_type), accy.constant(scales, wide_type)
        weights = spelled(a, s, wide_type)
        return x @ weights.mT if on_right else weights @ x.mT

    answer = expected(values, scales, FLOATS[wide]) @ other.mT
    return accy.program(**types)(function), {"x": other, "a": values, "s": scales}, answer.mT if on_right else answer


@pytest.mark.parametrize("number", range(len(SPELLINGS)), ids=list(SPELLINGS))
@pytest.mark.parametrize("target", ["ref", "vulkan", "gpu", "tpu"])
def test_each_weight_is_scaled_and_rounded_as_in_numpy(number, target):
    turn = number + len(target)
    types = list(LIMITS)[turn % 3], list(FLOATS)[turn // 3 % 3]
    source, inputs, answer = layer(list(SPELLINGS)[number], *types, constant=turn % 4 == 0, on_right=turn % 2 == 0)
    assert (source.run(inputs, target, opt=turn // 2 % 3)["out"] == answer).all()


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("constant", [False, True], ids=["input", "constant"])
def test_every_level_makes_one_kernel_that_reads_the_narrow_weights(spelling, constant):
    for level, narrow, on_right in zip(range(3), ("u8", "i4", "i4"), (False, True, False), strict=True):
        source, *_ = layer(spelling, narrow, constant=constant, on_right=on_right, other=numbers((3, 1, N, K)))
        module = source.module.clone()
        passes = accy.backend("vulkan").pipeline(module, accy.backends.base.Options(level))
        PassManager().run(passes[: [step.name for step in passes].index("lower-to-kernel") + 1], module)
        (record,) = (op.record for op in module.ops if isinstance(op, Compute))
        read = record.sources[on_right]
        assert (str(read.dtype), read.read_as, read.scale is None) == (narrow, accy.bf16, spelling == "no scale")
        is_grouped = SPELLINGS[spelling][3] is by_groups
        assert record.reduce == ((K // G, G) if is_grouped else (K,))
        assert not is_grouped or read.scale.strides[-1] == 0


@pytest.mark.parametrize("role", ["input", "const"])
@pytest.mark.parametrize(("narrow", "weight_bytes"), [("i4", 256 * 512 // 2), ("i8", 256 * 512)])
def test_device_memory_holds_no_widened_copy(role, narrow, weight_bytes, tmp_path):
    np.save(tmp_path / "w.npy", numbers((256, 16, 32)).astype(np.int8))
    (path := tmp_path / "layer.tiny").write_text(
        f"{role} W : {narrow}[256, 16, 32]" + ' = load("w.npy")' * (role == "const") + "\n"
        "input s : bf16[256, 16, 1]\ninput x : bf16[512]\ny = reshape(cast(W, bf16) * s, [256, 512]) @ x\noutput y"
    )
    image = accy.load(path).compile("vulkan", opt=1).artifact.image
    assert image.details["memory_bytes"] == weight_bytes + 2 * 256 * 16 + 2 * 512 + 4 * 256


@pytest.mark.parametrize(("sm", "pitch"), [(0, 24), (90, 32)])
def test_rows_of_weights_start_where_the_device_likes(sm, pitch):
    module = layer("groups", constant=True)[0].module.clone()
    PassManager().run([LowerToKernel(sm=sm)], module)
    (record,) = (op.record for op in module.ops if isinstance(op, Compute))
    assert record.sources[0].strides == (pitch, 0, G, 1) and pitch % (2 * Device(sm=sm).row_bytes) == 0


@pytest.mark.parametrize("group", [4096, 20_480], ids=["between groups", "inside a group"])
def test_a_long_depth_is_split_with_its_scales(group):
    @accy.program(a=accy.i4(2, 40_960 // group, group), s=accy.f16(2, 40_960 // group, 1), x=accy.f16(40_960))
    def dot(a, s, x):
        return (a.astype(accy.f16) * s).reshape(2, -1) @ x

    a, s, x = (numbers(each.shape, seed=seed) for seed, each in enumerate(dot.parameters.values()))
    assert (dot.run([a, s, x], "vulkan", opt=1)["out"] == (a * s).reshape(2, -1) @ x).all()


def test_weights_that_something_else_reads_are_still_right():
    text = "input A : i4[5, 3, 4]\ninput s : f16[5, 3, 1]\ninput B : f16[12, 2]\n"
    text += "W = reshape(cast(A, f16) * s, [5, 12])\nC = W @ B\noutput C, W"
    for target in ("tpu", "vulkan"):
        agrees_with_ref(program(text), target=target)


def test_vmap_and_grad_go_through_scaled_weights():
    source, inputs, _ = layer("groups", wide="f32", other=numbers((N, K)))
    total = accy.program(**source.parameters)(lambda x, a, s: source(x, a, s).sum())
    a, s, x = np.stack([inputs["a"], ~inputs["a"]]), inputs["s"], inputs["x"]
    slopes = total.grad().vmap(2, {"a": 0}).run(inputs | {"a": a}, "vulkan", opt=1)
    assert list(slopes) == ["x", "s"]
    np.testing.assert_allclose(slopes["x"][:, 0], (a * s).reshape(2, M, K).sum(1), atol=1e-4)
    assert (slopes["s"] == (a * x.sum(0).reshape(-1, G)).sum(-1, keepdims=True)).all()


@pytest.mark.parametrize("target", ["ref", "vulkan", "gpu", "tpu"])
def test_i4_is_an_integer_type(target, tmp_path):
    @accy.program(a=accy.i4(3, 5), x=accy.f32(3, 5))
    def uses(a, x):
        return [a.T, accy.wrap(a * 3, accy.i4), accy.cast(x, accy.i4), accy.maximum(a, -2), -a, a @ x.T]

    assert [str(each.dtype) for each in uses.outputs.values()] == ["i4"] * 4 + ["i32", "f32"]
    a, x = np.arange(15).reshape(3, 5) - 8, numbers((3, 5), -30, 30) / 2
    program(uses.ir(), "uses.mlir").compile(target, opt=1).save(tmp_path / "uses.accy")
    found = list(accy.load(tmp_path / "uses.accy").run([a.astype(ml_dtypes.int4), x]).values())
    wanted = a.T, (a * 3 + 8) % 16 - 8, np.clip(np.trunc(x), -8, 7), np.maximum(a, -2), -a, a @ x.T
    assert all(map(np.array_equal, found, wanted)) and {each.dtype for each in found[:4]} == {np.dtype(np.int8)}


def test_i4_travels_in_files_as_int8(tmp_path):
    (path := tmp_path / "p.tiny").write_text("input a : i4[3]\nb = relu(a)\noutput b")
    np.save(tmp_path / "a.npy", np.int8([-8, 7, 1]))
    words = path, "--target", "vulkan", "--input", f"a={tmp_path / 'a.npy'}", "--output", tmp_path / "out.npz"
    assert accy_run(*words, "--check").exit_code == 0
    assert (found := np.load(tmp_path / "out.npz")["b"]).dtype == np.int8 and found.tolist() == [0, 7, 1]
    np.save(tmp_path / "a.npy", np.int8([-8, 8, 1]))
    assert "has 8 at [1], which is outside the range of i4, [-8, 7]" in accy_run(*words).stderr


def test_packing_puts_the_earlier_value_in_the_low_half():
    data = accy.pack_i4([[1, -2, -8, 7]])
    assert data.dtype == np.uint8 and data.tolist() == [[0xE1, 0x78]]
    values = numbers((3, 4, 6)).astype(np.int8).T[..., :2]
    assert (back := accy.unpack_i4(accy.pack_i4(values))).dtype == np.int8 and (back == values).all()


@pytest.mark.parametrize("wide", FLOATS)
def test_quantised_weights_are_within_half_a_step(wide):
    weights = np.random.default_rng(0).standard_normal((M, K)).astype(np.float32)
    weights[0, :G] = 0
    values, scales = accy.quantize_i4(weights, G, getattr(accy, wide))
    assert (values.dtype, scales.dtype, scales.shape) == (np.int8, FLOATS[wide], (M, K // G))
    steps = scales.astype(np.float64).repeat(G, axis=1)
    assert (abs(values * steps - weights) <= steps / 2).all() and abs(values).max() == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: accy.pack_i4([1, 2, 3]), "an even number of values along the last axis, not 3"),
        (lambda: accy.pack_i4([1, 8]), "outside the range of i4"),
        (lambda: accy.pack_i4([1, 0.5]), "not a whole number"),
        (lambda: accy.pack_i4(3), "at least one axis"),
        (lambda: accy.unpack_i4([-1]), "outside the range of u8"),
        (lambda: accy.quantize_i4(np.ones((2, 6)), 4), "divides the last axis, of 6, not 4"),
        (lambda: accy.quantize_i4([np.nan, 1], 2), "finite"),
        (lambda: accy.quantize_i4([1e9, 1], 2, accy.f16), "too large for f16"),
        (lambda: accy.quantize_i4([1, 1], 2, accy.i8), "not i8"),
    ],
)
def test_the_helpers_say_what_is_wrong(call, message):
    with pytest.raises(accy.Error, match=message):
        call()
