"""Prints the declarations of the SystemVerilog packages that are generated from the instruction sets."""

import re
from collections.abc import Iterable, Mapping
from enum import IntEnum


def camel(name: str) -> str:
    return name.title().replace("_", "")


def snake(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def logic(size: int) -> str:
    return "logic" if size == 1 else f"logic [{size - 1}:0]"


def member_name(item: IntEnum) -> str:
    return f"{type(item).__name__}{camel(item.name)}"


def constants(values: Mapping[str, int]) -> str:
    return "\n".join(f"  localparam int unsigned {name} = {value};" for name, value in values.items())


def enum(kind: type[IntEnum], size: int) -> str:
    """The members that fit in `size` bits. Any others exist only in the compiler."""
    members = ",\n".join(f"    {member_name(item)} = {size}'d{item.value}" for item in kind if item < 1 << size)
    return f"  typedef enum {logic(size)} {{\n{members}\n  }} {snake(kind.__name__)}_e;"


def struct(name: str, members: Iterable[str]) -> str:
    """A packed struct, with the first of `members` at bit 0."""
    lines = "".join(f"    {member};\n" for member in reversed(list(members)))
    return f"  typedef struct packed {{\n{lines}  }} {name}_t;"


def package(name: str, source: str, blocks: Iterable[str]) -> str:
    head = f"// Generated from {source} by `make isa`. Do not edit.\npackage {name};"
    return "\n\n".join([head, *blocks, "endpackage\n"])
