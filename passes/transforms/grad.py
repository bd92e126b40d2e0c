"""Reverse-mode automatic differentiation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.values import Value, ValueBuilder
from accy.passes.rewrites import Rewrites
from accy.passes.transforms.jvp import linearize, tangent_names
from accy.passes.transforms.utils.calls import with_rule
from accy.passes.transforms.utils.cotangents import RULES, Operand
from accy.passes.transforms.utils.graph import (
    Graph,
    GraphBuilder,
    Hooks,
    Transform,
    differentiable,
    hooked,
    require_known,
    transforming,
)
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("grad", *(kind.__name__.lower() for kind in RULES), "shared weights")


@dataclass(frozen=True)
class Grad(Transform):
    """Reverse mode: the gradient of the scalar output `of` by each parameter of `wrt`, named after it.

    The pass linearizes the program, and transposes the linear part. With `value`, the output itself comes first.
    """

    name = "grad"
    wrt: tuple[str, ...] = ()
    of: str = ""
    value: bool = False

    def derive(self, source: Graph) -> Graph:
        return grad(source, self.wrt or None, self.of or None, {}, with_value=self.value)


def grad(source: Graph, wrt: Sequence[str] | None, of: str | None, hooks: Hooks, *, with_value: bool) -> Graph:
    of = _objective(source, of)
    wrt = differentiable(source, wrt)
    names = tangent_names(wrt, source.inputs)
    linear = with_rule(hooked(linearize(source, wrt, [of], hooks), "linearize", hooks), "transpose", names.values())
    output, value = linear.outputs[of]
    seed = GraphBuilder().generating(output, linear)
    seed.output(seed.splat(1, spec_of(value).dtype), tiny.OutputName("seed"))

    tangents = {name: linear.inputs.get(tangent) for name, tangent in names.items()}
    pullback = _Pullback(linear, {op.result for op in tangents.values() if op})
    if value not in pullback.primals:
        raise Error(f"'{of}' depends on a tangent, through a jvp rule or a linearize hook", span_of(output))
    if found := linear.outputs.get(tangent_names([of], source.outputs)[of]):
        pullback.start(found[1], hooked(seed.finish(), "seed", hooks))
    builder = pullback.builder
    if with_value:
        name = of
        while name in wrt:
            name = f"value_{name}"
        builder.copying(output, linear).output(pullback.primals[value], replace(output.record, name=name))
    for name, tangent in tangents.items():
        build, parameter = builder.generating(source.inputs[name], source), source.inputs[name]
        if tangent and tangent.result in pullback.cotangents:
            gradient = pullback.cotangent(tangent.result, build)
        else:
            gradient = build.splat(0, parameter.spec.dtype, parameter.spec.shape)
        build.output(gradient, tiny.OutputName(name, parameter.record.axis_names))
    return hooked(builder.finish(lambda _: True), "pullback", hooks)


def _objective(source: Graph, of: str | None) -> str:
    if of is None and len(source.outputs) != 1:
        raise Error(f"grad needs one output, but there are {', '.join(source.outputs) or 'none'}; pick one with of=")
    require_known([of := next(iter(source.outputs)) if of is None else of], source.outputs, "of", "output")
    output, value = source.outputs[of]
    if (spec := spec_of(value)).dtype.is_integer:
        raise Error(f"grad needs a float output, but '{of}' is {spec}", span_of(output))
    if spec.shape:
        raise Error(f"grad needs a scalar output, but '{of}' is {spec}", span_of(output), ["sum it, or use jvp"])
    return of


def _accumulated(accumulator: Value, term: Value) -> Value:
    """Adds a cotangent term to an accumulator, in f32. In bf16, a value's 257th use would add nothing."""
    return accumulator.cast(DType.F32) + term.cast(DType.F32)


class _Pullback:
    """Copies the operations that do not depend on the tangents, and then transposes the rest in reverse order."""

    def __init__(self, graph: Graph, linear: set[SSAValue]) -> None:
        self.graph, self.linear, self.builder = graph, linear, GraphBuilder()
        self.primals: dict[SSAValue, SSAValue] = {}
        # The sum of each value's terms so far. Several 16-bit terms have an f32 accumulator, which `cotangent` rounds.
        self.cotangents: dict[SSAValue, SSAValue] = {}
        self._copy(graph)

    def _copy(self, graph: Graph) -> None:
        for op, operands in graph.all_nodes:
            if op.result in self.linear or not self.linear.isdisjoint(operands):
                self.linear.add(op.result)
            else:
                self.primals[op.result] = self.builder.copy(op, (self.primals[each] for each in operands), graph)

    def start(self, tangent: SSAValue, seed: Graph) -> None:
        self._copy(seed)
        self.cotangents[tangent] = self.primals[seed.outputs["seed"][1]]
        for op, operands in reversed(self.graph.nodes):
            if op.result in self.cotangents and op.result in self.linear:
                build = self.builder.generating(op, self.graph)
                ct = ValueBuilder(build).value(self.cotangent(op.result, build))
                with transforming("grad", op):
                    for operand, term in self._terms(op, operands, ct):
                        earlier = self.cotangents.get(operand)
                        self.cotangents[operand] = (
                            _accumulated(ct.build.value(earlier), term) if earlier else term
                        ).ssa

    def cotangent(self, value: SSAValue, build: GraphBuilder) -> SSAValue:
        """The sum of all of a value's terms, in the value's type."""
        return build.cast(self.cotangents[value], spec_of(value).dtype)

    def _terms(self, op: tiny.TinyOp, operands: list[SSAValue], ct: Value) -> Iterator[tuple[SSAValue, Value]]:
        given: list[Operand] = [
            spec_of(each) if each in self.linear else ct.build.value(self.primals[each]) for each in operands
        ]
        if isinstance(op, tiny.CustomCall):
            primals = [self.primals.get(each) for each in operands]
            terms = op.rule("transpose", "grad")(ct.build.builder, op, ct.ssa, primals)
            yield from ((operand, ct.build.value(term)) for operand, term in zip(operands, terms, strict=True) if term)
            return
        if isinstance(op, tiny.Matmul) and isinstance(left := given[0], Value):
            source = repeated.input if isinstance(repeated := operands[1].owner, tiny.Broadcast) else None
            if source and spec_of(source).shape == spec_of(operands[1]).shape[-2:]:
                # Merging the batch into the reduction axis avoids a separate gradient for each of its matrices.
                fired("shared weights")
                rows = math.prod(ct.shape[:-1])
                left, flat = (each.reshape((rows, each.shape[-1])) for each in (left, ct))
                yield source, left.mT.apply(type(op), flat, record=op.record).cast(spec_of(source).dtype)
                return
        for index, operand in enumerate(operands):
            if operand in self.linear:
                term = RULES[type(op)](op, ct, index, given) if type(op) in RULES and op.spec.dtype.is_float else None
                if term is None:
                    problem = (
                        f"grad cannot transpose this {op.name.removeprefix('tiny.')}: it is not linear in the tangents"
                    )
                    raise Error(problem, span_of(op), ["a jvp rule or a linearize hook must keep to linear operations"])
                fired(type(op).__name__.lower())
                yield operand, term
