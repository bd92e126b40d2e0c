"""A program's inputs, constants and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.irdl import traits_def

from accy.dialects.ports import InputPort, OutputPort
from accy.dialects.proofs import ProofMarker
from accy.dialects.records import Operand, RecordOp
from accy.dialects.tensors import Elements, spec_of
from accy.dialects.tiny.base import Known, TinyOp, require
from accy.support.dtypes import Array, DType, Interval, Port, Shape, TensorSpec

# The range of an i32 input that declares none.
UNDECLARED_I32 = Interval(-(1 << 20), 1 << 20)


@dataclass(frozen=True)
class Declaration:
    name: str
    range: tuple[int, ...] = ()
    # One for each axis, empty where the axis has none.
    axis_names: tuple[str, ...] = ()


class Input(TinyOp[Declaration], InputPort):
    name = "tiny.input"
    # Not pure: an input that nothing uses is still part of the program's interface.
    traits = traits_def()
    record_type = Declaration

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Declaration, dtype: DType, shape: Shape) -> TensorSpec:
        require(len(record.axis_names) in (0, len(shape)), 'needs a name, or "", for each axis')
        if record.range:
            require(dtype.is_integer, "is a float, and only integers have ranges")
            require(len(record.range) == 2, "needs a range of two numbers, [low, high]")
            declared = Interval(*record.range)
            require(declared.low <= declared.high, f"has the empty range {declared}")
            require(declared.within(dtype.range), f"has the range {declared}, but {dtype} holds {dtype.range}")
        return TensorSpec(dtype, shape)

    def bounds(self, *operands: Known) -> Interval:
        if self.record.range:
            return Interval(*self.record.range)
        return UNDECLARED_I32 if self.spec.dtype is DType.I32 else self.spec.dtype.range

    @property
    def port(self) -> Port:
        return Port(self.record.name, self.spec, self.bounds() if self.spec.dtype.is_integer else None)


@dataclass(frozen=True)
class Values:
    values: Elements


class Constant(TinyOp[Values]):
    """A dense constant, or a splat if the record holds a single value."""

    name = "tiny.constant"
    record_type = Values
    computes = False

    @classmethod
    def infer(cls, operands: Sequence[TensorSpec], record: Values, dtype: DType, shape: Shape) -> TensorSpec:
        spec, count = TensorSpec(record.values.dtype, shape), record.values.array.size
        require(count in (1, spec.elements), f"has {count} values, but {spec} needs {spec.elements}")
        return spec

    @property
    def array(self) -> Array:
        return self._shaped(self.record.values.array)

    def evaluate(self, *operands: Array) -> Array:
        return self._shaped(self.spec.dtype.widened(self.record.values.array))

    def _shaped(self, flat: Array) -> Array:
        return np.broadcast_to(flat[0], self.spec.shape) if flat.size == 1 else flat.reshape(self.spec.shape)

    def bounds(self, *operands: Known) -> Interval:
        return Interval.of(self.record.values.array)


@dataclass(frozen=True)
class OutputName:
    name: str
    axis_names: tuple[str, ...] = ()


class Output(RecordOp[OutputName], OutputPort):
    name = "tiny.output"
    record_type = OutputName
    value = Operand(0)

    @property
    def port(self) -> Port:
        return Port(self.record.name, spec_of(self.value))

    def check(self) -> None:
        require(len(self.record.axis_names) in (0, len(self.port.spec.shape)), 'needs a name, or "", for each axis')


class RangesChecked(ProofMarker):
    """Marks a module whose source passed the range check, so that its rewritten forms are not checked again."""

    name = "tiny.ranges_checked"
