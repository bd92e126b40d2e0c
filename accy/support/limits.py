"""Sizes past which a program is refused before anything is allocated. docs/LANGUAGE.md lists them."""

SOURCE_BYTES = 16 << 20
IR_BYTES = 1 << 30
NESTING = 200
RANK = 6
TENSOR_ELEMENTS = 1 << 28
DEVICE_BYTES = 1 << 31
