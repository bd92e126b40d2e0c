"""Prints the Vulkan table of docs/BENCHMARKS.md: kernel times beside IREE's, on the same device."""

import math
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

import accy
from accy.support.sampling import sample_inputs
from bench import iree
from bench.tables import table, verdict

ROUNDS = 9
# In channels, out channels, length, kernel, pad and dilation.
VOCODER = (
    (64, 128, 512, 7, 3, 1),
    (128, 128, 512, 3, 1, 1),
    (128, 128, 512, 3, 3, 3),
    (128, 128, 512, 3, 9, 9),
    (96, 96, 501, 7, 3, 1),
)
BATCH, FEATURES, HIDDEN, CLASSES = 64, 256, 128, 10


class Race(NamedTuple):
    ours: float
    theirs: float
    setting: str
    macs: int
    # Of a program that ran in the same turns.
    yardstick_rate: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    def row(self, work: str, goal: str = "", met: bool = True) -> list[str]:
        times = f"{1000 * self.ours:.1f}", f"{1000 * self.theirs:.1f} ({self.setting})"
        rate = f"{self.macs / self.ours / 1e9:.1f}" if self.macs else ""
        return [work, *times, f"{self.ratio:.2f}", rate, goal and f"{goal}, {verdict(met)}"]


def race(
    program: accy.Program,
    function: Callable[..., Any],
    texts: Sequence[str] = (),
    yardstick: accy.Program | None = None,
) -> Race:
    """The median of each, taking turns. Of IREE's variants, the fastest with the right answer counts."""
    ours = [each.compile("vulkan") for each in (program, yardstick) if each]
    inputs = [list(sample_inputs(each.inputs, 0).values()) for each in ours]
    expected = list(program.run(inputs[0], "ref").values())

    def is_right(outputs: Sequence[Any]) -> bool:
        return all(np.linalg.norm(x - y) <= 1e-4 * np.linalg.norm(y) for x, y in zip(outputs, expected, strict=True))

    variants = iree.variants([iree.from_jax(function, inputs[0]), *texts], inputs[0])
    theirs = [(setting, loaded) for setting, loaded in variants if is_right(loaded.outputs())]
    first = [compiled.measure(given) for compiled, given in zip(ours, inputs, strict=True)]
    if not theirs or not is_right(list(first[0].outputs.values())):
        sys.exit(f"error: {'our' if theirs else 'IREE'} outputs are wrong for {program!r}")
    rounds = [
        [compiled.measure(given).report["kernel_seconds"] for compiled, given in zip(ours, inputs, strict=True)]
        + [loaded.seconds() - iree.call_seconds() for _, loaded in theirs]
        for _ in range(ROUNDS)
    ]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    best, setting = min(zip(medians[len(ours) :], (setting for setting, _ in theirs), strict=True))
    return Race(medians[0], best, setting, first[0].report["macs"], first[-1].report["macs"] / medians[len(ours) - 1])


def matmul(size: int) -> accy.Program:
    return accy.program(accy.f32(size, size), accy.f32(size, size))(lambda a, b: a @ b)


def convolution(channels: int, filters: int, length: int, taps: int, pad: int, dilation: int) -> Race:
    types = accy.f32(1, channels, length), accy.f32(filters, channels, taps)
    return race(
        accy.program(*types)(lambda x, w: accy.conv1d(x, w, pad=pad, dilation=dilation)),
        lambda x, w: jax.lax.conv_general_dilated(x, w, [1], [(pad, pad)], rhs_dilation=[dilation]),
        [iree.linalg_conv1d(channels, filters, length, taps, pad, dilation)],
        matmul(512),
    )


def per_example_gradients() -> Race:
    def loss(relu: Callable[..., Any]) -> Callable[..., Any]:
        return lambda w1, b1, w2, b2, x, y: ((relu(x @ w1 + b1) @ w2 + b2 - y) ** 2).sum()

    shapes = (FEATURES, HIDDEN), (HIDDEN,), (HIDDEN, CLASSES), (CLASSES,), (FEATURES,), (CLASSES,)
    weights, axes = (0, 1, 2, 3), (None, None, None, None, 0, 0)
    ours = accy.program(*map(accy.f32, shapes))(loss(accy.relu)).grad(weights).vmap(BATCH, axes)
    return race(ours, jax.vmap(jax.grad(loss(jax.nn.relu), weights), axes))


def rows() -> Iterator[list[str]]:
    for size in (512, 1024):
        found = race(matmul(size), lambda a, b: a @ b)
        yield found.row(f"matmul, {size}^3", "2", found.ratio >= 2)
    races = []
    for shape in VOCODER:
        races.append(found := convolution(*shape))
        share = found.macs / found.ours / found.yardstick_rate
        yield found.row(f"conv1d {shape}", f"{share:.0%} of the matmul's rate: 70%", share >= 0.7)
    mean = math.prod(each.ratio for each in races) ** (1 / len(races))
    yield ["conv1d, geometric mean", "", "", f"{mean:.2f}", "", f"2, {verdict(mean >= 2)}"]
    softmax = accy.program(accy.f32(1024, 1024))(lambda x: accy.softmax(x))
    found = race(softmax, jax.nn.softmax, [iree.linalg_softmax(1024, 1024)])
    yield found.row("softmax, [1024, 1024]", "1", found.ratio >= 1)
    found = per_example_gradients()
    yield found.row(f"`vmap(grad)`, {FEATURES}-{HIDDEN}-{CLASSES}, batch {BATCH}", "1", found.ratio >= 1)


def main() -> None:
    head = ["Work", "accy, ms", "IREE, ms", "Times as fast", "Our 10^9 multiply-adds/s", "Goal"]
    table(f"Vulkan, on {matmul(1).compile('vulkan').device}", head, rows())


if __name__ == "__main__":
    main()
