"""`program.check` and --check pass right outputs and fail spoiled ones, at any depth."""

import json
import pickle
from functools import cache

import numpy as np
import onnx
import pytest

import accy
from accy.dialects import tiny
from accy.runtime.checking.checker import Checker
from accy.runtime.checking.verdict import Status
from accy.support.comparison import ANY_TARGET
from accy.support.sampling import sample_inputs
from tests.helpers import accy_run, backend_of, program


def mlp(dtype, layers, rows=16, width=64, step="cast(relu({}), {dtype})", last="{}"):
    lines = [f"input h0 : {dtype}[{rows}, {width}]"]
    for layer in range(layers):
        product = f"h{layer} @ w{layer} * {(2 / width) ** 0.5}"
        lines += [f"input w{layer} : {dtype}[{width}, {width}]", f"h{layer + 1} = {step.format(product, dtype=dtype)}"]
    return "\n".join([*lines, f"y = {last.format(f'h{layers}')}", "output y"])


def transformer(dtype, blocks):
    lines = [f"input h0 : {dtype}[16, 32]"]
    for i in range(blocks):
        lines += [f"input {name}{i} : {dtype}[32, 32]" for name in "qkvud"]
        lines += [
            f"c{i} = h{i} - mean(h{i}, axis=1, keepdims=True)",
            f"n{i} = c{i} / sqrt(mean(c{i} * c{i}, axis=1, keepdims=True) + 1e-5)",
            f"p{i} = softmax((n{i} @ q{i}) @ transpose(n{i} @ k{i}) / 180)",
            f"a{i} = h{i} + cast(p{i} @ (n{i} @ v{i}) / 6, {dtype})",
            f"h{i + 1} = a{i} + cast(cast(tanh(a{i} @ u{i} / 6), {dtype}) @ d{i} / 6, {dtype})",
        ]
    return "\n".join([*lines, f"y = h{blocks}", "output y"])


def iterated(step, count):
    steps = (f"h{i + 1} = {step.format(h=f'h{i}')}" for i in range(count))
    return "\n".join(["input x : f32[16, 16]", "h0 = sigmoid(x @ x / 4)", *steps, f"y = h{count}", "output y"])


PROGRAMS = {
    "mlp": mlp("f32", 6),
    "deep mlp": mlp("f32", 16, width=32),
    "f16 mlp": mlp("f16", 4, rows=128, width=256),
    "bf16 mlp": mlp("bf16", 4, rows=256, width=256),
    "quantised mlp": mlp("f32", 4, rows=256, width=256, step="round(tanh({}) * 127) / 127"),
    "one block": transformer("f32", 1),
    "two blocks": transformer("f32", 2),
    "long sum": "input x : f32[100000]\ny = sum(x)\noutput y",
    "long dot product": "input a : f32[2, 100000]\ninput b : f32[100000]\ny = a @ b\noutput y",
    "convolution": "input x : f32[2, 512, 12]\ninput w : f32[4, 512, 3]\ny = tanh(conv1d(x, w, pad=1) / 40)\noutput y",
    "long elementwise chain": iterated("{h} - 0.02 * tanh({h})", 40),
}
SPOILERS = {
    "1% more": lambda y: y * 1.01,
    "1% less": lambda y: y * 0.99,
    "zeroed": np.zeros_like,
    "negated": np.negative,
    "shifted by a row": lambda y: np.roll(y, 1, 0) if y.ndim else y + 1,
    "NaN": lambda y: y * np.nan,
    "infinite": lambda y: y + np.inf,
}
CHAOS = iterated("3.9 * {h} * (1 - {h})", 60)
CANCELLING = "input x : f32[1000]\ny = sum(x - mean(x))\noutput y"
VARIANCE = "input x : f32[4, 999]\nz = x + 3000\nm = mean(z, axis=1)\ny = mean(z * z, axis=1) - m * m\noutput y"
INNER_NOISE = "input x : f32[8, 999]\nn = sum(x - mean(x, axis=1, keepdims=True), axis=1)\ny = sum(n * n)\noutput y"
# Each comparison is of two sums that are equal but for their rounding.
FLIPPING = "input x : f32[64, 99]\ny = cast(sum(x, axis=1) > sum(x[:, ::-1] * 3, axis=1) / 3, f32)\noutput y"


@cache
def ran(text, target="vulkan", **schedule):
    source = program(text)
    compiled = source.compile(backend_of(target), schedule=schedule)
    inputs = sample_inputs(compiled.inputs, 1)
    return source, inputs, compiled.measure(inputs), compiled


@pytest.mark.parametrize("name", PROGRAMS)
def test_right_outputs_pass_and_spoiled_ones_fail(name):
    source, inputs, result, _ = ran(PROGRAMS[name])
    checker, y = Checker(source.lower("ref"), inputs), result.outputs["y"]
    assert checker.compare({"y": y}, ANY_TARGET).message.startswith("within rounding error of ref")
    statuses = {kind: checker.compare({"y": spoil(y)}, ANY_TARGET).status for kind, spoil in SPOILERS.items()}
    assert statuses == dict.fromkeys(SPOILERS, Status.FAILED)


@pytest.mark.parametrize("target", ["gpu", "cuda"])
def test_a_deep_program_passes_on_the_other_targets(target):
    source, inputs, result, _ = ran(PROGRAMS["one block"], target)
    compared = source.check(inputs, result).fields["compared_with"]
    assert compared == ["ref"] + ["predicted cycles"] * (target == "gpu")


def test_one_wrong_element_of_a_deep_program_fails():
    source, inputs, result, _ = ran(PROGRAMS["two blocks"])
    y = result.outputs["y"].copy()
    y[3, 5] += 1e-3
    with pytest.raises(accy.Error, match=r"1 of 512 elements differ; the worst is at \[3, 5\]"):
        source.check(inputs, y)


def test_noise_of_1_percent_fails_in_16_bit_floats():
    source, inputs, result, _ = ran(PROGRAMS["bf16 mlp"])
    y = result.outputs["y"]
    with pytest.raises(accy.Error, match="check failed"):
        source.check(inputs, y * np.random.default_rng(0).choice([0.99, 1.01], y.shape))


def test_tf32_passes_only_where_it_was_asked_for():
    source, inputs, result, _ = ran(mlp("f32", 3, rows=64), "cuda", precision="tf32")
    assert source.check(inputs, result).passed
    with pytest.raises(accy.Error, match="check failed"):
        source.check(inputs, result.outputs)
    with pytest.raises(accy.Error, match="check failed"):
        source.check(inputs, type(result)({"y": result.outputs["y"] * 1.01}, float_mode=result.float_mode))


@pytest.mark.parametrize("expression", ["sum(x)", "x @ (x * 0 + 1)"])
@pytest.mark.parametrize(("last", "status"), [(0.1, Status.PASSED), (-0.17, Status.NOT_CHECKED)])
def test_an_accumulator_that_drifts_is_no_false_alarm(expression, last, status):
    x = np.repeat([0.1, last], [40000, 20000]).astype(np.float32)
    source, one_by_one = program(f"input x : f32[60000]\ny = {expression}\noutput y"), x.cumsum()[-1]
    assert abs(one_by_one - source(x)) > 0.5
    assert Checker(source.lower("ref"), {"x": x}).compare({"y": one_by_one}).status is status


def test_an_argmax_may_flip_only_at_a_near_tie():
    source = program("input x : f32[40, 3]\ninput w : f32[3, 3]\ny = argmax(x @ w, axis=1)\noutput y")
    inputs = sample_inputs(source.reference.inputs, 0) | {"w": np.array([[1, 0, 0], [1, 0, 1], [0, 0, 1]])}
    inputs["x"][0] = 1, 1, 1
    y = source(**inputs)
    assert y[0] == 0 and source.check(inputs, np.r_[2, y[1:]]).passed
    with pytest.raises(accy.Error, match=r"the worst is at \[39\]"):
        source.check(inputs, np.r_[y[:-1], (y[-1] + 1) % 3])


@pytest.mark.parametrize("text", [CHAOS, CANCELLING], ids=["chaos", "cancelling"])
def test_an_ill_conditioned_program_is_not_checked(text):
    source, inputs, result, _ = ran(text)
    with pytest.raises(accy.Error, match="not checked: output 'y' is too ill-conditioned") as caught:
        source.check(inputs, result)
    assert pickle.loads(pickle.dumps(caught.value)).verdict.fields["status"] == "not checked"
    assert str(source.check(inputs, source(**inputs))) == "bit-identical to ref"


@pytest.mark.parametrize("text", [CHAOS, CANCELLING, VARIANCE, INNER_NOISE], ids=["chaos", "sum", "variance", "inner"])
def test_right_operations_do_not_pass_an_ill_conditioned_program(text):
    source, inputs, result, compiled = ran(text)
    with pytest.raises(accy.NotPassedError, match="not checked"):
        source.check(inputs, result, compiled=compiled)


def test_operations_compared_singly_settle_comparisons_that_flip():
    source, inputs, result, compiled = ran(FLIPPING)
    with pytest.raises(accy.NotPassedError, match="not checked"):
        source.check(inputs, result)
    assert "each operation is within rounding error" in str(source.check(inputs, result, compiled=compiled))
    with pytest.raises(accy.NotPassedError):
        source.check(inputs, 1 - result.outputs["y"], compiled=compiled)


def test_a_bf16_scalar_is_not_rounded_back_to_the_right_value():
    source = program("input x : f32[2]\ny = cast(sum(x), bf16)\noutput y")
    # The sum is a tie between 1 and the next bf16.
    assert source.check([[1, 2**-8]], 1.0).passed
    with pytest.raises(accy.NotPassedError, match=r"it is 1\.00999"):
        source.check([[1, 2**-8]], 1.01)


def test_a_failure_names_the_first_wrong_operation(monkeypatch):
    source, inputs, result, compiled = ran(PROGRAMS["two blocks"])
    monkeypatch.setattr(tiny.Tanh, "evaluate", lambda self, x: np.tanh(x) * 1.001)
    with pytest.raises(accy.Error, match=r"test.tiny:11:\d+: .* wrong on its own operands is this tanh"):
        source.check(inputs, result, compiled=compiled)


def test_a_custom_call_has_the_tolerance_of_its_expansion():
    accy.register("gram", numpy=lambda x: x @ x.T, expand=lambda x: x @ x.T)
    source = accy.program(x=accy.f32(8, 64))(lambda x: accy.custom_call("gram", x, type=accy.f32(8, 8)))
    inputs = sample_inputs(source.reference.inputs, 0)
    assert "within rounding error" in str(source.check(inputs, source.run(inputs, "vulkan")))


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({}, "no value is given for the output 'y'"),
        ({"y": np.zeros(3)}, r"output 'y' has shape \[3\]"),
        ([1, 2], r"has shape \[2\]"),
    ],
)
def test_outputs_of_the_wrong_form(outputs, message):
    with pytest.raises(accy.Error, match=message):
        program(CANCELLING).check([np.ones(1000)], outputs)


@pytest.mark.parametrize(
    ("text", "factor", "status"),
    [(PROGRAMS["mlp"], 1, "passed"), (PROGRAMS["mlp"], np.nan, "failed"), (CANCELLING, 1, "not checked")],
    ids=["passed", "failed", "not checked"],
)
def test_the_json_has_the_verdict(here, monkeypatch, text, factor, status):
    (here / "p.tiny").write_text(text)
    measure = accy.Compiled.measure

    def spoiled(self, inputs, **watching):
        result = measure(self, inputs, **watching)
        result.outputs["y"] = result.outputs["y"] * factor
        return result

    monkeypatch.setattr(accy.Compiled, "measure", spoiled)
    done = accy_run("p.tiny", "--target", "vulkan", "--seed", 1, "--check", "--json")
    check = json.loads(done.stdout, parse_constant=pytest.fail)["check"]
    assert (check["passed"], check["status"], check["compared_with"]) == (status == "passed", status, ["ref"])
    assert done.exit_code == (0 if status == "passed" else 3)
    assert check["worst_error"] is None if status == "failed" else 0 < check["worst_error"] <= check["allowed_error"]


@pytest.mark.parametrize("outputs", [[3, 7], [[3, 7]], (np.array([3, 7]),), {"y": [3, 7]}])
def test_a_lone_output_in_each_form(outputs):
    assert program("input x : f32[2, 2]\ny = sum(x, axis=1)\noutput y").check([[[1, 2], [3, 4]]], outputs).passed


def onnx_model(folder, signature, body):
    text = f'<ir_version: 10, opset_import: ["" : 21]> model {signature} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "model.onnx")
    return folder / "model.onnx"


def test_onnxruntime_may_keep_float32_between_float16_nodes(here):
    signature = "(float16[4096, 1] x, float16[1, 2] w) => (int64[4096, 1] y)"
    path = onnx_model(here, signature, "p = MatMul(x, w) y = ArgMax <axis = 1> (p)")
    # Many of the two columns' products round to the same float16.
    np.save("w.npy", [[2 - 2**-9, 2 - 2**-10]])
    done = accy_run(path, "--target", "vulkan", "--check", "--input", "w=w.npy", "--seed", 0)
    assert done.exit_code == 0 and "rounds less often" in done.stdout


def test_onnxruntime_does_not_fail_an_ill_conditioned_model(here):
    path = onnx_model(here, "(float[9999] x) => (float[1] y)", "m = ReduceMean(x) c = Sub(x, m) y = ReduceSum(c)")
    done = accy_run(path, "--target", "ref", "--check")
    assert done.exit_code == 3 and "not checked" in done.stderr


def test_a_factor_that_tf32_rounds_to_infinity_is_no_false_alarm():
    source, _, _, compiled = ran(mlp("f32", 1, rows=64, step="{}"), "cuda", precision="tf32")
    inputs = {"h0": np.eye(64) / 4, "w0": np.full((64, 64), np.finfo(np.float32).max)}
    result = compiled.measure(inputs)
    assert np.isnan(result.outputs["y"]).all()
    with pytest.raises(accy.NotPassedError, match="not checked"):
        source.check(inputs, result)


def test_zero_times_a_factor_of_unknown_sign_is_either_zero():
    source = program("input x : f32[1, 3]\ninput z : f32[1, 2]\ny = sum(x, axis=1, keepdims=True) @ z\noutput y")
    inputs = {"x": np.float32([[1, 1e-9, -1]]), "z": np.zeros((1, 2), np.float32)}
    assert source.reference.executable.enclosures(inputs)["y"].holds(np.array([[0.0, -0.0]])).all()


def test_a_sum_whose_error_cancels_still_changes_later_roundings():
    source = "input x : f32[2000, 16]\nd = x - sum(x, axis=1, keepdims=True)\ny = d - max(d, axis=1, keepdims=True)"
    x = np.random.default_rng(0).standard_normal((2000, 16), np.float32)
    d = x - x.cumsum(1)[:, -1:]
    program(f"{source}\noutput y").check({"x": x}, {"y": d - d.max(1, keepdims=True)})


def test_the_verdict_says_when_subnormals_may_have_been_flushed():
    def verdict(result, x):
        made = program(f"input x : f32[4]\ny = {result}\noutput y")
        return made.check({"x": x}, made.compile("tpu").measure({"x": x}))

    assert "flush to zero" not in str(verdict("exp(x) + sigmoid(x)", [0.1, 0.2, 0.3, 0.4]))
    assert "flush to zero" in str(verdict("x * 3", [1e-40, 1, 2, 3]))
    with pytest.raises(accy.NotPassedError, match="flush to zero"):
        verdict("x * 3 > 0", [1e-40, 1e-41, 2, 3])
