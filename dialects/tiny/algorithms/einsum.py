"""Einstein summation, as a chain of matrix products."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Generic

import numpy as np

from accy.dialects.tiny import array_functions
from accy.dialects.tiny.algorithms.movement import sliced
from accy.dialects.tiny.array_builder import ArrayBuilder, T
from accy.dialects.tiny.base import require
from accy.support.dtypes import Shape

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")

# One label for each axis: a letter, or for an axis of the ellipsis its number from the end, such as "-1".
Labels = tuple[str, ...]


@dataclass(frozen=True)
class Equation:
    inputs: tuple[Labels, ...]
    output: Labels
    sizes: dict[str, int]

    @staticmethod
    def parse(text: str, shapes: Sequence[Shape]) -> "Equation":
        """Reads NumPy's notation, and checks it against the operands' shapes."""
        terms = text.replace(" ", "").partition("->")[0].split(",")
        require(len(terms) == len(shapes), f"has {len(terms)} terms in {text!r}, for {len(shapes)} operands")
        match = _EQUATION.fullmatch(text.replace(" ", ""))
        require(match is not None, f"needs an equation of letters, such as 'bij,bjk->bik' or '...ii', not {text!r}")
        assert match
        inputs, sizes = list[Labels](), dict[str, int]()
        for term, shape in zip(terms, shapes, strict=True):
            inputs.append(labels := _labels(term, len(shape) - len(term.replace("...", ""))))
            require(len(labels) == len(shape), f"has the term {term!r} for an operand of {list(shape)}")
            own = dict(zip(labels, shape, strict=True))
            for label, size in zip(labels, shape, strict=True):
                name, other = label if label.isalpha() else "...", sizes.get(label, 1)
                require(size == own[label], f"takes a diagonal of {name!r} with the sizes {size} and {own[label]}")
                require(1 in (size, other) or size == other, f"has the sizes {other} and {size} for {name!r}")
                sizes[label] = other if size == 1 else size
        counts, unnamed = Counter(filter(str.isalpha, match[1])), sum(not label.isalpha() for label in sizes)
        implied = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
        output = _labels(implied if match[2] is None else match[2], unnamed)
        is_valid = len(set(output)) == len(output) and sizes.keys() >= set(output)
        require(is_valid, f"needs the labels of its result to be distinct, and each in an operand, in {text!r}")
        return Equation(tuple(inputs), output, sizes)

    def shape_of(self, labels: Collection[str]) -> Shape:
        return tuple(self.sizes[label] for label in labels)


def _labels(term: str, unnamed: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return (*before, *map(str, range(-unnamed, 0) if ellipsis else ()), *after)


def einsum(build: ArrayBuilder[T], equation: Equation, operands: Sequence[T], widened: Callable[[T], T]) -> T:
    """Contracts two operands at a time, always the pair whose product is smallest beside them.

    `widened` gives an operand the accumulator's type, for a product that sums over no axis.
    """
    terms = [_Term.of(build, *pair) for pair in zip(operands, equation.inputs, strict=True)]

    def needed_without(*left_out: _Term[T]) -> set[str]:
        return {*equation.output, *(label for term in terms if term not in left_out for label in term.labels)}

    def growth(pair: tuple[_Term[T], _Term[T]]) -> int:
        kept = {*pair[0].labels, *pair[1].labels} & needed_without(*pair)
        return math.prod(equation.shape_of(kept)) - sum(math.prod(term.tensor.shape) for term in pair)

    terms = [term.summed(needed_without(term)) for term in terms]
    while terms[1:]:
        left, right = min(combinations(terms, 2), key=growth)
        product = _product(left, right, needed_without(left, right), equation, widened)
        terms = [product if term is left else term for term in terms if term is not right]
    result = terms[0].arranged([label for label in equation.output if label in terms[0].labels])
    return build.reshape(result, equation.shape_of(equation.output))


@dataclass(eq=False)
class _Term(Generic[T]):
    build: ArrayBuilder[T]
    tensor: T
    labels: Labels

    @staticmethod
    def of(build: ArrayBuilder[T], x: T, labels: Labels) -> "_Term[T]":
        """An operand without its axes of size 1, which broadcast, and with the diagonal of each repeated label."""
        kept = [axis for axis, size in enumerate(x.shape) if size > 1]
        x, labels = build.reshape(x, [x.shape[axis] for axis in kept]), tuple(labels[axis] for axis in kept)
        while pair := next((each for each in combinations(range(len(labels)), 2) if _is_repeat(labels, *each)), None):
            others, size = [axis for axis in range(len(labels)) if axis not in pair], x.shape[pair[0]]
            x = build.transpose(x, [*others, *pair])
            x = sliced(build, build.reshape(x, (*x.shape[:-2], size * size)), len(others), np.s_[:: size + 1])
            labels = tuple(labels[axis] for axis in (*others, pair[0]))
        return _Term(build, x, labels)

    def summed(self, needed: Collection[str]) -> "_Term[T]":
        if not (axes := [axis for axis, label in enumerate(self.labels) if label not in needed]):
            return self
        return _Term(self.build, self.build.sum(self.tensor, axes), tuple(filter(needed.__contains__, self.labels)))

    def arranged(self, labels: Sequence[str]) -> T:
        return self.build.transpose(self.tensor, [self.labels.index(label) for label in labels])


def _is_repeat(labels: Labels, first: int, second: int) -> bool:
    return labels[first] == labels[second]


def _product(a: _Term[T], b: _Term[T], needed: set[str], equation: Equation, widened: Callable[[T], T]) -> _Term[T]:
    build, shared = a.build, [label for label in a.labels if label in b.labels]
    batch, summed = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))

    def matrices(term: _Term[T], *groups: list[str]) -> T:
        shape = (*equation.shape_of(batch), *(math.prod(equation.shape_of(group)) for group in groups))
        return build.reshape(term.arranged([*batch, *groups[0], *groups[1]]), shape)

    if summed:
        labels = (*batch, *rows, *columns)
        product = array_functions.matmul(build, matrices(a, rows, summed), matrices(b, summed, columns))
        return _Term(build, build.reshape(product, equation.shape_of(labels)), labels)
    labels = (*a.labels, *columns)
    left, right = (
        build.reshape(
            widened(term.arranged([label for label in labels if label in term.labels])),
            [equation.sizes[label] if label in term.labels else 1 for label in labels],
        )
        for term in (a, b)
    )
    return _Term(build, left * right, labels)
