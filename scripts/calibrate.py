"""Runs matmuls that Triton compiled in the PTX emulator, against NumPy, so that the emulator does not merely share
our code generator's reading of NVIDIA's manual. It needs Triton, but no GPU."""

import re
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import calibration_kernels
import ml_dtypes
import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import CompiledKernel
from triton.experimental.gluon import GluonASTSource

from accy.backends.cuda.emulator import Emulator
from accy.backends.cuda.machine import Call, Pointer, TensorMap
from accy.support.diagnostics import CheckError
from accy.support.dtypes import Array

DTYPES: dict[str, np.dtype] = {"i8": np.dtype("i1"), "f16": np.dtype("f2"), "f32": np.dtype("f4")}
DTYPES["bf16"] = np.dtype(ml_dtypes.bfloat16)
TRITON_NAMES = {"i8": "i8", "f16": "fp16", "bf16": "bf16", "f32": "fp32"}
# Swizzle widths, indexed by CUtensorMapSwizzle.
SWIZZLES = 0, 32, 64, 128
SEEDS = 0, 1


@dataclass(frozen=True)
class Case:
    name: str
    # Patterns that the PTX must hold, and the swizzles that the tensor maps must have, from A's on.
    patterns: tuple[str, ...]
    swizzles: tuple[int, ...] = 128, 128
    # The types of A, B and the result.
    types: tuple[str, str, str] = "bf16", "bf16", "f32"
    # M, N and K. The sizes are ragged for every tile.
    tile: tuple[int, int, int] = 128, 128, 64
    sizes: tuple[int, int, int] = 200, 328, 336
    batch: tuple[int, ...] = ()
    transposed: tuple[bool, bool] = False, False
    kernel: str = "tiled"
    warps: int = 4
    cluster: int = 1


def wgmma(columns: int, kind: str, flags: str, a: str = r"%rd\d+") -> str:
    """A pattern for one `wgmma` instruction. `flags` are its transpose operands, which mark MN-major inputs."""
    return rf"mma_async\S+m64n{columns}k\d+\.f32\.{kind}\.{kind} \{{[^}}]*\}}, {a}, %rd\d+, \S+, 1, 1{flags};"


def cases() -> Iterator[Case]:
    patterns: tuple[str, ...]
    for swizzle in (32, 64, 128):
        side, both = swizzle // 2, (swizzle, swizzle)
        for kind in ("f16", "bf16"):
            patterns, types = (wgmma(128, kind, ", 0, 0"), "stmatrix"), (kind, kind, kind)
            yield Case(f"{kind} A @ B.T", patterns, both, types, (128, 128, side), transposed=(False, True))
        yield Case("bf16 A @ B", (wgmma(side, "bf16", ", 0, 1"),), both, tile=(128, side, side))
        # Only explicit layouts give an operand that is not K-major more than one block of a narrow swizzle.
        yield Case("bf16 A @ wide B", (wgmma(128, "bf16", ", 0, 1"),), both, kernel="stepwise")
        types = "f32", "f32", "f32"
        yield Case(
            "tf32 A @ B.T", (wgmma(128, "tf32", ""),), both, types, (128, 128, side // 2), transposed=(False, True)
        )
    yield Case("unswizzled result", (r"st\.shared",), (128, 128, 0), kernel="stepwise")
    yield Case("bf16 A.T @ B", (wgmma(128, "bf16", ", 1, 1"),), transposed=(True, False))
    yield Case(
        "f16 A.T @ B.T", (wgmma(64, "f16", ", 1, 0"),), types=("f16",) * 3, tile=(64, 64, 64), transposed=(True, True)
    )
    yield Case("two warpgroups", (wgmma(256, "bf16", ", 0, 1"), r"reqntid 256"), tile=(128, 256, 64), warps=8)
    yield Case("batched", (r"tensor\.3d\.shared", r"tensor\.3d\.global"), batch=(2,))
    in_registers = r"\{[^}]*\}"
    for kind, transposed in (("bf16", False), ("f16", True)):
        patterns = wgmma(128, kind, f", {int(not transposed)}", in_registers), r"ld\.shared"
        name = f"i8 A @ {kind} B{'.T' * transposed}"
        yield Case(name, patterns, (64, 128), ("i8", kind, "f32"), transposed=(False, transposed))
    patterns = wgmma(128, "bf16", ", 1", in_registers), r"ldmatrix\S+x4\.shared"
    yield Case("f16 A @ bf16 B", patterns, types=("f16", "bf16", "f32"))
    patterns = wgmma(128, "bf16", ", 1", in_registers), r"ldmatrix\S+trans"
    yield Case("f16 A.T @ bf16 B", patterns, types=("f16", "bf16", "f32"), transposed=(True, False))
    patterns = wgmma(128, "tf32", "", in_registers), r"ldmatrix|ld\.shared"
    yield Case("f16 A @ tf32 B.T", patterns, (64, 128), ("f16", "f32", "f32"), (128, 128, 32), transposed=(False, True))
    patterns = r"setmaxnreg\.inc", r"setmaxnreg\.dec", r"mbarrier\.arrive\.shared"
    yield Case("producer and consumers", patterns, kernel="specialised", warps=8)
    for cluster in (2, 4):
        patterns = r"multicast::cluster", r"barrier\.cluster\.wait"
        yield Case(
            f"multicast to {cluster}", patterns, tile=(64 * cluster, 128, 64), kernel="stepwise", cluster=cluster
        )


def compile_case(case: Case) -> CompiledKernel:
    m, n, k = case.tile
    blocks = [(m, k)[:: -1 if case.transposed[0] else 1], (k, n)[:: -1 if case.transposed[1] else 1], (m, n)]
    signature = {}
    for name, kind, block, swizzle in zip("abc", case.types, blocks, (*case.swizzles, 128)[:3], strict=True):
        # Each bit of a block's rank picks rows of A and of the result, and nothing of B.
        ranks = [[0 if name == "b" else 1 << bit, 0] for bit in range(case.cluster.bit_length() - 1)]
        layout = f",NVMMASharedLayout({swizzle}, {8 * DTYPES[kind].itemsize}, cga_layout={ranks})"
        shape = [*[1] * len(case.batch), *block]
        signature[name] = f"tensordesc<{TRITON_NAMES[kind]}{shape}{layout * (case.kernel != 'tiled')}>"
    signature["depth"] = "i32"
    function = getattr(calibration_kernels, case.kernel)
    if case.kernel == "tiled":
        constants = {"TILE": case.tile, "A_TRANSPOSED": case.transposed[0], "B_TRANSPOSED": case.transposed[1]}
        source = triton.compiler.ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants)
    else:
        source = GluonASTSource(function, signature)
    options = {"num_warps": case.warps, "num_ctas": case.cluster, "num_stages": 3, "ptx_version": 90}
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


def check(case: Case, compiled: CompiledKernel, seed: int) -> set[str]:
    """Runs the kernel in the emulator, compares its result with NumPy's, and returns the kernel's opcodes."""
    ptx, metadata, (m, n, k) = compiled.asm["ptx"], compiled.metadata, case.sizes
    swizzles = tuple(SWIZZLES[tensor["swizzle"]] for tensor in metadata.tensordesc_meta)
    if swizzles[: len(case.swizzles)] != case.swizzles:
        raise CheckError(f"Triton chose the swizzles {swizzles}")
    for pattern in (*case.patterns, r"tensor\.\dd\.shared", r"tensor\.\dd\.global"):
        if not re.search(pattern, ptx):
            raise CheckError(f"Triton's PTX has no {pattern}")
    # Sums of these products are exact in f32, in any order.
    random = np.random.default_rng(seed)
    a = random.integers(-128, 128, (*case.batch, m, k)).astype(DTYPES[case.types[0]])
    b = (random.integers(-8, 9, (*case.batch, k, n)) / 8).astype(DTYPES[case.types[1]])
    expected = (a.astype(np.float32) @ b.astype(np.float32)).astype(DTYPES[case.types[2]])
    arrays: list[Array] = [x.mT if flip else x for x, flip in zip((a, b), case.transposed, strict=True)]
    arrays.append(np.full_like(expected, np.nan))

    emulator = Emulator(seed)
    arguments: list[TensorMap | int] = []
    for array, kind, tensor, swizzle in zip(arrays, case.types, metadata.tensordesc_meta, swizzles, strict=True):
        array = np.ascontiguousarray(array)
        memory = Pointer(emulator.allocate(array.nbytes), array.nbytes)
        emulator.write(memory.address, array.view(np.uint8).ravel())
        shape, strides, box = array.shape[::-1], array.strides[-2::-1], tuple(tensor["block_size"][::-1])
        arguments.append(TensorMap(memory, kind.replace("i8", "u8"), shape, strides, box, swizzle))
        arguments += [*array.shape, *(stride // array.itemsize for stride in array.strides)]
    blocks = prod(case.batch) * -(-m // case.tile[0]) * -(-n // case.tile[1]) * case.cluster
    module = emulator.load(ptx)
    # The last two are scratch memory, of which these kernels need none.
    call = Call(metadata.name, blocks, 32 * metadata.num_warps, [*arguments, k, 0, 0], metadata.shared, case.cluster)
    emulator.run(module, [call])
    if wrong := np.count_nonzero(emulator.read(*memory).view(expected.dtype) != expected.ravel()):
        raise CheckError(f"{wrong} of {expected.size} elements are wrong")
    return set(module.opcodes)


def main() -> int:
    failures = 0
    opcodes: set[str] = set()
    print(f"Triton {triton.__version__}\n{'kernel':<24}{'swizzles':<11}{'tile':<12}{'seconds':>8}  result")
    with tempfile.TemporaryDirectory() as cache:
        triton.knobs.cache.dir = cache
        triton.knobs.language.default_fp_fusion = False
        for case in cases():
            start, result = time.perf_counter(), "exact"
            compiled = compile_case(case)
            try:
                for seed in SEEDS:
                    opcodes |= check(case, compiled, seed)
            except CheckError as error:
                failures, result = failures + 1, f"FAILED: {error.message}"
            swizzles, tile = "/".join(map(str, case.swizzles)), "x".join(map(str, case.tile))
            print(f"{case.name:<24}{swizzles:<11}{tile:<12}{time.perf_counter() - start:>8.1f}  {result}", flush=True)
    print(f"{failures} failed; {len(opcodes)} distinct opcodes in those that passed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
