"""Whatever is done to a program's text, the result is a run or a diagnostic."""

import re
import signal
from contextlib import contextmanager
from functools import cache

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import accy
from accy.backends.base import Options
from accy.dialects.text import print_module
from accy.passes.manager import PassManager
from accy.support.sampling import sample_inputs
from tests.helpers import backend_of, program

SECONDS = 120
SOURCES = {
    "layer": """# A comment.
input X : u8[batch=5, 6]
input b : i32[3] in [-500, 500]
const W : i8[6, 3] = [[1, -2, 0], [3, 4, 0], [0, 0, 0],
                      [0, 0, 0], [0, 0, 0], [0, 0, 0]]
const s : f32[3] = [0.5, 1e-2, 0.25]
H = requant(relu((X - 128) @ W + b), s, i8, zero=3)
G = sum(transpose(H) * 2, axis="batch", keepdims=True)
output H, G
""",
    "indexing": """input a : i8[8, 16]
n = 1 << 2
t = wrap(reshape(a, [n, -1]) * 70000 << 20, i32)
m = max(clip(cast(abs(a), u8), 0, 6), axis=(0, 1))
y = maximum(t >> 3, -m) - minimum(m, 0x10)
p = a @ transpose(a, [1, 0])
output y, p
""",
    "floats": """input x : f16[4, 6]
input m : bool[6]
const w : bf16[6, 2] = 0.25
p = softmax(where(m, x / 3, -inf), axis=1) @ w
q = argmax(sqrt(abs(p)) >= 1e-3, axis=0) + cast(round(mean(x)), i8)
output p, q
""",
}
HOPPER = """input A : i4[40, 2, 16]
input s : bf16[40, 2, 1]
input B : bf16[32, 8]
C = cast(reshape(cast(A, bf16) * s, [40, 32]) @ B, f16)
output C
"""
STAGES = {
    "tpu": ("check-ranges", "fuse-epilogue", "tpu-keep-on-chip", "tpu-tile", "tpu-plan-memory", "tpu-synchronise"),
    "gpu": (
        *("check-ranges", "lower-to-kernel", "kernel-tile-shared", "kernel-expand", "kernel-plan-memory"),
        *("lower-to-simt", "simt-allocate-registers"),
    ),
}
TOKEN = re.compile(r'\s+|"[^"\n]*"|-?\d+(?:\.\d+)?|[%\w.]+|.')
# Small, or past every limit. Those between would only make a valid program that takes long.
NUMBERS = ["0", "1", "2", "3", "7", "17", "-1", "-5", "1.5", "1e999", "2147483648", "-2147483649", "9" * 30]
ODDITIES = [*"()[]{}<>,:=\"'#%^@\\-\n\t\0é", "\ufeff", "\u200b", "//", "None", "f32", "i1", "index", "true", '""', "[]"]


@cache
def stage_text(name, target, stage):
    module = program(SOURCES.get(name, HOPPER)).module
    for step in backend_of(target).pipeline(module, Options()):
        PassManager().run([step], module)
        if step.name == stage:
            return print_module(module, locations=stage == "check-ranges")
    raise AssertionError(f"there is no pass {stage}")


def kind_of(token):
    return re.sub(r"[a-z_]\w*", "a", re.sub(r"-?\d+", "0", token.lower()))


def mutated(text, random):
    """Most mutations keep the syntax, since those reach the furthest."""
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        by_line = random.random() < 0.15
        parts = (text.splitlines(keepends=True) if by_line else TOKEN.findall(text)) or ["x"]
        places = [index for index, part in enumerate(parts) if part.strip()] or [0]
        numbers = [index for index in places if kind_of(parts[index]) == "0"] or places
        at, other = random.choice(places), random.choice(places)
        match random.choice(
            ("delete", "repeat", "swap", "cut", *(() if by_line else ("odd", *["number", "alike"] * 5)))
        ):
            case "delete":
                del parts[at]
            case "repeat":
                parts.insert(at, parts[other] + " ")
            case "swap":
                parts[at], parts[other] = parts[other], parts[at]
            case "cut":
                del parts[at:]
            case "odd":
                parts[at] = random.choice(ODDITIES) + random.choice(("", parts[at]))
            case "number":
                parts[random.choice(numbers)] = random.choice(NUMBERS)
            case "alike":
                parts[at] = random.choice([part for part in parts if kind_of(part) == kind_of(parts[at])])
        text = "".join(parts)
    return text


@contextmanager
def in_time():
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail(f"no answer after {SECONDS} seconds"))
    signal.alarm(SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


def runs(text, name, target):
    with in_time():
        try:
            compiled = program(text, name).compile(backend_of(target))
            outputs = compiled.run(sample_inputs(compiled.inputs, 0))
        except accy.Error as error:
            assert "error: " in str(error) and len(str(error)) < 2000
            return False
    assert {name: array.shape for name, array in outputs.items()} == {
        port.name: port.spec.shape for port in compiled.outputs
    }
    return True


def try_mutants(config, text, name, target, factor=1):
    verdicts = set()

    @seed(config.getoption("--mutant-seed"))
    @settings(
        max_examples=factor * config.getoption("--mutants"),
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True).map(lambda random: mutated(text, random)))
    def test(mutant):
        verdicts.add(runs(mutant, name, target))

    assert runs(text, name, target)
    test()
    assert False in verdicts


PAIRS = [(name, target) for name in SOURCES for target in STAGES]


@pytest.mark.parametrize(("name", "target"), [*PAIRS, *((name, "ref") for name in SOURCES)])
def test_tiny(pytestconfig, name, target):
    try_mutants(pytestconfig, SOURCES[name], "mutant.tiny", target, factor=4)


@pytest.mark.parametrize(("name", "target", "stage"), [(*pair, stage) for pair in PAIRS for stage in STAGES[pair[1]]])
def test_ir(pytestconfig, name, target, stage):
    try_mutants(pytestconfig, stage_text(name, target, stage), "mutant.mlir", target)


@pytest.mark.parametrize("stage", ["lower-to-kernel", "hopper-tile", "kernel-plan-memory"])
def test_ir_for_hopper(pytestconfig, stage):
    try_mutants(pytestconfig, stage_text("hopper", "cuda", stage), "mutant.mlir", "cuda")
