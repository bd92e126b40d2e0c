"""The vector unit on its own, with hand-written instructions. test_lane.py has the lanes' arithmetic."""

from dataclasses import replace

import numpy as np
import pytest

from accy.dialects.tpu import latencies
from accy.dialects.tpu.assembler import disassemble
from accy.dialects.tpu.encoding import encode
from accy.dialects.tpu.hardware import FPGA, Hardware
from accy.dialects.tpu.isa import (
    Address,
    Bank,
    Element,
    Fault,
    Feed,
    Halt,
    Load,
    Lookup,
    Read,
    Reduction,
    Store,
    Vector,
    Wait,
)
from accy.dialects.tpu.lane import LaneControl, Logic, Scale, Sum, Widen
from accy.dialects.tpu.timing import predict
from tests.helpers import agrees_with_ref, program
from tests.hw.test_tpu import BOOT_WORD, CORNER, IMAGE, INSIDE, ROW, run, windows

# The data is loaded into both of the first two banks, and the results are stored from the last, over the data.
FIRST, SECOND, RESULTS = Bank.B0, Bank.B1, Bank.B7
TURNAROUND = latencies.VECTOR + 1
RANDOM = np.random.default_rng(0)
WORDS = RANDOM.integers(-1000, 1000, (64, 16), np.int32)


def vector(counts, **fields):
    return Vector(counts, **{"a": Feed.SOURCE0, "bank0": FIRST, "output_bank": RESULTS} | fields)


def results(instructions, data, dtype, rows):
    """Runs the instructions on `data`, checks their predicted cycles, and returns `rows` vectors of results."""
    first, *rest = instructions
    whole = [
        *(Load((), Address(), Address(), bank, 4096, 256) for bank in (FIRST, SECOND)),
        replace(first, wait=Wait(load=0)),
        *rest,
        Store((), Address(), Address(), RESULTS, 4096, 256, wait=Wait(vector=0)),
        Halt(),
    ]
    memory, counters = run(whole, data.tobytes())
    code = b"".join(map(encode, whole))
    assert Fault(counters.fault) is Fault.NONE
    assert counters.cycles == predict(disassemble(code, [(BOOT_WORD, len(code) // 16)]), Hardware()).cycles
    return memory[:4096].view(dtype)[: 16 * rows].reshape(rows, 16)


def test_a_padded_max_pool():
    pool = vector(
        (3, 3, 5, 4),
        source0=Address(CORNER, (16, 80, 16, 80)),
        source3=Address(0, (1, ROW, 1, ROW)),
        output=Address(0, (0, 0, 16, 80)),
        read0=Read(Element.I8),
        output_element=Element.I8,
        reduction=Reduction.MAX,
        inner_axes=2,
        bounded=True,
        bounds=INSIDE,
    )
    assert (results([pool], IMAGE, np.int8, 20).reshape(4, 5, 16) == windows(-128).max(axis=(3, 4))).all()


def test_a_drain_takes_a_bias_and_the_scales_of_its_row_and_its_column_at_once():
    floats = RANDOM.normal(size=(32, 16)).astype(np.float32)
    drain = vector(
        (8, 2),
        source0=Address(0, (128, 64)),
        source1=Address(2048, (4, 0)),
        source2=Address(3072, (0, 64)),
        source3=Address(1024, (0, 64)),
        output=Address(0, (128, 64)),
        bank1=SECOND,
        bank2=FIRST,
        bank3=FIRST,
        read1=Read(splat=True),
        read2=Read(held=1, alone=True),
        read3=Read(held=1, alone=True),
        b=Feed.SOURCE3,
        c=Feed.SOURCE1,
        d=Feed.SOURCE2,
        lane=LaneControl(Logic.ADD, widen=Widen.I32, scale=Scale.FMUL, sum=Sum.FMUL),
    )
    assert drain.issue_cycles(16) == 16 + 2 * 2
    sums = (WORDS[:16].reshape(8, 32) + WORDS[16:18].ravel()).astype(np.float32)
    found = results([drain], np.concatenate([WORDS[:32], floats.view(np.int32)]), np.float32, 16)
    assert (found.reshape(8, 32) == sums * floats[0, :8, None] * floats[16:18].ravel()).all()


@pytest.mark.parametrize(
    ("element", "dtype"), [(Element.I8, np.int8), (Element.U8, np.uint8), (Element.HALF, np.uint16)]
)
def test_narrow_elements_are_widened_splat_and_written(element, dtype):
    narrow, size = RANDOM.integers(0, 256, 4096, np.uint8).view(dtype), np.dtype(dtype).itemsize
    add = vector(
        (8,),
        source0=Address(0, (16 * size,)),
        source1=Address(size, (7 * size,)),
        output=Address(0, (64,)),
        bank1=SECOND,
        read0=Read(element),
        read1=Read(element, splat=True),
        b=Feed.SOURCE1,
        lane=LaneControl(Logic.ADD),
    )
    expected = narrow[:128].reshape(8, 16).astype(np.int32) + narrow[1:57:7, None]
    assert (results([add], narrow, np.int32, 8) == expected).all()
    narrowing = replace(add, output=Address(0, (16 * size,)), output_element=element)
    assert (results([narrowing], narrow, dtype, 8) == expected.astype(dtype)).all()


def test_the_table_costs_no_cycles_and_can_be_refilled_between_two_instructions():
    entries = RANDOM.integers(0, 256, (16, 256), np.uint8)
    entries[2] = np.arange(256)
    fill = vector((64,), source0=Address(0, (4,)), output=Address(0, (4,)), read0=Read(splat=True), lookup=Lookup.FILL)
    signed = vector(
        (16,), source0=Address(512, (16,)), output=Address(0, (64,)), read0=Read(Element.I8), lookup=Lookup.I8
    )
    unsigned = replace(signed, output=Address(1024, (64,)), lookup=Lookup.U8)
    assert signed.issue_cycles(16) == 16
    found = results([fill, signed, replace(fill, source0=Address(256, (4,))), unsigned], entries, np.int32, 32)
    assert found.ravel().tolist() == [*entries[0].view(np.int8), *entries[1]]


@pytest.mark.parametrize("reduction", [Reduction.SUM, Reduction.MAX, Reduction.FMAX])
def test_rows_are_reduced_into_lanes_and_meet_a_held_source(reduction):
    data = WORDS - 900
    if reduction is Reduction.FMAX:
        data = (WORDS / 7 - 140).astype(np.float32)
        data[3, 2], data[5, 15], data[8:10], data[11, 0] = -np.nan, np.nan, -np.inf, np.inf
    rows = vector(
        (2, 16, 2),
        source0=Address(0, (64, 128, 2048)),
        source1=Address(0, (0, 0, 64)),
        output=Address(0, (0, 0, 64)),
        bank1=SECOND,
        read1=Read(held=2),
        b=Feed.SOURCE1,
        lane=LaneControl(Logic.XOR),
        reduction=reduction,
        inner_axes=2,
        cross_lane=True,
        masked_lanes=3,
    )
    # The copy starts at once, and must not overtake the last result of the tree.
    found = results([rows, vector((), output=Address(128))], data, np.int32, 3)
    reduced = (np.sum if reduction is Reduction.SUM else np.max)(data.reshape(32, 32)[:, :29], axis=1)
    np.testing.assert_array_equal((found[:2] ^ data[:2].view(np.int32)).view(data.dtype).ravel(), reduced)
    assert (found[2] == data[0].view(np.int32)).all()


def test_a_reduction_can_add_to_the_result_of_the_one_before_with_no_delay():
    first = vector((32,), source0=Address(0, (64,)), reduction=Reduction.SUM, inner_axes=1)
    second = replace(first, source0=Address(2048, (64,)), b=Feed.SOURCE1, bank1=RESULTS, lane=LaneControl(Logic.ADD))
    assert (results([first, second], WORDS, np.int32, 1) == WORDS.sum(axis=0)).all()


@pytest.mark.parametrize("rows", [4, TURNAROUND])
def test_a_multiply_accumulate_takes_a_cycle_a_step_once_its_rows_fill_the_pipeline(rows):
    data, sums = (WORDS % 9).astype(np.float32), Address(0, (64, 0))
    product = vector(
        (rows, 16),
        source0=Address(0, (64, 4)),
        source1=Address(2048, (0, 64)),
        source2=sums,
        output=sums,
        bank1=SECOND,
        bank2=RESULTS,
        read0=Read(splat=True),
        read1=Read(held=1),
        b=Feed.SOURCE2,
        d=Feed.SOURCE1,
        lane=LaneControl(sum=Sum.FMA),
        inner_axes=1,
        pause=TURNAROUND - rows,
        from_zero=True,
    )
    assert product.issue_cycles(16) == 15 * TURNAROUND + rows
    stale = vector((rows,), output=Address(0, (64,)))
    assert (results([stale, product], data, np.float32, rows) == data[:rows] @ data[32:48]).all()


def test_folds_add_the_lanes_and_a_read_must_keep_its_distance_from_the_write():
    def folded(delay):
        fold = vector((), bank0=RESULTS, lane=LaneControl(Logic.ADD), delay=delay)
        return results([vector(()), *(replace(fold, fold=each) for each in (1, 2, 3, 4))], WORDS, np.int32, 1)[0, 0]

    assert folded(TURNAROUND - 1) == WORDS[0].sum() != folded(TURNAROUND - 2)


def test_instructions_with_different_settings_follow_each_other_with_no_gap():
    # The first keeps the unit busy until the sequencer has queued the others, which take a cycle each.
    operations = [Logic.ADD, Logic.SUB, Logic.MIN, Logic.MAX, Logic.XOR]
    short = [
        vector((), output=Address(64 * number), b=Feed.IMMEDIATE0, immediate0=number + 1, lane=LaneControl(operation))
        for number, operation in enumerate(operations)
    ]
    x = WORDS[0]
    expected = [x + 1, x - 2, np.minimum(x, 3), np.maximum(x, 4), x ^ 5]
    assert (results([vector((100,)), *short], WORDS, np.int32, 5) == expected).all()


FAULTS = {
    "narrow accumulators": (
        vector((), output_bank=Bank.ACCUMULATOR, output_element=Element.I8),
        Fault.ILLEGAL_INSTRUCTION,
    ),
    "source in the code bank": (vector((), bank0=Bank.CODE), Fault.ILLEGAL_INSTRUCTION),
    "two sources at the last port": (
        vector((), b=Feed.SOURCE2, c=Feed.SOURCE3, bank2=SECOND),
        Fault.ILLEGAL_INSTRUCTION,
    ),
    "tree with no reduction": (vector((2,), cross_lane=True, inner_axes=1), Fault.ILLEGAL_INSTRUCTION),
    "unknown function": (vector((), lane=LaneControl(scale=7)), Fault.ILLEGAL_INSTRUCTION),
    "misaligned source": (vector((), source0=Address(32)), Fault.BAD_ADDRESS),
    "source past the scratchpad": (vector((2,), bank0=RESULTS, source0=Address(0, (32768,))), Fault.BAD_ADDRESS),
    "result past the scratchpad": (vector((), output=Address(32768)), Fault.BAD_ADDRESS),
    "entry past the table": (vector((), lookup=Lookup.FILL, output=Address(256)), Fault.BAD_ADDRESS),
}


@pytest.mark.parametrize(("instruction", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_fault_names_its_instruction_although_the_next_has_started(instruction, fault):
    before = vector((50,))
    _, counters = run([before, instruction, before, Halt()])
    assert (counters.fault, counters.fault_address) == (fault, BOOT_WORD + len(encode(before)) // 16)


def test_two_sources_in_one_bank_must_take_turns():
    together = vector((4,), b=Feed.SOURCE1, bank1=FIRST)
    assert Fault(run([together, Halt()])[1].fault) is Fault.PORT_CONFLICT
    assert Fault(run([replace(together, read1=Read(alone=True)), Halt()])[1].fault) is Fault.NONE


def test_sources_that_share_the_only_port_must_take_turns():
    together = vector((4,), b=Feed.SOURCE1, bank1=SECOND)
    assert Fault(run([together, Halt()], hardware=FPGA)[1].fault) is Fault.ILLEGAL_INSTRUCTION
    assert Fault(run([replace(together, read1=Read(alone=True)), Halt()], hardware=FPGA)[1].fault) is Fault.NONE


@pytest.mark.parametrize(
    "expression",
    [
        "softmax(x, axis=1)",
        "x @ transpose(w)",
        "max(x, axis=1) + sum(w, axis=1)",
        "where(x > w, x * w, exp(w))",
        "sum(a, axis=1) + max(a, axis=1)",
        "requant(a @ transpose(a), 0.001, i8)",
    ],
)
def test_the_fpga_core_passes_vectors_through_its_lanes_in_slices(expression):
    inputs = "input x : f32[11, 21]\ninput w : f32[11, 21]\ninput a : i8[11, 21]"
    agrees_with_ref(program(f"{inputs}\ny = {expression}\noutput y"), hw=FPGA.settings)
