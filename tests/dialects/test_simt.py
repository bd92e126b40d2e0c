"""The bytecode and its assembler."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accy.dialects.simt import isa, verilog
from accy.dialects.simt.binary import Launch, assemble, disassemble
from accy.dialects.simt.hardware import Hardware
from accy.dialects.simt.isa import Instruction, Kind, Mode, Opcode
from accy.dialects.simt.ops import POSITIVE_NORMAL_BITS
from accy.dialects.simt.syntax import format_instruction
from tests.helpers import ROOT, accy_opt, accy_run, program

BRANCHES = (Kind.IF, Kind.ELSE, Kind.END, Kind.LOOP, Kind.WHILE, Kind.EXIT)


def test_the_systemverilog_package_is_current():
    assert (ROOT / "hw/gpu/gpu_isa_pkg.sv").read_text() == verilog.package(), "run `make isa`"


def test_the_manual_names_every_instruction_parameter_and_cause():
    quoted = set(" ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/GPU.md").read_text())).split())
    names = {opcode.mnemonic for opcode in Opcode} | {cause.name.lower() for cause in isa.Cause} | set(Hardware.legal)
    assert names - quoted == set()


@st.composite
def instructions(draw):
    opcode = draw(st.sampled_from([each for each in Opcode if isa.FORMS[each].kind not in BRANCHES]))
    form = isa.FORMS[opcode]
    mode = draw(st.sampled_from(form.modes))
    registers = {name: draw(st.integers(8 if name == "d" else 0, 63)) for name in form.operands}
    immediate = 0 if mode is Mode.REGISTER else draw(st.integers(-(2**31), 2**31 - 1))
    if form.kind is Kind.REQUANT and mode is Mode.IMMEDIATE:
        immediate = draw(st.integers(POSITIVE_NORMAL_BITS[0], POSITIVE_NORMAL_BITS[-1]))
    return Instruction(
        opcode, mode=mode, immediate=immediate, **registers | ({"b": 0} if mode is Mode.IMMEDIATE else {})
    )


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(instructions(), max_size=12))
def test_instructions_survive_text_and_bytes(body):
    code = (*body, Instruction(Opcode.EXIT))
    launches = [Launch(3, 5, 8, code)] * 2
    assert list(disassemble(assemble(launches))) == launches
    text = "\n".join(["kernel {threads = 1, shared_bytes = 4}", *map(format_instruction, code)])
    assert tuple(program(text, "p.simt").module.body.block.first_op.code) == code


@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["--hw", "registers=12", "lanes=8"]])
@pytest.mark.parametrize("example", ["digits.tiny", "attention.tiny", "collatz.simt"])
def test_a_listing_assembles_to_the_same_bytes(here, example, flags):
    words = [ROOT / "examples" / example, "--target", "gpu", *flags]
    listing = accy_opt(*words, "--emit", "asm").stdout
    Path("listing.simt").write_bytes(listing.replace("\n", "\r\n").encode("utf-8-sig"))
    assert accy_opt("listing.simt", "--emit", "asm").stdout == listing
    assert (
        accy_opt("listing.simt", "--emit", "binary").stdout_bytes == accy_opt(*words, "--emit", "binary").stdout_bytes
    )


def test_a_listing_runs_to_its_sources_answer(here):
    source = ROOT / "examples/attention.tiny"
    accy_opt(source, "--target", "gpu", "--emit", "asm", "-o", "listing.simt")
    assert (
        accy_run("listing.simt").stdout.split("\n\n")[0] == accy_run(source, "--target", "ref").stdout.split("\n\n")[0]
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("addd r1, r1, 1", "2:1: error: unknown instruction 'addd'; did you mean 'add'?"),
        ("add r1, r2", "add takes 3 operands"),
        ("add r1, 4, r2", "2:9: error: expected a register"),
        ("add r1, r40, 1", "uses r40, but the core's last register is r31"),
        ("mov r1, 5000000000", "does not fit 32 bits"),
        ("ld.32 r1, r2", "ld.32 takes an address in brackets here"),
        ("ld.32 r1, [2*r2]", "can be multiplied only by 4"),
        ("ld.32 r1, [r1 + r2]", "only one register"),
        ("ld.32 r1, [z]", "unknown name 'z'"),
        ("if.eq r1, 0", "the forms of if are if.lt, if.ne"),
        ("mov r1, z", "expected a register, a number, an address or a declared name"),
        ("add v1, v0, 1", "simt.add reads v0, which nothing writes"),
        ("requant.i8 r1, r1, 2, r0", "needs a positive, normal float scale, such as 2.0"),
        ("sts.32 [0], r7", "uses shared memory, but its kernel gives no shared_bytes"),
        ('exit scratch {name = "s", bytes = 4} kernel {threads = 1} mov r1, [s]', "'s' is in global memory"),
        ("else", "simt.else has no if to belong to"),
        ("loop", "simt.loop is never closed"),
        ("exit", "simt.exit must come last"),
        ("exit\nkernel {threads = 257}", "needs 257 threads in a block, but the core has 256"),
        ("exit\nkernel {threads = 1, shared_bytes = 20000}", "needs 20000 bytes of shared memory"),
    ],
)
def test_a_bad_listing(here, code, message):
    Path("p.simt").write_text(f'kernel {{threads = 1}}\n{code}\nexit\noutput {{name = "y", dtype = i8, shape = []}}')
    result = accy_run("p.simt", "--estimate")
    assert result.exit_code == 1 and message in result.stderr
