"""Draws the program that a seed and a number stand for, and shrinks it if it fails.

A program's choices come from bytes that depend on those alone, so it is the same in any process and any order.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from random import Random

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis.database import InMemoryExampleDatabase

from accy.fuzz import oracle
from accy.fuzz.cases import Case, Forest
from accy.fuzz.corner_strategies import corner, corner_of
from accy.fuzz.programs import programs
from accy.fuzz.trees import Node, post_order

CHOICE_BYTES = 8192
# How many cases Hypothesis may try while it shrinks. Each is a compilation and a run.
MAX_ATTEMPTS = 400


class _Found(Exception):
    pass


@contextmanager
def _quietly() -> Iterator[None]:
    with suppress(_Found), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Generating overly large repr")
        yield


def _search(seed: int, number: int, is_wanted: Callable[[Forest], bool]) -> Callable[[], None]:
    """A Hypothesis test that has seen this one program. If that was wanted, calling the test shrinks it."""
    index = corner_of(seed, number)

    @settings(
        database=InMemoryExampleDatabase(),
        derandomize=False,
        phases=[Phase.reuse, Phase.shrink],
        deadline=None,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        report_multiple_bugs=False,
        print_blob=False,
    )
    @given(programs() if index is None else corner(index))
    def test(forest: Forest) -> None:
        if is_wanted(forest):
            raise _Found

    with _quietly():
        test.hypothesis.fuzz_one_input(Random(f"{seed} {number}").randbytes(CHOICE_BYTES))  # type: ignore[attr-defined]
    return test


def drawn(seed: int, number: int) -> Forest:
    seen: list[Forest] = []

    def note(forest: Forest) -> bool:
        seen.append(forest)
        return False

    _search(seed, number, note)
    return seen[0]


def shrunk(seed: int, number: int, fails: Callable[[Case], bool]) -> Case:
    """Hypothesis simplifies the generator's choices, and then the trees are cut down to the part that fails."""
    verdicts: dict[object, bool] = {}
    failing = [drawn(seed, number)]

    def judge(forest: Forest, limit: float = MAX_ATTEMPTS) -> bool:
        case = forest.case()
        if case.key not in verdicts:
            verdicts[case.key] = len(verdicts) < limit and fails(case)
        if verdicts[case.key]:
            failing.append(forest)
        return verdicts[case.key]

    test = _search(seed, number, judge)
    if len(failing) > 1:
        with _quietly():
            test()
    forest = failing[-1]
    while smaller := next((each for each in _cuts(forest) if judge(each, float("inf"))), None):
        forest = smaller
    return forest.case()


def _cuts(forest: Forest) -> Iterator[Forest]:
    """Candidates for shrinking: forests with fewer operations or outputs."""
    nodes = [node for node in post_order(forest.outputs) if node.operands and not oracle.may_overflow(node)]
    yield from (
        replace(forest, outputs=[node], unused=()) for node in nodes if [node] != [*forest.outputs, *forest.unused]
    )
    for output in forest.outputs if len(forest.outputs) > 1 else ():
        yield replace(forest, outputs=[node for node in forest.outputs if node is not output])
    for node in (node for node in reversed(nodes) if node not in forest.outputs):
        # A leaf would not be batched or differentiated as the node is, so an operand may stand in for it instead.
        for operand in node.operands if node.type.is_float else ():
            if (operand.type, operand.shape) == (node.type, node.shape):
                yield replace(forest, outputs=oracle.reevaluated(forest.outputs, {node: operand}), unused=())
        for role in ("input", "const"):
            if not node.band:
                leaf = Node(role, node.type, node.array, node.bounds)
            elif node.type.is_float:
                leaf = oracle.floating(role, node.type, node.band.low)
            else:
                continue
            yield replace(forest, outputs=oracle.reevaluated(forest.outputs, {node: leaf}), unused=())
