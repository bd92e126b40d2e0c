from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accy.dialects.tpu import isa, verilog
from accy.dialects.tpu.encoding import decode, encode, packed_fields, stream_fields, width
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.lane import LaneControl
from tests.helpers import ROOT


def test_the_systemverilog_package_is_current():
    assert (ROOT / "hw/tpu/tpu_isa_pkg.sv").read_text() == verilog.package(), "run `make isa`"


def test_the_manual_names_every_field_and_parameter():
    manual = (ROOT / "docs/TPU.md").read_text()
    names = {
        item.name
        for kind in (*isa.INSTRUCTIONS.values(), isa.OperandFormat, isa.Read, LaneControl)
        for item in fields(kind)
    }
    names |= {member.name.lower() for kind in (isa.Opcode, isa.Element, isa.Cause) for member in kind}
    assert [name for name in sorted(names | set(Hardware.legal)) if f"`{name}`" not in manual] == []


def packed_values(kind):
    def values(item):
        if group := item.metadata.get("group"):
            return st.builds(group, **packed_values(group))
        if type(item.default) is not int:
            return st.from_type(type(item.default)).filter(lambda value: value < 2 ** width(item))
        lowest = -(2 ** (width(item) - 1)) if item.metadata["signed"] else 0
        return st.integers(lowest, lowest + 2 ** width(item) - 1)

    return {item.name: values(item) for item in packed_fields(kind)}


@st.composite
def instructions(draw):
    kind = draw(st.sampled_from(list(isa.INSTRUCTIONS.values())))
    values = draw(st.fixed_dictionaries(packed_values(kind)))
    if issubclass(kind, isa.Job):
        values["counts"] = counts = tuple(draw(st.lists(st.integers(1, isa.MAX_TRIP_COUNT), max_size=isa.MAX_AXES)))
        values["wait"] = isa.Wait(*(draw(st.none() | st.integers(0, isa.MAX_WAIT_COUNT)) for _ in isa.Unit))
        for stream, name in stream_fields(kind).items():
            step = st.integers(1, 2 ** isa.STREAM_BITS[stream] - 1)
            terms = draw(st.dictionaries(st.integers(0, isa.COUNTERS - 1), step, max_size=3))
            values[name] = isa.Address(draw(step), tuple(draw(step) for _ in counts), tuple(sorted(terms.items())))
    return kind(**values)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(instructions(), max_size=3))
def test_decoding_undoes_encoding(program):
    assert [instruction for _, instruction in decode(b"".join(map(encode, program)))] == program


@pytest.mark.parametrize(
    "instruction",
    [
        isa.Load(counts=(0,)),
        isa.Load(counts=(2,) * 7),
        isa.Matrix(fill=256),
        isa.Store(wait=isa.Wait(load=255)),
    ],
)
def test_what_does_not_fit_is_refused(instruction):
    with pytest.raises(ValueError):
        encode(instruction)


def test_the_default_core_has_at_most_320_kib_on_chip():
    hardware = Hardware()
    code = 2 * isa.PAGE_WORDS * isa.WORD_BYTES
    # A queued job is its head, its address words and its tickets; a beat in flight needs under eight bytes.
    queues = len(isa.Unit) * isa.QUEUE_DEPTH * (isa.HEAD_WORDS + 2 + isa.MAX_AXES) * isa.WORD_BYTES
    memories = 1024 * (hardware.scratchpad_kib + hardware.accumulator_kib)
    assert memories + code + queues + 2 * 8 * hardware.outstanding <= 320 * 1024
