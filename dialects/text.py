"""Modules to text and back, and the checks that every stage of every pipeline must pass."""

from bisect import bisect_right
from collections import Counter
from io import StringIO
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException

from accy.dialects import tiny
from accy.dialects.locations import location, span_of
from accy.dialects.tpu import ops as tpu
from accy.support.diagnostics import Error, Source, Span


def new_context() -> Context:
    context = Context()
    for dialect in (Builtin, tiny.Tiny, tpu.Tpu):
        context.load_dialect(dialect)
    return context


def print_module(module: ModuleOp, *, locations: bool = False) -> str:
    text = StringIO()
    Printer(text, print_debuginfo=locations).print_op(module)
    return text.getvalue() + "\n"


class _LocatingParser(Parser):
    """Gives an operation that has no location of its own the line that it stands on."""

    def __init__(self, context: Context, source: Source) -> None:
        self.source = source
        self.location_given = False
        self.line_starts = [0, *accumulate(len(line) + 1 for line in source.text.split("\n"))]
        super().__init__(context, source.text, source.name)

    def parse_optional_location(self) -> LocationAttr | None:
        # An operation's location is the last thing in it.
        given = super().parse_optional_location()
        self.location_given = given is not None
        return given

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if not self.location_given:
            end = self.line_starts[bisect_right(self.line_starts, start)] - 1
            op.location = location(self.span(start, end), op.results[0].name_hint if op.results else None)
        return op

    def span(self, start: int, end: int) -> Span:
        line, end_line = (bisect_right(self.line_starts, position) for position in (start, end))
        column, end_column = start - self.line_starts[line - 1] + 1, end - self.line_starts[end_line - 1] + 1
        return Span(self.source.name, line, column, end_line, end_column)


def parse_module(context: Context, source: Source) -> ModuleOp:
    parser = _LocatingParser.__new__(_LocatingParser)
    try:
        # Construction reads the first token, and so can fail too.
        _LocatingParser.__init__(parser, context, source)
        module = parser.parse_module()
    except ParseError as error:
        raise Error(error.msg, parser.span(error.span.start, error.span.end)) from None
    except RecursionError:
        raise Error(f"{source.name} is nested too deeply") from None
    except (VerifyException, ValueError, OverflowError) as error:
        raise Error(str(error), parser.span(parser.pos, parser.pos)) from None
    verify(module)
    return module


def verify(module: ModuleOp) -> None:
    """Raise an Error at the first operation that is malformed or that uses a value before it exists."""
    _verify_block(module.body.block, set())
    for kinds, role in (((tiny.Input, tpu.Input), "input"), ((tiny.Output, tpu.Output), "output")):
        seen: Counter[str] = Counter()
        for op in module.ops:
            if isinstance(op, kinds):
                seen[name := op.record.name] += 1
                if seen[name] > 1:
                    raise Error(f"there are two {role}s named '{name}'", span_of(op))


def _verify_block(block: Block, defined: set[SSAValue]) -> None:
    for op in block.ops:
        if any(operand not in defined for operand in op.operands):
            raise Error(f"{op.name} uses a value before it is defined", span_of(op))
        for region in op.regions:
            for inner in region.blocks:
                _verify_block(inner, defined)
                defined.difference_update(result for nested in inner.ops for result in nested.results)
        try:
            op.verify_()
        except VerifyException as error:
            raise Error(f"{op.name} {error}", span_of(op)) from None
        defined.update(op.results)
