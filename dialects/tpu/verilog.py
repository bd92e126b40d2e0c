"""Writes the instruction set as the SystemVerilog package hw/tpu/tpu_isa_pkg.sv (`make isa`)."""

from collections.abc import Iterable
from dataclasses import Field
from enum import IntEnum
from typing import Any

from accy.dialects.tpu import isa
from accy.dialects.tpu.encoding import ADDRESS_WORD, HEADER_WIDTH, WORD_BITS, packed_fields, width
from accy.dialects.tpu.hardware import SCRATCHPAD_EIGHTHS

ENUM_BITS: dict[type[IntEnum], int] = {
    isa.Opcode: isa.HEADER_BITS["opcode"],
    isa.Unit: 2,
    isa.Fault: 2,
    isa.Cause: 3,
    isa.Status: 4,
}
STRUCTS = (isa.Feed, isa.Window, isa.Repeat, isa.Transfer, isa.Matrix, isa.Vector)


def package() -> str:
    constants = {
        "WordBytes": isa.WORD_BYTES,
        "BodyBits": isa.HEAD_WORDS * WORD_BITS - HEADER_WIDTH,
        "PageWords": isa.PAGE_WORDS,
        "Axes": isa.AXES,
        "Counters": isa.COUNTERS,
        "QueueDepth": isa.QUEUE_DEPTH,
        "OperandBits": isa.OPERAND_BITS,
        "Units": len(isa.Unit),
        "Causes": len(isa.Cause),
    } | {f"{_camel(bank.name)}Eighths": share for bank, share in SCRATCHPAD_EIGHTHS.items()}
    enums = ENUM_BITS | {
        type(item.default): width(item)
        for kind in STRUCTS
        for item in packed_fields(kind)
        if isinstance(item.default, IntEnum)
    }
    streams = [f"{_logic(size)} {name}" for name, size in isa.STREAM_BITS.items()]
    blocks = [
        "\n".join(f"  localparam int unsigned {name} = {value};" for name, value in constants.items()),
        *(_enum(kind, size) for kind, size in enums.items()),
        _struct("header", [f"{_logic(size)} {name}" for name, size in isa.HEADER_BITS.items()]),
        _struct("streams", streams),
        _struct("address_word", ["streams_t streams", f"{_logic(ADDRESS_WORD['tag'])} tag"]),
        *(_struct(kind.__name__.lower(), map(_member, packed_fields(kind))) for kind in STRUCTS),
    ]
    head = "// Generated from dialects/tpu/isa.py by `make isa`. Do not edit.\npackage tpu_isa_pkg;"
    return "\n\n".join([head, *blocks, "endpackage\n"])


def _camel(name: str) -> str:
    return name.title().replace("_", "")


def _logic(size: int) -> str:
    return "logic" if size == 1 else f"logic [{size - 1}:0]"


def _enum(kind: type[IntEnum], size: int) -> str:
    members = ",\n".join(f"    {kind.__name__}{_camel(item.name)} = {size}'d{item.value}" for item in kind)
    return f"  typedef enum {_logic(size)} {{\n{members}\n  }} {kind.__name__.lower()}_e;"


def _member(item: Field[Any]) -> str:
    if group := item.metadata.get("group"):
        return f"{group.__name__.lower()}_t {item.name}"
    if isinstance(item.default, IntEnum):
        return f"{type(item.default).__name__.lower()}_e {item.name}"
    # `signed` is a keyword there.
    return f"{_logic(width(item))} {'is_signed' if item.name == 'signed' else item.name}"


def _struct(name: str, members: Iterable[str]) -> str:
    lines = "".join(f"    {member};\n" for member in reversed(list(members)))
    return f"  typedef struct packed {{\n{lines}  }} {name}_t;"


if __name__ == "__main__":
    print(package(), end="")
