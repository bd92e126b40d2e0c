"""The scratchpad's banks, which each layer divides by need."""

import pytest

from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.passes.rewrites import counting_rewrites
from accy.passes.tpu.utils.banks import divide, spare_banks
from tests.helpers import HARDWARE, SMALL, agrees_with_ref, cycles, matmul, program

BANK = Hardware().bank_bytes


def first_banks(**needs):
    shares = divide({Bank[name.upper()]: size for name, size in needs.items()}, Hardware())
    return {name: shares[Bank[name.upper()]].start // BANK for name in needs}


def test_layers_within_their_shares_agree_on_the_banks():
    assert first_banks(lhs=1, rhs=1, result=1) == first_banks(lhs=2 * BANK, rhs=2 * BANK, result=BANK)


def test_a_bank_that_outgrows_its_share_takes_from_those_below():
    assert first_banks(result=1, operand=1, lhs=4 * BANK, rhs=1) == {"result": 0, "operand": 1, "lhs": 2, "rhs": 6}


def test_kept_values_push_the_other_banks_up():
    assert first_banks(resident=5 * BANK, result=1, lhs=1, rhs=1) == {"resident": 0, "result": 5, "lhs": 6, "rhs": 7}


def test_virtual_banks_never_share_a_physical_one():
    assert spare_banks({Bank.LHS: 7 * BANK, Bank.RHS: 1}, Hardware()) == 0
    assert spare_banks({Bank.LHS: 6 * BANK + 1, Bank.RHS: 1, Bank.RESULT: 1}, Hardware()) < 0


def test_a_virtual_bank_is_no_larger_than_an_address_reaches():
    largest = Hardware(scratchpad_kib=4096)
    assert spare_banks({Bank.LHS: 1 << 20}, largest) > 0 > spare_banks({Bank.LHS: (1 << 20) + 1}, largest)


def test_a_layer_with_no_array_work_takes_the_banks_of_the_array():
    with counting_rewrites() as fired:
        agrees_with_ref(program("input a : i32[900]\ninput b : i32[900]\nc = maximum(a, b)\noutput c"), hw=SMALL)
    assert fired["tpu-plan-memory: bank lent"]


def test_a_small_scratchpad_is_as_fast_if_a_panel_fits_the_banks_that_are_free():
    assert cycles(matmul(256, 256, 256), hw={"scratchpad_kib": 32}) <= 1.01 * cycles(matmul(256, 256, 256))


@pytest.mark.parametrize("hw", [HARDWARE[0], HARDWARE[2]], ids=str)
@pytest.mark.parametrize("product", ["q @ transpose(k)", "wrap(q @ transpose(k), i8) @ k"])
def test_the_vector_unit_feeds_both_operands_of_the_array(product, hw):
    inputs = "input x : i8[19, 32]\ninput y : i8[21, 32]\ninput w : i8[32, 32]\n"
    with counting_rewrites() as fired:
        source = program(f"{inputs}q = wrap(x @ w, i8)\nk = wrap(y @ w, i8)\nz = {product}\noutput z")
        agrees_with_ref(source, hw=hw)
    assert fired["tpu-keep-on-chip: right operand moved"] == 1
