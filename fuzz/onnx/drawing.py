"""What the generators draw with. A node is evaluated as it is drawn, so the next one knows its results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from onnx import TensorProto

from accy.fuzz.onnx.models import (
    BOOL,
    F32,
    F64,
    FLOATS,
    I32,
    I64,
    MOVABLE_TYPES,
    RUN_TIME_TYPES,
    Attribute,
    Attributes,
    Call,
    Case,
    Node,
    Source,
    Step,
    Type,
    Value,
    schema_of,
    type_code,
)
from accy.fuzz.onnx.oracle import evaluate
from accy.fuzz.trees import Array, Shape

T = TypeVar("T")

ANY_RANK = (0, 1, 1, 2, 2, 2, 3, 3, 4, 5)
SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7)
EXTREME_FLOATS = (0.0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan, 100, -100, 1e-3, 6e4, 2**23 + 1, 3e38, -3e38)
# The extremes for an operator that takes infinities: their sum does not depend on order. ONNX does not order NaN.
ORDERED_FLOATS = (0.0, -0.0, 1, -1, 20, -20, -np.inf, -np.inf, np.inf)
# A larger result is not read again, so that the rounding of what follows stays predictable.
LARGEST_OPERAND, MAX_ELEMENTS = 30, 2000
# The positions of the optional outputs that are always left out. These are statistics for training.
UNNAMED_OUTPUTS = dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), (1, 2))


class Generator(NamedTuple):
    draw: Callable[["Draw"], object]
    # Whether the operator's results are copies of its operands' elements, or depend on just one element of each.
    is_data_movement: bool
    is_elementwise: bool
    # Whether an operator of neither kind is defined for infinities and an integer type's limits, though not for NaN.
    takes_infinities: bool
    # How many times the generator is drawn for each version.
    weight: int
    # The first opset of each span of opsets to draw from, for a subject that has no schema in onnx.
    opsets: tuple[int, ...]


# The generators by operator, or by the name of a pattern.
GENERATORS: dict[str, Generator] = {}


def draws(
    *subjects: str,
    data_movement: bool = False,
    elementwise: bool = False,
    takes_infinities: bool = False,
    weight: int = 1,
    opsets: tuple[int, ...] = (),
) -> Callable[[Callable[["Draw"], T]], Callable[["Draw"], T]]:
    def register(function: Callable[["Draw"], T]) -> Callable[["Draw"], T]:
        GENERATORS.update(
            dict.fromkeys(subjects, Generator(function, data_movement, elementwise, takes_infinities, weight, opsets))
        )
        return function

    return register


class Refused(Exception):
    """Ends a model at a node that the importer must refuse, and that so has no results."""


@dataclass
class Draw:
    """Draws one step of a case."""

    random: np.random.Generator
    case: Case
    step: Step
    # The result of the step before, for this one to read if it can.
    previous: Value | None
    # Whether every operand is a constant, so that the importer folds the step.
    is_folded: bool
    # The operator that `node` adds. A pattern changes it.
    op_type: str

    @property
    def opset(self) -> int:
        return self.case.opset

    # ---- Decisions ----

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high, endpoint=True))

    def one_of(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def flag(self) -> int:
        return self.between(0, 1)

    def number(self, low: float = -2, high: float = 2) -> float:
        return float(np.float32(self.random.uniform(low, high)))

    def shape(self, ranks: Sequence[int] = ANY_RANK, *, may_be_empty: bool = False) -> Shape:
        rank = self.one_of(ranks)
        sizes = [self.one_of(SIZES if rank < 4 else SIZES[:6]) for _ in range(rank)]
        if may_be_empty and rank and self.chance(0.1):
            sizes[self.between(0, rank - 1)] = 0
        return tuple(sizes)

    def narrower(self, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        kept = shape[self.between(0, len(shape)) :] if self.chance(0.5) else shape
        return tuple(size if self.chance(0.75) else 1 for size in kept)

    def partner(self, shape: Shape) -> Shape:
        """A shape that broadcasts with `shape`, in either direction."""
        wider = tuple(self.one_of(SIZES[:6]) if size == 1 else size for size in shape)
        return self.narrower((2,) * (len(shape) < 4 and self.chance(0.2)) + wider)

    def signed(self, axis: int, rank: int, since: int = 11) -> int:
        """The axis, perhaps counted from the back if the opset allows that."""
        return axis - rank if self.opset >= since and self.chance(0.4) else axis

    def axis(self, rank: int, since: int = 11) -> int:
        return self.signed(self.between(0, rank - 1), rank, since)

    def axes(self, rank: int, least: int = 1, since: int = 11) -> list[int]:
        chosen = self.random.permutation(rank)[: self.between(min(least, rank), rank)]
        return [self.signed(int(axis), rank, since) for axis in chosen]

    def has(self, attribute: str) -> bool:
        """Whether this version of the operator has the attribute. The generators of onnxruntime's own know theirs."""
        return (schema := schema_of(self.op_type, self.opset)) is None or attribute in schema.attributes

    def some(self, **attributes: Attribute) -> Attributes:
        """The given attributes that this version has, with some left to their defaults."""
        return {name: value for name, value in attributes.items() if self.has(name) and self.chance(0.7)}

    def unless_default(self, name: str, value: int | str, default: int | str) -> Attributes:
        """The attribute, which may be left out if it has its default."""
        return self.some(**{name: value}) if value == default else {name: value}

    # ---- Types and elements ----

    def types(self, position: int = 0, *, of_output: bool = False) -> list[Type]:
        """The types that both ONNX and the importer allow for an input or an output."""
        schema = schema_of(self.op_type, self.opset)
        assert schema
        formal = (schema.outputs if of_output else schema.inputs)[position].type_str
        constraints = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
        supported = [*RUN_TIME_TYPES]
        if self.is_folded:
            supported += [F64, *(MOVABLE_TYPES if GENERATORS[self.op_type].is_data_movement else ())]
        return [each for each in supported if _type_name(each) in constraints.get(formal, [formal])]

    def type_among(self, types: Sequence[Type]) -> Type:
        return F32 if F32 in types and self.chance(0.35) else self.one_of(types)

    def elements(self, shape: Shape, dtype: Type) -> Array:
        if dtype == BOOL:
            return np.asarray(self.random.random(shape) < 0.5)
        if dtype in FLOATS:
            # Halves make ties, and meet the points where a function has a kink.
            numbers = self.random.integers(-5, 6, shape) / 2 if self.chance(0.25) else self.random.normal(0, 1.5, shape)
            extremes = self.random.choice(
                ORDERED_FLOATS if GENERATORS[self.op_type].takes_infinities else EXTREME_FLOATS, shape
            )
        else:
            limits = np.iinfo(I32 if dtype == I64 and not self.is_folded else dtype.name)
            numbers = self.random.integers(max(limits.min, -9), 10, shape).astype(dtype)
            anywhere = self.random.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
            ends = self.random.choice(np.array([limits.min, limits.max], dtype), shape)
            extremes = np.where(self.random.random(shape) < 0.3, ends, anywhere)
        is_extreme = self.random.random(shape) < 0.5 * self.case.has_extremes
        with np.errstate(over="ignore"):
            return np.where(is_extreme, extremes, numbers).astype(dtype)

    # ---- Operands ----

    def first(
        self, ranks: Sequence[int] = ANY_RANK, types: Sequence[Type] | None = None, *, may_be_empty: bool = False
    ) -> Value:
        """The main operand: the previous step's result if that suits the operator, or else a fresh one."""
        types, before = types or self.types(), self.previous
        if before and before.dtype in types and before.rank in ranks and (before.array.size or may_be_empty):
            return before
        dtype = self.type_among(types)
        return self.given(self.elements(self.shape(ranks, may_be_empty=may_be_empty), dtype), is_main=True)

    def operand(self, shape: Shape, dtype: Type) -> Value:
        """Fresh elements, or now and then a tensor that the model has already."""
        outputs = {name for step in self.case.steps[:-1] for name in step.results}
        alike = [
            each
            for each in self.case.values.values()
            if (each.shape, each.dtype, each.is_data) == (shape, dtype, True)
            and (each.source is not Source.RESULT or (each.name in outputs and is_tame(each)))
        ]
        if alike and not self.is_folded and self.chance(0.15):
            return self.one_of(alike)
        return self.given(self.elements(shape, dtype))

    def given(self, array: Array, *, is_main: bool = False) -> Value:
        is_input = not self.is_folded and (is_main or self.chance(0.5))
        return self._added(array, is_input, is_data=True)

    def setting(self, elements: Array | Sequence[float] | float, dtype: Type = I64, *, varies: float = 0.15) -> Value:
        """A shape, a scale or the like. As an input, which it is with the chance `varies`, it may be specialised on."""
        is_input = not self.is_folded and dtype in RUN_TIME_TYPES and self.chance(varies)
        return self._added(np.array(elements, dtype), is_input, is_data=False)

    def _added(self, array: Array, is_input: bool, *, is_data: bool) -> Value:
        sources = [Source.INPUT] * 4 + [Source.SYMBOLIC] if is_input else [Source.INITIALIZER] * 3 + [Source.DEFAULT]
        if not is_input and array.dtype == F32:
            # Only floats are constants in every opset.
            sources.append(Source.CONSTANT_NODE)
        value = Value(self._fresh_name(), np.asarray(array), self.one_of(sources), is_data)
        self.case.values[value.name] = value
        return value

    def _fresh_name(self, skipped: int = 0) -> str:
        return f"v{len(self.case.values) + skipped}"

    # ---- Nodes ----

    def nodes(self, count: int, *operands: Value | None, **attributes: Attribute) -> list[Value]:
        """Adds a node with `count` outputs, which become the step's results."""
        inputs = [each.name if each else "" for each in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        schema = schema_of(self.op_type, self.opset)
        if schema and "consumed_inputs" in schema.attributes:
            attributes["consumed_inputs"] = [0] * len(inputs)
        call = self.one_of((Call.WITH_ATTRIBUTES, Call.WITH_DEFAULTS)) if self.chance(0.08) else Call.NONE
        if any(isinstance(each, Node) for each in attributes.values()):
            # A subgraph reads tensors by their names, which a function would change.
            call = Call.NONE
        names = map(self._fresh_name, range(count))
        outputs = tuple("" if each in UNNAMED_OUTPUTS.get(self.op_type, ()) else next(names) for each in range(count))
        node = Node(self.op_type, self.opset, tuple(inputs), outputs, attributes, call)
        self.step.nodes.append(node)
        self.step.results = list(filter(None, outputs))
        if self.case.required_refusal:
            raise Refused
        arrays = evaluate(node, {name: self.case.values[name].array for name in inputs if name})
        results = [Value(name, array, Source.RESULT) for name, array in arrays.items()]
        self.case.values |= {each.name: each for each in results}
        return results

    def node(self, *operands: Value | None, **attributes: Attribute) -> Value:
        return self.nodes(1, *operands, **attributes)[0]

    def as_operator(self, op_type: str) -> "Draw":
        """A Draw for another node of the same step."""
        return Draw(self.random, self.case, self.step, None, self.is_folded, op_type)

    def must_refuse(self, pattern: str) -> None:
        """The next node is one of the forms that docs/ONNX.md lists as refused."""
        self.case.required_refusal = pattern

    def may_refuse(self, pattern: str) -> None:
        self.case.allowed_refusals.append(pattern)


def is_tame(value: Value) -> bool:
    """Whether another step can read the value."""
    if value.dtype not in RUN_TIME_TYPES or value.array.size > MAX_ELEMENTS:
        return False
    return value.dtype.itemsize == 1 or bool((abs(value.array.astype(F64)) <= LARGEST_OPERAND).all())


def _type_name(dtype: Type) -> str:
    return f"tensor({TensorProto.DataType.Name(type_code(dtype)).lower()})"
