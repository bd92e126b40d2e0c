"""The emulator's arithmetic, where NumPy's differs from PTX's."""

from fractions import Fraction

import numpy as np
import pytest

from tests.backends.cuda.test_emulator import run

NAN, LEAST = 0x7FFFFFFF, -(1 << 31)


def f32(value):
    return int(np.float32(value).view(np.uint32))


# Each leaves its result in d, from a, b and c.
CASES = [
    ("div.s32 d, a, b", [-7, 2], -3),
    ("div.s32 d, a, b", [LEAST, -1], LEAST),
    ("div.u32 d, a, b", [-7, 2], 0x7FFFFFFC),
    ("rem.s32 d, a, b", [-7, 2], -1),
    ("min.s32 d, a, 0xffffffff", [3], -1),
    ("max.u32 d, a, -1", [3], -1),
    ("abs.s32 d, a", [LEAST], LEAST),
    ("mul.hi.s32 d, a, b", [-3, 1 << 30], -1),
    ("mul.wide.s32 %d3, a, b; mov.b64 {_, d}, %d3", [-3, 1 << 30], -1),
    ("mad.wide.u32 %d3, a, b, 0x100000000; mov.b64 {_, d}, %d3", [-1, 4], 4),
    ("shl.b32 d, a, b", [1, 32], 0),
    ("shr.s32 d, a, b", [-8, 300], -1),
    ("shr.u32 d, a, b", [-8, 28], 15),
    ("bfe.s32 d, a, b, c", [0x0B00, 8, 4], -5),
    ("bfe.s32 d, a, b, c", [LEAST, 30, 8], -2),
    ("bfe.s32 d, a, b, c", [-1, 3, 0], 0),
    ("bfe.u32 d, a, b, c", [-1, 30, 8], 3),
    ("prmt.b32 d, a, b, 0x7014", [0x33221100, 0x77665544], 0x77001144),
    ("prmt.b32 d, a, b, c", [0x00007F80, 0, 0x8901], 0xFF00807F),
    ("lop3.b32 d, a, b, c, 0x6a", [0xF0, 0xCC, 0xAA], 0x6A),
    ("dp4a.s32.u32 d, a, b, c", [0x01FF, 0x02FF, 5], -248),
    ("dp4a.u32.s32 d, a, b, c", [0xFF000000, 0x80000000, 0], -255 * 128),
    ("cvt.s32.s8 d, a", [0x1280], -128),
    ("cvt.u32.u8 d, a", [0x1280], 128),
    ("cvt.s64.s32 %d3, a; mov.b64 {_, d}, %d3", [-2], -1),
    ("mov.b32 {%h0, %h1}, a; mov.b32 d, {%h1, %h0}", [0x11112222], 0x22221111),
    ("st.shared.b32 [%r1], a; ld.shared.s8 d, [%r1+1]", [0x8000], -128),
    ("add.rn.f32 d, a, b", [1, 2], 3),
    ("sub.rn.f32 d, a, a", [f32(np.inf)], NAN),
    ("div.rn.f32 d, 0f3F800000, a", [f32(-0.0)], f32(-np.inf)),
    ("sqrt.rn.f32 d, a", [f32(-1)], NAN),
    ("copysign.f32 d, a, b", [f32(-1), f32(2)], f32(-2)),
    ("max.NaN.f32 d, a, b", [f32(0.0), f32(-0.0)], 0),
    ("min.NaN.f32 d, a, b", [f32(0.0), f32(-0.0)], LEAST),
    ("max.NaN.f32 d, a, b", [f32(1), f32(np.nan)], NAN),
    ("max.f32 d, a, b", [f32(1), f32(np.nan)], f32(1)),
    ("setp.neu.f32 %p0, a, a; selp.u32 d, 1, 0, %p0", [NAN], 1),
    ("setp.ne.f32 %p0, a, a; selp.u32 d, 1, 0, %p0", [NAN], 0),
    ("cvt.rni.f32.f32 d, a", [f32(-0.5)], LEAST),
    ("cvt.rni.s32.f32 d, a", [f32(2.5)], 2),
    ("cvt.rzi.s32.f32 d, a", [f32(3e9)], (1 << 31) - 1),
    ("cvt.rzi.s32.f32 d, a", [f32(-np.inf)], LEAST),
    ("cvt.rzi.s32.f32 d, a", [NAN], 0),
    ("cvt.rzi.s64.f32 %d3, a; mov.b64 {_, d}, %d3", [NAN], LEAST),
    ("cvt.rzi.s64.f32 %d3, a; mov.b64 {_, d}, %d3", [f32(1e30)], (1 << 31) - 1),
    ("cvt.rn.f32.s32 d, a", [(1 << 24) + 3], f32((1 << 24) + 4)),
    ("cvt.rn.f16x2.f32 d, a, b", [f32(65520), f32(2.0**-24)], 0x7C000001),
    ("cvt.rn.bf16x2.f32 d, a, b", [0xFFC00000, 0x3F818000], 0x7FFF3F82),
    ("cvt.u16.u32 %h0, a; cvt.f32.f16 d, %h0", [0x8001], f32(-(2.0**-24))),
    ("sub.rn.f16x2 d, a, b", [0x64856400, 0x64806480], 0x4500D800),
    ("mul.rn.bf16x2 d, a, b", [0x3F814000, 0x3F81C040], 0x3F82C0C0),
]
LOAD = ".reg .b32 a, b, c, d; mad.wide.u32 %d1, %r0, 16, %d0; ld.global.v4.b32 {a, b, c, d}, [%d1];\n"
STORE = "st.global.b32 [%d1+12], d;"


@pytest.fixture(scope="module")
def results():
    """The results of all cases, from one kernel in which each thread takes a case."""
    body = "".join(
        f"setp.ne.u32 %p1, thread, {index}; @%p1 bra after{index}; {text}; after{index}:\n"
        for index, (text, _, _) in enumerate(CASES)
    )
    data = np.array([[*inputs, 0, 0, 0][:4] for _, inputs, _ in CASES]).astype(np.uint32)
    return run(LOAD + body + STORE, 1, len(CASES), data=data)[:, 3]


@pytest.mark.parametrize("index", range(len(CASES)), ids=[case[0] for case in CASES])
def test_result(results, index):
    assert hex(results[index]) == hex(CASES[index][2] % (1 << 32))


def nearest_f32(exact):
    guess = np.float32(float(exact))
    around = [np.nextafter(guess, np.float32(-np.inf)), guess, np.nextafter(guess, np.float32(np.inf))]
    return min(around, key=lambda value: (abs(Fraction(float(value)) - exact), f32(value) % 2))


def test_fma_rounds_once():
    random = np.random.default_rng(0)
    # (1 + x)(1 - x) is a hair under 1, so these products are a hair under half of c's last place.
    x = random.integers(1, 64, 256) * 2.0**-23
    last_place = np.repeat([2.0**-23, 2.0**-149], 128)
    c = last_place * np.where(last_place < 1e-40, 1 << 22, 1 << 23) + last_place * random.integers(0, 1000, 256)
    scale = np.sqrt(last_place / 2)
    close = np.stack([(1 + x) * scale * random.choice([-1, 1], 256), (1 - x) * scale, c, c], axis=1)
    data = np.concatenate([close, random.standard_normal((256, 4))]).astype(np.float32)
    expected = [nearest_f32(Fraction(a) * Fraction(b) + Fraction(c)) for a, b, c, _ in data.tolist()]
    rounded_twice = (data[:, 0].astype(float) * data[:, 1] + data[:, 2]).astype(np.float32)
    assert (rounded_twice != expected)[:128].any() and (rounded_twice != expected)[128:256].any()
    assert run(LOAD + "fma.rn.f32 d, a, b, c;" + STORE, 8, data=data)[:, 3].tolist() == expected
