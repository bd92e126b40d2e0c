"""Operands that find the corners of f32 arithmetic, and references for what NumPy lacks."""

import numpy as np

FRACTIONS = [0, 1, 2, 0x1000, 0x8000, 0x3FFFFF, 0x400000, 0x400001, 0x7FE000, 0x7FF000, 0x7FFFFE, 0x7FFFFF]
EXPONENTS = [0, 1, 2, 24, 63, 102, 103, 112, 113, 126, 127, 128, 142, 143, 150, 157, 158, 190, 253, 254, 255]
EDGES = np.array([sign << 31 | e << 23 | f for sign in (0, 1) for e in EXPONENTS for f in FRACTIONS], np.uint32)


def floats(bits):
    return bits.astype(np.uint32).view(np.float32)


def operands(count):
    """Every pair of edges, then any bits, numbers of about one size, and short ones, which make ties."""
    random = np.random.default_rng(0)
    a, b, c = bits = random.integers(1 << 32, size=(3, count), dtype=np.uint32)
    bits[:, 1::2] = bits[:, 1::2] & 0x87FFFFFF | 0x38000000
    bits[:, 3::4] &= np.uint32(0xFFFFFFFF) << random.integers(24, size=(3, count // 4), dtype=np.uint32)
    nudges = random.integers(-3, 4, count)
    # Sums that cancel, products that cancel, and products that end among the subnormals.
    b[2::16] = (a[2::16] ^ 1 << 31) + nudges[2::16]
    with np.errstate(all="ignore"):
        c[1::8] = (-floats(a[1::8]) * floats(b[1::8])).view(np.uint32) + nudges[1::8]
    a[5::16] &= 0x87FFFFFF
    c[5::32] &= 0x807FFFFF
    pairs = EDGES.size**2
    a[:pairs], b[:pairs], c[:pairs] = EDGES.repeat(EDGES.size), np.tile(EDGES, EDGES.size), random.choice(EDGES, pairs)
    return bits


def fma(a, b, c):
    """The product is exact in float64. The sum is rounded to odd there, which keeps the second rounding right."""
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    error = (product - (total - (total - product))) + (c - (total - product))
    inexact_and_even = np.isfinite(total) & (error != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(inexact_and_even, np.nextafter(total, error * np.inf), total).astype(np.float32)


def extremum(pick, zeros):
    return lambda a, b, c: np.where(
        (a == 0) & (b == 0), floats(zeros(a.view(np.uint32), b.view(np.uint32))), pick(a, b)
    )
