"""Declares the packed fields of instructions, which the encoder and the SystemVerilog package read."""

from dataclasses import field
from typing import Any


def bits(width: int, default: int = 0, *, signed: bool = False) -> Any:
    return field(default=default, metadata={"bits": width, "signed": signed})
