"""Operations whose settings are one frozen dataclass, the record, which also gives them their syntax:

    %result = dialect.op %operand, %operand {field = value, ...} : type { region }

Fields at their defaults are left out. A field is an int, float, bool, str, enum, tuple or another record, or of
a class with a syntax of its own, which has `__str__` and `parse`. In MLIR's generic form, the record is a property:

    %result = "dialect.op"(%operand) <{record = #accy.record<dialect.op {field = value}>}> : (type) -> type
"""

import dataclasses
import sys
import types
from collections.abc import Sequence
from enum import Enum
from functools import cache
from typing import ClassVar, Generic, NamedTuple, Self, cast, get_args, get_origin, get_type_hints

from typing_extensions import TypeVar
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Block, Data, Dialect, Operation, Region, SSAValue
from xdsl.irdl import irdl_attr_definition, traits_def
from xdsl.parser import AttrParser, Parser
from xdsl.printer import Printer
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import VerifyException

from accy.support.diagnostics import Error

# The type of an operation's record. Covariance and the default make a bare `RecordOp` the type of every operation. mypy
# then objects wherever R is a parameter, so those lines ignore it; `record_type` names the class that must be passed.
R = TypeVar("R", covariant=True, default=object)
T = TypeVar("T")
REQUIRED = dataclasses.MISSING


@dataclasses.dataclass(frozen=True)
class Empty:
    """The record of an operation with no settings."""


EMPTY = Empty()


@cache
def _fields(kind: type) -> dict[str, tuple[type, object]]:
    """The type and the default of each field of a dataclass or named tuple."""
    hints = get_type_hints(kind)
    if dataclasses.is_dataclass(kind):
        return {item.name: (hints[item.name], item.default) for item in dataclasses.fields(kind)}
    defaults = cast("type[NamedTuple]", kind)._field_defaults
    return {name: (hint, defaults.get(name, REQUIRED)) for name, hint in hints.items()}


def _is_record(kind: type) -> bool:
    return dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")


def quoted(text: str) -> str:
    plain = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in text.encode())
    return f'"{"".join(plain)}"'


def format_value(value: object) -> str:
    kind: type = type(value)
    if hasattr(kind, "parse"):
        return str(value)
    if isinstance(value, Enum):
        return value.name.lower()
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, float):
        # MLIR's floats need a point, even with an exponent.
        return repr(value) if "." in repr(value) else repr(value).replace("e", ".0e")
    if _is_record(kind):
        items = ((name, getattr(value, name), default) for name, (_, default) in _fields(kind).items())
        listed = (f"{name} = {format_value(item)}" for name, item, default in items if item != default)
        return "{" + ", ".join(listed) + "}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(format_value, value))}]"
    return str(value).lower()


def parse_value(parser: AttrParser, kind: type[T]) -> T:
    return cast(T, _parse_value(parser, kind))


def _parse_value(parser: AttrParser, kind: type) -> object:
    if isinstance(kind, types.UnionType):
        # None is always the default, so it is never written.
        kind = get_args(kind)[0]
    if get_origin(kind) is tuple:
        item = get_args(kind)[0]
        return tuple(parser.parse_comma_separated_list(parser.Delimiter.SQUARE, lambda: parse_value(parser, item)))
    if hasattr(kind, "parse"):
        return kind.parse(parser)
    if issubclass(kind, Enum):
        start, name = parser.pos, parser.parse_identifier()
        if name.upper() not in kind.__members__:
            parser.raise_error(f"expected one of {', '.join(kind.__members__).lower()}", start, start + len(name))
        return kind[name.upper()]
    if _is_record(kind):
        return _parse_record(parser, kind)
    if kind is float:
        return _parse_float(parser)
    if kind is str:
        return _parse_string(parser)
    return parser.parse_boolean() if kind is bool else parser.parse_integer(allow_boolean=False)


def _parse_float(parser: AttrParser) -> float:
    start, number = parser.pos, parser.parse_number()
    if not abs(number) <= sys.float_info.max:
        parser.raise_error("this number is too large", start)
    return float(number)


def _parse_string(parser: AttrParser) -> str:
    # xDSL's lexer, which `xdsl-opt` uses, takes a string with escapes beyond ASCII for bytes.
    start, text = parser.pos, parser.parse_optional_str_literal()
    if text is None and (data := parser.parse_optional_bytes_literal()) is not None:
        try:
            return data.decode()
        except UnicodeDecodeError:
            parser.raise_error("this string is not UTF-8", start)
    return parser.parse_str_literal() if text is None else text


def _parse_record(parser: AttrParser, kind: type) -> object:
    known, start = _fields(kind), parser.pos
    values: dict[str, object] = {}

    def parse_field() -> None:
        at, name = parser.pos, parser.parse_identifier()
        if name not in known or name in values:
            problem = "is given twice" if name in values else f"is not one of {', '.join(known)}"
            parser.raise_error(f"field '{name}' {problem}", at, at + len(name))
        parser.parse_punctuation("=")
        values[name] = parse_value(parser, known[name][0])

    parser.parse_optional_comma_separated_list(parser.Delimiter.BRACES, parse_field)
    for name, (_, default) in known.items():
        if default is REQUIRED and name not in values:
            parser.raise_error(f"field '{name}' is missing", start)
    try:
        return kind(**values)
    except Error as error:
        parser.raise_error(error.message, start)


def parse_operand(parser: Parser) -> SSAValue:
    """Operands are written without types, so each must be defined above its use."""
    name = parser.parse_unresolved_operand()
    values = parser.ssa_values.get(name.operand_name, ())
    if name.index >= len(values):
        parser.raise_error(f"%{name.operand_name} is used before it is defined", name.span)
    return values[name.index]


class _Tagged(NamedTuple):
    kind: type["RecordOp"]
    record: object


@irdl_attr_definition
class RecordAttr(Data[_Tagged]):
    """Carries a record on an operation. It names the operation, whose class knows how to parse the record."""

    name = "accy.record"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> _Tagged:
        with parser.in_angle_brackets():
            start, name = parser.pos, parser.parse_identifier()
            kind = parser.ctx.get_optional_op(name)
            if kind is None or not issubclass(kind, RecordOp) or kind.record_type is Empty:
                parser.raise_error(f"'{name}' is not an operation with a record", start, start + len(name))
            return _Tagged(kind, kind.parse_record(parser))

    def print_parameter(self, printer: Printer) -> None:
        kind, record = self.data
        printer.print_string(f"<{kind.name} {kind.format_record(record)}".rstrip() + ">")


Accy = Dialect("accy", [], [RecordAttr])


@dataclasses.dataclass(frozen=True)
class Operand:
    """Names an operand in an operation's class, as in `lhs, rhs = Operand(0), Operand(1)`.

    It counts towards `operand_count`, unless the class sets that to None because it has optional operands.
    """

    index: int

    def __set_name__(self, owner: type["RecordOp"], name: str) -> None:
        if vars(owner).get("operand_count", 0) is not None:
            owner.operand_count = max(owner.operand_count or 0, self.index + 1)

    def __get__(self, op: Operation | None, owner: type) -> SSAValue:
        # Tools that inspect the class get the descriptor itself.
        return cast(SSAValue, self) if op is None else op.operands[self.index]


class RecordOp(Operation, Generic[R]):
    traits = traits_def(NoTerminator())
    record_type: ClassVar[type] = Empty
    # None allows any number of operands, or of results.
    operand_count: ClassVar[int | None] = 0
    has_result: ClassVar[bool | None] = False
    has_body: ClassVar[bool] = False
    # The type of the result, if it is always the same and need not be written.
    fixed_type: ClassVar[Attribute | None] = None
    # The type of a result that the operation may have or lack. It has one if the type is written.
    optional_type: ClassVar[Attribute | None] = None

    @classmethod
    def of(
        cls,
        record: R,  # type: ignore[misc]
        operands: Sequence[SSAValue] = (),
        result_type: Attribute | None = None,
        location: LocationAttr | None = None,
    ) -> Self:
        result_type = result_type or cls.fixed_type
        return cls(
            operands=operands,
            result_types=[result_type] if result_type else [],
            properties={} if cls.record_type is Empty else {"record": RecordAttr(_Tagged(cls, record))},
            regions=[Region(Block())] if cls.has_body else [],
            location=location,
        )

    @property
    def record(self) -> R:
        attribute = cast("RecordAttr | None", self.properties.get("record"))
        return cast(R, EMPTY if attribute is None else attribute.data.record)

    @record.setter
    def record(self, record: R) -> None:  # type: ignore[misc]
        self.properties["record"] = RecordAttr(_Tagged(type(self), record))

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def verify_(self) -> None:
        self.check_structure()
        self.check()

    def check_structure(self) -> None:
        """Raise VerifyException unless this operation has the parts of its class. The generic form can give it any."""
        if self.record_type is not Empty:
            attribute = self.properties.get("record")
            if not isinstance(attribute, RecordAttr) or attribute.data.kind is not type(self):
                raise VerifyException(f"needs the property record = #accy.record<{self.name} ...>")
        if len(self.properties) > (self.record_type is not Empty) or self.attributes or self.successors:
            raise VerifyException("has a property, an attribute or a successor that it does not take")
        if self.operand_count is not None and len(self.operands) != self.operand_count:
            raise VerifyException(f"takes {self.operand_count} operands, not {len(self.operands)}")
        if self.optional_type is not None:
            if self.result_types not in ((), (self.optional_type,)):
                raise VerifyException(f"gives {self.optional_type}, or nothing")
        elif self.has_result is not None and len(self.results) != self.has_result:
            raise VerifyException(f"has {'one result' if self.has_result else 'no result'}, not {len(self.results)}")
        if self.fixed_type is not None and self.result.type != self.fixed_type:
            raise VerifyException(f"gives {self.fixed_type}, not {self.result.type}")
        if [len(region.blocks) for region in self.regions] != [1] * self.has_body:
            raise VerifyException("needs a body of one block" if self.has_body else "takes no body")

    def check(self) -> None:
        """Raise VerifyException if this operation breaks a rule of its own."""

    def upgrade(self) -> None:
        """Rewrite this operation, just parsed and verified, if it is in the form of an earlier release."""

    @classmethod
    def format_record(cls, record: R) -> str:  # type: ignore[misc]
        return "" if (text := format_value(record)) == "{}" else text

    @classmethod
    def parse_record(cls, parser: AttrParser) -> R:
        return cast(R, EMPTY if cls.record_type is Empty else parse_value(parser, cls.record_type))

    def print(self, printer: Printer) -> None:
        if self.operands:
            printer.print_string(" ")
            printer.print_list(self.operands, printer.print_operand)
        if text := self.format_record(self.record):
            printer.print_string(f" {text}")
        if self.results and self.fixed_type is None:
            printer.print_string(" : ")
            printer.print_list(self.result_types, printer.print_attribute)
        if self.has_body:
            printer.print_string(" ")
            printer.print_region(self.regions[0], print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        operands = []
        if cls.operand_count != 0:
            operands = parser.parse_comma_separated_list(parser.Delimiter.NONE, lambda: parse_operand(parser))
        record = cls.parse_record(parser)
        result_type = None
        if cls.has_result and cls.fixed_type is None:
            parser.parse_punctuation(":")
            result_type = parser.parse_type()
        elif cls.optional_type is not None and parser.parse_optional_punctuation(":"):
            result_type = parser.parse_type()
        op = cls.of(record, operands, result_type)
        if cls.has_body and (region := parser.parse_region()).blocks:
            op.regions[0].erase_block(0)
            region.move_blocks(op.regions[0])
        return op
