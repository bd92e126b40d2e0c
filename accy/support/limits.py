"""Sizes past which a program is refused before anything is allocated. docs/LANGUAGE.md lists them."""

SOURCE_BYTES = 16 << 20
IR_BYTES = 1 << 30
NESTING = 200
RANK = 6
# The limit on any target. A kernel's indices are signed 32-bit numbers, and partial tiles and padding reach past
# a tensor's end.
TENSOR_ELEMENTS = 1 << 30
# The compiler holds all of a program's constants in the host's memory.
CONSTANT_BYTES = 1 << 31
# The limits for ref and the cores, which the host simulates. A GPU's limits come from the device.
SIMULATED_ELEMENTS = 1 << 28
DEVICE_BYTES = 1 << 31
ARTIFACT_BYTES = 1 << 32
# The limits for hand-written gpu code: the loop iterations of one thread, and the cycles that a kernel may
# run if data decides when its loops end.
LOOP_ITERATIONS = 1 << 20
UNBOUNDED_LOOP_CYCLES = 20_000_000
