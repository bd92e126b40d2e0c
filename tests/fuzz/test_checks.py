"""Each check can fail."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest

from accy.backends.gpu.executable import GpuExecutable
from accy.dialects import tiny
from accy.dialects.simt.isa import Instruction, Opcode
from accy.fuzz import oracle, trial
from accy.fuzz.cases import Answer, Case, Forest
from accy.fuzz.check import check
from accy.fuzz.targets import TARGETS, Run
from accy.fuzz.trees import Type
from accy.fuzz.trial import try_case
from accy.passes.transforms.utils.tangents import RULES
from accy.support.diagnostics import CheckError
from accy.support.dtypes import DType, Interval
from tests.helpers import program

X = np.array([-128, 5, 127], np.int8)
CASE = Case("input x : i8[3]\ny = x + x\noutput y", {}, {"x": X}, {"y": Answer.exactly(2 * X.astype(np.int32))})
PORTS = 'output {name = "y", dtype = i32, shape = [16]}\n'


def kind(case=CASE, **run):
    failure = try_case(case, [Run(**run)]).failure
    return failure and failure.kind


def by_hand(code, declarations="", expected=range(16)):
    text = f"{declarations}\n{PORTS}kernel {{threads = 16, shared_bytes = 128}}\n{code}\nexit"
    check(program(text, "test.simt"), {}, {"y": Answer.exactly(np.array(expected, np.int32))}, Run("gpu", seed=1))


def test_a_good_case_passes():
    assert kind(target="tpu", round_trip=True) is kind(target="gpu", stall_percent=30) is None


def test_answers_types_and_refusals():
    assert kind(replace(CASE, outputs={"y": Answer.exactly(X.astype(np.int32))})) == "wrong answer"
    assert kind(replace(CASE, outputs={"y": Answer.exactly(X)})) == "wrong type"
    assert kind(replace(CASE, source=CASE.source.replace("+ x", "<< 30"))) == "refused"


@pytest.mark.parametrize(
    ("target", "module", "constant"),
    [("tpu", "dialects.tpu.latencies", "QUEUE"), ("gpu", "backends.gpu.executable", "START_CYCLES")],
)
def test_cycles(monkeypatch, target, module, constant):
    monkeypatch.setattr(import_module(f"accy.{module}"), constant, 3)
    assert kind(target=target) == "wrong count"


def test_a_derivative_that_loses_precision(monkeypatch):
    x = oracle.floating("input", Type.F32, np.array([0.5, 1.0]))
    case = Forest([oracle.apply("exp", x)], transform="grad").case()
    assert kind(case, target="gpu") is None
    monkeypatch.setitem(RULES, tiny.Exp, lambda op, y, _, d: d[0] * y.cast(DType.BF16).cast(DType.F32))
    assert kind(case, target="gpu") == "wrong jvp"


def test_ranges(monkeypatch):
    monkeypatch.setattr(tiny.Add, "bounds", lambda *_: Interval(-255, 254))
    assert kind() == "wrong range"


def test_text(monkeypatch):
    monkeypatch.setattr("accy.dialects.records.quoted", lambda text: '"other"')
    assert (kind(), kind(round_trip=True)) == (None, "bad IR")


def test_time(monkeypatch):
    monkeypatch.setattr(trial, "RUN_SECONDS", 1)
    monkeypatch.setattr(tiny.Add, "bounds", lambda *_: [None for _ in iter(int, 1) if False])
    assert kind() == "no answer"


def test_index_registers():
    executable = program(CASE.source).compile("gpu").executable
    assert isinstance(executable, GpuExecutable)
    launch = executable.launches[0]
    executable.launches[0] = launch._replace(code=(Instruction(Opcode.MOV, d=6), *launch.code))
    with pytest.raises(CheckError, match="index register written: mov writes r6"):
        TARGETS["gpu"].run(executable, CASE.inputs, Run("gpu"))


def test_stray_writes():
    with pytest.raises(CheckError, match="stray write: byte 0 "):
        by_hand("st.32 [y + 4*r7], r7  st.8 [r0 + 0], r0", 'constant {name = "c", values = i8 [1]}')


@pytest.mark.parametrize("source", ["mov r1, r2", "mov r1, [4*r6]", "ld.32 r1, [s + 4*r6]"])
def test_what_registers_and_memories_held_before(source):
    with pytest.raises(CheckError, match="wrong answer"):
        by_hand(f"{source}  st.32 [y + 4*r7], r1", 'scratch {name = "s", bytes = 64}', [0] * 16)


def test_races():
    code = "sts.32 [4*r6], r6  {}  xor r1, r6, 1  mov r1, [4*r1]  xor r1, r1, 1  st.32 [y + 4*r7], r1"
    by_hand(code.format("barrier"))
    with pytest.raises(CheckError, match="race: "):
        by_hand(code.format(""))
