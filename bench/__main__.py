"""Prints the cores' tables of docs/BENCHMARKS.md."""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import accy
from accy.backends.reports import Report
from accy.support.diagnostics import Source
from accy.support.sampling import sample_inputs
from bench import peers
from bench.tables import table, verdict

ROUNDS = 5
# M, K, N, and the most cycles that we allow ourselves.
MATMULS = (
    (512, 512, 512, 532_000),
    (256, 256, 256, 68_200),
    (128, 384, 384, 76_800),
    (1, 512, 512, 17_300),
    (100, 70, 50, 2_790),
    (64, 64, 64, 1_700),
)
# Memory-bound programs, and the bytes that they must move through the memory port in its busier direction.
STREAMS = (
    ("relu(A + B)", ("A: i32[65536]", "B: i32[65536]"), 8 * 65536),
    ("sum(A)", ("A: i8[262144]",), 262144),
    ("max(A, axis=1)", ("A: i8[1024, 256]",), 262144),
    ("maximum(A, transpose(A))", ("A: i8[512, 512]",), 2 * 262144),
)
# Quantised layers that do not fill the array as they stand: the operation, its inputs, and the most cycles to take.
LAYERS = (
    ("conv2d(X, W, pad=1, groups=32)", ("X: u8[1, 32, 56, 56]", "W: i8[32, 1, 3, 3]"), 22_000),
    ("conv2d(X, W, pad=2, groups=240)", ("X: u8[1, 240, 14, 14]", "W: i8[240, 1, 5, 5]"), 34_000),
    ("conv2d(X, W, pad=1, groups=32)", ("X: u8[1, 128, 14, 14]", "W: i8[128, 4, 3, 3]"), 16_000),
    ("conv2d(X, W, pad=1, stride=2)", ("X: u8[1, 3, 112, 112]", "W: i8[24, 3, 3, 3]"), 15_500),
    ("conv2d(X, W, pad=1)", ("X: u8[1, 1, 128, 128]", "W: i8[1, 1, 3, 3]"), 9_000),
    ("conv2d(X, W, pad=1)", ("X: u8[1, 32, 64, 64]", "W: i8[3, 32, 3, 3]"), 40_000),
    ("maxpool2d(X, 13, stride=1, pad=6)", ("X: i8[1, 64, 20, 20]",), 46_000),
)
# In floats on the TPU: the expression, its inputs, the cycles that the multiply-adds or the port need, and any goal.
FLOATS = (
    ("softmax(A)", ("A: f32[64, 256]",), 64 * 256 / 4, 12_000),
    ("layer_norm(A) * G + B", ("A: f32[64, 384]", "G: f32[384]", "B: f32[384]"), 64 * 384 / 4, 18_000),
    ("gelu(A @ B)", ("A: f32[64, 128]", "B: f32[128, 256]"), 64 * 128 * 256 / 16, 170_000),
    ("A @ B", ("A: f32[128, 128]", "B: f32[128, 128]"), 128**3 / 16, None),
    ("A @ B", ("A: bf16[128, 128]", "B: i8[128, 128]"), 128**3 / 16, None),
    ("A @ B", ("A: f32[512, 512]", "B: f32[512]"), 512 * 512 / 4, None),
    ("conv2d(A, B, pad=1)", ("A: f32[1, 16, 28, 28]", "B: f32[32, 16, 3, 3]"), 28 * 28 * 32 * 16 * 9 / 16, None),
    ("gather(A, I)", ("A: f32[1000, 384]", "I: i32[128]"), 128 * 384 / 4, None),
)
# On the SIMT core: the expression, its inputs, the cycles that the ALUs or the port need, and any goal.
KERNELS = (
    ("A @ B", ("A: i8[128, 128]", "B: i8[128, 128]"), 128**3 / 64, 60_000),
    ("A @ B", ("A: i8[100, 70]", "B: i8[70, 50]"), 100 * 70 * 50 / 64, 18_000),
    ("relu(A + B)", ("A: i32[65536]", "B: i32[65536]"), 8 * 65536 / 16, 41_000),
    ("sum(A)", ("A: i8[262144]",), 262144 / 16, 23_500),
    ("A @ B", ("A: f32[64, 64]", "B: f32[64, 64]"), 64**3 / 16, 29_800),
    ("A @ B", ("A: bf16[64, 64]", "B: bf16[64, 64]"), 64**3 / 16, None),
    ("A @ B", ("A: i8[256, 256]", "B: i8[256, 256]"), 256**3 / 64, None),
    ("A @ B", ("A: i8[127, 129]", "B: i8[129, 131]"), 127 * 129 * 131 / 64, None),
    ("A @ B", ("A: i8[1, 512]", "B: i8[512, 512]"), 512 * 512 / 16, None),
    ("max(A, axis=1)", ("A: i8[1024, 256]",), 262144 / 16, None),
)


def matmul(rows: int, k: int, columns: int) -> str:
    return f"input A : i8[{rows}, {k}]\ninput B : i8[{k}, {columns}]\nC = A @ B\noutput C\n"


def expression_of(expression: str, *inputs: str) -> str:
    return "".join(f"input {each}\n" for each in inputs) + f"Y = {expression}\noutput Y\n"


def statements(count: int) -> str:
    """The source of a chain of small quantised layers, `count` statements long."""
    lines = ["input v0 : i8[16, 16]", "input W : i8[16, 16]", "input b : i32[16]"]
    forms = ("{} @ W", "{} + b", "relu({})", "requant({}, 0.01, i8)")
    lines += [f"v{index + 1} = {forms[index % 4].format(f'v{index}')}" for index in range(count)]
    return "\n".join([*lines, f"output v{count}"])


def traced(operations: int) -> accy.Program:
    """A traced chain of small float layers, five operations each."""

    @accy.program(accy.f32(16, 16), accy.f32(16, 16), accy.f32(16, 16))
    def chain(x: accy.Tensor, w: accy.Tensor, b: accy.Tensor) -> accy.Tensor:
        for _ in range(operations // 5):
            x = accy.tanh(x @ w + b) * x - b
        return x.sum()

    return chain


def dense_layers(count: int) -> accy.Program:
    """A chain of 16 x 16 float layers, each with weights of its own."""

    @accy.program(accy.f32(16, 16))
    def chain(x: accy.Tensor) -> accy.Tensor:
        for weights in np.random.default_rng(0).standard_normal((count, 17, 16), np.float32):
            x = accy.relu(x @ weights[:-1] + weights[-1])
        return x

    return chain


def parsed(source: str) -> accy.Program:
    return accy.Program.of(Source("bench.tiny", source))


def measured(source: str, target: str = "tpu", level: int = 2) -> Report:
    program = parsed(source)
    compiled = program.compile(target, level)
    inputs = sample_inputs(compiled.inputs, 0)
    result = compiled.measure(inputs)
    program.check(inputs, result, compiled=compiled)
    return result.report


def best_seconds(*jobs: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The best time of each job. The jobs are interleaved, so that all see the same machine load."""
    best = [math.inf] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            started = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - started)
    return best


def matmul_rows(scalesim: Path) -> Iterator[list[str]]:
    for rows, k, columns, goal in MATMULS:
        cycles, macs = measured(matmul(rows, k, columns))["cycles"], rows * k * columns
        limit = max(math.ceil(macs / 256), k * columns // 16)
        peer = min(peers.scalesim(scalesim, rows, k, columns, dataflow) for dataflow in ("ws", "os"))
        shape = f"{rows} x {k} x {columns}"
        yield [
            shape,
            f"{cycles:,}",
            f"{limit:,}",
            f"{limit / cycles:.1%}",
            f"{peer:,}",
            f"{goal:,}, {verdict(cycles <= goal)}",
        ]


def stream_rows() -> Iterator[list[str]]:
    for expression, inputs, moved in STREAMS:
        cycles = measured(expression_of(expression, *inputs))["cycles"]
        yield [
            f"`{expression}`",
            f"`{', '.join(inputs)}`",
            f"{cycles:,}",
            f"{moved // 16:,}",
            f"{moved / 16 / cycles:.1%}",
        ]


def layer_rows() -> Iterator[list[str]]:
    for operation, inputs, goal in LAYERS:
        source = expression_of(f"requant({operation}, 0.001, u8)" if "conv" in operation else operation, *inputs)
        compiled, report = parsed(source).compile(), measured(source)
        moved = max(sum(math.prod(port.spec.shape) for port in each) for each in (compiled.inputs, compiled.outputs))
        cycles, limit = report["cycles"], math.ceil(max(report["macs"] / 256, moved / 16))
        figures = f"{cycles:,}", f"{limit:,}", f"{limit / cycles:.1%}", f"{goal:,}, {verdict(cycles <= goal)}"
        yield [f"`{operation}`", f"`{', '.join(inputs)}`", *figures]


def float_rows() -> Iterator[list[str]]:
    for expression, inputs, limit, goal in FLOATS:
        cycles = measured(expression_of(expression, *inputs))["cycles"]
        yield [
            f"`{expression}`",
            f"`{', '.join(inputs)}`",
            f"{cycles:,}",
            f"{math.ceil(limit):,}",
            f"{limit / cycles:.1%}",
            f"{goal:,}, {verdict(cycles <= goal)}" if goal else "",
        ]


def kernel_rows() -> Iterator[list[str]]:
    for expression, inputs, limit, goal in KERNELS:
        naive, scalar, best = (measured(expression_of(expression, *inputs), "gpu", level) for level in (0, 1, 2))
        cycles, (low, high) = best["cycles"], best["predicted_cycles"]
        yield [
            f"`{expression}`",
            f"`{', '.join(inputs)}`",
            *(f"{report['cycles']:,}" for report in (naive, scalar, best)),
            f"{high / low:.2f}",
            f"{math.ceil(limit):,}",
            f"{limit / cycles:.1%}",
            f"{goal:,}, {verdict(cycles <= goal)}" if goal else "",
        ]


def count_rows() -> Iterator[list[str]]:
    report = measured(expression_of("relu(A @ B)", "A: i8[8, 8]", "B: i8[8, 8]"), "gpu")
    rows = ("Instructions", report["instructions"], 1600), ("Global loads", report["global_loads"], 290)
    for title, count, goal in rows:
        yield [title, f"{count:,}", f"{goal:,}, {verdict(count <= goal)}"]


def time_rows(scalesim: Path, folder: Path) -> Iterator[list[str]]:
    def command(source: str, *flags: str) -> Callable[[], object]:
        path = folder / "program.tiny"
        path.write_text(source)
        words = [str(Path(sys.executable).with_name("accy-run")), str(path), *flags]
        return lambda: subprocess.run(words, check=True, capture_output=True)

    def compiler(source: str) -> Callable[[], object]:
        return lambda: parsed(source).compile().estimate()

    def row(what: str, ours: str, theirs: str, ratio: float, goal: str, met: bool) -> list[str]:
        return [what, ours, theirs, f"{ratio:.2f}", f"{goal}, {verdict(met)}"]

    peer_jobs = [lambda flow=flow: peers.scalesim(scalesim, 256, 256, 256, flow) for flow in ("ws", "os")]
    ours, *theirs = best_seconds(command(matmul(256, 256, 256)), *peer_jobs)
    ratio = ours / min(theirs)
    yield row(
        "Whole `accy-run`, 256^3",
        f"{ours:.2f} s",
        f"SCALE-Sim: {min(theirs):.2f} s",
        ratio,
        "at most 0.5",
        ratio <= 0.5,
    )

    compiled = parsed(matmul(512, 512, 512)).compile()
    inputs, cycles = sample_inputs(compiled.inputs, 0), compiled.estimate()["predicted_cycles"][0]
    bare = peers.bare_array()
    core_rate, bare_rate = (
        cycles / seconds for seconds in best_seconds(lambda: compiled.run(inputs), lambda: bare(cycles))
    )
    ratio = core_rate / bare_rate
    yield row(
        "Simulation, 512^3",
        f"{core_rate:,.0f} cycles/s",
        f"bare array: {bare_rate:,.0f}",
        ratio,
        "at least 0.25",
        ratio >= 0.25,
    )

    simt = parsed(matmul(256, 256, 256)).compile("gpu")
    operands = sample_inputs(simt.inputs, 0)
    simt_rate = simt.estimate()["predicted_cycles"][0] / best_seconds(lambda: simt.run(operands))[0]
    rates = f"{simt_rate:,.0f} cycles/s", f"`tpu`: {core_rate:,.0f}", f"{simt_rate / core_rate:.2f}"
    yield ["Simulation on `gpu`, 256^3", *rates, ""]

    small, large = best_seconds(compiler(matmul(256, 256, 256)), compiler(matmul(2048, 2048, 2048)))
    yield row(
        "Compile and predict, 2048^3",
        f"{large:.3f} s",
        f"256^3: {small:.3f} s",
        large / small,
        "at most 3",
        large <= 3 * small,
    )

    small, large = best_seconds(compiler(statements(1000)), compiler(statements(10_000)), rounds=3)
    yield row(
        "Compile and predict, 10,000 statements",
        f"{large:.2f} s",
        f"1,000: {small:.2f} s",
        large / small,
        "linear: at most 12",
        large <= 12 * small,
    )

    small, large = best_seconds(*(partial(dense_layers(count).compile, "gpu") for count in (200, 2000)), rounds=3)
    times = f"{large:.2f} s", f"200: {small:.2f} s"
    yield row(
        "Compile 2,000 identical layers for `gpu`", *times, large / small, "linear: at most 12", large <= 12 * small
    )

    short, long = traced(1000), traced(10_000)
    tracing, small, large = best_seconds(lambda: traced(1000), short.grad, long.grad)
    times = f"{small:.3f} s", f"tracing: {tracing:.3f} s"
    yield row("`grad`, 1,000 operations", *times, small / tracing, "under 10", small < 10 * tracing)
    times = f"{large:.2f} s", f"1,000: {small:.3f} s"
    yield row("`grad`, 10,000 operations", *times, large / small, "linear: at most 12", large <= 12 * small)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scalesim", type=Path, required=True, help="a Python that has SCALE-Sim 3.0.0")
    scalesim = parser.parse_args().scalesim
    table(
        "Matrix products",
        ["M x K x N", "Cycles", "Limit", "Of the limit", "SCALE-Sim", "Goal"],
        matmul_rows(scalesim),
    )
    table("Other kernels", ["Program", "Inputs", "Cycles", "Port limit", "Of the limit"], stream_rows())
    head = ["Program", "Inputs", "Cycles", "Limit", "Of the limit", "Goal"]
    table("Narrow and depthwise layers on the TPU", head, layer_rows())
    table("Floats on the TPU", head, float_rows())
    head = ["Program", "Inputs", "-O0", "-O1", "-O2", "High / low estimate", "Limit", "Of the limit", "Goal"]
    table("The SIMT core", head, kernel_rows())
    table("The SIMT core, `relu(A @ B)` at 8 x 8 x 8", ["Summed over threads", "Count", "Goal"], count_rows())
    with tempfile.TemporaryDirectory() as folder:
        table("Time", ["Work", "accy", "Against", "Ratio", "Goal"], time_rows(scalesim, Path(folder)))


if __name__ == "__main__":
    main()
