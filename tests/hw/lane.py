"""Runs lane operations on the RTL of one vector lane, and gives operands and float arithmetic to check them with."""

import ctypes
from dataclasses import replace
from functools import cache

import numpy as np

from accy.backends.tpu.core import design
from accy.backends.verilator.models import model_library
from accy.dialects.tpu import latencies
from accy.dialects.tpu.encoding import pack_fields
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.lane import OPERANDS, PLACEMENTS, LaneControl

CONTROL_BYTES = 16
SMALLEST_NORMAL = np.finfo(np.float32).smallest_normal


@cache
def _harness():
    lanes = replace(
        design(Hardware()), top="tpu/tpu_lanes.sv", parameters={"Lanes": 1}, harness="test/lane_harness.cpp"
    )
    function = ctypes.CDLL(str(model_library(lanes))).run_lane
    function.restype, function.argtypes = (
        None,
        [ctypes.c_uint64, *[ctypes.c_void_p] * 4, ctypes.c_uint32, ctypes.c_bool],
    )
    return function


def words(values):
    """The 32-bit words of f32 or of integers."""
    values = np.asarray(values)
    return values.view(np.uint32) if values.dtype == np.float32 else values.astype(np.int64).astype(np.uint32)


def run(controls, choices, operands, *, bubbles=False):
    """Each element's result, with the control word that it chooses. `operands` has a row of four words for each."""
    packed = b"".join(pack_fields(control).to_bytes(CONTROL_BYTES, "little") for control in controls)
    choices, operands = np.ascontiguousarray(choices, np.uint16), np.ascontiguousarray(operands, np.uint32)
    results = np.empty(len(operands), np.uint32)
    pointers = (each.ctypes.data for each in (choices, operands, results))
    _harness()(len(results), packed, *pointers, latencies.LANE, bubbles)
    return results


def placed(placement, arguments, count):
    """The control word and the operands that run one operation. An operand that it does not use is a NaN."""
    given = dict(zip(placement.arguments, arguments, strict=True))
    operands = np.stack([np.broadcast_to(words(given.pop(name, -1)), count) for name in OPERANDS], axis=1)
    return LaneControl(**placement.fields, **{name: int(value) for name, value in given.items()}), operands


def apply(op, *arguments):
    count = max(map(np.size, arguments))
    control, operands = placed(PLACEMENTS[op][0], arguments, count)
    return run([control], np.zeros(count, np.uint16), operands)


def flushed(x):
    return np.where(np.abs(x) < SMALLEST_NORMAL, np.copysign(0, x), x).astype(x.dtype)


def ulps(got, exact):
    """The error of float32 results in units of the last place of the float64 `exact`, where subnormals may flush."""
    with np.errstate(all="ignore"):
        nearest = exact.astype(np.float32)
        unit = 2.0 ** (np.floor(np.log2(np.clip(np.abs(exact), SMALLEST_NORMAL, 2.0**127))) - 23)
        # Infinity is the float after the largest one, and zero stands for the nearest subnormal.
        value = np.where(
            got == 0,
            np.clip(exact, -SMALLEST_NORMAL, SMALLEST_NORMAL),
            np.clip(got.astype(float), -(2.0**128), 2.0**128),
        )
        errors = np.nan_to_num(np.abs(value - np.clip(exact, -(2.0**128), 2.0**128)) / unit, nan=np.inf)
        is_special = np.isinf(exact) | (exact == 0)
        errors = np.where((np.signbit(got) != np.signbit(exact)) | (is_special & (got != nearest)), np.inf, errors)
    return np.where(np.isnan(exact), np.where(np.isnan(got), 0, np.inf), errors)
