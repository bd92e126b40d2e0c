"""Finds the bytes that are functions of one other byte, such as a quantised sigmoid, and tabulates them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu.isa import TABLE_BYTES
from accy.support.dtypes import Array, DType

# These share a pass with the operation before them, so a table would save nothing.
FREE_OPS = (tiny.Cast, tiny.Wrap, tiny.Extremum)
# Roughly the cycles that it takes to load a table and to fill the vector unit's with it.
TABLE_CYCLES = 128


class ByteFunction(NamedTuple):
    """A value as a function of the byte `argument`: `entries[b]` is its value where that byte's bits are b."""

    argument: SSAValue
    entries: Array
    # The operations that compute it.
    steps: frozenset[tiny.TinyOp] = frozenset()


def byte_tables(ops: Sequence[tiny.TinyOp], ranges: Ranges, lanes: int) -> dict[SSAValue, ByteFunction]:
    """The byte results of `ops` that are better looked up than computed. The entries have `ref`'s bits."""
    functions: dict[SSAValue, ByteFunction] = {}
    for op in ops:
        if isinstance(op, tiny.Elementwise) and (function := _composed(op, functions, ranges)):
            functions[op.result] = function
    return {value: each for value, each in functions.items() if _is_byte(value, ranges) and _pays(each, value, lanes)}


def _is_byte(value: SSAValue, ranges: Ranges) -> bool:
    return ranges.storage(value).size == 1


def _composed(op: tiny.Elementwise, functions: dict[SSAValue, ByteFunction], ranges: Ranges) -> ByteFunction | None:
    """`op` as a function of a byte, if its operands are numbers and functions of that same byte."""
    arrays, varying = [], []
    for value in op.operands:
        if (bits := ranges.uniform_bits(value)) is not None:
            dtype = spec_of(value).dtype
            arrays.append(dtype.widened(np.array(bits, np.int32).view(np.float32 if dtype.is_float else np.int32)))
        elif value in functions or _is_byte(value, ranges):
            varying.append(functions.get(value) or _identity(value, ranges))
            arrays.append(varying[-1].entries)
        else:
            return None
    if len({each.argument for each in varying}) != 1:
        return None
    dtype, exact = op.spec.dtype, op.exact(*np.broadcast_arrays(*arrays))
    entries = exact if dtype.is_float else dtype.widened(exact.astype(dtype.numpy))
    return ByteFunction(varying[0].argument, entries, frozenset([op]).union(*(each.steps for each in varying)))


def _identity(byte: SSAValue, ranges: Ranges) -> ByteFunction:
    """Bit patterns that `byte` cannot have take its nearest value, so that each entry lies in the proved ranges."""
    patterns = np.arange(TABLE_BYTES).astype(ranges.storage(byte).numpy)
    return ByteFunction(byte, DType.I32.widened(patterns).clip(*ranges[byte].range))


def _pays(function: ByteFunction, value: SSAValue, lanes: int) -> bool:
    """A function with float steps is always a table, which gives `ref`'s bits. Any other must save passes."""
    saved_passes = sum(not isinstance(op, FREE_OPS) for op in function.steps) - 1
    has_floats = any(op.spec.dtype.is_float for op in function.steps)
    return has_floats or saved_passes * spec_of(value).elements > TABLE_CYCLES * lanes
