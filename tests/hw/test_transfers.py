"""The load and store units on hand-written instructions: every alignment, and addresses from data."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from accy.backends.base import Host
from accy.backends.tpu.core import run_core
from accy.dialects.tpu.assembler import disassemble
from accy.dialects.tpu.encoding import encode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import INDEX_BYTES, WORD_BYTES, Address, Bank, Fault, Halt, Load, Store, Wait
from accy.dialects.tpu.timing import predict
from accy.support.diagnostics import CheckError
from tests.helpers import HARDWARE, program

DATA_BYTES = 1 << 15
INDICES, TABLE, OUTPUT = 0, 2048, 16384
BEFORE = np.random.default_rng(0).integers(256, size=DATA_BYTES, dtype=np.uint8)
AFTER_LOADS = Wait(load=0)


def run(instructions, indices=(), hw=None, stall_percent=0):
    """The data after a run, and its fault. A run with no fault and no stalls has to take the predicted cycles."""
    hardware, code = Hardware(**hw or {}), b"".join(map(encode, [*instructions, Halt()]))
    stream = disassemble(code, [(DATA_BYTES // WORD_BYTES, len(code) // WORD_BYTES)])
    memory = np.concatenate([BEFORE, np.frombuffer(code + bytes(-len(code) % 64), np.uint8)])
    indices = np.asarray(indices).view(np.uint8)
    memory[INDICES : INDICES + indices.size] = indices
    cycles = predict(stream, hardware).cycles
    counters = run_core(memory, stream, hardware, cycles, Host(stall_percent))
    assert counters.fault or stall_percent or counters.cycles == cycles
    return memory[:DATA_BYTES], Fault(counters.fault)


def worst_beats(size, hw=None):
    return size // Hardware(**hw or {}).bus_bytes + 3


@pytest.mark.parametrize("stall_percent", [0, 70])
@pytest.mark.parametrize("hw", HARDWARE, ids=str)
def test_runs_are_copied_between_any_alignments(hw, stall_percent):
    bus = Hardware(**hw).bus_bytes
    # A stride of one byte more than whole beats meets every alignment, and each start gives another rotation.
    for size, (source, chip, target) in product([1, bus - 1, bus, 2 * bus + 1], [(0, 0, 0), (1, 3, 2), (3, 0, 1)]):
        # Spare beats, however many, write nothing.
        pitch, rows, beats = 3 * bus + 1, min(bus, 8), worst_beats(size, hw) + 20 * target
        on_chip = Address(chip, (pitch + 1,))
        load = Load((rows,), Address(TABLE + source, (pitch,)), on_chip, Bank.B0, size, beats)
        store = Store((rows,), Address(OUTPUT + target, (pitch + 4,)), on_chip, Bank.B0, size, beats, wait=AFTER_LOADS)
        expected = BEFORE.copy()
        for row in range(rows):
            expected[OUTPUT + target + row * (pitch + 4) :][:size] = BEFORE[TABLE + source + row * pitch :][:size]
        memory, fault = run([load, store], hw=hw, stall_percent=stall_percent)
        assert fault is Fault.NONE and (memory == expected).all()


def load_indices(indices, rows, pitch):
    size, signed = indices.itemsize, indices.dtype.kind == "i"
    memory, chip = Address(INDICES, (size,)), Address(0, (4,))
    return Load((indices.size,), memory, chip, Bank.INDEX, size, 1, signed=signed, rows=rows, pitch=pitch)


def rows_by_index(kind, start, count, size, hw=None, **fields):
    beats = 1 if size == 1 else worst_beats(size, hw)
    return kind((count,), Address(start), Address(0, (size,)), Bank.B0, size, beats, True, Address(0, (4,)), **fields)


@pytest.mark.parametrize("stall_percent", [0, 50])
@pytest.mark.parametrize(
    ("dtype", "rows", "size", "count"),
    [(np.int32, 9000, 1, INDEX_BYTES // 4), (np.int8, 100, 4, 50), (np.uint8, 256, 37, 9), (np.int32, 1, 100, 2)],
)
@pytest.mark.parametrize("hw", HARDWARE[:2], ids=str)
def test_an_indexed_load_gathers_rows(hw, dtype, rows, size, count, stall_percent):
    lowest = max(-rows, np.iinfo(dtype).min)
    indices = np.array([lowest, rows - 1, *np.random.default_rng(1).integers(lowest, rows, count - 2)], dtype)
    total = count * size
    store = Store((), Address(OUTPUT), Address(), Bank.B0, total, worst_beats(total, hw), wait=AFTER_LOADS)
    gather = rows_by_index(Load, TABLE, count, size, hw)
    memory, fault = run([load_indices(indices, rows, size), gather, store], indices, hw, stall_percent)
    assert fault is Fault.NONE
    assert (
        memory[OUTPUT:][:total].reshape(count, size) == BEFORE[TABLE:][: rows * size].reshape(-1, size)[indices]
    ).all()


def scatter(indices, rows, size, stall_percent=0):
    values = Load((), Address(TABLE), Address(), Bank.B0, indices.size * size, worst_beats(indices.size * size))
    store = rows_by_index(Store, OUTPUT, indices.size, size, wait=AFTER_LOADS)
    return run([values, load_indices(indices, rows, size), store], indices, stall_percent=stall_percent)


@pytest.mark.parametrize("stall_percent", [0, 50])
@pytest.mark.parametrize("size", [1, 21, 64])
def test_an_indexed_store_writes_only_its_rows(size, stall_percent):
    indices = np.array([7, -1, 0, -38], np.int32)
    memory, fault = scatter(indices, 40, size, stall_percent)
    expected = BEFORE[OUTPUT:].copy()
    expected[: 40 * size].reshape(40, size)[indices] = BEFORE[TABLE:][: 4 * size].reshape(4, size)
    assert fault is Fault.NONE and (memory[OUTPUT:] == expected).all()


@pytest.mark.parametrize(
    "bad", [np.int32(40), np.int32(-41), np.int32(-(2**31)), np.int32(2**31 - 1), np.int8(-41), np.uint8(255)], ids=repr
)
def test_an_index_out_of_range_faults_before_any_row_is_written(bad):
    indices = np.array([3, 4, bad], bad.dtype)
    memory, fault = scatter(indices, 40, 16)
    assert fault is Fault.BAD_INDEX and (memory[TABLE:] == BEFORE[TABLE:]).all()
    assert run([load_indices(indices, 40, 16)], indices)[1] is Fault.BAD_INDEX


def test_an_offset_takes_all_32_bits():
    indices, pitch = np.array([700_001], np.int32), 0x9E37_79B9
    store = Store((), Address(OUTPUT), Address(), Bank.B0, 1, 1, wait=AFTER_LOADS)
    gather = rows_by_index(Load, (TABLE - 700_001 * pitch) % (1 << 32), 1, 1)
    memory, fault = run([load_indices(indices, 1 << 20, pitch), gather, store], indices)
    assert fault is Fault.NONE and memory[OUTPUT] == BEFORE[TABLE]


@pytest.mark.parametrize(
    ("instruction", "fault"),
    [
        (Load(bank=Bank.INDEX, run=2, beats=1, rows=9), Fault.ILLEGAL_INSTRUCTION),
        (Load(bank=Bank.INDEX, run=4, beats=2, rows=9), Fault.ILLEGAL_INSTRUCTION),
        (Store(bank=Bank.INDEX, run=4, beats=1), Fault.ILLEGAL_INSTRUCTION),
        (Load(chip=Address(1), bank=Bank.INDEX, run=1, beats=1, rows=9), Fault.BAD_ADDRESS),
        (Load(chip=Address(INDEX_BYTES), bank=Bank.INDEX, run=4, beats=1, rows=9), Fault.BAD_ADDRESS),
        (Load(bank=Bank.B0, run=1, beats=1, indexed=True, index=Address(2)), Fault.BAD_ADDRESS),
        (Store(bank=Bank.B0, run=1, beats=1, indexed=True, index=Address(INDEX_BYTES)), Fault.BAD_ADDRESS),
        (Store(memory=Address(DATA_BYTES), bank=Bank.B0, run=1, beats=1, indexed=True), Fault.BAD_ADDRESS),
    ],
)
def test_a_bad_use_of_the_index_bank_faults(instruction, fault):
    indices = np.array([1], np.int32)
    assert run([load_indices(indices, 9, 4096), replace(instruction, wait=AFTER_LOADS)], indices)[1] is fault


# Each of six steps writes a row of the cache at its own position, and the cache is the output.
CACHE_WRITES = """
builtin.module {
  tpu.core
  %rows = tpu.buffer {bytes = 384}
  tpu.input %rows {name = "rows", dtype = i8, shape = [6, 64], strides = [64, 1], range = [-128, 127]}
  %at = tpu.buffer {bytes = 64}
  tpu.input %at {name = "at", dtype = i32, shape = [6], strides = [4], range = [-100, 100]}
  %cache = tpu.buffer {bytes = 384}
  tpu.layer {name = "cache", line = 3} {
    %row = tpu.buffer {bytes = 64, bank = result}
    %position = tpu.buffer {bytes = 64, bank = index}
    tpu.loop {count = 6} {
      tpu.rotate %row
      tpu.rotate %position
      tpu.load %rows, %row {memory = 0 + 64*c0, bank = result, run = 64, beats = 4}
      tpu.load %at, %position {memory = 0 + 4*c0, bank = index, run = 4, beats = 1, signed = true, rows = 6, pitch = 64}
      tpu.store %cache, %row, %position {bank = result, run = 64, beats = 4, indexed = true}
    }
  }
  tpu.output %cache {name = "cache", dtype = i8, shape = [6, 64], strides = [64, 1]}
}
"""


@pytest.mark.parametrize("opt", [0, 2])
def test_the_compiler_places_and_synchronises_a_write_at_a_run_time_position(opt):
    compiled = program(CACHE_WRITES, "cache.mlir").compile("tpu", opt)
    rows, at = BEFORE[:384].view(np.int8).reshape(6, 64), np.array([4, 0, -1, 2, -5, 3], np.int32)
    result = compiled.measure({"rows": rows, "at": at})
    assert (result.outputs["cache"][at] == rows).all()
    assert result.report["predicted_cycles"] == [result.report["cycles"]] * 2
    with pytest.raises(CheckError, match=r'bad index at word \d+, in layer "cache", line 3'):
        compiled.measure({"rows": rows, "at": at + 2})
