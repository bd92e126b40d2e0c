"""Products for the tests of Hopper's kernels, with answers that owe nothing to the compiler."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from accy.fuzz.ptx import assemble
from accy.fuzz.targets import ON_A_GPU, Run
from tests.helpers import program

TYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "i8": np.int8, "u8": np.uint8}


def drawn(dtype, shape, seed=0):
    """Floats are eighths of 7 bits, so that every type holds them and no sum of their products is rounded."""
    low, high = {"i8": (-128, 128), "u8": (0, 256), "i4": (-8, 8)}.get(dtype, (-24, 25))
    whole = np.random.default_rng([seed, *shape]).integers(low, high, shape)
    return (whole / 8).astype(TYPES[dtype]) if "f" in dtype else whole


def compiled(text, seed=0, **keys):
    loaded = program(text).compile(Run("cuda", seed=seed).backend, schedule=keys)
    if ON_A_GPU:
        loaded.executable.scramble(seed)
    else:
        assemble(ptx_of(loaded))
    return loaded


def ptx_of(loaded):
    return loaded.artifact.image.code[0].decode()


def schedules(loaded):
    return [kernel.schedule.name for kernel in loaded.kernels]


class Product(NamedTuple):
    m: int
    n: int
    k: int
    lhs: str = "bf16"
    rhs: str = "bf16"
    out: str = "f32"
    transposed: bool = False
    batch: tuple = ()

    @property
    def shapes(self):
        return [*self.batch, self.m, self.k], [
            *self.batch,
            *((self.n, self.k) if self.transposed else (self.k, self.n)),
        ]

    @property
    def text(self):
        rank = len(self.batch)
        right = f"transpose(B, {[*range(rank), rank + 1, rank]})" if self.transposed else "B"
        declared = f"input A : {self.lhs}{self.shapes[0]}\ninput B : {self.rhs}{self.shapes[1]}"
        return f"{declared}\nC = cast(A @ {right}, {self.out})\noutput C"

    def check(self, loaded):
        a, b = (drawn(*each, seed) for seed, each in enumerate(zip((self.lhs, self.rhs), self.shapes, strict=True)))
        exact = a.astype(np.float64) @ (b.mT if self.transposed else b).astype(np.float64)
        assert abs(exact).max() < 2**18
        result = loaded.measure([a, b])
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(result.outputs["C"], exact.astype(TYPES[self.out]).astype(np.float32))
        return result.report
