"""QDQ fusion on `tiny` IR that no importer wrote, and `quantise` and `dequantise` with parameters as operands."""

from collections import Counter

import numpy as np
import pytest
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

import accy
from accy.dialects import tiny
from accy.dialects.text import print_module
from accy.dialects.tiny import array_functions
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.interpreter import evaluate
from accy.dialects.tiny.values import ValueBuilder
from accy.passes.manager import PassManager
from accy.passes.registry import parse_passes
from accy.runtime.programs import Program
from accy.support.diagnostics import Source
from accy.support.dtypes import DType

F32, I8 = DType.F32, DType.I8


class Sketch(ValueBuilder):
    def __init__(self):
        super().__init__(Builder(Block()))
        self.random, self.inputs = np.random.default_rng(0), {}

    def given(self, array, dtype, is_constant=False):
        if is_constant:
            return self.constant(array, dtype)
        self.inputs[name := f"x{len(self.inputs)}"] = array.astype(dtype.numpy)
        return self.op(tiny.Input, record=tiny.Declaration(name), dtype=dtype, shape=array.shape)

    def floats(self, *shape, scales=(), zeros=(), at_run_time=False, is_constant=False):
        """Dequantised bytes. `scales` and `zeros` are the shapes of their parameters."""
        x = self.given(self.random.integers(-128, 128, shape), I8, is_constant)
        if not (scales or at_run_time):
            return self.op(tiny.Dequantise, x, record=tiny.QuantParams.of(0.05, 3))
        scale = self.given(self.random.uniform(0.01, 0.03, scales), F32, not at_run_time)
        return self.broadcasting(tiny.Dequantise, x, scale, self.constant(self.random.integers(-9, 9, zeros), I8))

    def quantised(self, x, scale=0.05, zero=3):
        return self.op(tiny.Quantise, x, record=tiny.QuantParams.of(scale, zero), dtype=I8)

    def finish(self, *outputs):
        for number, each in enumerate(outputs):
            self.builder.insert(tiny.Output.of(tiny.OutputName(f"y{number}"), [each.ssa]))
        return ModuleOp(Region(self.builder.block))

    def fused(self, *outputs, steps=0, pipeline="fuse-qdq"):
        """Counts the operations that give floats after the pass, which may change a result by `steps` at most."""
        expected = evaluate(module := self.finish(*outputs), self.inputs)
        PassManager(verify_each=True).run(parse_passes(pipeline), module)
        for name, found in evaluate(module, self.inputs).items():
            assert abs(found.astype(float) - expected[name]).max() <= steps
        self.module = module
        ops = [op for op in module.ops if isinstance(op, tiny.TinyOp) and op.computes and op.operands]
        return Counter(op.name.removeprefix("tiny.") for op in ops if op.spec.dtype.is_float)


def pad(s, x, value=0):
    return s.op(
        tiny.Pad, x, s.splat(value, F32), record=tiny.SliceParams((0, 1, 0, 2), (1, 2, 1, 1)), shape=(2, 9, 5, 9)
    )


def gather(s, x, axis):
    indices = s.given(np.array([[3, 0], [-1, 2]]), I8).apply(tiny.Maximum, -4).apply(tiny.Minimum, 3)
    return s.op(tiny.Gather, x, indices, record=tiny.Axis(axis))


SELECTIONS = {
    "reshape": lambda s, x: x.reshape((2, 2, 2, 30)),
    "flatten": lambda s, x: x.reshape((2, 120)),
    "transpose": lambda s, x: x.transpose((3, 0, 2, 1)),
    "broadcast": lambda s, x: x.broadcast((3, *x.shape)),
    "slice": lambda s, x: s.value(s.builder.slice(x.ssa, [range(1), range(3, 0, -2), range(5), range(1, 6, 2)])),
    "gather of channels": lambda s, x: gather(s, x, 1),
    "gather of rows": lambda s, x: gather(s, x, 2),
    "concat of channels": lambda s, x: s.op(tiny.Concat, x, x, record=tiny.Axis(1)),
    "concat of rows": lambda s, x: s.op(tiny.Concat, x, x, record=tiny.Axis(2)),
}
# These need constant parameters: positive scales, or a zero point to pad with.
STATIC_SELECTIONS = {
    "pad": pad,
    "max pool": lambda s, x: s.op(tiny.MaxPool, x, record=tiny.PoolParams((2, 2), (tiny.WindowDim(2, 1),) * 2)),
    "max": lambda s, x: s.max(x, [0, 3]),
    "relu": array_functions.relu,
}
ALL_SELECTIONS = SELECTIONS | STATIC_SELECTIONS


def ends_with_dequantise(s):
    return isinstance(s.module.body.block.last_op.operands[0].owner, tiny.Dequantise)


@pytest.mark.parametrize("name", ALL_SELECTIONS)
@pytest.mark.parametrize("scales", [(), (4, 1, 1)], ids=["per tensor", "per axis"])
def test_dequantise_sinks(name, scales):
    s = Sketch()
    assert s.fused(ALL_SELECTIONS[name](s, s.floats(2, 4, 5, 6, scales=scales))) == {"dequantise": 1}
    assert ends_with_dequantise(s)


@pytest.mark.parametrize("name", ALL_SELECTIONS)
def test_run_time_scales_sink_past_layout_operations_only(name):
    s = Sketch()
    s.fused(ALL_SELECTIONS[name](s, s.floats(2, 4, 5, 6, scales=(4, 1, 1), zeros=(4, 1, 1), at_run_time=True)))
    assert ends_with_dequantise(s) == (name in SELECTIONS)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: s.max(s.floats(4, 5, scales=(5,)), [1]),
        lambda s: STATIC_SELECTIONS["max pool"](s, s.floats(2, 4, 5, 6, scales=(6,))),
        lambda s: pad(s, s.floats(2, 4, 5, 6), 0.77),
        lambda s: pad(s, s.floats(2, 4, 5, 6, scales=(4, 1, 1), zeros=(4, 1, 1))),
        lambda s: s.floats(4, 5, scales=(5,)).apply(tiny.Maximum, s.floats(4, 5, scales=(5,))),
        lambda s: s.stop_gradient(s.floats(4, at_run_time=True)),
    ],
    ids=["max of scales", "pool of scales", "inexact pad", "pad of zero points", "two scales", "stop_gradient"],
)
def test_dequantise_must_not_sink(make):
    s = Sketch()
    s.fused(make(s))
    assert not ends_with_dequantise(s)


@pytest.mark.parametrize("name", ALL_SELECTIONS)
def test_quantise_is_hoisted_to_a_product(name):
    s = Sketch()
    product = s.floats(2, 4, 5, 9) @ s.floats(9, 6, scales=(6,), is_constant=True)
    assert not s.fused(s.quantised(ALL_SELECTIONS[name](s, product), 0.4), steps=1)


def test_quantise_must_not_be_hoisted_to_other_floats():
    s = Sketch()
    s.fused(s.quantised(SELECTIONS["slice"](s, s.floats(2, 4, 5, 6).apply(tiny.Tanh))))
    assert [op.name for op in s.module.ops][-4:-1] == ["tiny.tanh", "tiny.slice", "tiny.quantise"]


def test_an_activation_stays_one_unary_chain():
    s = Sketch()
    s.fused(s.quantised(s.floats(4, 5).apply(tiny.Exp).apply(tiny.Tanh).apply(tiny.Minimum, 0.5)))
    names = [op.name.removeprefix("tiny.") for op in s.module.ops if isinstance(op, tiny.Elementwise)]
    assert names == ["dequantise", "exp", "tanh", "minimum", "quantise"]


def test_shared_values_are_hoisted_once():
    s = Sketch()
    x = s.given(s.random.normal(size=(4, 4)), F32)
    for _ in range(40):
        x = x.apply(tiny.Maximum, x.mT)
    assert not s.fused(s.quantised(x)) and len(s.module.ops) == 83


@pytest.mark.parametrize(
    "make",
    [
        lambda s: s.floats(5, 9) + s.floats(9),
        lambda s: s.floats(5, 9) * s.floats(5, 1),
        lambda s: array_functions.mean(s, s.floats(5, 9), [1], keep=True),
        lambda s: s.floats(9) @ s.floats(9, 6, scales=(6,), zeros=(6,)) + s.constant(np.arange(6) / 3, F32),
        lambda s: s.floats(5, 9, scales=(5, 1)) @ s.floats(9, 6) * 0.7,
        lambda s: (
            s.floats(5, 9)
            @ s.op(tiny.Dequantise, s.quantised(s.constant(np.eye(9), F32)), record=tiny.QuantParams.of(0.05, 3))
        ),
    ],
    ids=["add", "mul", "mean", "bias", "scales for rows", "float weights"],
)
def test_operators_fuse(make):
    s = Sketch()
    assert not s.fused(s.quantised(make(s), 0.3137), steps=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda s: s.floats(5, 9, scales=(9,)) @ s.floats(9, 6),
        lambda s: s.floats(5, 9) @ s.floats(9, 6, scales=(9, 1)),
        lambda s: s.floats(5, 9) @ s.floats(9, 6) + s.floats(6),
        lambda s: s.floats(5, 9) + s.floats(5, 9, scales=(9,)),
        lambda s: s.sum(s.floats(5, 9), [1]) / s.constant(np.arange(1, 6), F32),
    ],
    ids=["left scales along the depth", "right scales along the depth", "run-time bias", "per-axis add", "divisors"],
)
def test_operators_must_not_fuse(make):
    s = Sketch()
    assert s.fused(s.quantised(make(s), 0.3137))


def test_a_product_whose_floats_are_needed_is_not_computed_twice():
    s = Sketch()
    product = s.floats(5, 9) @ s.floats(9, 6)
    assert s.fused(product, s.quantised(product))["matmul"] == 1
    assert not any(isinstance(op, tiny.Requant) for op in s.module.ops)


@pytest.mark.parametrize("float_results", ["true", "false"])
def test_a_product_with_a_run_time_scale_for_each_row(float_results):
    s = Sketch()
    rows = s.floats(9, 5, scales=(5,), at_run_time=True).mT
    product = rows @ s.floats(9, 6, scales=(6,), is_constant=True)
    found = s.fused(product, steps=1e-5, pipeline=f"fuse-qdq{{float_results={float_results}}}")
    assert found == ({"convert": 1, "mul": 2} if float_results == "true" else {"dequantise": 2, "matmul": 1})


# ---- Parameters as operands ----


@pytest.mark.parametrize("target", ["ref", "gpu"])
def test_parameters_as_operands(target):
    s = Sketch()
    x = np.array([[0.25, 0.75, -1e9, np.nan], [0.25, 1.5, np.inf, -2.5]])
    parameters = s.given(np.array([[0.5], [1]]), F32), s.constant(np.array([[1], [-2]]), I8)
    q = s.broadcasting(tiny.Quantise, s.given(x, F32), *parameters, dtype=I8)
    text = print_module(s.finish(q, s.broadcasting(tiny.Dequantise, q, *parameters)))
    found = Program.of(Source("p.mlir", text)).run(s.inputs, target)
    assert found["y0"].tolist() == [[1, 3, -128, -128], [-2, 0, 127, -4]]
    assert found["y1"].tolist() == [[0, 1, -64.5, -64.5], [0, 2, 129, -2]]


def test_parameters_as_operands_in_a_fusion_are_refused_by_a_device():
    s = Sketch()
    PassManager().run(parse_passes("fuse-epilogue"), module := s.finish(-s.floats(4, at_run_time=True)))
    program = Program.of(Source("p.mlir", print_module(module)))
    assert program.run(s.inputs, "ref")
    with pytest.raises(accy.Error, match="decomposed before it is fused"):
        program.compile("gpu")


@pytest.mark.parametrize(
    "operation, message",
    [
        ("quantise %x, %x : tensor<4xi8>", "takes 1 or 3 operands"),
        ("quantise %x, %x, %q {zero = 1} : tensor<4xi8>", "not as both"),
        ("quantise %x, %x, %q : tensor<4xui8>", "a zero point of u8"),
        ("dequantise %q, %q, %q : tensor<4xf32>", "needs an f32 scale"),
        ("dequantise %q : tensor<4xf32>", "needs one f32 for its scale"),
    ],
)
def test_bad_parameters_are_refused(operation, message):
    text = '%x = tiny.input {name = "x"} : tensor<4xf32>\n%q = tiny.input {name = "q"} : tensor<4xi8>\n'
    with pytest.raises(accy.Error, match=message):
        Program.of(Source("p.mlir", f'{text}%y = tiny.{operation}\ntiny.output %y {{name = "y"}}')).verify()
