"""The RTL on its own: hand-written instructions, faults, and the requantiser's arithmetic."""

import numpy as np
import pytest

from accy.backends.base import Host
from accy.backends.tpu.core import run_core
from accy.dialects.tpu.encoding import encode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import (
    Address,
    Bank,
    Fault,
    Feed,
    Halt,
    Load,
    Matrix,
    OperandFormat,
    Repeat,
    Rotate,
    Store,
    Swap,
    Vector,
    Wait,
    Window,
)
from accy.dialects.tpu.timing import InstructionStream
from accy.support.diagnostics import CheckError
from tests.helpers import agrees_with_ref, matmul, program

DATA_BYTES = 4096
BOOT_WORD = DATA_BYTES // 16
ROW = 1 << 16


def run(instructions, data=b"", hardware=None, **settings):
    code = b"".join(each if isinstance(each, bytes) else encode(each) for each in instructions)
    memory = np.frombuffer(data.ljust(DATA_BYTES, b"\0") + code, np.uint8).copy()
    return memory, run_core(
        memory, InstructionStream({}, BOOT_WORD, len(code) // 16), hardware or Hardware(), 5000, Host(**settings)
    )


def drain(rows, address):
    return [
        Vector(
            (rows,),
            source0=Address(0, (64,)),
            output=Address(0, (64,)),
            a=Feed.SOURCE0,
            bank0=Bank.ACCUMULATOR,
            output_bank=Bank.B7,
            wait=Wait(matrix=0),
        ),
        Store((), Address(address), Address(), Bank.B7, 64 * rows, 4 * rows, wait=Wait(vector=0)),
        Halt(),
    ]


IMAGE = np.random.default_rng(0).integers(-128, 128, (4, 5, 16), np.int8)
# A 3 x 3 window over the image and a border of one: the addresses start a row and a column before it.
CORNER = -(5 + 1) * 16
INSIDE = Window(x_low=1, x_high=6, y_low=1, y_high=5)


def windows(fill):
    padded = np.pad(IMAGE.astype(np.int64), ((1, 1), (1, 1), (0, 0)), constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (0, 1))


@pytest.mark.parametrize("stall_percent", [0, 50])
def test_the_matrix_unit_runs_a_padded_convolution_with_no_im2col(stall_percent):
    weights = np.random.default_rng(1).integers(-128, 128, (3, 3, 16, 16), np.int8)
    convolve = Matrix(
        (5, 4, 3, 3),
        lhs=Address(CORNER, (16, 80, 16, 80)),
        rhs=Address(0, (0, 0, 256, 768)),
        accumulator=Address(0, (64, 320, 0, 0)),
        window=Address(0, (1, ROW, 1, ROW)),
        row_axes=2,
        reduce_axes=2,
        lhs_format=OperandFormat(signed=True),
        rhs_format=OperandFormat(signed=True),
        rhs_pitch=16,
        bounded=True,
        fill=-7,
        bounds=INSIDE,
        wait=Wait(load=0),
    )
    loads = [
        Load((), Address(0), Address(), Bank.B0, 320, 20),
        Load((), Address(320), Address(), Bank.B1, 2304, 144),
    ]
    memory, counters = run(
        [*loads, convolve, *drain(20, 2624)], IMAGE.tobytes() + weights.tobytes(), stall_percent=stall_percent
    )
    assert Fault(counters.fault) is Fault.NONE
    expected = np.einsum("yxcij,ijco->yxo", windows(-7), weights)
    assert (memory[2624:3904].view(np.int32).reshape(4, 5, 16) == expected).all()


def test_depthwise_mode_sums_a_whole_window_in_each_cycle():
    weights = np.random.default_rng(1).integers(-128, 128, (3, 3, 16), np.int8)
    # The image straddles two banks. Each of its rows takes two more steps, which fill the window.
    start = 32768 - 128
    convolve = Matrix(
        (7, 4),
        lhs=Address(start + CORNER, (16, 80)),
        rhs_bank=Bank.B2,
        accumulator=Address(-2 * 64, (64, 320)),
        window=Address(0, (1, ROW)),
        row_axes=2,
        lhs_format=OperandFormat(signed=True),
        rhs_format=OperandFormat(signed=True, offset=3),
        rhs_pitch=16,
        bounded=True,
        fill=-7,
        bounds=INSIDE,
        depthwise=True,
        filter_rows=3,
        filter_columns=3,
        lhs_row_pitch=80,
        rhs_row_pitch=48,
        window_row_step=1,
        wait=Wait(load=0),
    )
    loads = [Load((), Address(0), Address(start), Bank.B0, 320, 20), Load((), Address(320), Address(), Bank.B2, 144, 9)]
    memory, counters = run([*loads, convolve, *drain(20, 512)], IMAGE.tobytes() + weights.tobytes())
    assert Fault(counters.fault) is Fault.NONE
    expected = np.einsum("yxcij,ijc->yxc", windows(-7), weights.astype(int) + 3)
    assert (memory[512:1792].view(np.int32).reshape(4, 5, 16) == expected).all()


def bad_opcode(opcode):
    return opcode.to_bytes(16, "little")


ROWS = Matrix((64,), lhs_bank=Bank.B4, accumulator=Address(0, (64,)))
ILLEGAL = {
    "cleared memory": bad_opcode(0),
    "unknown opcode": bad_opcode(15),
    "seven axes": (int.from_bytes(encode(Load())[:16], "little") | 7 << 11).to_bytes(16, "little"),
    "load into the accumulators": Load(bank=Bank.ACCUMULATOR, run=16, beats=1),
    "store from the code bank": Store(bank=Bank.CODE, run=16, beats=1),
    "empty run": Load(bank=Bank.B0, run=0, beats=1),
    "too few beats": Load(memory=Address(8), bank=Bank.B0, run=32, beats=2),
    "activations from the accumulators": Matrix(lhs_bank=Bank.ACCUMULATOR),
    "a depthwise filter of five columns": Matrix(depthwise=True, filter_rows=1, filter_columns=5),
}
BAD_ADDRESSES = {
    "load past memory": Load(memory=Address(1 << 20), bank=Bank.B0, run=16, beats=1),
    "load that wraps": Load(memory=Address(-8), bank=Bank.B0, run=16, beats=2),
    "load past the scratchpad": Load(chip=Address(65528), bank=Bank.B6, run=16, beats=2),
    "store past memory": Store((2,), Address(0, (1 << 20,)), bank=Bank.B7, run=16, beats=1),
    "misaligned activations": Matrix(lhs=Address(1)),
    "weights past the scratchpad": Matrix(rhs=Address(65520), rhs_bank=Bank.B6, rhs_pitch=16),
    "sums past the accumulators": Matrix(accumulator=Address(32768)),
}


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [pytest.param(each, Fault.ILLEGAL_INSTRUCTION, id=name) for name, each in ILLEGAL.items()]
    + [pytest.param(each, Fault.BAD_ADDRESS, id=name) for name, each in BAD_ADDRESSES.items()],
)
def test_a_fault_stops_the_core_and_names_the_instruction(instruction, fault):
    _, counters = run([Load(bank=Bank.B0, run=16, beats=1), instruction, Halt()])
    assert (counters.fault, counters.fault_address) == (fault, BOOT_WORD + 2)


@pytest.mark.parametrize(
    "instructions", [[Load(bank=Bank.B0, run=16, beats=1)], [Swap(), Halt()], [Repeat(0, 2, 400), Halt()]]
)
def test_leaving_the_page_faults(instructions):
    assert Fault(run(instructions)[1].fault) is Fault.ILLEGAL_INSTRUCTION


@pytest.mark.parametrize(
    "second",
    [
        Vector((64,), a=Feed.SOURCE0, bank0=Bank.B4, output_bank=Bank.B7),
        Vector((64,), output_bank=Bank.ACCUMULATOR),
    ],
    ids=["scratchpad read port", "accumulator write port"],
)
def test_two_units_at_one_port_fault(second):
    assert Fault(run([ROWS, second, Halt()])[1].fault) is Fault.PORT_CONFLICT
    waiting = Vector(**vars(second) | {"wait": Wait(matrix=0)})
    assert Fault(run([ROWS, waiting, Halt()])[1].fault) is Fault.NONE


@pytest.mark.parametrize(
    "instruction",
    [
        Matrix(rhs_bank=Bank.B0),
        Matrix((2,), accumulate=True),
        Matrix(depthwise=True, filter_rows=2, filter_columns=1, lhs_row_pitch=64),
    ],
    ids=["operands in one bank", "a sum that is not written yet", "window rows in one column"],
)
def test_a_matrix_instruction_that_needs_a_port_twice_faults(instruction):
    assert Fault(run([instruction, Halt()])[1].fault) is Fault.PORT_CONFLICT


@pytest.mark.parametrize("stall_percent", [0, 50])
def test_a_fault_stops_a_long_store(stall_percent):
    long_store = Store((500,), Address(), Address(), Bank.B2, 64, 4)
    late_fault = Matrix((100,), lhs=Address(32768 - 99 * 16, (16,)), lhs_bank=Bank.B7)
    _, counters = run([long_store, late_fault, Halt()], stall_percent=stall_percent)
    assert Fault(counters.fault) is Fault.BAD_ADDRESS
    assert 0 < counters.bytes_written < 128 * 16


def test_counters_step_in_consecutive_words():
    store = Store((), Address(0, (), ((3, 16), (4, 256))), Address(), Bank.B7, 1, 1)
    steps = [Rotate(3, 5)] * 7 + [Rotate(4, 2), Rotate(3, 5), Rotate(4, 1 << 31)]
    changed = [run([*steps, store, Halt()], bytes([fill]) * DATA_BYTES)[0][:DATA_BYTES] != fill for fill in (0, 1)]
    assert np.flatnonzero(changed[0] | changed[1]).tolist() == [3 * 16 + 2 * 256]


def test_a_fault_in_a_program_names_its_layer_and_line():
    executable = matmul(4, 4, 4).compile().executable
    memory = executable.memory_image({"A": np.zeros((4, 4)), "B": np.zeros((4, 4))})
    memory[executable.stream.boot_word * 16] = 0
    with pytest.raises(CheckError, match=r'illegal instruction at word \d+, in layer "C", line 3'):
        executable.run_image(memory)


def test_a_core_that_hangs_is_reported():
    with pytest.raises(CheckError, match="the core hangs"):
        run([Halt()], stall_percent=100)


@pytest.mark.parametrize("stall_percent", [5, 50, 90])
def test_stalls_change_the_cycles_and_nothing_else(stall_percent):
    source = matmul(50, 70, 33, "sum(transpose(relu(A @ B)), axis=0)")
    smooth, stalled = agrees_with_ref(source), agrees_with_ref(source, stall_percent=stall_percent)
    assert stalled["cycles"] > smooth["cycles"]
    assert all(stalled[key] == smooth[key] for key in ("bytes_read", "bytes_written"))


def boundary_cases(count):
    """Sums and scales whose product is within a few float32 steps of a tie, and some of any size at all."""
    random = np.random.default_rng(0)
    sums = np.clip(np.rint(2 ** random.uniform(0, 31.05, count)) * random.choice([-1, 1], count), -(2**31), 2**31 - 1)
    scales = ((random.integers(0, 260, count) + 0.5) / abs(sums)).astype(np.float32)
    scales = (scales.view(np.int32) + random.integers(-2, 3, count, np.int32)).view(np.float32)
    scales[::16] = random.integers(0x00800000, 0x7F800000, count // 16, np.int32).view(np.float32)
    sums[::160] = 0
    return sums.astype(np.int32), scales


@pytest.mark.parametrize(("dtype", "zero"), [("i8", 0), ("i8", -128), ("u8", 3), ("u8", 255), ("i8", -(2**31))])
@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_requant_matches_float32_bit_for_bit(dtype, zero, target, here):
    count = 400_000
    sums, scales = boundary_cases(count)
    np.save("s.npy", scales)
    text = f'input x : i32[{count}] in [{-(2**31)}, {2**31 - 1}]\nconst s : f32[{count}] = load("s.npy")\n'
    result = program(f"{text}y = requant(x, s, {dtype}, zero={zero})\noutput y").run({"x": sums}, target)["y"]
    limits = np.iinfo(result.dtype)
    with np.errstate(over="ignore"):
        expected = np.clip(np.rint(sums.astype(np.float32) * scales).astype(np.float64) + zero, limits.min, limits.max)
    assert (result == expected).all()
    if abs(zero) < 256:
        # These cases tell float32 from exact arithmetic, so a simpler scheme would fail them.
        assert (np.clip(np.rint(sums * scales.astype(np.float64)) + zero, limits.min, limits.max) != expected).any()


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_requant_add_matches_float32_on_every_pair_of_operands(dtype):
    """Halves make ties, and unequal scales make sums that the roundings to 24 bits change."""
    random, least = np.random.default_rng(1), np.iinfo(dtype.replace("i", "int").replace("u", "uint")).min
    scales = [
        (0.5, 0.25),
        (1.5, 0.5),
        (1 / 3, 1 / 6),
        (0.1, 0.3),
        (0.0007, 1.3),
        (5.9, 0.003),
        *2 ** random.uniform(-6, 2, (4, 2)),
    ]
    text = f"input a : {dtype}[256, 1]\ninput b : {dtype}[256]\n"
    for number, (left, right) in enumerate(scales):
        za, zb, zy = random.integers(least, least + 256, 3)
        # The second has its running value on the right.
        text += f"y{number} = requant_add(a, {left}, {za}, b, {right}, {zb}, 1.0, {zy})\n"
        text += f"z{number} = requant_add(a, {left}, {za}, maximum(b, transpose(a)), {right}, {zb}, 1.0, {zy})\n"
        text += f"output y{number}, z{number}\n"
    source, values = program(text), np.arange(256) + least
    found, expected = (source.run([values[:, None], values], target) for target in ("tpu", "ref"))
    assert all((found[name] == expected[name]).all() for name in expected)
