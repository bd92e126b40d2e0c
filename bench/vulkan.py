"""Prints the Vulkan table of docs/BENCHMARKS.md: kernel times beside IREE's, on the same device."""

import statistics
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import jax
import numpy as np

import accy
from accy.support.dtypes import Array
from accy.support.sampling import sample_inputs
from bench import iree, programs
from bench.programs import BATCH, CLASSES, FEATURES, HIDDEN, VOCODER, matmul
from bench.tables import table, verdict

ROUNDS = 9


class Work(NamedTuple):
    program: accy.Program
    in_jax: Callable[..., object]
    in_linalg: Sequence[str] = ()
    # Another program of ours, which is timed in the same rounds for comparison.
    baseline: accy.Program | None = None


class Timings(NamedTuple):
    ours: float
    # IREE's seconds: unmodified, and with its polling threads at idle priority.
    theirs: list[float]
    macs: int
    baseline_rate: float

    @property
    def ratios(self) -> list[float]:
        return [each / self.ours for each in self.theirs]

    def row(self, work: str, goal: str, met: bool) -> list[str]:
        rate = f"{self.macs / self.ours / 1e9:.1f}" if self.macs else ""
        theirs = (f"{1000 * each:.1f} ({each / self.ours:.2f}x)" for each in self.theirs)
        return [work, f"{1000 * self.ours:.1f}", rate, *theirs, f"{goal}, {verdict(met)}"]


def time_interleaved(work: Work, peers: Sequence[iree.Peer]) -> Timings:
    """Median times over interleaved rounds. IREE's is that of its fastest variant with the right answer."""
    ours = [each.compile("vulkan") for each in (work.program, work.baseline) if each]
    inputs = [list(sample_inputs(each.inputs, 0).values()) for each in ours]
    first = [compiled.measure(given) for compiled, given in zip(ours, inputs, strict=True)]
    binaries = list(iree.binaries([iree.from_jax(work.in_jax, inputs[0]), *work.in_linalg]))
    expected = work.program.run(inputs[0], "ref").values()

    def is_right(outputs: Iterable[Array]) -> bool:
        return all(np.linalg.norm(x - y) <= 1e-4 * np.linalg.norm(y) for x, y in zip(outputs, expected, strict=True))

    tried = [[peer.load(binary, inputs[0]) for binary in binaries] for peer in peers]
    theirs = [[number for number, outputs in loaded if is_right(outputs)] for loaded in tried]
    if not (theirs[0] and is_right(first[0].outputs.values())):
        sys.exit(f"error: {'accy' if theirs[0] else 'IREE'} gives wrong outputs for {work.program!r}")
    rounds = [
        (
            [compiled.measure(given).report["kernel_seconds"] for compiled, given in zip(ours, inputs, strict=True)],
            [[peer.seconds(number) for number in loaded] for peer, loaded in zip(peers, theirs, strict=True)],
        )
        for _ in range(ROUNDS)
    ]
    mine, others = (np.median(side, axis=0) for side in zip(*rounds, strict=True))
    return Timings(mine[0], others.min(axis=1).tolist(), first[0].report["macs"], first[-1].report["macs"] / mine[-1])


def convolution(channels: int, filters: int, length: int, taps: int, pad: int, dilation: int) -> Work:
    return Work(
        programs.convolution(channels, filters, length, taps, pad, dilation),
        lambda x, w: jax.lax.conv_general_dilated(x, w, [1], [(pad, pad)], rhs_dilation=[dilation]),
        [iree.linalg_conv1d(channels, filters, length, taps, pad, dilation)],
        matmul(512),
    )


def per_example_gradients() -> Work:
    in_jax = jax.vmap(jax.grad(programs.loss(jax.nn.relu), programs.WEIGHTS), programs.BATCH_AXES)
    return Work(programs.per_example_gradients(), in_jax)


def rows(peers: Sequence[iree.Peer]) -> Iterator[list[str]]:
    for size in (512, 1024):
        found = time_interleaved(Work(matmul(size), lambda a, b: a @ b), peers)
        yield found.row(f"matmul, {size}^3", "2x", found.ratios[0] >= 2)
    timings = []
    for shape in VOCODER:
        timings.append(found := time_interleaved(convolution(*shape), peers))
        share = found.macs / found.ours / found.baseline_rate
        yield found.row(f"conv1d {shape}", f"{share:.0%} of the matmul's rate; 70%", share >= 0.7)
    means = [statistics.geometric_mean(each) for each in zip(*(found.ratios for found in timings), strict=True)]
    yield ["conv1d, geometric mean", "", "", *(f"{mean:.2f}x" for mean in means), f"2x, {verdict(means[0] >= 2)}"]
    found = time_interleaved(Work(programs.softmax(1024), jax.nn.softmax, [iree.linalg_softmax(1024, 1024)]), peers)
    yield found.row("softmax, [1024, 1024]", "1x", found.ratios[0] >= 1)
    found = time_interleaved(per_example_gradients(), peers)
    yield found.row(f"`vmap(grad)`, {FEATURES}-{HIDDEN}-{CLASSES}, batch {BATCH}", "1x", found.ratios[0] >= 1)


def main() -> None:
    head = ["Work", "accy, ms", "10^9 multiply-adds/s", "IREE, ms", "IREE calmed, ms", "Goal"]
    with closing(iree.Peer(calm=False)) as plain, closing(iree.Peer(calm=True)) as calmed:
        table(f"Vulkan, on {matmul(1).compile('vulkan').device}", head, rows([plain, calmed]))


if __name__ == "__main__":
    main()
