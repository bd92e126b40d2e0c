"""Assembly listings (`.simt`): the `simt` dialect without its prefixes and braces, for people to write."""

from collections.abc import Iterable
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from accy.dialects.locations import location
from accy.dialects.records import RecordOp, format_value, parse_value
from accy.dialects.simt import ops
from accy.dialects.simt.binary import Launch
from accy.dialects.simt.isa import Kind, Opcode
from accy.dialects.simt.syntax import format_instruction, parse_operands
from accy.dialects.text import LocatingParser, parse_with
from accy.support.diagnostics import Source, suggestion
from accy.support.rounding import round_up

DECLARATIONS: dict[str, type[RecordOp]] = {
    kind.name.removeprefix("simt."): kind
    for kind in (ops.Core, ops.Input, ops.Output, ops.Constant, ops.Scratch, ops.Kernel)
}
MNEMONICS = {opcode.mnemonic: opcode for opcode in Opcode}
INDENTS, OUTDENTS = (Kind.IF, Kind.ELSE, Kind.LOOP), (Kind.ELSE, Kind.END, Kind.WHILE)


def print_listing(module: ModuleOp, launches: Iterable[Launch]) -> str:
    """The assembly text, with the declarations of `module` and the kernels' code from `launches`."""
    lines, remaining = [], iter(launches)
    for op in module.ops:
        assert isinstance(op, RecordOp)
        if isinstance(op, ops.Kernel | ops.Relaunch):
            header = replace(op.kernel.record, arguments=(), **op.record.work)
            lines += ["", f"kernel {format_value(header)}", *_code_lines(next(remaining))]
        else:
            lines.append(f"{op.name.removeprefix('simt.')} {format_value(op.record)}")
    return "\n".join(lines) + "\n"


def _code_lines(launch: Launch) -> Iterable[str]:
    depth = 1
    for index, instruction in enumerate(launch.code):
        depth -= instruction.form.kind in OUTDENTS
        yield f"{'  ' * depth + format_instruction(instruction):47} // {index}"
        depth += instruction.form.kind in INDENTS


def _hint(word: str) -> str:
    family = word.lower().partition(".")[0]
    if forms := [mnemonic for mnemonic in MNEMONICS if mnemonic.startswith(f"{family}.")]:
        return f"; the forms of {family} are {', '.join(forms)}"
    return suggestion(word, [*MNEMONICS, *DECLARATIONS])


def parse_listing(source: Source) -> ModuleOp:
    return parse_with(source, lambda parser: _Reader(parser).module())


class _Reader:
    def __init__(self, parser: LocatingParser) -> None:
        self.parser = parser
        self.symbols: dict[str, int] = {}
        self.end = 0

    def module(self) -> ModuleOp:
        parser, module = self.parser, ModuleOp([])
        while (start := parser.pos) < len(parser.source.text):
            word = parser.parse_optional_identifier() or ""
            kernel = module.body.block.last_op
            op: Operation
            if word in DECLARATIONS:
                module.body.block.add_op(op := self._declaration(DECLARATIONS[word]))
            elif (opcode := MNEMONICS.get(word.lower())) is None:
                hint = _hint(word)
                problem = f"unknown instruction '{word}'{hint}" if word else "expected an instruction or a // comment"
                parser.raise_error(problem, start, start + len(word))
            elif isinstance(kernel, ops.Kernel):
                kernel.body.add_op(op := ops.INSTRUCTION_OPS[opcode].of(parse_operands(parser, opcode, self.symbols)))
            else:
                parser.raise_error("an instruction needs a `kernel {threads = ...}` above it", start, start + len(word))
            op.location = location(parser.rest_of_line(start))
            if isinstance(op, ops.Kernel) and not op.record.line:
                op.record = replace(op.record, line=parser.rest_of_line(start).line)
        return module

    def _declaration(self, kind: type[RecordOp]) -> Operation:
        op = kind.of(parse_value(self.parser, kind.record_type))
        if isinstance(op, ops.Allocation):
            if op.record.address is None:
                op.record = replace(op.record, address=round_up(self.end, ops.ALIGNMENT))
            self.end = max(self.end, op.address_range.stop)
            self.symbols[op.record.name] = op.address_range.start
        return op
