"""The float edges of a quantised model, which are the only arithmetic that the host does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from accy.backends.base import Binding, Image
from accy.dialects.tiny import QuantParams
from accy.dialects.tpu import ops
from accy.support.dtypes import Array, DType, Port, TensorSpec


class Edge(NamedTuple):
    """As an image's details have it."""

    port: str
    is_input: bool
    # Of the operation.
    name: str
    dtype: str
    scale: float
    zero: int

    @staticmethod
    def of(op: ops.BindingOp) -> "Edge":
        binding, host = op.record, op.record.host
        assert host is not None
        scale = float(host.grid.scale.array[0])
        return Edge(binding.name, isinstance(op, ops.Input), host.name, str(binding.dtype), scale, host.grid.zero)

    @property
    def grid(self) -> QuantParams:
        return QuantParams.of(self.scale, self.zero)

    @property
    def integers(self) -> DType:
        return DType[self.dtype.upper()]


class Edges:
    def __init__(self, image: Image) -> None:
        edges = [Edge(**fields) for fields in image.details.get("edges", ())]
        self.names = list(dict.fromkeys(edge.name for edge in edges))
        self._inputs, self._outputs = ({x.port: x for x in edges if x.is_input == side} for side in (True, False))
        # With the ports that the core has.
        self.stored = replace(
            image,
            inputs=[_as_stored(binding, self._inputs) for binding in image.inputs],
            outputs=[_as_stored(binding, self._outputs) for binding in image.outputs],
        )

    def quantised(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        return {
            **inputs,
            **{name: edge.grid.quantise(inputs[name], edge.integers) for name, edge in self._inputs.items()},
        }

    def dequantised(self, outputs: Mapping[str, Array]) -> dict[str, Array]:
        return {**outputs, **{name: edge.grid.dequantise(outputs[name]) for name, edge in self._outputs.items()}}


def _as_stored(binding: Binding, edges: Mapping[str, Edge]) -> Binding:
    if (edge := edges.get(binding.port.name)) is None:
        return binding
    return binding._replace(port=Port(edge.port, TensorSpec(edge.integers, binding.port.spec.shape)))
