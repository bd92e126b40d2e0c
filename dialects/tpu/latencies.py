"""The core's pipeline latencies in cycles, each defined once.

Every upper-case integer here becomes a constant of hw/tpu/tpu_isa_pkg.sv (`make isa`): `QUEUE` is `QueueLatency`.
The RTL sizes its delay lines by these constants or asserts them, and the cost model and the planner add them up.
"""

from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Unit

# ---- Control ----

# The sequencer's cycles for a `repeat` that jumps, for one that does not, and for a `swap` once its page is there.
TAKEN = 2
EXIT = 4
SWAP = 3
# From the sequencer being past a job until it enters its queue, and from there to the earliest cycle of its start.
DECODE = 2
QUEUE = 2
# The least time between two starts of one unit.
RESTART = 2
# From an instruction's retirement to the earliest start of one that waits for it.
WAKE = 2

# ---- Scratchpad and accumulators: from a read's request to its data ----

READ = 4
# The matrix unit's read of the accumulator row that it adds to.
SUMS_READ = READ - 1

# ---- Load and store: from an instruction's last step to its retirement, besides the memory's own latency ----

# From a step until its beat is addressed and checked.
SPLIT = 4
# A response is registered, meets its placement, and is realigned.
LOAD = SPLIT + 3
# A beat is read, realigned and passed through a queue, and its acknowledgement is registered.
STORE = SPLIT + READ + 3 + 1

# ---- Matrix unit ----

# From a step to the request for its operands.
MATRIX_ISSUE = 2
# From a line to the operands at the array's edge.
FORMAT = 2
# From there to the sums, besides the 2 * `array` cycles that a row takes to cross the array.
ARRAY = 1
# From the last step to retirement, besides those 2 * `array` cycles. Shifting the sums by their limbs takes a cycle,
# and they are written as the first instruction that waits for them starts.
MATRIX = MATRIX_ISSUE + READ + FORMAT + ARRAY + 1 - WAKE

# ---- A vector lane: its sections in order, and from its operands to its result ----

LANE_LOGIC = 2
LANE_WIDEN = 3
# The function unit runs beside these two.
LANE_SCALE = 3
LANE_SUM = 7
LANE_NARROW = 3
LANE_CLAMP = 1
LANE = LANE_LOGIC + LANE_WIDEN + LANE_SCALE + LANE_SUM + LANE_NARROW + LANE_CLAMP

# ---- Vector unit ----

# From a step to the write of its result: the read, three stages that make the operands, the lane, and the table.
VECTOR = READ + 3 + LANE + 2
# With `vector_cycles` above 1, from a step to its reads. Writes are as much later, so hazards do not change.
SLICED_ISSUE = 1


def table() -> dict[str, int]:
    return {name: cycles for name, cycles in globals().items() if name.isupper() and isinstance(cycles, int)}


def pipeline_cycles(hardware: Hardware) -> dict[Unit, int]:
    """Each unit's latency: the cycles from an instruction's last step until one that waits for it can start."""
    until_retired = {
        Unit.LOAD: hardware.latency + LOAD,
        Unit.MATRIX: 2 * hardware.array + MATRIX,
        # A waiter is slow enough to start that the unit can retire a cycle before its last write.
        Unit.VECTOR: VECTOR - 1 + SLICED_ISSUE * (hardware.vector_cycles > 1),
        Unit.STORE: hardware.latency + STORE,
    }
    return {unit: cycles + WAKE for unit, cycles in until_retired.items()}
