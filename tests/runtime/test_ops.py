"""`accy.ops`. tests/backends/cuda/test_runtime.py has its CUDA tensors."""

import gc
import subprocess
import sys
import weakref

import jax.numpy as jnp
import numpy as np
import pytest
from ml_dtypes import bfloat16, int4
from numpy import float16, float32, int8, int32, uint8

import accy
from accy import ops
from accy.backends.cuda import driver, runtime
from accy.backends.vulkan import devices
from accy.support.diagnostics import ToolError

# M, N, K and L, which is None for two axes.
SIZES = [(256, 512, 256, 1), (128, 128, 128, 2), (256, 256, 512, 1), (128, 256, 128, None)]
random = np.random.default_rng(0)


def tensor(dtype, *shape):
    """Small whole numbers, whose products and sums are exact."""
    return random.integers(0 if dtype is uint8 else -3, 4, shape).astype(dtype)


def arguments(a=bfloat16, b=bfloat16, out=float32, sizes=(64, 96, 128, None), **settings):
    rows, columns, depth, batch = sizes
    shapes = [(*filter(None, [batch]), *each) for each in ((rows, depth), (depth, columns), (rows, columns))]
    return ops.GemmArguments(*(tensor(t, *shape) for t, shape in zip((a, b, out), shapes, strict=True)), **settings)


def assert_filled(args, lhs=None):
    lhs, rhs = (np.asarray(each).astype(float32) for each in (args.A if lhs is None else lhs, args.B))
    out = np.asarray(args.out)
    np.testing.assert_array_equal(out.astype(float32), (lhs @ rhs).astype(out.dtype).astype(float32))


def emulated(args, target_sm="90", **settings):
    (operator := ops.get_operators(args, target_sm, **settings)[0]).run(args, emulate=True)
    return operator


def steps(operator, args):
    return operator.compile(args).artifact.image.details["steps"]


def families(args, target_sm):
    names = [each.metadata.operator_name for each in ops.get_operators(args, target_sm)]
    assert len(set(names)) == len(names)
    return list(dict.fromkeys(name.split("_gemm")[0] for name in names))


class Exported:
    """A tensor that is known only through DLPack."""

    def __init__(self, array):
        self.array, self.__dlpack__, self.__dlpack_device__ = array, array.__dlpack__, array.__dlpack_device__

    def __array__(self, *, dtype=None, copy=None):
        return self.array


@pytest.fixture
def no_cuda(monkeypatch):
    def refuse():
        raise driver.no_gpu("none is wanted")

    monkeypatch.setattr(runtime, "devices", refuse)


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("types", [(int8, bfloat16, bfloat16), (uint8, float16, float32), (float16,) * 3], ids=str)
def test_hopper(sizes, types):
    operator = emulated(args := arguments(*types, sizes, accumulator_type=float32))
    assert_filled(args)
    assert operator.supports(args) and [bool(step["schedule"]) for step in steps(operator, args)] == [True]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_portable_mixed_input(sizes):
    operator = emulated(args := arguments(int8, bfloat16, bfloat16, sizes), "100")
    assert_filled(args)
    assert [step["schedule"] for step in steps(operator, args)] == [None]


@pytest.mark.parametrize("types", [(int8, uint8, int32), (int32,) * 3, (float32,) * 3, (bfloat16, int8, float16)])
@pytest.mark.parametrize("sizes", [(33, 71, 45, 3), (1, 1, 1, None)], ids=str)
def test_other_types_and_ragged_sizes(types, sizes):
    emulated(args := arguments(*types, sizes))
    assert_filled(args)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [["portable"], ["hopper", "portable"], ["portable"]]),
        ({"a": int8}, [[], ["hopper_mixed_input"], ["portable"]]),
        ({"a": int4, "b": float16}, [[], ["hopper_mixed_input"], ["portable"]]),
        ({"a": float32, "b": float32}, [["portable"]] * 3),
        ({"a": float32, "b": float32, "precision": "tf32"}, [["portable"], ["hopper_tf32", "portable"], ["portable"]]),
        ({"a": float16, "precision": "tf32"}, [["portable"]] * 3),
        ({"a": int8, "b": int8, "out": int32}, [["portable"]] * 3),
        ({"sizes": (8, 8, 8, None)}, [["portable"], ["portable", "hopper"], ["portable"]]),
        ({"accumulator_type": float16}, [[]] * 3),
        ({"a": int8, "accumulator_type": float16}, [[]] * 3),
        ({"out": int32}, [[]] * 3),
    ],
)
def test_what_each_card_is_offered(settings, expected):
    args = arguments(**settings)
    assert [families(args, sm) for sm in ("75", "80", "90", "100")] == [[], *expected]


def test_spellings():
    assert all(families(arguments(int8), sm) == ["hopper_mixed_input"] for sm in ("90a", 90, "sm_90", "sm_90a"))
    for name in (np.dtype("f4"), accy.f32, jnp.float32, "f32", "torch.float32", type("Float32", (), {})):
        assert families(arguments(accumulator_type=name), 80) == ["portable"]
    with pytest.raises(ValueError, match="target_sm cannot be 'hopper'"):
        ops.get_operators(target_sm="hopper")


def test_the_first_is_the_compilers_own_choice():
    big = np.broadcast_to(bfloat16(0), (4096, 4096))
    first = ops.get_operators(args := ops.GemmArguments(big, big, np.empty(big.shape, bfloat16)), "90")[0]
    unscheduled = first.compile(args).program.prepare("cuda", hw={"sm": 90}).artifact()
    assert unscheduled.image.code == first.compile(args).artifact.image.code


def test_a_filter_picks_the_design_that_runs():
    def wanted(metadata):
        return metadata.design.tile_shape == (128, 64, 32) and metadata.design.cluster_shape == (1, 2, 1)

    args = arguments(sizes=(128, 128, 64, None))
    (step,) = steps(operator := emulated(args, metadata_filter=wanted), args)
    assert_filled(args)
    keys = {"tile_m": 128, "tile_n": 64, "swizzle": 64, "cluster_n": 2, "stages": operator.metadata.design.stages}
    assert keys.items() <= step["schedule"].items()
    assert ops.get_operators(args, "90", lambda metadata: False) == []


def test_the_portable_tile_is_the_one_that_runs():
    (operator,) = ops.get_operators(args := arguments(sizes=(1024, 2048, 64, None)), "80")
    rows, columns, _ = operator.metadata.design.tile_shape
    assert steps(operator, args)[0]["blocks"] == (1024 // rows) * (2048 // columns)


def test_without_arguments_all_are_listed_and_each_knows_what_it_supports():
    found = ops.get_operators(target_sm="90", metadata_filter=lambda each: each.design.tile_shape == (128, 128, 32))
    args = arguments(float32, float32)
    reasons = {str(each.supports(args)) for each in found if each.metadata.design.precision == "tf32"}
    assert any("precision='tf32'" in each for each in reasons) and any("it multiplies" in each for each in reasons)
    args.precision = "tf32"
    operator = next(each for each in found if each.metadata.design.precision == "tf32" and each.supports(args))
    operator.run(args, emulate=True)
    assert_filled(args)
    with pytest.raises(ValueError, match="does not support these arguments"):
        operator.run(arguments(), emulate=True)


def test_one_compilation_serves_new_tensors(monkeypatch):
    first, second = ops.get_operators(args := arguments(), "90")[:2]
    compiled = first.compile(args)
    monkeypatch.setattr(accy.Program, "prepare", None)
    for given in (compiled, None):
        first.run(args := arguments(), compiled_artifact=given, emulate=True)
        assert_filled(args)
    with pytest.raises(ValueError, match="other shapes or layouts"):
        first.run(arguments(sizes=(64, 64, 64, None)), compiled, emulate=True)
    with pytest.raises(ValueError, match="must come from the compile method"):
        second.run(args, compiled, emulate=True)


@pytest.mark.parametrize("shared", ["A", "B"])
def test_a_batch_shares_an_operand(shared):
    args = arguments(sizes=(64, 64, 64, 2))
    setattr(args, shared, getattr(args, shared)[0])
    emulated(args)
    assert_filled(args)


def test_column_major_tensors_are_transposed_in_the_program():
    args = ops.GemmArguments(
        tensor(bfloat16, 2, 128, 64).mT, tensor(bfloat16, 96, 128).T, tensor(float32, 2, 96, 64).mT
    )
    operator = emulated(args)
    assert_filled(args)
    assert operator.compile(args).program.parameters["B"].shape == (96, 128) and len(steps(operator, args)) == 1


def test_other_strides_and_byte_orders():
    whole = np.full((128, 70), 99, ">f4")
    emulated(args := ops.GemmArguments(tensor(float16, 64, 96)[::-1, ::2], tensor(">f2", 48, 64), whole[::2, 3:67]))
    assert_filled(args)
    assert (whole == 99).sum() >= whole.size - args.out.size


@pytest.mark.parametrize("given", [lambda a: a, lambda a: a.astype(int4), lambda a: ops.PackedI4(accy.pack_i4(a))])
def test_group_scales(given):
    a, scale = tensor(int8, 2, 64, 256), tensor(bfloat16, 2, 64, 2)
    args = ops.GemmArguments(given(a), tensor(bfloat16, 256, 64), tensor(float32, 2, 64, 64), scale=scale)
    assert len(steps(emulated(args), args)) == 1
    assert_filled(args, a * np.repeat(scale.astype(float32), 128, -1))


def test_dlpack():
    out = Exported(tensor(float32, 96, 128).T[::2])
    emulated(args := ops.GemmArguments(Exported(tensor(int8, 64, 32)), jnp.asarray(tensor(bfloat16, 32, 96)), out))
    assert_filled(args)
    borrowed = weakref.ref(out.array)
    del args, out
    gc.collect()
    assert borrowed() is None


def read_only(array):
    array.flags.writeable = False
    return array


square = tensor(bfloat16, 8, 8)


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"B": tensor(bfloat16, 9, 8)}, "K dimension"),
        ({"out": tensor(float32, 9, 8)}, "M dimension"),
        ({"out": tensor(float32, 8, 9)}, "N dimension"),
        ({"A": tensor(bfloat16, 2, 8, 8)}, "batch dimension"),
        ({"A": tensor(bfloat16, 2, 8, 8), "B": tensor(bfloat16, 3, 8, 8)}, "batch dimensions differ"),
        ({"A": square[0]}, "2 or 3 axes"),
        ({"A": Exported(tensor(int8, 0, 8))}, "none of them empty"),
        ({"A": [[1.0]]}, "NumPy array or a DLPack tensor, not list"),
        ({"A": np.ones((8, 8))}, "holds float64"),
        ({"A": Exported(np.ones((8, 8)))}, "holds float64"),
        ({"A": Exported(square)}, "cannot be taken through DLPack"),
        ({"A": ops.PackedI4(tensor(int8, 8, 4))}, "must hold uint8"),
        ({"out": read_only(tensor(float32, 8, 8))}, "read-only"),
        ({"out": Exported(read_only(tensor(float32, 8, 8)))}, "read-only"),
        ({"out": jnp.zeros((8, 8))}, "read-only"),
        ({"out": square.T}, "overlaps A"),
        ({"out": np.lib.stride_tricks.as_strided(tensor(float32, 64), (8, 8), (16, 4))}, "own elements"),
        ({"accumulator_type": "wide"}, "accumulator_type cannot be"),
        ({"precision": "f16"}, "precision cannot be"),
        ({"scale": square}, "scale is for i4, i8 or u8"),
        ({"A": tensor(int8, 8, 8), "scale": tensor(float32, 8, 2)}, "the type of B"),
        ({"A": tensor(int8, 8, 8), "scale": tensor(bfloat16, 8, 3)}, "divides the K dimension"),
    ],
)
def test_bad_arguments(changes, problem):
    with pytest.raises(ValueError, match=problem):
        ops.GemmArguments(**{"A": square, "B": square, "out": tensor(float32, 8, 8)} | changes)


def test_without_a_cuda_gpu_the_operators_are_vulkans(no_cuda):
    (operator,) = ops.get_operators(args := arguments(int8))
    operator.run(args)
    assert_filled(args)
    assert operator.metadata.operator_name == "vulkan_gemm_i8_bf16_f32" and min(operator.metadata.design.tile_shape)
    with pytest.raises(ValueError, match="cannot be emulated"):
        operator.run(args, emulate=True)
    with pytest.raises(ToolError, match="emulate=True"):
        ops.get_operators(args, "90")[0].run(args)


def test_without_any_device(no_cuda, monkeypatch):
    def refuse():
        raise ToolError("no Vulkan")

    monkeypatch.setattr(devices, "runtime", refuse)
    with pytest.raises(ToolError, match="target_sm="):
        ops.get_operators(arguments())


def test_it_is_imported_at_its_first_use():
    script = (
        "import accy, sys; assert 'accy.ops' not in sys.modules; accy.ops.get_operators; assert not hasattr(accy, 'x')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
