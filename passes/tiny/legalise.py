"""Legalisation: each target lists the operations that it runs, and one pass decomposes or refuses the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import operator_of, span_of, statement_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.interpreter import operations
from accy.passes.quantisation.expansion import ExpandQuantisation
from accy.passes.tiny.recognise import recognise
from accy.passes.tiny.rewriting import Pattern, apply_patterns
from accy.support.diagnostics import Error, UsageError
from accy.support.dtypes import DType


class Obstacle(NamedTuple):
    """Why a target cannot run an operation. It reads "mul with `dtype` cannot run on tpu, `reason`"."""

    reason: str
    dtype: DType | None = None
    # What the user can change, short of choosing another target.
    advice: str = ""


# A condition on an operation of its row's kind, which gives None if the operation meets it.
Limit = Callable[[Any], Obstacle | None]


@dataclass(frozen=True)
class LegalOps:
    """What a target runs: a row for each operation or family, with its limits. The most specific row applies."""

    rows: Mapping[type[tiny.TinyOp], Sequence[Limit]]

    def obstacle(self, op: tiny.TinyOp) -> Obstacle | None:
        if (kind := next((kind for kind in type(op).__mro__ if kind in self.rows), None)) is None:
            return Obstacle("which has no such operation")
        return next((found for limit in self.rows[kind] if (found := limit(op))), None)


PRIMITIVE_OPS = LegalOps(dict.fromkeys((tiny.Input, tiny.Constant, *tiny.PRIMITIVES), ()))
REF_OPS = LegalOps({**PRIMITIVE_OPS.rows, tiny.CustomCall: ()})
# Each target's table, by its name in Python, since a target's own passes import this one.
TABLES = {
    **dict.fromkeys(("tpu", "gpu", "vulkan", "cuda"), f"{__name__}:PRIMITIVE_OPS"),
    "ref": f"{__name__}:REF_OPS",
}


@dataclass(frozen=True)
class Legalise(ModulePass):
    """Decompose the composites that `target` does not run, and refuse whatever else it does not.

    The composites that it does run are first recognised where they are spelled out. A refusal lists every obstacle.
    A `quantise` or `dequantise` whose parameters are operands is decomposed for every target.
    """

    name = "legalise"
    target: str = "ref"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if self.target not in TABLES:
            raise UsageError(f"unknown target '{self.target}'; the targets are {', '.join(TABLES)}")
        table: LegalOps = resolve_name(TABLES[self.target])
        if kept := [kind for kind in tiny.COMPOSITES if kind in table.rows]:
            recognise(op, kept)
        if any(isinstance(each, tiny.QuantisationOp) and not each.is_per_tensor for each in op.ops):
            apply_patterns(op, [ExpandQuantisation()])
        if obstacles := _obstacles(op, table):
            raise _refusal(op, obstacles, self.target)
        decompose(op, lambda composite: table.obstacle(composite) is not None)


@dataclass
class Decompose(Pattern):
    """A composite -> its decomposition."""

    is_chosen: Callable[[tiny.Composite], bool]

    def rewrite(self, op: tiny.Composite, build: Builder) -> SSAValue | None:
        return op.decomposed(build, op.operands) if self.is_chosen(op) else None


def decompose(module: ModuleOp, is_chosen: Callable[[tiny.Composite], bool] = lambda _: True) -> None:
    if any(isinstance(op, tiny.Composite) for op in module.ops):
        apply_patterns(module, [Decompose(is_chosen)])


def _obstacles(module: ModuleOp, table: LegalOps) -> list[tuple[tiny.TinyOp, Obstacle]]:
    """The operations that the target cannot run. A composite answers for the primitives that it decomposes into."""
    ops = [op for op in operations(module) if isinstance(op, tiny.TinyOp)]
    found = []
    for op in ops:
        obstacle = table.obstacle(op)
        if obstacle and isinstance(op, tiny.Composite):
            obstacle = next(filter(None, map(table.obstacle, op.primitives)), None)
        if isinstance(op, tiny.QuantisationOp) and not op.is_per_tensor and table is not REF_OPS:
            obstacle = Obstacle("which needs it decomposed before it is fused, since its parameters are operands")
        if obstacle:
            found.append((op, obstacle))
    # Where a computation is refused, the inputs and conversions around it would tell the user nothing more.
    explained = {obstacle.reason for op, obstacle in found if not _only_carries_data(op)}
    return [(op, obstacle) for op, obstacle in found if not (_only_carries_data(op) and obstacle.reason in explained)]


def _only_carries_data(op: tiny.TinyOp) -> bool:
    return isinstance(op, tiny.Input | tiny.Convert | tiny.Quantise | tiny.Dequantise) or not op.computes


def _refusal(module: ModuleOp, obstacles: Sequence[tuple[tiny.TinyOp, Obstacle]], target: str) -> Error:
    """An error at the first obstacle, with a note for each further kind that says where all of that kind are."""
    positions: dict[str, dict[str, None]] = {}
    reported = set[tuple[object, str]]()
    for op, obstacle in obstacles:
        # One call or node of the user's can be many operations.
        if (key := (span_of(op) or op, obstacle.reason)) not in reported:
            if reported:
                positions.setdefault(_message(op, obstacle, target), {})[_position(op)] = None
            reported.add(key)
    first, obstacle = obstacles[0]
    # A model's file has no source line to show, so the message names the node.
    node = f" (in '{statement_of(first)}')" if operator_of(first) else ""
    able = [name for name, table in TABLES.items() if not _obstacles(module, resolve_name(table))]
    notes = [f"{', '.join(where)}: {message}" for message, where in positions.items()]
    notes += dict.fromkeys(obstacle.advice for _, obstacle in obstacles if obstacle.advice)
    notes += [f"the targets that can run it are {' and '.join(', '.join(able).rsplit(', ', 1))}"] * bool(able)
    return Error(_message(first, obstacle, target, node), span_of(first), notes)


def _message(op: tiny.TinyOp, obstacle: Obstacle, target: str, node: str = "") -> str:
    name = operator_of(op) or op.name.removeprefix("tiny.")
    return (
        f"{name}{f' with {obstacle.dtype}' if obstacle.dtype else ''}{node} cannot run on {target}, {obstacle.reason}"
    )


def _position(op: tiny.TinyOp) -> str:
    if operator_of(op):
        return f"'{statement_of(op)}'"
    return f"line {span.line}" if (span := span_of(op)) else "also"
