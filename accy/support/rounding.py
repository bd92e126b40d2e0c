"""Integer division and alignment."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def powers_of_two(limit: int) -> list[int]:
    """The powers of two from 1 to at most `limit`."""
    return [1 << exponent for exponent in range(limit.bit_length())]


def next_power_of_two(value: int) -> int:
    """The smallest power of two that is at least `value`."""
    return 1 << (value - 1).bit_length()
