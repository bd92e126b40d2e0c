"""What-if timings for the cost model: a core on which some causes of lost cycles cost nothing."""

from collections.abc import Collection, Mapping
from enum import StrEnum, auto

from accy.dialects.tpu import isa
from accy.dialects.tpu.isa import Unit
from accy.dialects.tpu.timing import InstructionStream, Timing


class Bottleneck(StrEnum):
    # The array takes only as many rows as the useful multiply-adds fill.
    PADDING = auto()
    # A tile takes a cycle for each of its rows, however few they are.
    WEIGHTS = auto()
    # A load or a store takes one step, whatever its size.
    PORT = auto()
    # A load or a store finishes with its last step.
    LATENCY = auto()
    # A vector instruction takes one cycle.
    VECTOR = auto()
    # A matrix instruction finishes with its last row.
    DRAIN = auto()
    # The sequencer takes no time to read an instruction.
    ISSUE = auto()


PIPELINE_BOTTLENECKS = {
    Unit.LOAD: Bottleneck.LATENCY,
    Unit.MATRIX: Bottleneck.DRAIN,
    Unit.VECTOR: Bottleneck.VECTOR,
    Unit.STORE: Bottleneck.LATENCY,
}


def without(
    removed: Collection[str], real: Timing, stream: InstructionStream, useful_shares: Mapping[int, float]
) -> Timing:
    """The `real` timing without the `removed` bottlenecks.

    `useful_shares` maps each matrix instruction's word address to the share of its cycles that is not padding.
    """

    def steps(word: int) -> int:
        job = stream.instructions[word].instruction
        if isinstance(job, isa.Matrix):
            cycles = job.busy_cycles if Bottleneck.WEIGHTS in removed else real.steps[word]
            return max(1, round(cycles * useful_shares[word])) if Bottleneck.PADDING in removed else cycles
        limit = Bottleneck.VECTOR if isinstance(job, isa.Vector) else Bottleneck.PORT
        return 1 if limit in removed else real.steps[word]

    return Timing(
        steps={word: steps(word) for word in real.steps},
        boot_steps=1 if Bottleneck.PORT in removed else real.boot_steps,
        pipelines={
            unit: 0 if PIPELINE_BOTTLENECKS[unit] in removed else cycles for unit, cycles in real.pipelines.items()
        },
        word_cycles=0 if Bottleneck.ISSUE in removed else real.word_cycles,
    )
