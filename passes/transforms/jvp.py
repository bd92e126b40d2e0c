"""Forward-mode automatic differentiation, and the linearization that reverse mode shares."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import suggest_name
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.values import ValueBuilder
from accy.passes.rewrites import Rewrites
from accy.passes.transforms.utils.calls import with_rule
from accy.passes.transforms.utils.graph import (
    Graph,
    GraphBuilder,
    Hooks,
    Transform,
    differentiable,
    hooked,
    inlined,
    transforming,
)
from accy.passes.transforms.utils.tangents import RULES

fired = Rewrites("jvp", *(kind.__name__.lower() for kind in RULES))


@dataclass(frozen=True)
class Jvp(Transform):
    """Forward mode: give each parameter `n` of `wrt`, by default each float one, a tangent `d_n`.

    The outputs are the source's, and then the tangents of those that are floats.
    """

    name = "jvp"
    wrt: tuple[str, ...] = ()

    def derive(self, source: Graph) -> Graph:
        return jvp(source, self.wrt or None, {})


def jvp(source: Graph, wrt: Sequence[str] | None, hooks: Hooks) -> Graph:
    floats = [name for name, (_, value) in source.outputs.items() if spec_of(value).dtype.is_float]
    linear = hooked(linearize(source, differentiable(source, wrt), floats, hooks), "linearize", hooks)
    builder, values = GraphBuilder(), dict[SSAValue, SSAValue]()
    for op, operands in linear.all_nodes:
        values[op.result] = builder.copy(op, (values[operand] for operand in operands), linear)
    for name in source.outputs:
        output, value = linear.outputs[name]
        builder.copying(output, linear).output(values[value], output.record)
    for name, tangent in tangent_names(floats, source.outputs).items():
        output, value = linear.outputs[name]
        build, spec = builder.generating(output, linear), spec_of(value)
        found = values[linear.outputs[tangent][1]] if tangent in linear.outputs else None
        build.output(found or build.splat(0, spec.dtype, spec.shape), replace(output.record, name=tangent))
    return hooked(builder.finish(), "jvp", hooks)


def tangent_names(names: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """Names the tangent of each `n` `d_n`, or if an earlier jvp has taken that, `d2_n`, `d3_n` and so on."""
    return {name: next(free for prefix in _prefixes() if (free := f"{prefix}_{name}") not in taken) for name in names}


def _prefixes() -> Iterable[str]:
    return (f"d{number if number > 1 else ''}" for number in count(1))


def linearize(source: Graph, wrt: Sequence[str], of: Sequence[str], hooks: Hooks) -> Graph:
    """The source, extended with the tangents of the outputs `of`. Tangents that are zero are omitted.

    A composite is differentiated as its decomposition. For `hooks`, which may handle it, it still gives the result.
    """
    expanded = with_rule(source, "jvp", wrt)
    builder, primals, tangents = GraphBuilder(), dict[SSAValue, SSAValue](), dict[SSAValue, SSAValue]()
    for parameter in expanded.inputs.values():
        primals[parameter.result] = builder.copy(parameter, (), expanded)
    for name, tangent in tangent_names(wrt, source.inputs).items():
        parameter = expanded.inputs[name]
        record, (dtype, shape) = replace(parameter.record, name=tangent), (parameter.spec.dtype, parameter.spec.shape)
        value = builder.generating(parameter, expanded).op(tiny.Input, record=record, dtype=dtype, shape=shape)
        tangents[parameter.result] = value
        suggest_name(value, tangent)
    needed = _needing_tangents(expanded, of)

    def visit(op: tiny.TinyOp, operands: list[SSAValue]) -> None:
        primal_operands, build = [primals[operand] for operand in operands], builder.generating(op, expanded)
        operand_tangents = [tangents.get(operand) for operand in operands]
        if op.result not in needed or not any(operand_tangents) or op.has_zero_derivative:
            primals[op.result] = builder.copy(op, primal_operands, expanded)
        elif isinstance(op, tiny.Composite):
            needed.update(step.result for step in op.primitives if step.spec.dtype.is_float)
            for node in (steps := inlined(op, operands)):
                visit(*node)
            last = steps[-1].op.result
            primals[op.result] = builder.copy(op, primal_operands, expanded) if hooks else primals[last]
            tangents[op.result] = tangents[last]
        elif isinstance(op, tiny.CustomCall):
            primals[op.result], tangents[op.result] = op.rule("jvp", "a derivative")(
                build, op, primal_operands, operand_tangents
            )
            if isinstance(call := primals[op.result].owner, tiny.CustomCall) and list(call.operands) == primal_operands:
                builder.origins[call] = expanded.origin(op)
        else:
            fired(type(op).__name__.lower())
            primals[op.result] = builder.copy(op, primal_operands, expanded)
            values = ValueBuilder(build)
            result, *arguments = map(values.value, (primals[op.result], *primal_operands))
            given = [values.value(d) if d else None for d in operand_tangents]
            with transforming("jvp", op):
                tangents[op.result] = RULES[type(op)](op, result, arguments, given).ssa

    for node in expanded.nodes:
        visit(*node)
    for output, value in expanded.outputs.values():
        builder.copying(output, expanded).output(primals[value], output.record)
    for name, tangent in tangent_names(of, source.outputs).items():
        output, value = expanded.outputs[name]
        if value in tangents:
            builder.generating(output, expanded).output(tangents[value], replace(output.record, name=tangent))
    return builder.finish(lambda origin: origin.generated)


def _needing_tangents(source: Graph, of: Sequence[str]) -> set[SSAValue]:
    needed = {source.outputs[name][1] for name in of}
    for op, operands in reversed(source.nodes):
        if op.result in needed and not op.has_zero_derivative:
            needed.update(operand for operand in operands if spec_of(operand).dtype.is_float)
    return needed
