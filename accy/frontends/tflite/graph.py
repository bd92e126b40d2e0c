"""What a TFLite operator has beyond a node: its tensors' types and quantisation parameters."""

from dataclasses import dataclass
from typing import NamedTuple

from accy.frontends.graphs.graph import Node
from accy.frontends.graphs.tensors import ElementType
from accy.support.dtypes import Array


class Quantisation(NamedTuple):
    """Scales and zero points: one of each for a whole tensor, or for each position along `axis`."""

    scales: Array
    zeros: Array
    axis: int = 0


class TensorType(NamedTuple):
    dtype: ElementType
    quantisation: Quantisation | None = None


@dataclass(frozen=True)
class Operator(Node):
    """A node whose attributes are those of its builtin options that differ from the schema's defaults."""

    # An optional input that is left out has None.
    input_types: tuple[TensorType | None, ...] = ()
    output_types: tuple[TensorType, ...] = ()
    # Why its tensors cannot be imported, such as for their types.
    obstacles: tuple[str, ...] = ()
