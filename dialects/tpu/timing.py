"""The exact cost model: the cycles that the core takes for an instruction stream, without running it.

No time in the core depends on data, so an instruction starts at the latest of a few earlier times and
lasts a closed form. The model takes a step for each instruction, and jumps over the rest of a loop once
its timing repeats. latencies.py has the constants.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from accy.dialects.tpu import isa, latencies
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Unit
from accy.support.rounding import ceil_div


class SizedInstruction(NamedTuple):
    instruction: isa.Instruction
    words: int


@dataclass(frozen=True)
class InstructionStream:
    """A program as the sequencer sees it: instructions by word address, and the page that it boots from."""

    instructions: Mapping[int, SizedInstruction]
    boot_word: int
    boot_words: int

    def path(self) -> Iterator[int]:
        """The word address of each instruction that runs, in order."""
        counters = Counter[int]()
        word = page = fetched = self.boot_word
        while True:
            yield word
            instruction, words = self.instructions[word]
            word += words
            if isinstance(instruction, isa.Halt):
                return
            if isinstance(instruction, isa.Swap):
                word = page = fetched
            elif isinstance(instruction, isa.Load) and instruction.bank is isa.Bank.CODE:
                fetched = instruction.memory.offset // isa.WORD_BYTES
            elif isinstance(instruction, isa.Repeat):
                counters[instruction.counter] = (counters[instruction.counter] + 1) % instruction.count
                word = page + instruction.target if counters[instruction.counter] else word


class Prediction(NamedTuple):
    cycles: int
    # The cycle by which each milestone's instructions have finished.
    finishes: list[int]


class Milestone(NamedTuple):
    """A point in a run, named by how many vector and store instructions come before it."""

    vectors: int
    stores: int


class Timing(NamedTuple):
    """The durations that the cost model adds up. `Timing.of` gives the RTL's, and bottlenecks.py shortens them."""

    # Each job's issue cycles, by its word address.
    steps: Mapping[int, int]
    # The beats of the core's own fetch of its first page.
    boot_steps: int
    pipelines: Mapping[Unit, int]
    # The sequencer's cycles for each word of an instruction, and for each stage on its way to a unit.
    word_cycles: int = 1

    @staticmethod
    def of(stream: InstructionStream, hardware: Hardware) -> "Timing":
        steps = {
            word: hardware.issue_cycles(job)
            for word, (job, _) in stream.instructions.items()
            if isinstance(job, isa.Job)
        }
        boot_steps = ceil_div(stream.boot_words * isa.WORD_BYTES, hardware.bus_bytes)
        return Timing(steps, boot_steps, latencies.pipeline_cycles(hardware))


class _UnitClock:
    def __init__(self, pipeline: int) -> None:
        self.pipeline = pipeline
        self.issued = 0
        self.free = 0
        self.starts = deque([-1] * isa.QUEUE_DEPTH, isa.QUEUE_DEPTH)
        self.finishes = deque([0] * (isa.MAX_WAIT_COUNT + 1), isa.MAX_WAIT_COUNT + 1)

    def run(self, earliest: int, cycles: int) -> None:
        start = max(earliest, self.free)
        self.issued += 1
        self.free = start + max(cycles, latencies.RESTART)
        self.starts.append(start)
        self.finishes.append(start + cycles + self.pipeline)

    def relative_state(self, now: int) -> tuple[object, ...]:
        """The part of this unit's state that can still delay an instruction, relative to `now`."""
        ahead = (
            tuple(takewhile((0).__le__, (time - now for time in reversed(times))))
            for times in (self.starts, self.finishes)
        )
        return (max(0, self.free - now), *ahead)

    def jump(self, cycles: int, instructions: int) -> None:
        if instructions:
            self.issued += instructions
            self.free += cycles
            self.starts.extend([time + cycles for time in self.starts])
            self.finishes.extend([time + cycles for time in self.finishes])


class _Iteration(NamedTuple):
    number: int
    now: int
    issued: list[int]


class _Sequencer:
    def __init__(self, stream: InstructionStream, timing: Timing) -> None:
        self.steps, self.word_cycles = timing.steps, timing.word_cycles
        self.units = [_UnitClock(cycles) for cycles in timing.pipelines.values()]
        self.indices: dict[int, int] = {}
        self.seen_states: dict[int, dict[object, _Iteration]] = {}
        self.start_delay = (latencies.DECODE + latencies.QUEUE) * self.word_cycles
        # After the cycle of its start, the core runs a fetch and a swap of its own.
        self.now = 1 + isa.FETCH_WORDS
        load = self.units[Unit.LOAD]
        load.run(self.now + self.start_delay, timing.boot_steps)
        self.fetched_word, self.fetched_at = stream.boot_word, load.finishes[-1]
        self.page_word = self.word = 0
        self.swap_pages()

    def swap_pages(self) -> None:
        self.now = max(self.now, self.fetched_at) + latencies.SWAP
        self.page_word = self.word = self.fetched_word

    def dispatch(self, job: isa.Job, words: int) -> None:
        unit = self.units[job.unit]
        self.now = max(self.now, unit.starts[0] + 1) + words * self.word_cycles
        earliest = self.now + self.start_delay
        for other, wait_count in zip(self.units, job.wait, strict=True):
            if wait_count is not None:
                earliest = max(earliest, other.finishes[-1 - wait_count])
        unit.run(earliest, self.steps[self.word])
        if isinstance(job, isa.Load) and job.bank is isa.Bank.CODE:
            self.fetched_word, self.fetched_at = job.memory.offset // isa.WORD_BYTES, unit.finishes[-1]
        elif isinstance(job, isa.Load) and job.bank is isa.Bank.INDEX:
            unit.free = unit.finishes[-1]
        self.word += words

    def repeat(self, loop: isa.Repeat, words: int) -> None:
        index = self.indices.get(loop.counter, 0) + 1
        self.now += (latencies.TAKEN if index < loop.count else latencies.EXIT) * self.word_cycles
        if index >= loop.count:
            self.indices[loop.counter] = 0
            self.seen_states.pop(self.word, None)
            self.word += words
            return
        self.indices[loop.counter] = index + self._skip_iterations(index, loop.count)
        self.word = self.page_word + loop.target

    def _skip_iterations(self, index: int, count: int) -> int:
        """Once a loop's state recurs, skips whole periods short of the last iteration. Returns the iterations saved."""
        state = (max(0, self.fetched_at - self.now), *(unit.relative_state(self.now) for unit in self.units))
        iteration = _Iteration(index, self.now, [unit.issued for unit in self.units])
        earlier = self.seen_states.setdefault(self.word, {}).setdefault(state, iteration)
        if earlier is iteration:
            return 0
        del self.seen_states[self.word]
        periods = (count - 1 - index) // (index - earlier.number)
        cycles = periods * (self.now - earlier.now)
        self.now += cycles
        self.fetched_at += cycles
        for unit, issued in zip(self.units, earlier.issued, strict=True):
            unit.jump(cycles, periods * (unit.issued - issued))
        return periods * (index - earlier.number)


def predict(
    stream: InstructionStream, hardware: Hardware, milestones: Sequence[Milestone] = (), timing: Timing | None = None
) -> Prediction:
    sequencer = _Sequencer(stream, timing or Timing.of(stream, hardware))
    vector, store = sequencer.units[Unit.VECTOR], sequencer.units[Unit.STORE]
    finishes: list[int] = []
    while True:
        while len(finishes) < len(milestones) and milestones[len(finishes)] == (vector.issued, store.issued):
            finishes.append(max(vector.finishes[-1], store.finishes[-1]))
        instruction, words = stream.instructions[sequencer.word]
        if isinstance(instruction, isa.Job):
            sequencer.dispatch(instruction, words)
        elif isinstance(instruction, isa.Repeat):
            sequencer.repeat(instruction, words)
        elif isinstance(instruction, isa.Rotate):
            sequencer.now += words * sequencer.word_cycles
            sequencer.word += words
        elif isinstance(instruction, isa.Swap):
            sequencer.swap_pages()
        else:
            return Prediction(max(sequencer.now, *(unit.finishes[-1] for unit in sequencer.units)) + 1, finishes)
