"""Modules to text and back, and the checks that every stage of every pipeline must pass."""

import hashlib
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from io import StringIO
from itertools import accumulate
from pkgutil import resolve_name

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, LocationAttr, ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.parser import Parser, ParserState
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.lexer import Input, Position
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRToken, MLIRTokenKind, StringLiteral

from accy.dialects.locations import location, span_of
from accy.dialects.ports import InputPort, OutputPort
from accy.dialects.proofs import ContentHash, ProofMarker
from accy.dialects.records import RecordOp
from accy.dialects.tensors import ExternalData, external_data
from accy.support.diagnostics import Error, Source, Span

# A dialect is imported when a text first uses it.
OWN_DIALECTS = {
    "accy": "accy.dialects.records:Accy",
    "tiny": "accy.dialects.tiny:Tiny",
    "tpu": "accy.dialects.tpu.ops:Tpu",
    "kernel": "accy.dialects.kernel.dialect:Kernel",
    "hopper": "accy.dialects.hopper.dialect:Hopper",
    "simt": "accy.dialects.simt.ops:Simt",
}
DIALECTS = OWN_DIALECTS | {
    "arith": "xdsl.dialects.arith:Arith",
    "math": "xdsl.dialects.math:Math",
    "memref": "xdsl.dialects.memref:MemRef",
    "scf": "xdsl.dialects.scf:Scf",
}
# Printable ASCII, but for the quotation mark and the backslash, which need escapes.
PLAIN_BYTES = re.compile(rb"[ !#-\[\]-~]*")
LONG_CONSTANT = re.compile(r'(values = \w+ (?:"\w{32}(?=\w{32})|\[(?:[^\],]+, ){8}))[^"\]]++')


def new_context() -> Context:
    context = Context()
    context.load_dialect(Builtin)
    for name, import_path in DIALECTS.items():
        context.register_dialect(name, partial(resolve_name, import_path))
    return context


def print_module(module: ModuleOp, *, locations: bool = False, external: ExternalData | None = None) -> str:
    """If `external` is given, large constants are added to it, and the text only refers to them."""
    markers = [op for op in module.ops if isinstance(op, ProofMarker)]
    with external_data(external):
        content_hash = ContentHash.of(_printed(module)) if markers else ContentHash()
        for marker in markers:
            marker.record = content_hash
        text = _printed(module, locations)
    for marker in markers:
        marker.record = ContentHash()
    return text


def abridged(text: str) -> str:
    """The text with each long constant cut short, for people to read."""
    return LONG_CONSTANT.sub(r"\1...", text)


def _drop_stale_proofs(module: ModuleOp) -> None:
    hashes = {op: op.record for op in module.ops if isinstance(op, ProofMarker) and op.record.seal}
    for marker in hashes:
        marker.record = ContentHash()
    for marker, content_hash in hashes.items():
        if content_hash != ContentHash.of(_printed(module)):
            module.body.block.erase_op(marker)


def _printed(module: ModuleOp, locations: bool = False) -> str:
    text = StringIO()
    _Printer(text, print_debuginfo=locations).print_op(module)
    return text.getvalue() + "\n"


class _Printer(Printer):
    def print_bytes_literal(self, bytestring: bytes) -> None:
        # xDSL prints a byte at a time, which is slow for the file name in every location.
        if PLAIN_BYTES.fullmatch(bytestring):
            self.print_string(f'"{bytestring.decode()}"')
        else:
            super().print_bytes_literal(bytestring)


class _Lexer(MLIRLexer):
    # xDSL's pattern backtracks, and takes exponential time over a string that is never closed.
    _unescaped_characters_regex = re.compile(r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"')

    def _lex_string_literal(self, start_pos: Position) -> MLIRToken:
        # xDSL's lexer takes a string with escapes beyond ASCII for bytes, though that is how names are printed.
        token = super()._lex_string_literal(start_pos)
        with suppress(UnicodeDecodeError):
            if token.kind is MLIRTokenKind.BYTES_LIT and StringLiteral.from_span(token.span).string_contents:
                return MLIRToken(MLIRTokenKind.STRING_LIT, token.span)
        return token


class LocatingParser(Parser):
    """Gives an operation that has no location of its own the line that it stands on."""

    def __init__(self, context: Context, source: Source) -> None:
        self.source = source
        self.location_given = False
        self.line_starts = [0, *accumulate(len(line) + 1 for line in source.text.split("\n"))]
        super().__init__(context, "", source.name)
        self._parser_state = ParserState(_Lexer(Input(source.text, source.name)))

    def parse_optional_location(self) -> LocationAttr | None:
        # An operation's location is the last thing in it.
        given = super().parse_optional_location()
        self.location_given = given is not None
        return given

    def parse_operation(self) -> Operation:
        start = self.pos
        op = super().parse_operation()
        if not self.location_given:
            op.location = location(self.rest_of_line(start), op.results[0].name_hint if op.results else None)
        if isinstance(op, RecordOp):
            # This cannot wait for `verify`, since one operation's rules read the parts of others.
            _verify_op(op, op.check_structure)
        return op

    def rest_of_line(self, start: int) -> Span:
        return self.span(start, self.line_starts[bisect_right(self.line_starts, start)] - 1)

    def span(self, start: int, end: int) -> Span:
        line, end_line = (bisect_right(self.line_starts, position) for position in (start, end))
        column, end_column = start - self.line_starts[line - 1] + 1, end - self.line_starts[end_line - 1] + 1
        return Span(self.source.name, line, column, end_line, end_column)


def parse_module(source: Source, external: Iterable[bytes] = ()) -> ModuleOp:
    """`external` is the tensor data that `print_module` kept outside the text, in any order."""
    # A text with no external data has its large constants inline, and its content hash is of that form.
    with external_data({hashlib.sha256(data).hexdigest(): data for data in external} or None):
        return parse_with(source, Parser.parse_module)


def parse_with(source: Source, read: Callable[[LocatingParser], ModuleOp]) -> ModuleOp:
    if "\0" in source.text:
        raise Error(f"{source.name} is not UTF-8 text; if it is UTF-16, save it as UTF-8")
    if not source.text.strip():
        raise Error(f"{source.name} is empty")
    parser = LocatingParser.__new__(LocatingParser)
    try:
        # Construction reads the first token, and so can fail too.
        LocatingParser.__init__(parser, new_context(), source)
        module = read(parser)
    except ParseError as error:
        raise Error(_reworded(error, source), parser.span(error.span.start, error.span.end)) from None
    except RecursionError:
        raise Error(f"{source.name} is nested too deeply") from None
    except (VerifyException, ValueError, OverflowError) as error:
        raise Error(str(error), parser.span(parser.pos, parser.pos)) from None
    verify(module)
    # A proof's content hash is of the text as it was stored, so upgrades come last.
    _drop_stale_proofs(module)
    for op in list(module.ops):
        if isinstance(op, RecordOp):
            op.upgrade()
    return module


def _reworded(error: ParseError, source: Source) -> str:
    if error.span.start >= len(source.text.rstrip()):
        return "the text ends too early"
    if source.text.startswith("#", error.span.start):
        return "unexpected '#': IR has // comments, and a .tiny program must come from a file with that suffix"
    if "before closing string literal" in error.msg:
        return "this string is not closed on its line, or has a bad escape"
    return error.msg.strip()


def verify(module: ModuleOp) -> None:
    """Raise an Error at the first operation that is malformed or that uses a value before it exists."""
    if len(module.body.blocks) != 1:
        raise Error("a module has one block, with no label", span_of(module))
    _verify_block(module.body.block, set())
    seen: set[tuple[str, str]] = set()
    for op in module.ops:
        if isinstance(op, RecordOp) and isinstance(op, InputPort | OutputPort):
            role, name = "input" if isinstance(op, InputPort) else "output", op.record.name
            if (role, name) in seen:
                raise Error(f"there are two {role}s named '{name}'", span_of(op))
            seen.add((role, name))


def _verify_block(block: Block, defined: set[SSAValue]) -> None:
    for op in block.ops:
        if any(operand not in defined for operand in op.operands):
            raise Error(f"{op.name} uses a value before it is defined", span_of(op))
        for region in op.regions:
            for inner in region.blocks:
                defined.update(inner.args)
                _verify_block(inner, defined)
                defined.difference_update(inner.args, (result for nested in inner.ops for result in nested.results))
        _verify_op(op, op.verify_)
        defined.update(op.results)


def _verify_op(op: Operation, check: Callable[[], None]) -> None:
    try:
        check()
    except Exception as error:
        # Some of xDSL's verifiers raise the bare base class.
        if not isinstance(error, VerifyException) and type(error) is not Exception:
            raise
        raise Error(f"{op.name} {str(error).strip().splitlines()[0]}", span_of(op)) from None
