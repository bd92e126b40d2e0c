"""The emulator on portable PTX: control flow, memory, launches, and what it reports there."""

import shutil
import subprocess
import sysconfig
from functools import cache

import numpy as np
import pytest

from accy.backends.cuda.emulator import Emulator, batch, epochs, lanes
from accy.backends.cuda.machine import Call, Pointer
from accy.support.diagnostics import CheckError

# Where it is not installed, the nvidia-cuda-nvcc package has it.
PTXAS = shutil.which("ptxas") or f"{sysconfig.get_path('platlib')}/nvidia/cu13/bin/ptxas"


def module(body, parameters=".param .u64 data", directives="", target="sm_90a"):
    return f""".version 8.0
.target {target}
.address_size 64
.extern .shared .align 1024 .b8 shared[];
.visible .entry kernel({parameters}) {directives}
{{
.reg .b32 %r<200>, thread, block, base;
.reg .b16 %h<8>;
.reg .b64 %d<16>;
.reg .pred %p<8>;
mov.u32 thread, %tid.x;
mov.u32 block, %ctaid.x;
mov.u32 base, shared;
{body}
ret;
}}
"""


@cache
def assembled(ptx):
    """Checks that ptxas accepts the text, so that the emulator's report is one that ptxas does not make."""
    command = [PTXAS, "-arch=sm_90a", "-O0", "-o", "/dev/null", "-"]
    result = subprocess.run(command, input=ptx, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return ptx


def upload(emulator, array):
    memory = Pointer(emulator.allocate(array.nbytes), array.nbytes)
    emulator.write(memory.address, np.ascontiguousarray(array).view(np.uint8).ravel())
    return memory


def reports(kind, reason=""):
    return pytest.raises(CheckError, match=f"(?s)^error: {kind}: .*{reason}")


# %d0 is the array, %r0 the thread's index in the grid, and %d1 and %r1 its word of global and of shared memory.
PROLOGUE = """
ld.param.u64 %d0, [data];
cvta.to.global.u64 %d0, %d0;
mov.u32 %r0, %ntid.x;
mad.lo.u32 %r0, block, %r0, thread;
mad.wide.u32 %d1, %r0, 4, %d0;
mad.lo.u32 %r1, thread, 4, base;
"""
# Any instruction of a warp makes the emulator run warpgroups independently, with other checks behind it.
both_schedulers = pytest.mark.parametrize("start", ["", "bar.warp.sync -1;"], ids=["batches", "warpgroups"])


def run(body, blocks=2, threads=64, seed=0, data=None):
    emulator = Emulator(seed)
    data = np.arange(blocks * threads, dtype=np.int32) if data is None else data
    memory = upload(emulator, data)
    emulator.run(
        emulator.load(assembled(module(PROLOGUE + body))), [Call("kernel", blocks, threads, [memory], 4 * threads)]
    )
    return emulator.read(*memory).view(data.dtype).reshape(data.shape)


REVERSE_TWICE = """
ld.global.u32 %r2, [%d1];
xor.b32 %r3, thread, 63;
mad.lo.u32 %r3, %r3, 4, base;
st.shared.u32 [%r1], %r2;
bar.sync 0; // written
ld.shared.u32 %r4, [%r3];
bar.sync 0; // read
st.shared.u32 [%r1], %r4;
bar.sync 0;
ld.shared.u32 %r5, [%r3];
mad.lo.u32 %r4, %r4, 1000, %r5;
st.global.u32 [%d1], %r4;
"""


@both_schedulers
def test_threads_exchange_values_through_shared_memory(start, monkeypatch):
    monkeypatch.setattr(batch, "MAX_LANES", 128)
    indices = np.arange(5 * 64)
    assert run(start + REVERSE_TWICE, blocks=5).tolist() == ((indices ^ 63) * 1000 + indices).tolist()


@both_schedulers
@pytest.mark.parametrize("barrier, reason", [("written", "reads shared"), ("read", "writes shared")])
def test_a_dropped_barrier_is_a_race(start, barrier, reason):
    with reports("race", reason):
        run(start + REVERSE_TWICE.replace(f"bar.sync 0; // {barrier}", ""))


@both_schedulers
def test_threads_that_diverge_reconverge(start):
    collatz = """
    add.s32 %r2, %r0, 2;
    mov.u32 %r3, 0;
    again:
    and.b32 %r4, %r2, 1;
    setp.eq.u32 %p0, %r4, 0;
    @%p0 bra even;
    mad.lo.s32 %r2, %r2, 3, 1;
    bra.uni counted;
    even:
    shr.u32 %r2, %r2, 1;
    counted:
    add.s32 %r3, %r3, 1;
    setp.eq.u32 %p1, %r2, 1;
    @!%p1 bra again;
    bar.sync 0;
    st.global.u32 [%d1], %r3;
    """

    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert run(start + collatz, threads=40).tolist() == [steps(n + 2) for n in range(80)]


@both_schedulers
def test_blocks_pass_different_numbers_of_barriers_and_some_threads_exit(start):
    rotate = """
    setp.ge.u32 %p0, thread, 48;
    @%p0 ret;
    add.u32 %r3, thread, 1;
    rem.u32 %r3, %r3, 48;
    mad.lo.u32 %r3, %r3, 4, base;
    mov.u32 %r2, thread;
    again:
    st.shared.u32 [%r1], %r2;
    bar.sync 0;
    ld.shared.u32 %r2, [%r3];
    bar.sync 0;
    sub.s32 block, block, 1;
    setp.ge.s32 %p1, block, 0;
    @%p1 bra again;
    st.global.u32 [%d1], %r2;
    """
    result = run(start + rotate, blocks=3).reshape(3, 64)
    assert result[:, :48].tolist() == [[(thread + block + 1) % 48 for thread in range(48)] for block in range(3)]


@both_schedulers
@pytest.mark.parametrize(
    "body",
    [
        "st.global.u32 [%d1], 7; st.global.u32 [%d1], 8; bar.sync 0; st.global.u32 [%d1], 9;",
        "st.shared.u32 [base], block; bar.sync 0; ld.shared.u32 %r2, [base];",
        "cvt.u64.u32 %d2, %r0; add.u64 %d2, %d2, %d0; st.global.u8 [%d2], thread; ld.global.u8 %r2, [%d2];",
        "xor.b64 %d2, %d1, 4; ld.global.u32 %r2, [%d2]; bar.sync 0; st.global.u32 [%d1], %r2;",
    ],
)
def test_one_writer_equal_shared_values_neighbouring_bytes_and_ordered_accesses_are_no_race(start, body):
    run(start + body)


@both_schedulers
@pytest.mark.parametrize(
    "kind, reason, body",
    [
        ("race", "different values", "st.shared.u32 [base], thread;"),
        ("race", "different values", "st.global.u32 [%d0], thread;"),
        ("race", "second writer", "st.global.u32 [%d0], 7;"),
        ("race", "second writer", "setp.eq.u32 %p0, thread, 0; @%p0 st.global.u32 [%d0], 7;"),
        ("race", "second writer", "st.global.u32 [%d1], 0; xor.b64 %d2, %d1, 256; st.global.u8 [%d2+3], 0;"),
        ("race", "second writer", "st.global.u32 [%d1], 1; bar.sync 0; xor.b64 %d2, %d1, 4; st.global.u32 [%d2], 1;"),
        ("race", "global", "st.global.u32 [%d0], block;"),
        ("race", "another value", "st.global.u32 [%d1], 1; xor.b64 %d2, %d1, 4; st.global.u32 [%d2], 2;"),
        ("race", "global", "xor.b64 %d2, %d1, 256; ld.global.u32 %r2, [%d2]; bar.sync 0; st.global.u32 [%d1], 1;"),
        ("race", "reads global", "st.global.u32 [%d1], 1; xor.b64 %d2, %d1, 4; ld.global.u8 %r2, [%d2+3];"),
        ("race", "read-only cache", "st.global.u32 [%d1], 1; bar.sync 0; ld.global.nc.u32 %r2, [%d1];"),
        ("out of bounds", "at 512 in the nearest.*block 1, thread 63", "ld.global.u32 %r2, [%d1+4];"),
        ("out of bounds", "at -4 in the nearest.*block 0, thread 0", "st.global.u32 [%d1+-4], 0;"),
        ("out of bounds", "at 256 in the block's 256", "ld.shared.u32 %r2, [%r1+4];"),
        ("out of bounds", "at -1024", "mov.u32 %r1, 0; st.shared.u8 [%r1], 0;"),
        ("misaligned", "8.*thread 1,", "ld.global.v2.u32 {%r2, %r3}, [%d1];"),
        ("misaligned", "4", "st.shared.u32 [base+2], 0;"),
        ("endless loop", "before", "again: add.u32 %r0, %r0, 1; rem.u32 %r0, %r0, 4; bra again;"),
    ],
)
def test_faults(start, kind, reason, body):
    with reports(kind, reason):
        run(start + body)


@pytest.mark.parametrize("writer", [0, 63, 127])
def test_a_write_races_with_the_other_readers_of_its_address(writer, monkeypatch):
    monkeypatch.setattr(epochs, "MAX_LOGGED_READS", 1)
    with reports("race", "read by several blocks"):
        run(f"ld.global.u32 %r2, [%d0]; bar.sync 0; setp.eq.u32 %p0, %r0, {writer}; @%p0 st.global.u32 [%d0], 9;")


def test_a_loop_that_never_repeats_itself_is_given_up_on(monkeypatch):
    monkeypatch.setattr(lanes, "MAX_ITERATIONS", 2048)
    with reports("endless loop", "2048 times"):
        run("again: add.u32 %r0, %r0, 1; bra again;")


def test_a_warp_cannot_be_at_two_barriers():
    with reports("divergence", "different barriers"):
        run("setp.lt.u32 %p0, thread, 5; @%p0 bra other; bar.sync 0; ret; other: bar.sync 0;")


def test_a_report_says_where():
    body = "setp.eq.u32 %p0, %r0, 70;\n@%p0 ld.global.u32 %r2, [%d1+1024];"
    line = module(PROLOGUE + body).splitlines().index(body.splitlines()[1]) + 1
    with reports("out of bounds", rf"kernel, block 1, thread 6, line {line}: @%p0 ld.global.u32 %r2, \[%d1\+1024\]$"):
        run(body)


@pytest.mark.parametrize("body", ["", "ld.shared.u32 %r9, [%r1];"])
def test_what_was_never_written_depends_on_the_seed(body):
    first, again, other = (run(body + "st.global.u32 [%d1], %r9;", seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    "text", ["sin.approx.f32 %r1, %r1;", "add.rz.f32 %r1, %r1, %r1;", "ld.volatile.shared.u32 %r1, [base];"]
)
def test_unknown_instructions_and_modifiers_are_refused_at_load(text):
    with reports("unknown instruction", text.split()[0]):
        Emulator().load(assembled(module("ret;" + text)))


@pytest.mark.parametrize("text", ["add.u32 %r1, %d1, 1;", "add.u32 %r200, %r1, 1;", "bra nowhere;", "add.u32 %r1, 1;"])
def test_bad_operands_are_refused_at_load(text):
    with reports("bad operand"):
        Emulator().load(module(text))


def test_targets():
    portable = Emulator(sm=100).load(module("", target="sm_80"))
    assert portable.opcodes == {"mov.u32": 3, "ret": 1}
    for sm in (80, 100):
        with reports("bad target"):
            Emulator(sm=sm).load(module(""))
    with reports("unknown instruction", "target"):
        Emulator().load(module("fence.proxy.async;", target="sm_80"))


@pytest.mark.parametrize(
    "change",
    [
        {"threads": 257},
        {"blocks": 0},
        {"shared_bytes": 232_449},
        {"cluster": 3},
        {"cluster": 16},
        {"arguments": []},
        {"arguments": [1 << 64]},
        {"entry": "other"},
    ],
    ids=str,
)
def test_bad_launches(change):
    emulator = Emulator()
    loaded, call = (
        emulator.load(assembled(module("", directives=".maxntid 256"))),
        Call("kernel", 16, 256, [0], 232_448, 8),
    )
    emulator.run(loaded, [call])
    with reports("bad launch"):
        emulator.run(loaded, [call._replace(**change)])


def test_freed_memory_is_out_of_reach():
    emulator = Emulator()
    memory = upload(emulator, np.zeros(3, np.uint8))
    with reports("out of bounds"):
        emulator.read(memory.address, 4)
    emulator.free(memory.address)
    with reports("out of bounds", "no allocation"):
        emulator.run(emulator.load(assembled(module(""))), [Call("kernel", 1, 1, [memory])])
