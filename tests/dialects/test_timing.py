"""The cost model against the RTL's own record of when each instruction finished."""

import pytest

from accy.backends.tpu.core import run_core
from accy.dialects.tpu import isa, timing
from accy.support.sampling import sample_inputs
from tests.helpers import HARDWARE, SMALL, agrees_with_ref, matmul, program

LAYERS = """
input X : u8[70, 90]
input W : i8[90, 50]
input b : i32[50]
H = requant(X @ W + b, 0.001, i8)
Y = max(H @ transpose(H), axis=1)
output Y
"""


@pytest.mark.parametrize("hw", HARDWARE, ids=str)
def test_every_instruction_finishes_when_the_model_says(hw, monkeypatch):
    executable = (compiled := program(LAYERS).compile(hw=hw)).executable
    predicted = {}
    run = timing._UnitClock.run

    def recording(clock, *arguments):
        run(clock, *arguments)
        predicted.setdefault(clock, []).append(clock.finishes[-1])

    monkeypatch.setattr(timing._UnitClock, "run", recording)
    monkeypatch.setattr(timing._Sequencer, "_skip_iterations", lambda *_: 0)
    cycles = executable.prediction.cycles
    memory = executable.memory_image(sample_inputs(compiled.inputs, 0))
    counters = run_core(memory, executable.stream, executable.hardware, cycles)
    assert sorted(predicted.values()) == sorted(counters.events[unit].tolist() for unit in isa.Unit)


@pytest.mark.parametrize("latency", [1, 2, 31, 119, 120])
def test_any_latency(latency):
    agrees_with_ref(program(LAYERS), hw={"latency": latency})


def steps_to_predict(source, monkeypatch):
    executable, steps = source.compile().executable, []
    dispatch = timing._Sequencer.dispatch
    with monkeypatch.context() as patch:
        patch.setattr(timing._Sequencer, "dispatch", lambda *arguments: steps.append(dispatch(*arguments)))
        return executable.prediction.cycles, len(steps)


def test_the_model_jumps_over_loops(monkeypatch):
    cycles, steps = steps_to_predict(matmul(8192, 8192, 8192), monkeypatch)
    assert cycles > 8192**3 // 256 and steps < 3000


def test_a_loop_longer_than_a_page_of_code():
    # Ten products of limbs, in each of several peeled copies, inside a loop over the batch.
    text = (
        "input A : i32[7, 37, 41] in [-2147483648, 2147483647]\ninput B : i32[7, 41, 43] in [-2147483648, 2147483647]\n"
    )
    source = program(text + "C = wrap(A @ B, i32)\noutput C")
    instructions = [
        each.instruction for each in source.compile(opt=1, hw=SMALL).executable.stream.instructions.values()
    ]
    fetches = [each.memory.offset for each in instructions if isinstance(each, isa.Load) and each.bank is isa.Bank.CODE]
    assert fetches != sorted(fetches)
    agrees_with_ref(source, opt=1, hw=SMALL)
    agrees_with_ref(source, opt=1, hw=SMALL, stall_percent=20)
