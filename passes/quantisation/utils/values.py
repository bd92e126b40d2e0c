"""Quantised values: integers, with the scale and the zero point that give them their meaning."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.quantised import BYTES
from accy.dialects.tiny.values import Value, ValueBuilder
from accy.passes.layouts import root_of
from accy.passes.quantisation.utils.folding import Constant, scalar_of, unbroadcast
from accy.support.dtypes import DType

# For scales in this range, quantising undoes dequantising exactly, and both keep the order of values.
MIN_SCALE, MAX_SCALE = 2.0**-126, 2.0**100


class Parameters(NamedTuple):
    """A scale and a zero point, which broadcast over their tensor. The zero point has the type of the integers."""

    scale: Value
    zero: Value

    @staticmethod
    def of(op: tiny.QuantisationOp, build: ValueBuilder) -> "Parameters":
        if not op.is_per_tensor:
            return Parameters(*(unbroadcast(build.value(each)) for each in op.operands[1:]))
        dtype = spec_of(op.result if isinstance(op, tiny.Quantise) else op.input).dtype
        return Parameters(build.splat(op.record.scale.array[0], DType.F32), build.splat(op.record.zero, dtype))

    @property
    def record(self) -> tiny.QuantParams | None:
        """The parameters as an operation's record, if they are constant, per tensor and for bytes."""
        scale, zero = map(scalar_of, self)
        if scale is None or zero is None or self.zero.dtype not in BYTES:
            return None
        return tiny.QuantParams.of(scale, int(zero))

    @property
    def are_static(self) -> bool:
        """Whether the scale and the zero point are constant, and every scale is positive and moderate."""
        if not (isinstance(self.scale, Constant) and isinstance(self.zero, Constant)):
            return False
        return bool(((self.scale.array >= MIN_SCALE) & (self.scale.array <= MAX_SCALE)).all())

    @property
    def key(self) -> tuple[tiny.QuantParams, DType] | None:
        """A hashable key for constant per-tensor parameters, and None for any others."""
        return (record, self.zero.dtype) if self.are_static and (record := self.record) else None

    def quantise(self, x: Value) -> Value:
        record, operands = self._operands(x)
        return x.build.op(tiny.Quantise, *operands, record=record, dtype=self.zero.dtype)

    def dequantise(self, integers: Value) -> Value:
        """Builds a `dequantise` even of a constant, so that weights stay integers."""
        record, operands = self._operands(integers)
        return ValueBuilder.op(integers.build, tiny.Dequantise, *operands, record=record)

    def _operands(self, x: Value) -> tuple[tiny.QuantParams | None, list[Value]]:
        record = self.record
        return record, [x] if record else [each.broadcast(x.shape) for each in (x, *self)]


class Quantised(NamedTuple):
    integers: Value
    parameters: Parameters

    @staticmethod
    def match(floats: SSAValue, build: ValueBuilder, dtypes: tuple[DType, ...] = BYTES) -> "Quantised | None":
        """Matches a `dequantise` from one of `dtypes`, or a broadcast of one. The integers are not broadcast."""
        op = root_of(floats, tiny.Broadcast).owner
        if not isinstance(op, tiny.Dequantise) or spec_of(op.input).dtype not in dtypes:
            return None
        return Quantised(build.value(op.input), Parameters.of(op, build))

    @property
    def scale(self) -> Value:
        return self.parameters.scale

    @property
    def zero(self) -> Value:
        return self.parameters.zero

    def floats(self) -> Value:
        """The dequantised value, folded if it is constant."""
        steps = self.integers.cast(DType.F32)
        return (steps if scalar_of(self.zero) == 0 else steps - self.zero.cast(DType.F32)) * self.scale

    def centred(self) -> Value:
        return centred(self.integers, self.zero)


def centred(x: Value, zero: Value) -> Value:
    """x - zero. It is not folded, so that weights stay bytes and `fold-zero-points` finds their zero point."""
    return x if scalar_of(zero) == 0 else ValueBuilder.op(x.build, tiny.Sub, x, unbroadcast(zero).broadcast(x.shape))
