"""Writes the tables of hw/common/function_unit.sv as the package hw/common/function_tables_pkg.sv (`make isa`).

The arithmetic is decimal, so that every platform writes the same bits.
"""

from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import NamedTuple

from accy.dialects import verilog

INTERVALS = 128
FRACTION_BITS = 26
# The intervals of 1 / 128 that exp's reduced argument can lie in: from a little below zero, to ln 2.
EXP_INTERVALS = range(-6, 89)
EXPONENT_BIAS = 127


class Quadratic(NamedTuple):
    """constant + u * (linear + 4 * u * square) for u in [0, 1), in units of 2^-26."""

    constant: int
    linear: int
    square: int


WIDTHS = Quadratic(constant=27, linear=20, square=12)


def fit(function: Callable[[Decimal], Decimal]) -> Quadratic:
    """Interpolates `function` at the three Chebyshev nodes of [0, 1]."""
    half, reach = Decimal("0.5"), Decimal(3).sqrt() / 4
    left, middle, right = (function(half + side * reach) * 2**FRACTION_BITS for side in (-1, 0, 1))
    square = round((left + right - 2 * middle) / (2 * reach**2) / 4)
    linear = round((right - left) / (2 * reach)) - 4 * square
    # The additions make up for what the unit's truncations lose on average.
    return Quadratic(round(middle - half * linear - square + half), linear + 2, square)


def _exp(interval: int) -> Quadratic:
    """e^r. The address of a negative r wraps round."""
    start = interval if interval in EXP_INTERVALS else interval - INTERVALS
    return fit(lambda u: ((start + u) / INTERVALS).exp()) if start in EXP_INTERVALS else Quadratic(0, 0, 0)


def _significand(interval: int, intervals: int, u: Decimal) -> Decimal:
    """The significand that lies `u` of an interval's width below the interval's last one."""
    return 1 + (interval + 1 - u) / intervals - Decimal(2) ** -23


def _reciprocal(interval: int) -> Quadratic:
    """2 / m, for m in [1, 2)."""
    return fit(lambda u: 2 / _significand(interval, INTERVALS, u))


def _rsqrt(interval: int) -> Quadratic:
    """2 / sqrt(m), for m in [2, 4) and then in [1, 2): the top bit of the address is the exponent's lowest."""
    is_below_two, interval = divmod(interval, INTERVALS // 2)
    return fit(lambda u: 2 / ((2 - is_below_two) * _significand(interval, INTERVALS // 2, u)).sqrt())


def _minus_ln2(multiples: Iterable[int], plus: int = 0) -> list[int]:
    return [(round(-each * Decimal(2).ln() * 2**FRACTION_BITS) + plus) % 2**FRACTION_BITS for each in multiples]


def _packed(quadratic: Quadratic) -> int:
    word = 0
    for coefficient, width in zip(quadratic, WIDTHS, strict=True):
        assert 0 <= coefficient < 1 << width
        word = word << width | coefficient
    return word


def _array(name: str, values: list[int], width: int) -> str:
    literals = [f"{width}'h{value:0{(width + 3) // 4}x}" for value in values]
    rows = ",\n".join("    " + ", ".join(literals[start : start + 4]) for start in range(0, len(literals), 4))
    return f"  localparam {verilog.logic(width)} {name}[{len(values)}] = '{{\n{rows}\n  }};"


def package() -> str:
    quadratics = [_packed(each(interval)) for each in (_exp, _reciprocal, _rsqrt) for interval in range(INTERVALS)]
    # The biased exponent's two nibbles each look up a part of -n ln 2. The one that is added rounds the sum's last bit.
    parts = {
        "High": _minus_ln2(16 * nibble - EXPONENT_BIAS for nibble in range(16)),
        "Low": _minus_ln2(range(16), plus=1),
    }
    members = [f"{verilog.logic(width)} {name}" for name, width in reversed(WIDTHS._asdict().items())]
    blocks = [
        verilog.struct("quadratic", members),
        _array("Quadratics", quadratics, sum(WIDTHS)),
        *(_array(f"MinusLn2{name}", values, FRACTION_BITS) for name, values in parts.items()),
    ]
    return verilog.package("function_tables_pkg", "dialects/function_tables.py", blocks)


if __name__ == "__main__":
    print(package(), end="")
