"""Programs past the limits of ref and the cores: which ones compile for a GPU, and that their indices hold."""

import re

import ml_dtypes
import numpy as np
import pytest

import accy
from accy import ops
from accy.backends.cuda.emulator import Emulator, memory
from accy.backends.cuda.steps import Step
from accy.backends.vulkan import devices
from accy.backends.vulkan.backend import VulkanBackend
from accy.fuzz.ptx import assemble
from accy.fuzz.spirv import validate
from accy.runtime.ops.catalogue import _candidates
from tests.backends.cuda.products import Product, drawn, ptx_of
from tests.backends.cuda.stand_in import on_stand_in
from tests.helpers import accy_opt, matmul, program

BF16 = ml_dtypes.bfloat16


def untouched(rows, columns, depth, dtype, **settings):
    """Arguments whose memory is never read or written, so the system never provides it."""
    lhs, rhs = (np.broadcast_to(dtype(0), shape) for shape in ((rows, depth), (depth, columns)))
    return ops.GemmArguments(lhs, rhs, np.empty((rows, columns), dtype), **settings)


@pytest.mark.parametrize(
    ("sizes", "dtype", "hopper", "portable", "vulkan"),
    [
        ((16, 128_256, 4096), BF16, "", "", ""),
        ((16_384,) * 3, np.float32, "", "", ""),
        ((1 << 16, 16, 1 << 15), BF16, *["the limit for one tensor is 1,073,741,824"] * 3),
        # TMA needs rows of 16 bytes, so Hopper's kernel reads a padded copy of A.
        ((1 << 28, 1, 2), BF16, "a buffer of 2,147,483,648 elements; on cuda", "", ""),
        # Vulkan cuts a reduction into parts of 2^14, and keeps a partial sum for each.
        ((1 << 15, 1 << 15, 1 << 15), BF16, "", "", "elements; on vulkan"),
    ],
    ids=str,
)
def test_supports_compile_and_the_catalogue_agree(sizes, dtype, hopper, portable, vulkan, monkeypatch):
    """The compiler's own limits, as on a machine with no Vulkan device."""
    monkeypatch.setattr(VulkanBackend, "local_device", lambda self: None)
    args = untouched(*sizes, dtype, precision="tf32")
    offered = _candidates(args.bind().problem, 90)
    if hopper and portable:
        with pytest.raises(ops.ArgumentError, match=f"no operator takes these sizes: .*{portable}"):
            ops.get_operators(args, 90)
    else:
        listed = [each.metadata for each in ops.get_operators(args, 90)]
        assert listed == [each for each in offered if not (hopper if each.hopper_design else portable)]
    designs = [each for each in offered if each.hopper_design]
    tried = designs[0], designs[-1], *_candidates(args.bind().problem, 80), *_candidates(args.bind().problem, None)
    for operator, refusal in zip(map(ops.Operator, tried), (hopper, hopper, portable, vulkan), strict=True):
        status = operator.supports(args)
        assert bool(status) == (not refusal) and refusal in status.reason
        if refusal:
            with pytest.raises(ops.ArgumentError, match=refusal):
                operator.compile(args)
        else:
            for code in operator.compile(args).artifact.image.code:
                assemble(code.decode()) if operator.metadata.target == "cuda" else validate(code)


@pytest.mark.parametrize(
    ("sizes", "limit"), [((16_384,) * 3, "bytes of memory in one piece"), ((8192, 8192, 16), "bytes in one buffer")]
)
def test_a_vulkan_operator_keeps_to_the_limits_of_the_device(sizes, limit, monkeypatch):
    monkeypatch.setattr(VulkanBackend, "local_device", lambda self: devices.find_device("llvmpipe"))
    monkeypatch.setattr("accy.runtime.ops.catalogue._local_sm", lambda gpu: None)
    (operator,), args = ops.get_operators(untouched(8, 8, 8, np.float32)), untouched(*sizes, np.float32)
    refusal = f"{limit}, but llvmpipe.* allows"
    assert re.search(refusal, operator.supports(args).reason)
    for call in (operator.compile, operator.run, ops.get_operators):
        with pytest.raises(ops.ArgumentError, match=refusal):
            call(args)


def test_a_kernel_with_more_threads_than_an_index_counts_is_refused():
    """A warp or more shares each of the 2^28 long dot products."""
    many = program("input a : f32[16384, 1, 1, 4096]\ninput b : f32[16384, 4096, 1]\ny = a @ b\noutput y")
    for target, keys in (("cuda", {}), ("vulkan", {"kind": "gpu"})):
        with pytest.raises(accy.Error, match=f"threads; on {target}, their indices must be below 2"):
            many.prepare(target, schedule=keys)


@on_stand_in
def test_the_device_says_what_does_not_fit(driver):
    large = matmul(16_384, 16_384, 16_384, types=("f32", "f32"))
    with pytest.raises(accy.Error, match="needs 3,221,225,472 bytes of memory, but the emulator has 2,147,483,648"):
        large.compile("cuda", emulate=True).artifact.load()
    with pytest.raises(accy.Error, match=r"needs 3,221,225,472 bytes of memory in one piece, but llvmpipe.* allows"):
        large.compile(accy.backend("vulkan", "llvmpipe"), opt=0).artifact.load()
    driver.cards[0].memory_bytes = 1 << 20
    with pytest.raises(accy.Error, match=r"(?s)too little free memory.*Stand-in H100 was asked for 1,073,741,824 more"):
        ops.get_operators(args := untouched(*[16_384] * 3, np.float32))[0].run(args)


@pytest.mark.parametrize("target", ["ref", "tpu", "gpu"])
def test_ref_and_the_cores_keep_their_limits(target):
    with pytest.raises(accy.Error, match=f"525,336,576 elements; on {target}, the limit for one tensor is 268,435,456"):
        matmul(16, 4096, 128_256).compile(target)
    with pytest.raises(accy.Error, match=f"outputs come to more than {target}'s limit of 2 GiB"):
        matmul(16_384, 16_384, 16_384, "wrap(A @ B, i32)", ("i32", "i32")).compile(target)


def test_verify_each_keeps_to_the_limits_of_ref(here):
    (here / "large.tiny").write_text(Product(16, 128_256, 4096).text)
    assert accy_opt("large.tiny", "--target", "cuda", "--emit", "asm").exit_code == 0
    done = accy_opt("large.tiny", "--target", "cuda", "--verify-each")
    assert done.exit_code == 1 and "on ref, the limit for one tensor is 268,435,456" in done.stderr


class LastBlocks:
    """Runs the end of a large kernel's grid in the emulator, on memory that is zero until it is touched."""

    def __init__(self, text, monkeypatch, sm, **keys):
        monkeypatch.setattr(memory, "random_bytes", lambda random, size: np.zeros(size, np.uint8))
        self.loaded, self.machine = program(text).compile("cuda", hw={"sm": sm}, schedule=keys), Emulator(0, sm)
        image, self.tensors = self.loaded.artifact.image, {}
        self.base = self.machine.allocate(image.details["memory_bytes"])
        for binding in (*image.inputs, *image.outputs):
            data, spec = self.machine._heap.exactly(self.base + binding.address, binding.stored_size), binding.port.spec
            self.tensors[binding.port.name] = data.view(spec.dtype.numpy).reshape(spec.shape)

    def run(self, tiles=None):
        """A persistent kernel takes the last of its `tiles`."""
        (step,) = (Step(**fields) for fields in self.loaded.artifact.image.details["steps"])
        call, skipped = step.call(lambda address: self.base + address), (tiles or step.blocks) - 1
        ptx = re.sub(r"mov.u32 (%r\d+), %ctaid.x;", rf"\g<0> add.s32 \1, \1, {skipped};", ptx_of(self.loaded))
        self.machine.run(self.machine.load(ptx), [call._replace(blocks=1)])


LONG = (1 << 23) + 64
SMALL_TILES = {"precision": "tf32", "tile_m": 64, "tile_n": 64, "cluster_m": 1, "cluster_n": 1}


@pytest.mark.parametrize("keys", [{}, SMALL_TILES], ids=["portable", "hopper"])
@pytest.mark.parametrize(
    "product",
    [Product(LONG, 64, 64, "f32", "f32", transposed=True), Product(63, LONG + 257, 64, "f32", "f32", transposed=True)],
    ids=["rows", "ragged columns"],
)
def test_the_far_corner_of_a_product_of_more_than_2_gib(product, keys, monkeypatch):
    grid = LastBlocks(product.text, monkeypatch, 90, **keys)
    a, b, c = (grid.tensors[name] for name in "ABC")
    assert max(a.nbytes, b.nbytes) > 1 << 31
    a[-1], b[-1] = drawn("f32", (2, 64))
    grid.run(-(-product.m // 64) * -(-product.n // 64) if keys else None)
    assert c[-1, -1] == a[-1] @ b[-1] != 0
