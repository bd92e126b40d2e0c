"""The SIMT core on hand-written kernels: arithmetic, divergence, shared memory, timing bounds and faults."""

import re
from random import Random

import numpy as np
import pytest

import accy
from accy.backends.base import Host
from accy.dialects.simt import isa
from accy.dialects.simt.binary import HEADER_BYTES
from accy.dialects.simt.isa import Instruction, Mode, Opcode
from accy.support.diagnostics import CheckError
from tests.helpers import GPU_HARDWARE, ROOT, program

COUNTS = ("cycles", "instructions", "global_loads", "global_stores")
EDGES = [0, 1, -1, 2, 31, 32, 33, 127, 128, 255, -128, 2**31 - 1, -(2**31), 0x7F7F7F7F, -0x7F7F7F80]


def assembled(code, size=16, threads=16, hw=None, header=""):
    text = "".join(f'input {{name = "{name}", dtype = i32, shape = [{size}]}}\n' for name in "abc")
    text += f'output {{name = "y", dtype = i32, shape = [{size}]}}\n'
    text += f'kernel {{name = "k", blocks = {size // threads}, threads = {threads}{header}}}\n{code}\nexit'
    return program(text, "test.simt").compile(hw=hw)


def measured(compiled, **inputs):
    """Runs on the RTL, checking that each count is within its prediction and that stalls change no output."""
    inputs = {port.name: inputs.get(port.name, np.zeros(port.spec.shape, int)) for port in compiled.inputs}
    result, executable = compiled.measure(inputs), compiled.executable
    for count in COUNTS:
        low, high = result.report[f"predicted_{count}"]
        assert low <= result.report[count] <= high
    stalled = executable.run_image(executable.memory_image(inputs), Host(stall_percent=40, seed=1))
    assert all((stalled.outputs[name] == result.outputs[name]).all() for name in result.outputs)
    return result


def lanes_of(word, dtype):
    return word.astype(np.int32).view(dtype).reshape(-1, 4).astype(np.int64)


def dot(left, right):
    return lambda a, b, c: c + (lanes_of(a, left) * lanes_of(b, right)).sum(axis=1)


def unsigned(word):
    return (word % 2**32).astype(np.uint64)


ARITHMETIC = {
    "mov": lambda a, b, c: b,
    "abs": lambda a, b, c: abs(b),
    "add": lambda a, b, c: a + b,
    "sub": lambda a, b, c: a - b,
    "mul": lambda a, b, c: a * b,
    "mulhi": lambda a, b, c: unsigned(a) * unsigned(b) >> 32,
    "mad": lambda a, b, c: a * b + c,
    "min": lambda a, b, c: np.minimum(a, b),
    "max": lambda a, b, c: np.maximum(a, b),
    "and": lambda a, b, c: a & b,
    "or": lambda a, b, c: a | b,
    "xor": lambda a, b, c: a ^ b,
    "shl": lambda a, b, c: a << b % 32,
    "shr": lambda a, b, c: a % 2**32 >> b % 32,
    "sar": lambda a, b, c: a >> b % 32,
    "lt": lambda a, b, c: a < b,
    "eq": lambda a, b, c: a == b,
    "select": lambda a, b, c: np.where(c, a, b),
    "byte.i8": lambda a, b, c: lanes_of(a, np.int8)[np.arange(len(a)), b % 4],
    "byte.u8": lambda a, b, c: lanes_of(a, np.uint8)[np.arange(len(a)), b % 4],
    "pack": lambda a, b, c: a * 256 + b % 256,
    "dot.ss": dot(np.int8, np.int8),
    "dot.su": dot(np.int8, np.uint8),
    "dot.us": dot(np.uint8, np.int8),
    "dot.uu": dot(np.uint8, np.uint8),
}
ALU = [opcode for opcode in Opcode if isa.FORMS[opcode].kind is isa.Kind.ALU and not isa.FORMS[opcode].is_float]


@pytest.mark.parametrize("second", ["r2", "[4*r6]"], ids=["register", "shared"])
@pytest.mark.parametrize("opcode", ALU, ids=lambda opcode: opcode.mnemonic)
def test_arithmetic(opcode, second):
    a, b, c = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 512))
    a[:225], b[:225], c[::3] = np.repeat(EDGES, 15), np.tile(EDGES, 15), 0
    operands = ", ".join({"d": "r4", "a": "r1", "b": second, "c": "r3"}[each] for each in isa.FORMS[opcode].operands)
    code = f"""
        ld.32 r1, [a + 4*r7]  ld.32 r2, [b + 4*r7]  ld.32 r3, [c + 4*r7]  sts.32 [4*r6], r2
        {opcode.mnemonic} {operands}
        st.32 [y + 4*r7], r4"""
    result = measured(assembled(code, 512, 32, header=", shared_bytes = 128"), a=a, b=b, c=c)
    assert (result.outputs["y"] == ARITHMETIC[opcode.mnemonic](a, b, c).astype(np.int32)).all()
    assert result.report["predicted_cycles"] == [result.report["cycles"]] * 2


@pytest.mark.parametrize("hw", GPU_HARDWARE)
def test_r5_r6_and_r7_are_the_indices(hw):
    code = "mad r1, r5, 1000, r6  mad r1, r1, 1000, r7  st.32 [y + 4*r7], r1"
    index = np.arange(77)
    expected = (index // 11 * 1000 + index % 11) * 1000 + index
    assert (measured(assembled(code, 77, 11, hw)).outputs["y"] == expected).all()


def test_the_example_diverges_and_reconverges():
    def steps(number):
        return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    x = np.arange(2, 258)
    outputs = measured(accy.load(ROOT / "examples/collatz.simt").compile(), x=x).outputs
    assert outputs["steps"].tolist() == [steps(number) for number in x.tolist()]
    assert (outputs["longest"] == outputs["steps"].reshape(4, 64).max(axis=1)).all()


def random_block(random, depth, values):
    """Instructions, and a function that does the same to one thread's registers."""
    lines, steps = [], []
    for _ in range(random.randint(1, 4)):
        d, a, b = random.choice([1, 2, 3]), random.choice(values), random.choice(values)
        kind, number = random.randrange(6 if depth else 3), random.randint(1, 5)
        if kind < 2:
            lines += [f"mad r{d}, r{a}, {number}, r{b}", f"and r{d}, r{d}, 15"]
            steps.append(lambda r, d=d, a=a, b=b, number=number: r.update({d: (r[a] * number + r[b]) & 15}))
        elif kind == 2:
            lines += [f"and r4, r{a}, 15", "ld.32 r4, [b + 4*r4]", "add r8, r8, r4"]
            steps.append(lambda r, a=a: r.update({8: r[8] + 3 * (r[a] & 15)}))
        elif kind < 5:
            (taken, then), (other, otherwise) = (random_block(random, depth - 1, values) for _ in range(2))
            lines += [f"if.lt r{a}, r{b}", *taken, "else", *other, "end"]
            steps.append(lambda r, a=a, b=b, then=then, otherwise=otherwise: (then if r[a] < r[b] else otherwise)(r))
        else:
            (body, iterate), counter = random_block(random, depth - 1, values), f"r{8 + depth}"
            lines += [
                f"and {counter}, r{a}, 3",
                "loop",
                *body,
                f"add {counter}, {counter}, 1",
                f"while.lt {counter}, 3",
            ]
            steps.append(lambda r, a=a, iterate=iterate: [iterate(r) for _ in range(max(1, 3 - (r[a] & 3)))])
    return lines, lambda registers: [step(registers) for step in steps]


@pytest.mark.parametrize("from_data", [False, True], ids=["ids", "data"])
@pytest.mark.parametrize("seed", range(24))
def test_random_branches(seed, from_data):
    """Counts are exact while only ids decide, and otherwise within their bounds."""
    random, a = Random(seed), np.random.default_rng(seed).integers(16, size=44)
    lines, run = random_block(random, 3, [1, 2, 3, 5, 6, 7])
    start = f"{'ld.32 r1, [a + 4*r7]' if from_data else 'mov r1, 9'}  mov r2, r6  mov r3, 4  mov r8, 0"
    end = "mad r8, r8, 16, r1  mad r8, r8, 32, r2  mad r8, r8, 16, r3  st.32 [y + 4*r7], r8"
    compiled = assembled("\n".join([start, *lines, end]), 44, 11, GPU_HARDWARE[seed % 4])
    result = measured(compiled, a=a, b=3 * np.arange(44))
    for index, answer in enumerate(result.outputs["y"]):
        r = {1: a[index] if from_data else 9, 2: index % 11, 3: 4, 5: index // 11, 6: index % 11, 7: index, 8: 0}
        run(r)
        assert answer == ((r[8] * 16 + r[1]) * 32 + r[2]) * 16 + r[3]
    assert from_data or all(result.report[f"predicted_{count}"] == [result.report[count]] * 2 for count in COUNTS)


@pytest.mark.parametrize(("stride", "conflicts"), [(0, 0), (1, 0), (2, 1), (3, 0), (16, 15)])
def test_bank_conflicts_cost_a_cycle_each(stride, conflicts):
    code = f"mul r1, r6, {stride}  sts.32 [4*r1], r1  mov r2, [4*r1]  st.32 [y + 4*r6], r2"
    result = measured(assembled(code, header=", shared_bytes = 1024"))
    assert (result.outputs["y"] == stride * np.arange(16)).all()
    assert result.report["cycles_by_cause"]["banks"] == 2 * conflicts


@pytest.mark.parametrize(("stride", "beats"), [(0, 1), (1, 4), (2, 8), (4, 16), (9, 16)])
def test_loads_are_coalesced(stride, beats):
    code = f"mul r1, r6, {stride}  ld.32 r2, [a + 4*r1]  st.32 [y + 4*r6], r2"
    result = measured(assembled(code, 256, 16), a=np.arange(256))
    assert (result.outputs["y"][:16] == stride * np.arange(16)).all()
    assert result.report["bytes_read"] == 64 + 16 * 16 * beats


def test_a_gather_has_exact_counts_and_bounds_that_its_best_and_worst_cases_meet():
    compiled = assembled("ld.32 r1, [a + 4*r7]  ld.32 r2, [b + 4*r1]  st.32 [y + 4*r7], r2", 256, 64)
    best, worst = (measured(compiled, a=a).report for a in (np.zeros(256, int), np.arange(256) * 4 % 256))
    assert best["predicted_cycles"] == [best["cycles"], worst["cycles"]] and best["cycles"] < worst["cycles"]
    assert best["predicted_global_loads"] == [512, 512]


def test_halves_of_words():
    code = """shl r1, r6, 1  ld.16 r2, [a + r1]  sts.16 [r1], r2  barrier  xor r3, r1, 30  lds.16 r2, [r3]
        st.32 [y + 4*r6], r2  shl r1, r1, 1  fence  st.16 [y + r1 + 2], r6"""
    halves = np.arange(32, dtype=np.uint16) * 2001 + 33_000
    y = measured(assembled(code, header=", shared_bytes = 32"), a=halves.view(np.int32)).outputs["y"]
    assert y.view(np.uint16).reshape(16, 2).T.tolist() == [halves[15::-1].tolist(), list(range(16))]


def test_a_fence_lets_a_thread_read_what_it_stored():
    code = "st.32 [y + 4*r7], r7  fence  ld.32 r1, [y + 4*r7]  add r1, r1, 1  st.32 [y + 4*r7], r1"
    assert (measured(assembled(code)).outputs["y"] == np.arange(1, 17)).all()


@pytest.mark.parametrize("latency", [1, 32])
def test_a_store_does_not_overtake_a_load_of_its_address(latency):
    slow = "".join(f"ld.32 r{8 + each}, [b + 4*r1]\n" for each in range(3))
    code = f"mul r1, r6, 16  {slow}  ld.32 r2, [a + 4*r7]  st.32 [a + 4*r7], r0  st.32 [y + 4*r7], r2"
    result = measured(assembled(code, 256, hw={"latency": latency}), a=np.arange(1, 257))
    assert (result.outputs["y"] == np.arange(1, 257)).all()
    assert result.report["predicted_cycles"] == [result.report["cycles"]] * 2


@pytest.mark.parametrize("sides", ["mov r1, 0", "mov r1, 0  else", "else  mov r1, 0"])
def test_the_instruction_bounds_are_met_by_a_branch_that_all_or_none_take(sides):
    compiled = assembled(f"ld.32 r1, [a + 4*r7]  if.lt r1, 0  {sides}  end")
    reports = [measured(compiled, a=np.full(16, sign)).report for sign in (-1, 1)]
    assert reports[0]["predicted_instructions"][0] == min(report["instructions"] for report in reports)


def test_a_name_stands_for_its_address():
    assert (measured(assembled("mov r1, y  st.32 [y + 4*r7], r1")).outputs["y"] == 3 * 64).all()


@pytest.mark.parametrize("register", isa.READ_ONLY)
def test_the_verifier_refuses_a_write_to_an_index(register):
    with pytest.raises(accy.Error, match=f"test.simt:6:1: error: simt.add writes r{register}, .* read-only"):
        assembled(f"add r{register}, r1, 1")


def run_patched(word):
    """The second kernel's second instruction is replaced behind the verifier's back."""
    executable = assembled('mov r1, 1\nexit\nkernel {name = "second", threads = 16}\nmov r1, 1\nmov r2, 2').executable
    memory = executable.memory_image(dict.fromkeys("abc", np.zeros(16, np.int32)))
    at = executable.code_start + isa.CHUNK_BYTES + HEADER_BYTES + isa.INSTRUCTION_BYTES
    memory[at : at + isa.INSTRUCTION_BYTES] = list(word)
    executable.run_image(memory)


@pytest.mark.parametrize(
    ("word", "problem"),
    [
        *((isa.encode(Instruction(Opcode.MOV, d=each)), "write to a read-only register") for each in isa.READ_ONLY),
        (isa.encode(Instruction(Opcode.LD_32, d=7, mode=Mode.ADDRESS)), "write to a read-only register"),
        (bytes(8), "illegal instruction"),
        (bytes([63, *bytes(7)]), "illegal instruction"),
        (isa.encode(Instruction(Opcode.MOV, d=32)), "illegal instruction"),
        (isa.encode(Instruction(Opcode.LD_32, d=1)), "illegal instruction"),
        (isa.encode(Instruction(Opcode.END)), "unbalanced branch"),
    ],
)
def test_the_core_faults_on_a_bad_instruction(word, problem):
    with pytest.raises(CheckError, match=re.escape(f'{problem}, in kernel 1 ("second") at instruction 1')):
        run_patched(word)


@pytest.mark.parametrize(
    "access",
    [
        "ld.32 r1, [4*r6 + 196]",
        "ld.i8 r1, [r6 - 1]",
        "st.32 [4*r6 + 2], r6",
        "st.8 [256], r6",
        "sts.32 [4*r6 + 4], r6",
        "add r1, r6, [64]",
    ],
)
def test_the_core_faults_on_a_bad_address(access):
    with pytest.raises(CheckError, match=re.escape(f'in kernel 0 ("k") at instruction 1: {access}')) as fault:
        measured(assembled(f"mov r1, 0\n{access}", header=", shared_bytes = 64"))
    assert "out of bounds" in fault.value.message and fault.value.span.line == 7
    assert ("256 bytes of global" if access[:3] in ("ld.", "st.") else "64 bytes of shared") in fault.value.notes[0]


def test_an_endless_loop_is_refused_or_stopped(monkeypatch):
    monkeypatch.setattr("accy.dialects.simt.tracing.LOOP_ITERATIONS", 1000)
    monkeypatch.setattr("accy.dialects.simt.timing.UNBOUNDED_LOOP_CYCLES", 1000)
    with pytest.raises(accy.Error, match="runs more than 1,000 loop iterations"):
        assembled("loop  while.lt r0, 1").estimate()
    with pytest.raises(CheckError, match='kernel "k" is still looping at the limit'):
        measured(assembled("ld.32 r1, [a]  loop  while.lt r1, 1"))
