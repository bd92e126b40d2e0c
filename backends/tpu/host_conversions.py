"""Quantises a model's float inputs and dequantises its outputs, which is the only arithmetic that the host does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from accy.backends.base import Binding, Image
from accy.dialects.tiny import QuantParams
from accy.dialects.tpu import ops
from accy.support.dtypes import Array, DType, Port, TensorSpec


class Conversion(NamedTuple):
    """One port's conversion, as stored under "edges" in an image's details."""

    port: str
    is_input: bool
    # The name of the quantise or dequantise operation.
    name: str
    dtype: str
    scale: float
    zero: int

    @staticmethod
    def of(op: ops.BindingOp) -> "Conversion":
        binding, host = op.record, op.record.host
        assert host is not None
        scale = float(host.quantisation.scale.array[0])
        return Conversion(
            binding.name, isinstance(op, ops.Input), host.name, str(binding.dtype), scale, host.quantisation.zero
        )

    @property
    def quantisation(self) -> QuantParams:
        return QuantParams.of(self.scale, self.zero)

    @property
    def integer_dtype(self) -> DType:
        return DType[self.dtype.upper()]


class HostConversions:
    def __init__(self, image: Image) -> None:
        conversions = [Conversion(**fields) for fields in image.details.get("edges", ())]
        self.names = list(dict.fromkeys(conversion.name for conversion in conversions))
        self._inputs, self._outputs = ({x.port: x for x in conversions if x.is_input == side} for side in (True, False))
        # The image as the core sees it, with integer ports in place of the float ones.
        self.stored = replace(
            image,
            inputs=[_as_stored(binding, self._inputs) for binding in image.inputs],
            outputs=[_as_stored(binding, self._outputs) for binding in image.outputs],
        )

    def quantised(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        integers = {name: x.quantisation.quantise(inputs[name], x.integer_dtype) for name, x in self._inputs.items()}
        return {**inputs, **integers}

    def dequantised(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {**outputs, **{name: x.quantisation.dequantise(outputs[name]) for name, x in self._outputs.items()}}


def _as_stored(binding: Binding, conversions: Mapping[str, Conversion]) -> Binding:
    if (conversion := conversions.get(binding.port.name)) is None:
        return binding
    return binding._replace(port=Port(conversion.port, TensorSpec(conversion.integer_dtype, binding.port.spec.shape)))
