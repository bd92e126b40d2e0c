"""A custom call that lacks a transform's rule, but can be expanded, is transformed as its expansion."""

from collections.abc import Collection

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.passes.tiny.expand_calls import DEEPEST
from accy.passes.transforms.utils.graph import Graph, GraphBuilder


def with_rule(graph: Graph, rule: str, moving: Collection[str]) -> Graph:
    """Only calls that depend on the inputs `moving` need the rule. The others keep all of theirs."""
    for _ in range(DEEPEST):
        if not (due := _lacking(graph, rule, moving)):
            break
        write, values = GraphBuilder(), dict[SSAValue, SSAValue]()
        for op, operands in graph.all_nodes:
            known = [values[operand] for operand in operands]
            if isinstance(op, tiny.CustomCall) and op in due:
                values[op.result] = op.rule("expand", rule)(write.copying(op, graph), op, known)
            else:
                values[op.result] = write.copy(op, known, graph)
        for output, value in graph.outputs.values():
            write.copying(output, graph).output(values[value], output.record)
        graph = write.finish()
    return graph


def _lacking(graph: Graph, rule: str, moving: Collection[str]) -> set[tiny.CustomCall]:
    reached, calls = {op.result for name, op in graph.inputs.items() if name in moving}, set()
    for op, operands in graph.nodes:
        if not reached.isdisjoint(operands):
            reached.add(op.result)
            if isinstance(op, tiny.CustomCall) and not op.has_rule(rule) and op.has_rule("expand"):
                calls.add(op)
    # A later derivative would be the expansion's, and not the one that the user gave.
    return {call for call in calls if not (rule == "batch" and call.has_rule("jvp"))}
