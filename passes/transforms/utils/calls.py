"""A custom call that lacks a transform's rule, but can be expanded, is transformed as its expansion."""

from collections.abc import Collection

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.passes.tiny.expand_calls import MAX_EXPANSION_DEPTH
from accy.passes.transforms.utils.graph import Graph, GraphBuilder


def with_rule(graph: Graph, rule: str, active: Collection[str]) -> Graph:
    """Expands the custom calls that lack `rule`, if they depend on the `active` inputs.

    Other calls do not need the rule, and stay calls so that they keep the rules that they have.
    """
    for _ in range(MAX_EXPANSION_DEPTH):
        if not (to_expand := _lacking(graph, rule, active)):
            break
        builder, values = GraphBuilder(), dict[SSAValue, SSAValue]()
        for op, operands in graph.all_nodes:
            copies = [values[operand] for operand in operands]
            if isinstance(op, tiny.CustomCall) and op in to_expand:
                values[op.result] = op.rule("expand", rule)(builder.copying(op, graph), op, copies)
            else:
                values[op.result] = builder.copy(op, copies, graph)
        for output, value in graph.outputs.values():
            builder.copying(output, graph).output(values[value], output.record)
        graph = builder.finish()
    return graph


def _lacking(graph: Graph, rule: str, active: Collection[str]) -> set[tiny.CustomCall]:
    reached, calls = {op.result for name, op in graph.inputs.items() if name in active}, set()
    for op, operands in graph.nodes:
        if not reached.isdisjoint(operands):
            reached.add(op.result)
            if isinstance(op, tiny.CustomCall) and not op.has_rule(rule) and op.has_rule("expand"):
                calls.add(op)
    # A later derivative would be the expansion's, and not the one that the user gave.
    return {call for call in calls if not (rule == "batch" and call.has_rule("jvp"))}
