"""An exported model's graph, whose nodes know the module and the line of Python that they come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from accy.frontends.graphs.graph import Graph, Node
from accy.frontends.torch.origins import Origin
from accy.support.diagnostics import Span


@dataclass(frozen=True, kw_only=True)
class ModuleNode(Node):
    origin: Origin

    def __str__(self) -> str:
        return f"{self.operator} in {self.origin}"


@dataclass(frozen=True, kw_only=True)
class ModuleGraph(Graph):
    # The call of `from_torch`, which stands for whatever has no line of the user's own.
    call: Span
    # The name that the user sees for each output. It may be an input's too, as a cache's is.
    output_names: Mapping[str, str]
    # The arguments that are a number, a bool or a string, and so are constants of the export.
    scalars: Mapping[str, object]
    # The least and the greatest size for which the export holds, of each symbolic dimension.
    size_ranges: Mapping[str, tuple[int, float]] = field(default_factory=dict)

    def span(self, node: Node | None = None) -> Span:
        return (node.origin.span if isinstance(node, ModuleNode) else None) or self.call
