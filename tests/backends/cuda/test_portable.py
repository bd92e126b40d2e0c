"""The PTX that any card from sm_80 on runs, and the target as the commands show it."""

import json

import numpy as np
import pytest

import accy
from accy.backends.cuda.emulator import Emulator
from accy.backends.cuda.executable import CudaExecutable
from accy.backends.cuda.ptx.arithmetic import quotient, remainder
from accy.backends.cuda.ptx.builder import PtxBuilder
from accy.fuzz.ptx import assemble, spilled_bytes
from tests.backends.cuda.products import Product
from tests.backends.vulkan.test_arithmetic import EXACT, assert_exact
from tests.helpers import ROOT, accy_opt, accy_run, agrees_with_ref, backend_of, program

EXAMPLES = sorted((ROOT / "examples").glob("*.tiny"))


@pytest.mark.parametrize("expression", EXACT)
def test_floats_have_numpys_bits(expression):
    assert_exact(expression, EXACT[expression], "cuda")


@pytest.mark.parametrize("zero", [2**31 - 1, -(2**31), 2**31 - 100])
def test_a_zero_point_that_brings_a_huge_value_back_into_range(zero):
    text = f"input x : i32[6] in [-{2**31}, {2**31 - 1}]\ny = requant(x, 1.0, i8, zero={zero})\noutput y"
    x = np.array([-(2**31), 128 - 2**31, 0, 2**31 - 128, 2**31 - 1, 5])
    assert program(text).run([x], backend_of("cuda"))["y"].tolist() == program(text)(x).tolist()


@pytest.mark.parametrize("by", [1, 2, 3, 7, 641, 65_537, 2**30 + 1, 2**31 - 1])
def test_division_by_a_constant_holds_for_every_index(by):
    """The error of a multiply and shift grows with the index, so the last multiples are where it would show."""
    quotient(code := PtxBuilder(), "%r9", by)
    remainder(code, "%r9", by)
    assert not any("div" in line or "rem" in line for line in code.lines)
    if by.bit_count() > 1:
        factor, shift = (int(line.rstrip(";").split()[-1]) for line in code.lines[:2])
        last = (2**31 - 1) // by * by
        assert factor < 2**32 and all(
            n * factor >> 32 >> shift == n // by for n in (by - 1, by, last - 1, last, 2**31 - 1)
        )


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_assemble_for_every_generation(path):
    ptx = accy.load(path).prepare("cuda", hw={"sm": 80}).assembly()
    assert ".target sm_80\n" in ptx and spilled_bytes(ptx) == 0
    for architecture in ("sm_89", "sm_90", "sm_120"):
        assert f"for '{architecture}'" in assemble(ptx, architecture)


@pytest.mark.parametrize("sm", [80, 100])
@pytest.mark.parametrize("product", [Product(96, 80, 72), Product(96, 80, 72, "i8", "f16", batch=(2,))], ids=str)
def test_other_cards_get_the_tiled_product(product, sm):
    loaded = program(product.text).compile(backend_of("cuda"), hw={"sm": sm})
    assert [kernel.schedule.name for kernel in loaded.kernels] == ["shared"]
    product.check(loaded)


def test_bytes_multiply_four_at_a_time():
    source = program("input A : u8[64, 64]\ninput B : i8[64, 64]\nC = A @ B\noutput C")
    assert "dp4a" in source.prepare("cuda").assembly()
    agrees_with_ref(source, target="cuda", extremes=True)


def test_kernels_that_are_alike_are_compiled_once():
    source = program("input x : f32[40, 40]\ny = x @ x\nz = y @ y\noutput z")
    prepared = source.prepare("cuda")
    assert (prepared.assembly().count(".entry"), prepared.artifact().image.code[0].count(b".entry")) == (2, 1)
    agrees_with_ref(source, target="cuda")


def test_hoppers_kernels_are_refused_on_another_card():
    image = program(Product(64, 64, 64).text).prepare("cuda", hw={"sm": 90}).artifact().image
    with pytest.raises(accy.Error, match=r"(?s)kernels for sm_90a.*--hw sm=100"):
        CudaExecutable(image, Emulator(sm=100))


def test_the_commands(here):
    (here / "p.tiny").write_text(Product(128, 128, 128).text)
    done = accy_run("p.tiny", "--target", "cuda", "--emulate", "--check", "--json", "--schedule", "stages=3")
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and "emulator" in report["device"] and report["emulated"]
    assert (report["kernel_seconds"], report["macs"], report["kernels"][0]["schedule"]["stages"]) == (None, 128**3, 3)
    assert accy_opt("p.tiny", "--target", "cuda", "--hw", "sm=90", "-o", "p.mlir").exit_code == 0
    assert json.loads(accy_run("p.mlir", "--emulate", "--json").stdout)["target"] == "cuda"
    for words, status, message in (
        (["p.tiny", "--emulate"], 2, "--emulate is for --target cuda"),
        (["p.tiny", "--target", "cuda", "--emulate", "--device", "0"], 2, "cannot go with --device"),
        (["p.tiny", "--target", "cuda", "--emulate", "--estimate"], 2, "no cycles to estimate"),
        (["p.mlir", "--target", "vulkan"], 1, "lowered for --target cuda"),
        (["p.mlir", "--emulate", "--hw", "sm=80"], 2, "already lowered"),
    ):
        done = accy_run(*words)
        assert done.exit_code == status and message in done.stderr, words
