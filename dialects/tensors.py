"""Tensor types and tensor data, as the IR holds them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from xdsl.dialects.builtin import IntegerType, Signedness, TensorType, bf16, f16, f32, i1, i8, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import AttrParser
from xdsl.utils.exceptions import VerifyException

from accy.dialects.records import parse_value
from accy.support.dtypes import Array, DType, Interval, TensorSpec

ELEMENT_TYPES: dict[DType, Attribute] = {
    DType.I4: IntegerType(4),
    DType.I8: i8,
    DType.U8: IntegerType(8, Signedness.UNSIGNED),
    DType.I32: i32,
    DType.BOOL: i1,
    DType.F32: f32,
    DType.F16: f16,
    DType.BF16: bf16,
}
READABLE_ELEMENTS = 64
# Tensor data of this size or more can be kept outside the text. `.accy` files depend on this value.
EXTERNAL_BYTES = 1024

# The tensor data that a text refers to, by its SHA-256.
ExternalData = dict[str, bytes]
_external = ContextVar[ExternalData | None]("external", default=None)

# Hashing an xDSL type walks all of it, so specs are cached by the type's identity.
_specs: dict[int, tuple[Attribute, TensorSpec]] = {}
_MAX_CACHED_SPECS = 1 << 16


@lru_cache(maxsize=4096)
def tensor_type(spec: TensorSpec) -> Attribute:
    return TensorType(ELEMENT_TYPES[spec.dtype], spec.shape)


def spec_of(value: SSAValue) -> TensorSpec:
    attribute = value.type
    if known := _specs.get(id(attribute)):
        return known[1]
    if isinstance(attribute, TensorType):
        for dtype, element in ELEMENT_TYPES.items():
            if element == attribute.element_type:
                if len(_specs) >= _MAX_CACHED_SPECS:
                    _specs.clear()
                _specs[id(attribute)] = attribute, (spec := TensorSpec(dtype, attribute.get_shape()))
                return spec
    raise VerifyException(f"{attribute} is not a tensor of i4, i8, ui8, i32, i1, f32, f16 or bf16")


@contextmanager
def external_data(table: ExternalData | None) -> Iterator[None]:
    """Makes large `Elements` print and parse as references into `table`. xDSL's printer has no place to carry it."""
    token = _external.set(table)
    try:
        yield
    finally:
        _external.reset(token)


@dataclass(frozen=True)
class Elements:
    """Tensor data, flat: `i8 [1, -2]` when short, else `i8 "01FE"`, or in an artifact `i8 external "<SHA-256>"`.

    xDSL's `dense<>` is not used because it changes infinities, NaNs and signed zeros on the way through text.
    """

    dtype: DType
    data: bytes

    @staticmethod
    def of(array: Array, dtype: DType) -> "Elements":
        return Elements(dtype, array.astype(dtype.numpy, copy=False).tobytes())

    @property
    def array(self) -> Array:
        return np.frombuffer(self.data, self.dtype.numpy)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()

    def __str__(self) -> str:
        if len(self.data) >= EXTERNAL_BYTES and (table := _external.get()) is not None:
            table[self.digest] = self.data
            return f'{self.dtype} external "{self.digest}"'
        with np.errstate(invalid="ignore"):
            array = self.array[: READABLE_ELEMENTS + 1].astype(np.int64 if self.dtype.is_integer else np.float32)
        if array.size > READABLE_ELEMENTS or not np.isfinite(array).all():
            return f'{self.dtype} "{self.data.hex().upper()}"'
        if self.dtype.is_integer:
            return f"{self.dtype} {array.tolist()}"
        return f"{self.dtype} [{', '.join(np.format_float_scientific(value, trim='0') for value in array)}]"

    @staticmethod
    def parse(parser: AttrParser) -> "Elements":
        start = parser.pos
        dtype: DType = parse_value(parser, DType)
        if parser.parse_optional_keyword("external"):
            if (data := (_external.get() or {}).get(parser.parse_str_literal())) is None:
                parser.raise_error("these values are kept outside the text, and were not found", start)
            return Elements(dtype, data)
        if (digits := parser.parse_optional_str_literal()) is not None:
            try:
                array = np.frombuffer(bytes.fromhex(digits), dtype.numpy)
                # Of an i4's byte, only the low half counts.
                array = array.astype(dtype.unpacked.numpy, copy=False)
                return Elements.of(array.view(np.uint8) != 0 if dtype is DType.BOOL else array, dtype)
            except ValueError:
                parser.raise_error(f"expected two hex digits for each byte of whole {dtype} elements", start)
        values = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parser.parse_number)
        if dtype.is_integer and not all(
            isinstance(value, int) and Interval(value, value).within(dtype.range) for value in values
        ):
            parser.raise_error(f"these values are not all {dtype}", start)
        if dtype.is_integer:
            return Elements.of(np.array(values), dtype)
        rounded = dtype.rounded(np.array([value if abs(value) < 1e300 else np.inf for value in values], np.float64))
        if np.isinf(rounded).any():
            parser.raise_error(f"these values are not all {dtype}; infinities are written in hex", start)
        return Elements.of(rounded, dtype)
