"""Tensor types and tensor data, as the IR holds them."""

from dataclasses import dataclass
from functools import lru_cache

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

# Hashing an xDSL type walks all of it, so the types in use are remembered by identity.
_specs: dict[int, tuple[Attribute, TensorSpec]] = {}
_REMEMBERED_TYPES = 1 << 16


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
                if len(_specs) >= _REMEMBERED_TYPES:
                    _specs.clear()
                _specs[id(attribute)] = attribute, (spec := TensorSpec(dtype, attribute.get_shape()))
                return spec
    raise VerifyException(f"{attribute} is not a tensor of i4, i8, ui8, i32, i1, f32, f16 or bf16")


@dataclass(frozen=True)
class Elements:
    """Tensor data, flat: `i8 [1, -2]` when short, else `i8 "01FE"`.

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

    def __str__(self) -> str:
        with np.errstate(invalid="ignore"):
            array = self.array.astype(np.int64 if self.dtype.is_integer else np.float32)
        if array.size > READABLE_ELEMENTS or not np.isfinite(array).all():
            return f'{self.dtype} "{self.data.hex().upper()}"'
        if self.dtype.is_integer:
            return f"{self.dtype} {array.tolist()}"
        return f"{self.dtype} [{', '.join(np.format_float_scientific(value, trim='0') for value in array)}]"

    @staticmethod
    def parse(parser: AttrParser) -> "Elements":
        start = parser.pos
        dtype: DType = parse_value(parser, DType)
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
