"""Prints matrix products on a CUDA GPU beside cuBLAS, and other programs there through both CUDA and Vulkan."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

import accy
from accy import ops
from accy.backends.cuda.runtime import find_device
from accy.backends.vulkan import devices as vulkan
from accy.support.diagnostics import note
from accy.support.dtypes import Array
from accy.support.sampling import sample_inputs
from bench import programs
from bench.products import Candidate, Product, RepeatingGpu, Tensors, is_close, kernel_seconds
from bench.tables import table, verdict

WARM_UP_ROUNDS, ROUNDS = 2, 9
SIDE, SWEPT, GOAL = 4096, 12, 0.9


def products() -> list[Product]:
    cubes, wide = [(SIDE,) * 3, (2 * SIDE,) * 3], (SIDE, 2 * SIDE, SIDE)
    return [
        *(Product(sizes, transposed=transposed) for sizes in cubes for transposed in (False, True)),
        *(Product(wide, narrow=narrow) for narrow in (accy.i8, accy.i4)),
        *(Product(cubes[0], accy.f32, precision=precision) for precision in ("tf32", "f32")),
    ]


def other_programs() -> dict[str, accy.Program]:
    layers = f"{programs.FEATURES}-{programs.HIDDEN}-{programs.CLASSES}"
    return {
        **{f"matmul, {size}^3": programs.matmul(size) for size in (512, 1024)},
        **{f"conv1d {shape}": programs.convolution(*shape) for shape in programs.VOCODER},
        "softmax, [1024, 1024]": programs.softmax(1024),
        f"`vmap(grad)`, {layers}, batch {programs.BATCH}": programs.per_example_gradients(),
    }


def time_interleaved(timers: Sequence[Callable[[], float]]) -> list[float]:
    """The median time of each timer. Their order changes every round, since a GPU slows as it warms."""
    seconds, random = [list[float]() for _ in timers], np.random.default_rng(0)
    for _ in range(WARM_UP_ROUNDS + ROUNDS):
        for number in random.permutation(len(timers)):
            seconds[number].append(timers[number]())
    return [statistics.median(each[WARM_UP_ROUNDS:]) for each in seconds]


class Benchmark:
    def __init__(self, gpu: RepeatingGpu, torch: ModuleType | None, vulkan_device: str | None) -> None:
        self.gpu, self.torch, self.vulkan_device = gpu, torch, vulkan_device
        self.wrong: list[str] = []

    def _checked(self, work: str, is_right: bool) -> str:
        self.wrong += [] if is_right else [work]
        return "right" if is_right else "WRONG"

    def product_rows(self, count: int) -> Iterator[list[str]]:
        """The table rows for the best `count` operators of each product."""
        for product in products():
            with Tensors(product, self.gpu) as tensors:
                candidates = [tensors.ours(each) for each in self._best(tensors, count)]
                if self.vulkan_device and product.dtype is accy.f32 and product.precision == "f32":
                    candidates.append(tensors.on_vulkan(self.vulkan_device))
                if candidates:
                    yield from self._rows(tensors, candidates)
                else:
                    yield [str(product), f"none for sm_{self.gpu.sm}", *[""] * 5]

    def _best(self, tensors: Tensors, count: int) -> list[ops.Operator]:
        return ops.get_operators(tensors.args, target_sm=self.gpu.sm)[:count]

    def _rows(self, tensors: Tensors, candidates: list[Candidate]) -> Iterator[list[str]]:
        product, others = tensors.product, dict[str, Candidate]()
        if self.torch:
            others["cuBLAS"] = tensors.cublas(self.torch)
        if product.narrow:
            wide = tensors.enter_context(Tensors(product._replace(narrow=None), self.gpu))
            others["our bf16"] = wide.ours(self._best(wide, 1)[0])
        seconds = time_interleaved([each.time_once for each in (*candidates, *others.values())])
        theirs = dict(zip(others, seconds[len(candidates) :], strict=True))
        expected = others["cuBLAS"].output().astype(np.float32) if self.torch else None
        for candidate, mine in zip(candidates, seconds, strict=False):
            output = candidate.output()
            is_right = tensors.agrees_with_numpy(output)
            is_right &= expected is None or is_close(output, expected, product.tolerance)
            peer = theirs.get("cuBLAS")
            yield [
                *(str(product), candidate.name, f"{1000 * mine:.3f}", f"{product.teraflops(mine):.1f}"),
                f"{product.teraflops(peer):.1f} ({peer / mine:.0%})" if peer else "",
                _goal(product, {name: each / mine for name, each in theirs.items()}),
                self._checked(f"{product} by {candidate.name}", is_right),
            ]

    def program_rows(self) -> Iterator[list[str]]:
        """The table rows for the other programs. Each launch is timed alone, as in a run's report."""
        backends = [accy.backend("cuda"), *([accy.backend("vulkan", self.vulkan_device)] if self.vulkan_device else [])]
        for work, program in other_programs().items():
            compiled = [program.compile(backend) for backend in backends]
            expected = program.run(inputs := sample_inputs(compiled[0].inputs, 0), "ref")
            is_right = all(
                is_close(output.ravel(), expected[name].ravel(), 1e-4)
                for each in compiled
                for name, output in each.run(inputs).items()
            )
            seconds = time_interleaved([partial(_kernel_seconds, each, inputs) for each in compiled])
            times = [f"{1000 * each:.3f}" for each in seconds]
            yield [work, *[*times, ""][:2], self._checked(work, is_right)]


def _kernel_seconds(compiled: accy.Compiled, inputs: Mapping[str, Array]) -> float:
    return kernel_seconds(compiled.measure(inputs))


def _goal(product: Product, shares: dict[str, float]) -> str:
    baseline = "our bf16" if product.narrow else "cuBLAS"
    if product.dtype is not accy.bf16 or baseline not in shares:
        return ""
    share = f"{shares[baseline]:.0%} of {baseline}"
    return share if product.narrow is accy.i4 else f"{share}; {GOAL:.0%}, {verdict(shares[baseline] >= GOAL)}"


def _pytorch() -> ModuleType | None:
    try:
        torch = import_module("torch")
    except ImportError:
        note("the peer is missing: cuBLAS is reached through PyTorch, which is not installed")
        return None
    if not torch.cuda.is_available():
        note("the peer is missing: cuBLAS is reached through PyTorch, and this build of it cannot use the GPU")
        return None
    return torch


def _vulkan_name(gpu: RepeatingGpu) -> str | None:
    try:
        return vulkan.find_device(gpu.name).name
    except accy.Error as error:
        note(f"vulkan is left out, as it cannot reach {gpu.name}: {error.message}")
        return None


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.cuda", description=__doc__)
    parser.add_argument("--sweep", action="store_true", help=f"time the best {SWEPT} operators of each product")
    count = SWEPT if parser.parse_args(words).sweep else 1
    try:
        find_device("")
    except accy.Error as error:
        sys.exit(f"error: {error.message}; the benchmark needs one")
    gpu = RepeatingGpu(0)
    benchmark = Benchmark(gpu, _pytorch(), _vulkan_name(gpu))
    head = ["Work", "Operator", "accy, ms", "TFLOP/s", "cuBLAS, TFLOP/s", "Goal", "Result"]
    table(f"Matrix products, on {gpu.name}", head, benchmark.product_rows(count))
    table(f"Other programs, on {gpu.name}", ["Work", "cuda, ms", "vulkan, ms", "Result"], benchmark.program_rows())
    if benchmark.wrong:
        print(f"error: accy gives wrong outputs for {'; '.join(benchmark.wrong)}", file=sys.stderr)
        sys.exit(3)


if __name__ == "__main__":
    main()
