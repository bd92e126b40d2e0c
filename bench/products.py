"""One GEMM on a CUDA GPU: its device tensors, and timers for our kernels and for cuBLAS that use the same clock."""

import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

import accy
from accy import ops
from accy.backends.base import Result
from accy.backends.cuda.executable import CudaExecutable
from accy.backends.cuda.machine import Call
from accy.backends.cuda.runtime import Gpu, Module
from accy.support.dtypes import Array, DType

# Back-to-back launches. The first waits for the host and is not counted; the others are queued in advance.
BURST = 12
GROUP, SAMPLED_ROWS = 128, 16


def kernel_seconds(result: Result) -> float:
    if (seconds := result.report["kernel_seconds"]) is None:
        raise accy.Error("this device has no clock to time its kernels by")
    return seconds


class Product(NamedTuple):
    # M, N and K.
    sizes: tuple[int, int, int]
    # The type of B and of the output.
    dtype: DType = accy.bf16
    narrow: DType | None = None
    transposed: bool = False
    precision: str = "f32"

    @property
    def tolerance(self) -> float:
        """The largest relative error allowed: the norm of a difference over that of the result."""
        return 2**-7 if self.dtype is accy.bf16 else 2**-9 if self.precision == "tf32" else 2**-16

    def teraflops(self, seconds: float) -> float:
        rows, columns, k = self.sizes
        return 2 * rows * columns * k / seconds / 1e12

    def __str__(self) -> str:
        types = "tf32" if self.precision == "tf32" else " x ".join(map(str, filter(None, (self.narrow, self.dtype))))
        sizes = f"{self.sizes[0]}^3" if len(set(self.sizes)) == 1 else " x ".join(map(str, self.sizes))
        return (
            f"{types}{f', groups of {GROUP}' * (self.narrow is accy.i4)}, {sizes}{', transpose(B)' * self.transposed}"
        )


class Candidate(NamedTuple):
    name: str
    # Runs the product, and returns the seconds of one run.
    time_once: Callable[[], float]
    output: Callable[[], Array]


class RepeatingGpu(Gpu):
    """A GPU that repeats a program's launches `BURST` times, and returns the mean time of each."""

    def run(self, module: Module, calls: Sequence[Call]) -> list[float]:
        seconds = np.reshape(super().run(module, [*calls] * BURST), (BURST, -1))
        return [float(each) for each in seconds[1:].mean(axis=0)]


class Tensors(ExitStack):
    """Random operands, on the host and on the device. Leaving the context frees the device memory."""

    def __init__(self, product: Product, gpu: RepeatingGpu) -> None:
        super().__init__()
        self.product, self.gpu, random = product, gpu, np.random.default_rng(0)
        (rows, columns, k), dtype, scale = product.sizes, product.dtype.numpy, None
        lhs = random.standard_normal((rows, k), np.float32)
        rhs = random.standard_normal((columns, k) if product.transposed else (k, columns), np.float32)
        rhs, self.out = rhs.astype(dtype), np.empty((rows, columns), dtype)
        # `lhs` becomes what is multiplied, and `stored` is what our kernels read.
        if product.narrow is accy.i4:
            values, scale = accy.quantize_i4(lhs, GROUP, product.dtype)
            stored, self.lhs = accy.pack_i4(values), values.astype(dtype) * np.repeat(scale, GROUP, axis=1)
        else:
            stored = np.clip(32 * lhs, -128, 127).astype(np.int8) if product.narrow else lhs.astype(dtype)
            self.lhs = stored.astype(dtype, copy=False)
        self.rhs = rhs.T if product.transposed else rhs
        given = ops.PackedI4(stored) if product.narrow is accy.i4 else stored
        self.args = ops.GemmArguments(given, self.rhs, self.out, scale=scale, precision=product.precision)
        inputs = {"A": stored, "B": rhs} | ({} if scale is None else {"scale": scale})
        self.addresses = {name: self._uploaded(array) for name, array in inputs.items()}
        self.out_address = self._allocated(self.out.nbytes)

    def _allocated(self, size: int) -> int:
        self.callback(self.gpu.free, address := self.gpu.allocate(size))
        return address

    def _uploaded(self, array: Array) -> int:
        self.gpu.write(address := self._allocated(array.nbytes), array.view(np.uint8))
        return address

    def _fresh_output(self, run: Callable[[], object]) -> Array:
        """Runs a candidate and reads its output. The buffer is shared, so it is filled with NaNs first."""
        self.gpu.write(self.out_address, np.full(self.out.nbytes, 0xFF, np.uint8))
        run()
        return self.gpu.read(self.out_address, self.out.nbytes).view(self.out.dtype).reshape(self.out.shape)

    def ours(self, operator: ops.Operator) -> Candidate:
        executable = CudaExecutable(operator.compile(self.args).artifact.image, self.gpu)

        def time_once() -> float:
            result = executable.run_in_place({}, self.addresses, {"out": self.out_address})
            return kernel_seconds(result)

        return Candidate(operator.metadata.operator_name, time_once, lambda: self._fresh_output(time_once))

    def on_vulkan(self, device: str) -> Candidate:
        """The product on Vulkan, which has its own copies of the tensors, and its own timestamps."""
        compiled = self.args.bind().problem.program().compile(accy.backend("vulkan", device))
        inputs = [self.lhs, self.rhs]
        return Candidate(
            "vulkan", lambda: kernel_seconds(compiled.measure(inputs)), lambda: compiled.run(inputs)["out"]
        )

    def cublas(self, torch: ModuleType) -> Candidate:
        """The product on cuBLAS, which has no mixed-input GEMM, and so gets a narrow A already widened."""
        lhs = _view(torch, self._uploaded(self.lhs) if self.product.narrow else self.addresses["A"], self.lhs)
        rhs, out = _view(torch, self.addresses["B"], self.rhs), _view(torch, self.out_address, self.out)

        def time_once() -> float:
            torch.set_float32_matmul_precision("high" if self.product.precision == "tf32" else "highest")
            return statistics.mean(self.gpu.timed([lambda: torch.matmul(lhs, rhs, out=out)] * BURST)[1:])

        return Candidate("cuBLAS", time_once, lambda: self._fresh_output(time_once))

    @cached_property
    def _sample(self) -> tuple[Array, Array]:
        """The indices and expected values of a few rows. The host would take too long over all of them."""
        rows = np.linspace(0, len(self.out) - 1, SAMPLED_ROWS).astype(int)
        return rows, self.lhs[rows].astype(np.float32) @ self.rhs.astype(np.float32)

    def agrees_with_numpy(self, output: Array) -> bool:
        rows, expected = self._sample
        return is_close(output[rows], expected, self.product.tolerance)


def is_close(actual: Array, expected: Array, tolerance: float) -> bool:
    """Compares row by row, so that one wrong tile among many shows."""
    actual, expected = (np.atleast_1d(np.asarray(each, np.float32)) for each in (actual, expected))
    return bool((np.linalg.norm(actual - expected, axis=-1) <= tolerance * np.linalg.norm(expected, axis=-1)).all())


class _CudaArray:
    def __init__(self, address: int, size: int) -> None:
        self.__cuda_array_interface__ = {"version": 2, "typestr": "|u1", "shape": (size,), "data": (address, False)}


def _view(torch: ModuleType, address: int, like: Array) -> Any:
    """PyTorch's tensor on our memory, with the type and the layout of `like`."""
    flat = torch.as_tensor(_CudaArray(address, like.nbytes), device="cuda").view(getattr(torch, like.dtype.name))
    return flat.as_strided(like.shape, [stride // like.itemsize for stride in like.strides])
