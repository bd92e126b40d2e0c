"""An instruction's operands as text, the same in the IR and in assembly listings.

add r1, r2, 4          dot.ss r1, r2, [r3 + 16], r1          st.32 [4*r7 + 1024], r1          ld.32 r1, [r2 + @arg0]
"""

import re
from collections.abc import Mapping

import numpy as np
from xdsl.parser import AttrParser

from accy.dialects.simt.isa import FORMS, VIRTUAL, ZERO, Instruction, Kind, Mode, Opcode, Operand, signed
from accy.support.diagnostics import suggestion

REGISTER = re.compile(r"([rv])([0-9]{1,9})", re.IGNORECASE)
ARGUMENT = re.compile(r"arg([0-9]{1,9})")
# Larger immediates are more likely to be bit patterns than amounts.
DECIMAL_BITS = 24
MODE_NAMES = {
    Mode.REGISTER: "a register",
    Mode.IMMEDIATE: "a number",
    Mode.ADDRESS: "an address in brackets",
    Mode.WORD_ADDRESS: "an address in brackets",
}


def register_name(number: int) -> str:
    return f"r{number}" if number < VIRTUAL else f"v{number - VIRTUAL}"


def format_operands(instruction: Instruction) -> str:
    return ", ".join(
        _format_b(instruction) if field == "b" else register_name(getattr(instruction, field))
        for field in instruction.form.operands
    )


def format_instruction(instruction: Instruction) -> str:
    return f"{instruction.opcode.mnemonic} {format_operands(instruction)}".rstrip()


def _format_b(instruction: Instruction) -> str:
    register, number = register_name(instruction.b), instruction.immediate
    if instruction.mode is Mode.REGISTER:
        return register
    if instruction.mode is Mode.IMMEDIATE:
        return str(number) if number.bit_length() <= DECIMAL_BITS else f"0x{number % (1 << 32):08x}"
    terms = [f"4*{register}"] if instruction.mode is Mode.WORD_ADDRESS else [register] * (instruction.b != ZERO)
    if not (base := " + ".join(terms + [f"@arg{instruction.argument}"] * (instruction.argument is not None))):
        return f"[{number}]"
    return f"[{base} {'+' if number > 0 else '-'} {abs(number)}]" if number else f"[{base}]"


def parse_operands(parser: AttrParser, opcode: Opcode, symbols: Mapping[str, int]) -> Instruction:
    """Parses an instruction's operands. A name in `symbols` may stand as operand `b`, or in a global address."""
    instruction, form = Instruction(opcode), FORMS[opcode]
    for index, field in enumerate(form.operands):
        if index:
            parser.parse_punctuation(",", f": {opcode.mnemonic} takes {len(form.operands)} operands")
        start = parser.pos
        if field != "b":
            instruction = instruction.with_register(
                field, _parse_register(parser, f"a register as operand {index + 1}")
            )
            continue
        b = _parse_b(parser, symbols, is_global=form.kind in (Kind.LOAD, Kind.STORE))
        if b.mode not in form.modes:
            wanted = " or ".join(dict.fromkeys(MODE_NAMES[each] for each in form.modes))
            parser.raise_error(f"{opcode.mnemonic} takes {wanted} here", start)
        if not -(1 << 31) <= b.immediate < 1 << 32:
            parser.raise_error(f"{b.immediate} does not fit 32 bits", start)
        instruction = instruction._replace(
            mode=b.mode, b=b.register, immediate=signed(b.immediate), argument=b.argument
        )
    return instruction


def _register_number(name: str) -> int | None:
    if not (match := REGISTER.fullmatch(name)):
        return None
    number = int(match[2])
    return VIRTUAL + number if match[1] in "vV" else number if number < VIRTUAL else None


def _parse_register(parser: AttrParser, wanted: str = "a register") -> int:
    start, name = parser.pos, parser.parse_optional_identifier() or ""
    if (number := _register_number(name)) is None:
        parser.raise_error(f"expected {wanted}, such as r1 or v0", start, start + len(name))
    return number


def _parse_b(parser: AttrParser, symbols: Mapping[str, int], *, is_global: bool) -> Operand:
    if parser.parse_optional_punctuation("["):
        return _parse_address(parser, symbols, is_global=is_global)
    if (number := parser.parse_optional_number()) is None:
        start, name = parser.pos, parser.parse_optional_identifier() or ""
        if (register := _register_number(name)) is not None:
            return Operand(register)
        if name not in symbols:
            wanted = f"expected a register, a number, an address or a declared name{suggestion(name, symbols)}"
            parser.raise_error(wanted, start, start + len(name))
        number = symbols[name]
    if isinstance(number, float):
        with np.errstate(over="ignore"):
            number = int(np.float32(number).view(np.int32))
    return Operand(ZERO, Mode.IMMEDIATE, number)


def _parse_address(parser: AttrParser, symbols: Mapping[str, int], *, is_global: bool) -> Operand:
    """Parses a sum of numbers and symbols, with at most one argument, and one register or four times a register."""
    mode, register, offset, argument = Mode.ADDRESS, None, 0, None
    while True:
        start, number = parser.pos, parser.parse_optional_integer(allow_boolean=False)
        if number is not None and not parser.parse_optional_punctuation("*"):
            offset += number
        elif number is not None:
            if number != 4 or register is not None:
                parser.raise_error("an address has one register, which can be multiplied only by 4", start)
            mode, register = Mode.WORD_ADDRESS, _parse_register(parser)
        elif (symbol := parser.parse_optional_symbol_name()) is not None:
            if not (match := ARGUMENT.fullmatch(symbol.data)) or argument is not None or not is_global:
                parser.raise_error(
                    "only an address of ld or st can have an argument, and only one, such as @arg0", start
                )
            argument = int(match[1])
        elif (named := _register_number(name := parser.parse_identifier(context_msg=" in an address"))) is not None:
            if register is not None:
                parser.raise_error("an address has only one register", start, start + len(name))
            register = named
        elif name in symbols:
            if not is_global:
                problem = f"'{name}' is in global memory, which only ld and st reach; this address is in shared memory"
                parser.raise_error(problem, start, start + len(name))
            offset += symbols[name]
        else:
            parser.raise_error(f"unknown name '{name}'{suggestion(name, symbols)}", start, start + len(name))
        while parser.parse_optional_punctuation("-"):
            offset -= parser.parse_integer(allow_boolean=False, allow_negative=False)
        if not parser.parse_optional_punctuation("+"):
            parser.parse_punctuation("]")
            return Operand(register or ZERO, mode, offset, argument)
