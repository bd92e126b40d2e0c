"""Composite operations: their meaning, their recognition, legalisation, and what users' semantics see of them."""

import math

import numpy as np
import onnx
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.text import new_context, parse_module, print_module, verify
from accy.dialects.tiny.interpreter import evaluate, inputs_of
from accy.dialects.tiny.tolerance import enclosures
from accy.passes.tiny import legalise
from accy.passes.tiny.legalise import Legalise, LegalOps, Obstacle, decompose
from accy.passes.tiny.recognise import RecogniseComposites
from accy.support.diagnostics import Source
from accy.support.ieee import identical
from tests.helpers import program

HEAD = """
input x : f32[8, 8]
input z : f32[8, 8]
input w : f32[3, 6]
input h : f16[8, 8]
input m : bool[8, 8]
input q : f32[4, 5, 8]
input k : f32[2, 7, 8]
input v : f32[2, 7, 3]
"""
CENTRED = "d = x - mean(x, 1, keepdims=True); "
VARIANCE = "mean(d * d, 1, keepdims=True)"
POWERS = "e = exp(x - max(x, 1, keepdims=True)); "
SCORES = "x @ transpose(z)"


def source(text):
    return program(HEAD + text.replace("; ", "\n") + "\noutput y" * ("output" not in text))


def composites(module):
    return [op for op in module.ops if isinstance(op, tiny.Composite)]


def names(module):
    return [op.name.removeprefix("tiny.") for op in composites(module)]


def samples(module):
    """Ordinary inputs, and then some with subnormals, numbers whose squares or doubles overflow, infinities and NaN."""
    random, edges = np.random.default_rng(0), [0.0, 1e-45, 3e-39, 20.0, 2e19, 3e38, np.inf, np.nan]
    for share in (0, 0.05, 1):
        arrays = {}
        for port in inputs_of(module):
            usual = 3 * random.standard_normal(shape := port.spec.shape)
            array = np.where(random.random(shape) < share, np.copysign(random.choice(edges, shape), usual), usual)
            with np.errstate(over="ignore"):
                arrays[port.name] = array.astype(port.spec.dtype.numpy) if port.spec.dtype.is_float else usual > -2
        yield arrays


def recognised(module):
    """The module after recognition, which must have kept every output's bits, and the bounds that --check allows."""
    RecogniseComposites().apply(new_context(), after := module.clone())
    verify(after)
    after = parse_module(Source("p.mlir", print_module(after)))
    for inputs in samples(module):
        ours, theirs = ([evaluate(each, inputs)["y"], *enclosures(each, inputs)["y"]] for each in (after, module))
        assert all(identical(*(np.float64(each) for each in pair)).all() for pair in zip(ours, theirs, strict=True))
    return after


# ---- Meaning ----


def softmax(x):
    return (e := np.exp(x - x.max(-1, keepdims=True))) / e.sum(-1, keepdims=True)


def grouped_attention(q, k, v, scale=8**-0.5, bias=0):
    return softmax(q @ k.repeat(2, 0).mT * scale + bias) @ v.repeat(2, 0)


MEANINGS = {
    "layer_norm(x, z[0], z[1])": lambda x, z, **_: (
        (x - x.mean(1)[:, None]) / (x.var(1)[:, None] + 1e-5) ** 0.5 * z[0] + z[1]
    ),
    "layer_norm(x, z[0], axis=0, eps=2)": lambda x, z, **_: (x - x.mean(0)) / (x.var(0) + 2) ** 0.5 * z[0][:, None],
    "rms_norm(x, z, axis=[0, 1])": lambda x, z, **_: x / ((x * x).mean() + 1e-5) ** 0.5 * z,
    "gelu(x)": lambda x, **_: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    'gelu(x, "tanh")': lambda x, **_: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "attention(q, k, v)": lambda q, k, v, **_: grouped_attention(q, k, v),
    "attention(q, k, v, x[:5, :7], 0.1)": lambda q, k, v, x, **_: grouped_attention(q, k, v, 0.1, x[:5, :7]),
    "attention(q, k, v, m[0, :7])": lambda q, k, v, m, **_: grouped_attention(q, k, v, bias=np.log(m[0, :7])),
    "attention(q, k, v, causal=True)": lambda q, k, v, **_: grouped_attention(q, k, v, bias=np.log(np.tri(5, 7))),
}


@pytest.mark.parametrize("call", MEANINGS)
def test_meaning(call):
    inputs = next(samples((built := source(f"y = {call}")).module))
    with np.errstate(divide="ignore"):
        expected = MEANINGS[call](**{name: np.float64(array) for name, array in inputs.items()})
    assert np.allclose(got := built.run(inputs, "ref")["y"], expected, 1e-4, 1e-5)
    assert len(composites(built.module)) == 1 and (evaluate(built.module, inputs)["y"] == got).all()


def test_a_causal_offset_lets_a_query_see_the_cache():
    text = source("y = attention(q, k, v, causal=True)").ir().replace("causal = 0", "causal = 2")
    inputs = next(samples((built := program(text, "p.mlir")).module))
    bias = np.where(np.tri(5, 7, 2), 0, -np.inf)
    assert np.allclose(built.run(inputs, "ref")["y"], grouped_attention(*map(inputs.get, "qkv"), bias=bias), 1e-4, 1e-5)


def test_attention_counts_its_two_products():
    built = source("y = attention(q, k, v)")
    assert composites(built.module)[0].macs == built.compile("gpu", 0).estimate()["macs"] == 4 * 5 * 7 * (8 + 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("layer_norm(x, q[:, :1])", "a weight of f32.4, 1, 8. does not broadcast over f32.8, 8."),
        ("layer_norm(x, eps=z)", "eps must be a number"),
        ("rms_norm(x, eps=nan)", "needs a finite f32 as its epsilon"),
        ('gelu(x, "fast")', 'approximate must be "none" or "tanh"'),
        ("attention(q, v, v)", "attention needs a query of"),
        ("attention(1, 2, 3)", "attention needs a query of"),
        ("attention(q[:3], k, v)", "a whole number of query heads"),
        ("attention(x, x, x, m[None])", "does not broadcast over the scores"),
        ("attention(x, x, x, cast(m, i8))", "a mask is a bool, or a float"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(accy.Error, match=message):
        source(f"y = {call}")


NAMED = "input a : f32[row=4, lane=4]; input b : f32[lane=4]; input c : f32[lane=4, row=4]; input u : f32[4, 4]; "


@pytest.mark.parametrize(
    "call",
    [
        'layer_norm(a, b, axis="row")',
        'layer_norm(a, bias=b, axis="row")',
        "attention(a, c, u)",
        "attention(u, a, c)",
        "attention(a, u, u, c)",
        "attention(u, a, u, b)",
        "attention(a[:, None, None, :1], b[:, None, None, None], u[:, None, None])",
    ],
)
def test_two_names_cannot_meet_on_one_axis(call):
    with pytest.raises(accy.Error, match="'lane' and 'row' meet here"):
        source(f"{NAMED}y = {call}")


def test_names_pass_through_weights_and_grouped_heads():
    assert source(f"{NAMED}y = rms_norm(u, b, axis=0)").outputs["y"].axis_names == ("lane", "")
    types = accy.f32(2, head=4, token=3, lane=5), accy.f32(batch=2, group=2, key=6, lane=5)
    grouped = accy.program(*types)(lambda q, k: accy.attention(q, k, k))
    assert grouped.outputs["out"].axis_names == ("batch", "head", "token", "lane")


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("softmax %x {axes = [2]}", "needs distinct axes"),
        ("softmax %h {axes = [1]}", "takes f32, not f16"),
        ("layer_norm %x {axes = [1], epsilon = 1.0e999}", "too large"),
        ("gelu %x {scale = 0.0}", "needs a scale of about 0.707107"),
        ("attention %x, %x, %x {fill = 1.0e300}", "needs a finite f32 as its fill"),
        ("attention %x, %x", "takes 3 operands, or 4 with a mask"),
        ("attention %x, %x, %x, %h", "needs a mask of bool or f32"),
    ],
)
def test_bad_ir(op, message):
    inputs = ['%x = tiny.input {name = "x"} : tensor<2x2xf32>', '%h = tiny.input {name = "h"} : tensor<2x2xf16>']
    with pytest.raises(accy.Error, match=message):
        program("\n".join([*inputs, f"%y = tiny.{op} : tensor<2x2xf32>"]), "p.mlir")


def test_the_functions_names_are_free_for_variables_and_custom_calls():
    named = program("input gelu : f32[2]\nattention = gelu(gelu)\nlayer_norm = attention + gelu\noutput layer_norm")
    assert (named([0, 20]) == [0, 40]).all()
    accy.register("rms_norm", version=17, expand=lambda x: accy.gelu(x) + 1)
    called = accy.program(accy.f32(2))(lambda x: accy.custom_call("rms_norm", x, version=17).sum())
    assert called([0, 20]) == 22 and (called.grad()([0, 20]) == [0.5, 1]).all()


# ---- Recognition ----

FIRES = {
    "softmax": [
        POWERS + "y = e / sum(e, 1, keepdims=True)",
        POWERS + "y = 1 / sum(e, 1)[:, None] * e",
        "y = exp(x - max(x, 0)) / sum(exp(x - stop_gradient(max(x, 0))), 0)",
        "t = transpose(w); e = exp(t - max(t)); y = e / sum(e)",
    ],
    "layer_norm": [
        CENTRED + f"y = d / sqrt({VARIANCE} + 1e-5) * z[0] + z[1]",
        CENTRED + f"y = z[0] * (1 / sqrt(1e-12 + {VARIANCE}) * d)",
        CENTRED + "y = (x - mean(x, 1)[:, None]) / sqrt(sum(d * d, 1) * 0.125 + 0.001)[:, None]",
        "y = w * (1 / sqrt(mean(w * w, 1, keepdims=True) + 1e-6))",
        "d = x - z; " + f"y = d / sqrt({VARIANCE} + 1e-5)",
        "d = cast(h, f32); " + f"y = cast(d / sqrt({VARIANCE} + 1e-5), f16)",
    ],
    "gelu": [
        "y = 0.5 * x * (1 + erf(x * 0.70710678))",
        "y = x * (erf(x / sqrt(2)) + 1) / 2",
        "y = x * (0.5 * (1 + erf(x / 1.4142)))",
        "y = 0.5 * x * (1 + tanh(sqrt(2 / 3.14159265) * (x + 0.044715 * x * x * x)))",
        "y = 0.5 * (1 + tanh(0.7979 * (x * x * x * 0.044715 + x))) * x",
        "y = 0.5 * x * (1 + tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))",
    ],
    "attention": [
        f"y = softmax({SCORES} * 0.177) @ z",
        f"y = softmax({SCORES} / sqrt(8) + z[0]) @ h",
        f"y = softmax(z + 0.3 * ({SCORES})) @ z",
        f"y = softmax(where(m, {SCORES}, -inf)) @ z",
        "y = softmax(where(m, -1e9, (x * 0.5) @ z)) @ z",
        f"s = {SCORES}; e = exp(s - max(s, 1)[:, None]); y = e / sum(e, 1)[:, None] @ z",
        f"p = softmax({SCORES} + z); y = where(p != p, 0, p) @ z",
    ],
}
MUST_NOT_FIRE = [
    # Without the maximum, it overflows where a softmax does not.
    "y = exp(x) / sum(exp(x), 1, keepdims=True)",
    POWERS + "y = e / sum(e, 0, keepdims=True)",
    # The sums of the rows, along the columns.
    POWERS + "y = e / sum(e, 1)",
    POWERS + "y = e / transpose(sum(e, 1, keepdims=True))",
    "e = exp(x - max(z, 1, keepdims=True)); y = e / sum(e, 1, keepdims=True)",
    POWERS + "y = e / stop_gradient(sum(e, 1, keepdims=True))",
    POWERS + "y = e / sum(e, 1, keepdims=True); output y, e",
    "e = exp(h - max(h)); y = e / cast(sum(e), f16)",
    CENTRED + f"y = d / (sqrt({VARIANCE}) + 1e-5)",
    CENTRED + f"y = x / sqrt({VARIANCE} + 1e-5)",
    CENTRED + f"y = d / sqrt({VARIANCE} + z[0, 0])",
    CENTRED + f"y = z[0] * d / sqrt({VARIANCE} + 1e-5)",
    CENTRED + "y = d / sqrt(sum(d * d, 1, keepdims=True) / 7 + 1e-5)",
    CENTRED + "y = d / sqrt(mean(x * x, 1, keepdims=True) - mean(x, 1)[:, None] * mean(x, 1)[:, None] + 1e-5)",
    # A sixth is not exact, so this rounds differently from a division.
    "y = w / sqrt(sum(w * w, 1, keepdims=True) * (1 / 6) + 1e-5)",
    "y = 0.5 * z * (1 + erf(x * 0.70710678))",
    "y = 0.5 * x * (1 + erf(x * 0.8))",
    "y = 0.5 * x * (2 + erf(x * 0.70710678))",
    "y = 0.5 * x * (1 + tanh(0.7979 * (x + 0.05 * x * x * x)))",
    "t = clip(x, -2, 2); y = 0.5 * x * (1 + tanh(0.7979 * (t + 0.044715 * t * t * t)))",
    "y = 0.5 * h * (1 + erf(h * 0.70710678))",
]
NO_ATTENTION = [
    f"y = softmax({SCORES}, axis=0) @ z",
    f"y = z @ softmax({SCORES})",
    f"y = softmax({SCORES} * z) @ z",
    f"y = softmax(2 / ({SCORES})) @ z",
    f"y = softmax(({SCORES} + z) * 0.5) @ z",
    f"y = softmax(where(m, {SCORES}, z)) @ z",
    f"y = cast(softmax({SCORES}), f16) @ h",
    f"p = softmax({SCORES}); y = where(p != p, 1, p) @ z",
    f"p = softmax({SCORES}); y = p @ z; output y, p",
    f"s = {SCORES}; y = softmax(s * 0.5) @ s",
]


@pytest.mark.parametrize(("name", "text"), [(name, text) for name, texts in FIRES.items() for text in texts])
def test_fires(name, text):
    after = recognised(source(text).module)
    assert names(after) == [name]
    assert not any(isinstance(op, tiny.Transcendental | tiny.Reduction | tiny.Matmul) for op in after.ops)


@pytest.mark.parametrize("text", MUST_NOT_FIRE)
def test_must_not_fire(text):
    assert print_module(recognised(module := source(text).module)) == print_module(module)


@pytest.mark.parametrize("text", NO_ATTENTION)
def test_is_no_attention(text):
    assert names(recognised(source(text).module)) == ["softmax"]


@pytest.mark.parametrize("call", ["softmax(q, [0, 2])", "layer_norm(q)", "rms_norm(q, axis=1)", 'gelu(q, "tanh")'])
def test_a_decomposition_is_recognised_again(call):
    decompose(opened := (module := source(f"y = {call}").module).clone())
    assert not names(opened)
    assert [op.record for op in composites(recognised(opened))] == [op.record for op in composites(module)]


def test_python_spellings():
    @accy.program(accy.f32(3, 6))
    def norms(x):
        centred = x - x.mean(-1, keepdims=True)
        x = centred * ((centred**2).mean(-1, keepdims=True) + 1e-6) ** -0.5
        return {"y": 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))}

    assert names(recognised(norms.module)) == ["layer_norm", "gelu"]


def model(tmp_path, nodes):
    numbers = {"half": 0.5, "one": 1, "two": 2, "three": 3, "zero": 0, "eps": 1e-5, "root2": 1.4142135}
    numbers |= {"cubic": 0.044715, "scale": 0.7978846}
    constants = ", ".join(f"float {name} = {{{number:.8f}}}" for name, number in numbers.items())
    text = f"g (float[6, 6] x) => (float[6, 6] y) <{constants}, int64[1] last = {{-1}}> {{ {nodes} }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 23]> {text}'), tmp_path / "m.onnx")
    return accy.load(tmp_path / "m.onnx")


# As PyTorch exports nn.LayerNorm before opset 17, LlamaRMSNorm, nn.GELU, NewGELUActivation and its attention.
EXPORTS = [
    (
        "layer_norm",
        "m = ReduceMean(x, last) d = Sub(x, m) s = Pow(d, two) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e) "
        "y = Div(d, r)",
    ),
    (
        "layer_norm",
        "s = Pow(x, two) v = ReduceMean(s, last) e = Add(v, eps) r = Sqrt(e) i = Reciprocal(r) y = Mul(x, i)",
    ),
    ("gelu", "a = Div(x, root2) e = Erf(a) g = Add(e, one) p = Mul(x, g) y = Mul(p, half)"),
    (
        "gelu",
        "h = Mul(x, half) c = Pow(x, three) k = Mul(c, cubic) s = Add(x, k) a = Mul(s, scale) t = Tanh(a) "
        "g = Add(t, one) y = Mul(h, g)",
    ),
    (
        "attention",
        "t = Transpose(x) q = Mul(x, half) k = Mul(t, half) s = MatMul(q, k) m = Add(s, x) p = Softmax(m) "
        "n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, x)",
    ),
]


@pytest.mark.parametrize(("name", "nodes"), EXPORTS)
def test_exporters_spellings(tmp_path, name, nodes):
    assert names(recognised(model(tmp_path, nodes).module)) == [name]


# ---- Legalisation ----

LAYERS = "a = LayerNormalization(x, x) b = Gelu(a) c = RMSNormalization(b, x) d = Softmax(c) y = Gelu(d)"


def test_a_refusal_lists_each_node_under_its_operator(tmp_path, monkeypatch):
    def no_floats(op):
        return Obstacle("which computes only with integers", op.spec.dtype) if op.spec.dtype.is_float else None

    monkeypatch.setattr(legalise, "PRIMITIVE_OPS", LegalOps(dict.fromkeys(legalise.PRIMITIVE_OPS.rows, (no_floats,))))
    imported = model(tmp_path, LAYERS)
    assert names(imported.module) == ["layer_norm", "gelu", "layer_norm", "softmax", "gelu"]
    with pytest.raises(accy.Error, match=r"LayerNormalization with f32 \(in 'a'\) cannot run on tpu") as caught:
        program(imported.ir(locations=True), "m.mlir").compile("tpu")
    listed = [note.partition(" with f32 cannot")[0] for note in caught.value.notes[:-1]]
    assert listed == ["'b', 'y': Gelu", "'c': RMSNormalization", "'d': Softmax"]


def test_a_target_keeps_the_composites_that_it_lists(monkeypatch):
    def short_rows(op):
        return Obstacle("whose rows are short") if op.spec.shape[-1] > 6 else None

    rows = {**legalise.PRIMITIVE_OPS.rows, tiny.LayerNorm: [short_rows], tiny.Attention: []}
    monkeypatch.setattr(legalise, "PRIMITIVE_OPS", LegalOps(rows))
    norm = "n = w / sqrt(mean(w * w, 1, keepdims=True) + 1e-5)"
    module = source(f"{norm}; y = softmax(gelu(layer_norm(x)) @ z) @ softmax(z); output y, n").module
    Legalise("gpu").apply(new_context(), module)
    assert names(module) == ["layer_norm", "attention"] and composites(module)[0].record.rms


def test_a_users_backend_gets_primitives():
    class Plain(type(accy.backend("ref"))):
        def pipeline(self, module, options):
            return []

    assert not names(source("y = softmax(x)").lower(Plain()))


# ---- Users' semantics and hooks ----


@accy.program(x=accy.f32(2, 3))
def loss(x):
    return (accy.softmax(x) * x).sum()


class Names(accy.Semantics):
    def default(self, op, *operands):
        return {op.name}.union(*operands)


class WithSoftmax(Names):
    def softmax(self, op, x):
        return x | {("softmax", op.settings["axes"])}


def test_a_semantics_sees_a_composite_only_with_a_handler():
    plain = loss.interpret(Names())["out"]
    assert {"max", "exp", "div"} <= plain and "softmax" not in plain
    assert loss.interpret(WithSoftmax())["out"] == {"input", ("softmax", (1,)), "mul", "sum"}
    assert "div" in loss.analyze(Names())[loss.operations[0]]


def test_rules_reach_into_a_decomposition():
    x = np.arange(6.0).reshape(2, 3)
    assert loss.rewrite({"exp": lambda op, a: 1})(x) == pytest.approx(5)
    assert loss.rewrite({"softmax": lambda op, a: 1})(x) == 15


@pytest.mark.parametrize(
    "transform",
    [
        lambda rules: loss.jvp(hooks={"linearize": rules}),
        lambda rules: loss.grad(hooks={"linearize": rules}),
        lambda rules: loss.vmap(2, hooks={"batch": rules}),
    ],
    ids=["jvp", "grad", "vmap"],
)
@pytest.mark.parametrize(("name", "semantics"), [("exp", Names), ("softmax", WithSoftmax)])
def test_a_hook_sees_what_it_handles_and_finds_its_analysis(transform, name, semantics):
    seen = []
    transform(loss.analyze(semantics()).rules(**{name: lambda found, op, x: seen.append((op.generated, found[op]))}))
    ((generated, found),) = seen
    assert not generated and "div" not in found and ("exp" in found) == (name == "exp")
