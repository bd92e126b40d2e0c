"""The size limits of the targets that the host simulates: ref and the cores."""

from xdsl.dialects.builtin import ModuleOp

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.interpreter import operations
from accy.support.diagnostics import Error
from accy.support.limits import DEVICE_BYTES, SIMULATED_ELEMENTS

LARGER_TARGETS = "vulkan and cuda take larger programs, as far as the GPU's memory allows"


def check_simulated_sizes(module: ModuleOp, target: str) -> None:
    """Refuse a program that is too large for `target`, before any time or memory goes into it."""
    host_bytes = 0
    for op in operations(module):
        if isinstance(op, tiny.TinyOp) and op.takes_space and op.spec.elements > SIMULATED_ELEMENTS:
            limit = f"on {target}, the limit for one tensor is {SIMULATED_ELEMENTS:,}"
            raise Error(f"this value has {op.spec.elements:,} elements; {limit}", span_of(op), [LARGER_TARGETS])
        if isinstance(op, tiny.Input | tiny.Constant):
            host_bytes += op.spec.dtype.packed_bytes(op.spec.elements)
        elif isinstance(op, tiny.Output):
            host_bytes += op.port.stored_size
        if host_bytes > DEVICE_BYTES:
            problem = f"inputs, constants and outputs come to more than {target}'s limit of {DEVICE_BYTES >> 30} GiB"
            raise Error(problem, span_of(op), [LARGER_TARGETS])
