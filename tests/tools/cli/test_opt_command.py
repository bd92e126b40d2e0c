import json
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import accy
from accy.backends.base import Options
from accy.dialects.tpu.encoding import decode
from accy.dialects.tpu.isa import Halt
from accy.passes.registry import built_in_passes
from accy.runtime.driver import find_backend
from tests.helpers import ENVIRONMENT, ROOT, accy_opt, accy_run

DIGITS = ROOT / "examples/digits.tiny"
IMAGES = ROOT / "examples/digits_images.npz"

PLUG_IN = '''
from dataclasses import dataclass

from xdsl.passes import ModulePass
from xdsl.universe import Universe

from accy.dialects import tiny
from accy.passes.tiny.rewriting import rewrite


@dataclass(frozen=True)
class DoubleByShifting(ModulePass):
    """Turn x + x into a shift."""

    name = "double-by-shifting"
    amount: int = 1

    def apply(self, ctx, op):
        def rule(op, build):
            if isinstance(op, tiny.Add) and op.operands[0] is op.operands[1]:
                return build.op(tiny.Shl, op.operands[0], record=tiny.ShiftAmount(self.amount))

        rewrite(op, rule)


@dataclass(frozen=True)
class Reverse(ModulePass):
    name = "reverse"

    def apply(self, ctx, op):
        ops = [op.body.block.detach_op(each) for each in list(op.ops)]
        op.body.block.add_ops(reversed(ops))


UNIVERSE = Universe(all_passes={kind.name: lambda kind=kind: kind for kind in (DoubleByShifting, Reverse)})
'''


@pytest.fixture
def with_plug_in(here):
    """Runs accy-opt beside an installed package that registers two passes."""
    Path("shifting.py").write_text(PLUG_IN)
    Path("shifting-1.dist-info").mkdir()
    Path("shifting-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: shifting\nVersion: 1\n")
    Path("shifting-1.dist-info/entry_points.txt").write_text("[xdsl.universe]\nshifting = shifting:UNIVERSE\n")
    Path("p.tiny").write_text("input x : i8[4]\ny = x + x\noutput y\n")
    environment = ENVIRONMENT | {"PYTHONPATH": f"{here}:{ROOT}"}
    return lambda *words: subprocess.run(["accy-opt", *words], env=environment, capture_output=True, text=True)


def test_a_third_party_pass_registers_through_an_entry_point(with_plug_in):
    assert re.search(
        r"double-by-shifting +Turn x \+ x into a shift.\n +{amount=1}", with_plug_in("--list-passes").stdout
    )
    done = with_plug_in("p.tiny", "-p", "double-by-shifting", "--verify-each", "--locs")
    assert '%y = tiny.shl %x {amount = 1} : tensor<4xi32> loc("y"(fused["p.tiny":2:5' in done.stdout


def test_verify_each_names_a_pass_that_changes_values(with_plug_in):
    done = with_plug_in("p.tiny", "-p", "cse,double-by-shifting{amount=2},dce", "--verify-each")
    assert (done.returncode, done.stdout) == (3, "")
    assert "pass 'double-by-shifting' changed the program's values\nnote: output 'y':" in done.stderr


def test_verify_each_names_a_pass_that_breaks_the_structure(with_plug_in):
    done = with_plug_in("p.tiny", "-p", "reverse", "--verify-each")
    assert done.returncode == 3
    assert "pass 'reverse' left bad IR: tiny.output uses a value before it is defined" in done.stderr


def test_every_pass_is_listed_with_a_description_and_has_a_golden_test():
    listing = accy_opt("--list-passes").stdout
    run_lines = "".join(
        re.findall(r"RUN: .*", "".join(path.read_text() for path in (ROOT / "tests/golden/passes").iterdir()))
    )
    names = [kind.name for kind in built_in_passes()]
    assert len(names) == len(set(names))
    for name in names:
        assert re.search(rf"^{name} +[A-Z].*\.$", listing, re.MULTILINE)
        assert re.search(rf"[ ',]{name}[ ',{{]", run_lines)


def pass_names(target, level):
    return [step.name for step in find_backend(target).pipeline(accy.load(DIGITS).module, Options(level))]


@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_the_ir_after_every_pass_runs_to_the_same_answer_in_the_same_cycles(here, target):
    printed = accy_opt(DIGITS, "--target", target, "--print-after-all").stderr
    stages = re.split(r"// ----- IR after .* -----\n", printed)[1:]
    assert len(stages) == len(pass_names(target, 2))
    with np.load(IMAGES) as held_out:
        expected = accy.load(DIGITS).run({"X": held_out["X"]}, "ref")["scores"]
    cycles = json.loads(accy_run(DIGITS, "--target", target, "--estimate", "--json").stdout)["predicted_cycles"][0]
    for text in stages:
        Path("stage.mlir").write_text(text)
        result = accy_run("stage.mlir", "--target", target, "--inputs", IMAGES, "--output", "out.npz", "--json")
        # A GPU kernel does not say which optimisations it has had, so they run on it again.
        assert json.loads(result.stdout)["cycles"] == pytest.approx(cycles, rel=0.01 * (target == "gpu"))
        with np.load("out.npz") as saved:
            assert (saved["scores"] == expected).all()


def test_lowered_ir_keeps_its_hardware_and_its_input_ranges(here):
    accy_opt(DIGITS, "--hw", "array=8", "-o", "lowered.mlir")
    assert json.loads(accy_run("lowered.mlir", "--estimate", "--json").stdout)["hw"]["array"] == 8
    assert "cannot change" in accy_run("lowered.mlir", "--hw", "array=4").stderr
    assert "cannot run on ref" in accy_run("lowered.mlir", "--check").stderr
    np.save("bright.npy", np.full((450, 64), 17))
    assert "outside its range [0, 16]" in accy_run("lowered.mlir", "--input", "X=bright.npy").stderr


def test_ir_comes_from_standard_input():
    printed = accy_opt(DIGITS).stdout
    assert accy_opt("-", stdin=printed).stdout == printed
    assert accy_opt("-", stdin=printed.replace("\n", "\r\n").encode("utf-8-sig")).stdout == printed
    assert "ends too early" in accy_opt("-", stdin=printed[:-3]).stderr
    assert "not UTF-8" in accy_opt("-", stdin=printed.encode("utf-16")).stderr
    assert "a .tiny program must come from a file" in accy_opt("-", stdin=DIGITS.read_text()).stderr


def test_edited_ir_has_its_ranges_checked_again(here):
    Path("square.tiny").write_text("input a : i8[2]\ny = a * a\noutput y")
    printed = accy_opt("square.tiny").stdout
    assert "tiny.ranges_checked" in accy_opt("-", stdin=printed).stdout
    Path("edited.mlir").write_text(printed.replace("xi8", "xi32"))
    assert "may not fit i32" in accy_run("edited.mlir").stderr


def test_every_pipeline_given_is_run():
    timed = accy_opt(DIGITS, "-p", "fold", "-p", "cse", "--time-passes").stderr
    assert [line.split()[-1] for line in timed.splitlines()] == ["check-ranges", "fold", "cse", "total"]


@pytest.mark.parametrize("command", [accy_run, accy_opt])
def test_an_output_never_replaces_what_the_program_loads(here, command):
    np.savez("weights.npz", w=np.arange(3))
    Path("p.tiny").write_text('const w : i8[3] = load("weights.npz")\noutput w')
    before = Path("weights.npz").read_bytes()
    assert command("p.tiny", "--output", here / "weights.npz").exit_code == 2
    assert Path("weights.npz").read_bytes() == before


def test_binary_is_what_the_assembly_shows(here):
    accy_opt(DIGITS, "--emit", "binary", "-o", "code.bin")
    instructions = [instruction for _, instruction in decode(Path("code.bin").read_bytes())]
    shown = [line.split()[1] for line in accy_opt(DIGITS, "--emit", "asm").stdout.splitlines() if line[0] != ";"]
    assert [each.opcode.name.lower() for each in instructions] == shown and instructions[-1] == Halt()


def test_disable_and_time_passes():
    result = accy_opt(DIGITS, "-O1", "--disable", "tpu-double-buffer", "--time-passes")
    timed = [line.split()[-1] for line in result.stderr.splitlines()]
    assert timed == [*(name for name in pass_names("tpu", 1) if name != "tpu-double-buffer"), "total"]
    assert "slots" not in result.stdout and "slots" in accy_opt(DIGITS, "-O1").stdout


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("-p canonicalize", 2, "unknown pass 'canonicalize'; did you mean 'canonicalise'?"),
        ("--disable folding", 2, "unknown pass 'folding'"),
        ("-p fold{", 2, "bad pipeline 'fold{'"),
        ("-p fold{deep=1}", 2, "bad options for pass 'fold'"),
        ("-p tpu-tile{search=2}", 2, "bad options for pass 'tpu-tile'"),
        ("-p lower-to-tpu{array=3}", 2, "array cannot be 3"),
        ("-p fold --hw array=4", 2, "--hw needs --target tpu"),
        ("--target ref --emit asm", 2, "ref has no machine code"),
        ("-p lower-to-tpu,tpu-synchronise", 1, "needs tpu-tile to run first"),
        ("-p lower-to-tpu,tpu-tile,tpu-synchronise", 1, "needs tpu-plan-memory to run first"),
        ("--emit asm --disable tpu-synchronise", 1, "not ready for the tpu"),
    ],
)
def test_a_mistake_gets_one_message_and_no_output(words, status, message, here):
    result = accy_opt(DIGITS, *words.split(), "-o", "out")
    assert result.exit_code == status and message in result.stderr and not list(here.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "input x : i8[2]\noutput x  # expected-error {{undefined}}",
            "p.tiny:2:1: error: expected an error here",
        ),
        ("output x  # expected-error {{overflow}}", "unexpected error: 'x' is not defined"),
        ("# expected-error {{not defined}}\noutput x", "unexpected error: 'x' is not defined"),
    ],
)
def test_verify_diagnostics_can_fail(text, message, here):
    Path("p.tiny").write_text(text)
    result = accy_opt("p.tiny", "--verify-diagnostics")
    assert result.exit_code == 3 and message in result.stderr
