"""The dataflow graph that transforms read and build: a module, and the origin of each of its operations."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import VerifyException

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.interpreter import operations
from accy.passes.dead_code import erase_dead, is_pure_value
from accy.support.diagnostics import Error, suggestion


class Origin(NamedTuple):
    # The operation of the program that is being transformed.
    source: Operation | None = None
    # True if a transform created the operation, False if it is a copy of `source`.
    generated: bool = True


class Node(NamedTuple):
    op: tiny.TinyOp
    operands: list[SSAValue]


@dataclass
class Graph:
    """A `tiny` module as its inputs, nodes and outputs. Fusions are inlined, so that each node is one operation."""

    module: ModuleOp
    origins: dict[Operation, Origin] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.inputs: dict[str, tiny.Input] = {}
        self.nodes: list[Node] = []
        self.outputs: dict[str, tuple[tiny.Output, SSAValue]] = {}
        for op in operations(self.module):
            operands = list(map(tiny.definition, op.operands))
            if isinstance(op, tiny.Input):
                self.inputs[op.record.name] = op
            elif isinstance(op, tiny.TinyOp):
                self.nodes.append(Node(op, operands))
            elif isinstance(op, tiny.Output):
                self.outputs[op.record.name] = op, operands[0]
            elif not isinstance(op, tiny.RangesChecked):
                raise Error(f"this needs the source or `tiny` IR, but {op.name} is already lowered", span_of(op))

    @property
    def all_nodes(self) -> list[Node]:
        return [*(Node(op, []) for op in self.inputs.values()), *self.nodes]

    def origin(self, op: Operation) -> Origin:
        return self.origins.get(op) or Origin(op, generated=False)

    def decomposed(self, is_chosen: Callable[[tiny.Composite], bool] = lambda _: True) -> "Graph":
        """A view of this graph in which the nodes of each chosen composite are those of its decomposition."""
        view, replaced = copy(self), dict[SSAValue, SSAValue]()
        view.nodes, view.origins = [], dict(self.origins)
        for op, operands in self.nodes:
            operands = [replaced.get(each, each) for each in operands]
            if isinstance(op, tiny.Composite) and is_chosen(op):
                view.nodes += inlined(op, operands)
                view.origins |= dict.fromkeys(op.primitives, self.origins[op]) if op in self.origins else {}
                replaced[op.result] = view.nodes[-1].op.result
            else:
                view.nodes.append(Node(op, operands))
        view.outputs = {name: (op, replaced.get(value, value)) for name, (op, value) in self.outputs.items()}
        return view


def inlined(op: tiny.Composite, operands: Sequence[SSAValue]) -> list[Node]:
    """The nodes of a composite's decomposition, on `operands`."""
    arguments: dict[SSAValue, SSAValue] = dict(zip(op.decomposition.args, operands, strict=True))
    return [Node(step, [arguments.get(each, each) for each in step.operands]) for step in op.primitives]


# Users' rewrites, keyed by the name of the phase that each follows.
Hooks = Mapping[str, Callable[[Graph], Graph]]


def hooked(graph: Graph, phase: str, hooks: Hooks) -> Graph:
    return hooks[phase](graph) if phase in hooks else graph


@dataclass
class GraphBuilder(Builder):
    """A builder that records the origin of each operation that it inserts."""

    block: Block = field(default_factory=Block)
    origin: Origin = field(default_factory=Origin)
    origins: dict[Operation, Origin] = field(default_factory=dict)

    def insert(self, op: Operation) -> None:
        super().insert(op)
        self.origins[op] = self.origin

    def copying(self, op: Operation, graph: Graph) -> "GraphBuilder":
        return replace(self, location=op.location, origin=graph.origin(op))

    def generating(self, op: Operation, graph: Graph) -> "GraphBuilder":
        return replace(self, location=op.location, origin=Origin(graph.origin(op).source))

    def copy(self, op: tiny.TinyOp, operands: Iterable[SSAValue], graph: Graph) -> SSAValue:
        self.block.add_op(copy := op.with_operands(list(operands)))
        self.origins[copy] = graph.origin(op)
        return copy.result

    def output(self, value: SSAValue, record: tiny.OutputName) -> None:
        self.insert(tiny.Output.of(record, [value], location=self.location))

    def finish(self, droppable: Callable[[Origin], bool] = lambda _: False) -> Graph:
        """The finished graph. Dead operations are removed if their origin is `droppable`."""
        erase_dead(self.block.ops, lambda op: is_pure_value(op) and droppable(self.origins[op]))
        return Graph(ModuleOp(Region(self.block)), self.origins)


@contextmanager
def transforming(subject: str, op: Operation) -> Iterator[None]:
    """Reports an invalid operation built inside the block as an error at `op`, under the transform `subject`."""
    try:
        yield
    except VerifyException as error:
        raise Error(f"under {subject}, this value {error}", span_of(op)) from None


def require_known(names: Iterable[str], known: Iterable[str], option: str, role: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            problem = f"{option} names {name!r}, which is no {role} of the program{suggestion(str(name), known)}"
            raise Error(problem, notes=[f"its {role}s: {', '.join(known) or 'none'}"])


def differentiable(source: Graph, wrt: Sequence[str] | None) -> list[str]:
    """Validates `wrt`, the parameters to differentiate by, which defaults to every float parameter."""
    floats = [name for name, op in source.inputs.items() if op.spec.dtype.is_float]
    require_known(wrt := floats if wrt is None else wrt, source.inputs, "wrt", "parameter")
    if not wrt:
        raise Error("there is no float parameter to differentiate by" if not floats else "wrt names no parameter")
    for name in wrt:
        if name not in floats:
            problem = f"wrt names '{name}', which is {source.inputs[name].spec.dtype}; only floats have derivatives"
            raise Error(problem, span_of(source.inputs[name]))
        if wrt.count(name) > 1:
            raise Error(f"wrt names '{name}' twice")
    return list(wrt)


@dataclass(frozen=True)
class Transform(ModulePass):
    """A pass whose result is another program, with other inputs and outputs."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        block = self.derive(Graph(op)).module.body.detach_block(0)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(block)

    def derive(self, source: Graph) -> Graph:
        raise NotImplementedError
