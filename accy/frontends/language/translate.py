"""Translates a parsed program, statement by statement, to a `tiny` module."""

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from lark import Token, Tree
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Region

from accy.dialects import tiny
from accy.dialects.tiny.base import check_shape, check_size
from accy.frontends.builder.arguments import AxisNames, Number
from accy.frontends.language import calls, syntax
from accy.frontends.language.scope import Scope, listed
from accy.frontends.language.syntax import Node
from accy.frontends.language.values import Items, Loaded, Slice, Term, Text, Word
from accy.support.arrays import read_array
from accy.support.diagnostics import Error, Source, Span
from accy.support.dtypes import Port, Shape, TensorSpec
from accy.support.limits import CONSTANT_BYTES

LONGEST_NUMBER = 400


def translate(source: Source, folder: Path) -> tuple[ModuleOp, list[Path]]:
    """Returns the program's module, and the files that `load` read, which it looks for in `folder`."""
    translator = _Translator(source.name, folder)
    with translator.scope.activated():
        for statement in syntax.parse(source).children:
            assert isinstance(statement, Tree)
            getattr(translator, f"{statement.data}_statement")(*statement.children)
    if not translator.outputs:
        last_line = source.text.rstrip().count("\n") + 1
        raise Error(
            "the program has no output; end it with `output NAME`",
            Span(source.name, last_line, 1, last_line + 1, 1),
        )
    return ModuleOp(Region(translator.scope.builder.block)), translator.files


class _Translator:
    def __init__(self, file: str, folder: Path) -> None:
        self.file, self.folder = file, folder
        self.scope = Scope(file)
        self.outputs: set[str] = set()
        self.files: list[Path] = []
        self.constant_bytes = 0

    def input_statement(self, name: Token, type_node: Tree[Token], bounds: Tree[Token] | None = None) -> None:
        spec, axis_names = self._declared(name, type_node)
        span = _covering_span(self._span(name), self._span(bounds or type_node))
        record = tiny.Declaration(
            str(name), self._range(bounds) if bounds else (), axis_names if any(axis_names) else ()
        )
        with self.scope.at(f"input '{name}'", span):
            value = self.scope.op(tiny.Input, record=record, dtype=spec.dtype, shape=spec.shape, names=axis_names)
        self.scope.define(str(name), value, self._span(name))

    def const_statement(self, name: Token, type_node: Tree[Token], expression: Node) -> None:
        spec, axis_names = self._declared(name, type_node)
        self._count_constant(spec, self._span(type_node))
        term = self._evaluate(expression)
        if isinstance(term.value, Loaded):
            self.files.append(self.folder / term.value.file)
            try:
                array = read_array(self.files[-1], term.value.key, Port(str(name), spec), "const")
            except Error as error:
                raise Error(error.message, term.span, error.notes) from None
        else:
            # A lone number fills the whole tensor.
            shape = spec.shape if isinstance(term.value, Items) else ()
            array = spec.dtype.widened(np.array(list(self._numbers(term, shape, spec)))).reshape(shape)
            array = spec.dtype.rounded(array) if spec.dtype.is_float else array
        with self.scope.at(f"const '{name}'", _covering_span(self._span(name), self._span(type_node))):
            value = self.scope.emitter().constant(np.broadcast_to(array, spec.shape), spec.dtype)
        self.scope.define(str(name), self.scope.wrap(value, axis_names), self._span(name))

    def assign_statement(self, name: Token, expression: Node) -> None:
        self.scope.statement = str(name)
        value = self.scope.read_operand(self._evaluate(expression))
        self.scope.define(
            str(name), replace(value, literal=False) if isinstance(value, Number) else value, self._span(name)
        )

    def output_statement(self, *names: Token) -> None:
        for name in names:
            self.scope.statement, span = str(name), self._span(name)
            if name in self.outputs:
                raise Error(f"'{name}' is already an output", span)
            self.outputs.add(str(name))
            with self.scope.at(f"output '{name}'", span):
                tensor = self.scope.tensor(self.scope.read_operand(Term(Word(str(name)), span)))
            record, emit = tiny.OutputName(str(name), tensor.type.axis_names), self.scope.emitter()
            emit.insert(tiny.Output.of(record, [tensor._ssa], location=emit.location))

    def _declared(self, name: Token, node: Tree[Any]) -> tuple[TensorSpec, AxisNames]:
        self.scope.statement = str(name)
        type_name, *axes = node.children
        dtype = self.scope.read_dtype(Term(Word(str(type_name)), self._span(type_name)))
        shape = tuple(self.scope.read_integer(self._evaluate(axis.children[-1]), "a size") for axis in axes)
        axis_names = tuple(str(axis.children[0]) if len(axis.children) > 1 else "" for axis in axes)
        with self.scope.at(f"'{name}'", self._span(node)):
            check_shape(shape)
            check_size(spec := TensorSpec(dtype, shape))
        return spec, axis_names

    def _count_constant(self, spec: TensorSpec, span: Span) -> None:
        self.constant_bytes += spec.dtype.packed_bytes(spec.elements)
        if self.constant_bytes > CONSTANT_BYTES:
            problem = f"constants come to more than the compiler's limit of {CONSTANT_BYTES >> 30} GiB"
            raise Error(problem, span, ["on vulkan and cuda, inputs can be larger"])

    def _range(self, node: Tree[Token]) -> tuple[int, ...]:
        word, bounds = node.children
        if word != "in":
            raise Error(f"expected `in [low, high]` or the end of the line, not '{word}'", self._span(word))
        items = listed(self._evaluate(bounds))
        if len(items) != 2:
            raise Error("a range is two numbers, [low, high]", self._span(bounds))
        return tuple(self.scope.read_integer(item, "a bound") for item in items)

    def _numbers(self, term: Term, shape: Shape, spec: TensorSpec) -> Iterator[int | float]:
        if shape:
            if not isinstance(term.value, Items) or len(term.value.items) != shape[0]:
                found = f"has {len(term.value.items)}" if isinstance(term.value, Items) else "is not a list"
                raise Error(f"{spec} needs a list of {shape[0]} here, but this {found}", term.span)
            for item in term.value.items:
                yield from self._numbers(item, shape[1:], spec)
            return
        if isinstance(term.value, Items):
            raise Error(f"{spec} needs a number here, not a list", term.span)
        if not isinstance(number := self.scope.read_operand(term), Number):
            raise Error(
                "a const is numbers, lists of them, or load(...); for an expression, leave out `const` and the type",
                term.span,
            )
        with self.scope.at("this number", term.span):
            number.check_fits(spec.dtype)
        yield number.value

    def _evaluate(self, root: Node) -> Term:
        """Evaluates an expression in post-order, with an explicit stack, since deep nesting would overflow Python's."""
        assert isinstance(root, Tree)
        pending: list[tuple[Tree[Token], Iterator[Node], list[Any]]] = [(root, iter(root.children), [])]
        while True:
            node, children, done = pending[-1]
            if isinstance(child := next(children, None), Tree):
                pending.append((child, iter(child.children), []))
            elif child is not None:
                done.append(child)
            else:
                pending.pop()
                term = self._combine(str(node.data), done, self._span(node))
                if not pending:
                    return term
                parent, _, siblings = pending[-1]
                siblings.append(term)
                # Each operator is applied as soon as its right operand is known, which keeps values short-lived.
                if parent.data in ("expression", "shift", "sum", "product") and len(siblings) == 3:
                    left, symbol, right = siblings
                    if parent.data == "expression" and len(parent.children) > 3:
                        raise Error(
                            "comparisons cannot be chained; use `where` or `minimum` to join two", self._span(parent)
                        )
                    span = _covering_span(left.span, right.span)
                    siblings[:] = [Term(calls.binary(self.scope, str(symbol), left, right, span), span)]

    def _combine(self, kind: str, parts: Sequence[Any], span: Span) -> Term:
        match kind:
            case "number":
                return Term(Number(_number(parts[0], span)), span)
            case "string":
                return Term(Text(parts[0][1:-1]), span)
            case "name" | "ellipsis":
                return Term(Word(str(parts[0])), span)
            case "list" | "subscript":
                return Term(Items(tuple(parts)), span)
            case "slice":
                return Term(_slice(parts), span)
            case "indexed":
                with self.scope.at("this index", span):
                    tensor = self.scope.tensor(self.scope.read_operand(parts[0]))
                    for subscript in parts[1:]:
                        tensor = self.scope.index(tensor, [self.scope.read_setting(item) for item in listed(subscript)])
                return Term(tensor, span)
            case "keyword":
                return Term(parts[1].value, parts[1].span, keyword=str(parts[0]))
            case "call":
                return Term(
                    calls.call(self.scope, str(parts[0]), self._span(parts[0]), list(parts[1:]), span),
                    span,
                )
            case "unary":
                term: Term = parts[-1]
                for sign in reversed(parts[:-1]):
                    span = _covering_span(self._span(sign), span)
                    term = Term(
                        calls.negate(self.scope, term, span) if sign == "-" else self.scope.read_operand(term),
                        span,
                    )
                return Term(term.value, span)
        return Term(parts[0].value, span)

    def _span(self, node: Node) -> Span:
        return syntax.span_of(node, self.file)


def _covering_span(first: Span, last: Span) -> Span:
    return Span(first.file, first.line, first.column, last.end_line, last.end_column)


def _slice(parts: Sequence[Term | Token]) -> Slice:
    """Builds a slice from the colon tokens of `start:stop:step`, and the terms between them."""
    terms: list[Term | None] = [None]
    for part in parts:
        terms[-1:] = [part] if isinstance(part, Term) else [terms[-1], None]
    return Slice(*terms)


def _number(text: str, span: Span) -> int | float:
    try:
        number = ast.literal_eval(str(text)) if len(text) <= LONGEST_NUMBER else None
    except (SyntaxError, ValueError):
        number = None
    if not isinstance(number, int | float):
        raise Error(
            "this is not a number" + ("; drop the leading zeros" if text.isdigit() and text[0] == "0" else ""),
            span,
        )
    if number == math.inf:
        raise Error("this number is too large for any type", span, ["an infinity is written inf"])
    return number
