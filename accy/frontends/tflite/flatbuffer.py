"""A .tflite file as the objects of LiteRT's schema package."""

import struct
from pathlib import Path
from typing import SupportsIndex

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from accy.support.diagnostics import Error

IDENTIFIER = b"TFL3"
SCHEMA_VERSION = 3


class _Contents(bytes):
    """A file's bytes. Flatbuffers slices strings out of them, which would hide that one is cut short."""

    def __getitem__(self, index: SupportsIndex | slice) -> int | bytes:  # type: ignore[override]
        # A string is followed by a zero byte.
        if isinstance(index, slice) and index.stop >= len(self):
            raise IndexError
        return super().__getitem__(index)


def read_model(path: Path) -> schema.ModelT:
    """The model, with the data of each buffer in it, and with a list for each list that the file leaves out."""
    try:
        contents = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    if contents[4:8] != IDENTIFIER:
        raise Error(f"{path} is not a TFLite model: it lacks the file identifier {IDENTIFIER.decode()}")
    try:
        model = schema.ModelT.InitFromPackedBuf(_Contents(contents), 0)
        for buffer in model.buffers or ():
            # Large models keep their data after the flatbuffer. The offset 1 is a placeholder.
            if buffer.offset > 1:
                buffer.data = np.frombuffer(contents, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
    except (struct.error, IndexError, OverflowError, TypeError, ValueError):
        # Flatbuffers for Python has no verifier, and raises these for an offset that is out of bounds.
        raise damaged(path, "it refers to bytes that it does not have") from None
    if model.version != SCHEMA_VERSION:
        raise Error(f"{path} has version {model.version} of TFLite's schema, and accy reads version {SCHEMA_VERSION}")
    if not model.subgraphs:
        raise damaged(path, "it has no subgraph")
    _fill_in(model, "buffers", "operatorCodes", "signatureDefs")
    for signature in model.signatureDefs:
        _fill_in(signature, "inputs", "outputs")
    _fill_in(subgraph := model.subgraphs[0], "tensors", "inputs", "outputs", "operators")
    for operator in subgraph.operators:
        _fill_in(operator, "inputs", "outputs")
    for tensor in subgraph.tensors:
        _fill_in(tensor, "shape", "shapeSignature")
    return model


def damaged(path: Path, reason: str) -> Error:
    return Error(f"{path} is cut short or damaged: {reason}")


def names_of(enumeration: type) -> dict[int, str]:
    """The name of each value of one of the schema's enumerations."""
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


def _fill_in(table: object, *fields: str) -> None:
    for field in fields:
        value = getattr(table, field)
        setattr(table, field, [] if value is None else value.tolist() if isinstance(value, np.ndarray) else value)
