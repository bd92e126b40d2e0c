"""grad, jvp and vmap; users' semantics, hooks and analyses; and custom calls."""

import itertools
import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import accy
from tests.helpers import ROOT, accy_opt, program

X, Y = np.float32([1, 2, 3, 4]), np.float32([5, -6, 7, 8])


@accy.program(x=accy.f32(lane=4), y=accy.f32(lane=4))
def loss(x, y):
    return (x * y).sum("lane")


def counts(source, *names):
    found = Counter(op.name for op in source.verify().operations)
    return [found[name] for name in names]


def generated(name, handler):
    return {name: lambda op, *operands: handler(op, *operands) if op.generated else None}


TO_ADDS = generated("mul", lambda op, a, b: a + b)

# ---- Transforms ----


def test_jvp_has_no_waste():
    forward = loss.jvp()
    assert (list(forward.parameters), list(forward.outputs)) == (["x", "y", "d_x", "d_y"], ["out", "d_out"])
    assert counts(forward, "mul", "add") == [3, 1] and len(forward.operations) == 6
    assert counts(loss.jvp("y"), "mul", "add") == [2, 0]


def test_grad_has_no_waste():
    backward = loss.grad(wrt=("x", "y"))
    assert backward.parameters == backward.outputs == {"x": accy.f32(4), "y": accy.f32(4)}
    assert sorted(op.name for op in backward.operations) == ["broadcast", "constant", "mul", "mul"]
    both = loss.value_and_grad(1)
    assert both.out("y") == 1 and {key: each.tolist() for key, each in both(X, Y).items()} == {"out": 46, "y": [*X]}


def test_vmap_of_grad():
    step, (xs, ys) = loss.grad().vmap(8, in_axes={"x": 0, "y": 0}), np.random.default_rng(0).random((2, 8, 4), "f4")
    assert step.outputs == {"x": accy.f32(8, 4), "y": accy.f32(8, 4)}
    result = step.run({"x": xs, "y": ys}, target="gpu")
    assert np.array_equal(result["x"], ys) and np.array_equal(result["y"], xs)


@accy.program(accy.f32(4), accy.f32(4))
def two(x, y):
    accy.tanh(x), accy.exp(accy.constant(1.0) + 2)
    return {"a": x * x, "b": y + y}


def test_outputs_and_dead_operations():
    assert list(two.jvp().outputs) == ["a", "b", "d_a", "d_b"]
    assert not two.jvp("x")(X, Y, X)["d_b"].any()
    for source in (two, two.vmap(3, {"x": 0}), two.jvp()):
        assert counts(source, "tanh", "exp", "sub") == [1, 1, 0]
    assert len(two.vmap(3, {"x": 0}).operations) == len(two.operations) + 1
    assert counts(two.vmap(3, {"x": 0}), "broadcast") == [1]


def test_primals_and_tangents_are_mapped_separately():
    jacobian = loss.jvp("x").vmap(4, {"d_x": 1}, axis_name="column")
    assert str(jacobian.parameters["d_x"]) == "f32[lane=4, column=4]"
    assert np.array_equal(jacobian(X, Y, np.eye(4))["d_out"], Y)


@pytest.mark.parametrize("order", list(itertools.product(("jvp", "grad", "vmap"), repeat=3)), ids="-".join)
def test_they_compose_in_any_order(order):
    """Each derivative of exp(2x) doubles it."""
    current, output, factor = program("input x : f32\ny = exp(2 * x)\noutput y"), "y", 1
    for name in order:
        if name == "vmap":
            current = current.vmap(2)
        elif name == "jvp":
            floats = list(current.outputs)
            current, factor = current.jvp("x"), 2 * factor
            output = list(current.outputs)[len(floats) + floats.index(output)]
        else:
            if current.outputs[output].shape:
                current = current.interpret(Total(output))
            current, output, factor = current.grad("x", of=output), "x", 2 * factor
    inputs = {name: np.full(spec.shape, 0.25 if name == "x" else 1) for name, spec in current.parameters.items()}
    assert np.allclose(current.run(inputs, "gpu")[output], factor * math.exp(0.5))


class Total(accy.Layer):
    def __init__(self, name):
        self.name = name

    def finish(self, outputs):
        return {self.name: outputs[self.name].sum()}


def test_ties_share_and_relu_is_flat_at_zero():
    kinks = accy.program(accy.f32(4))(lambda x: (accy.relu(x) + 10 * accy.maximum(x, 0)).sum() + 100 * x.max())
    assert kinks.grad()([0, 2, 2, -1]).tolist() == [5, 61, 61, 0]


def test_shared_weights_get_one_gradient_for_the_whole_batch():
    batched = accy.program(accy.f32(7, 2, 3), accy.f32(3, 5))(lambda x, w: (x @ w).sum()).grad("w")
    assert (7, 3, 5) not in [op.type.shape for op in batched.operations]
    assert (batched(np.ones((7, 2, 3)), np.ones((3, 5))) == 14).all()


def test_they_are_passes_and_take_optimised_ir(here):
    (here / "p.tiny").write_text("input x : f32[4]\ninput y : f32[4]\nz = sum(x * y * y)\noutput z")
    pipeline = "fuse-epilogue,grad{wrt=y value=true},jvp{wrt=y},vmap{size=2 inputs=y axes=1}"
    assert accy_opt("p.tiny", "-p", pipeline, "--verify-each", "-o", "p.mlir").exit_code == 0
    result = accy.load("p.mlir").run({"x": X, "y": np.stack([Y, Y], 1), "d_y": np.ones(4)}, "gpu")
    assert list(result) == ["z", "y", "d_z", "d_y"] and (result["d_y"] == 2 * X).all()


def test_grad_of_a_transformer_block_is_jaxs():
    # JAX starts threads, which other tests' processes should not inherit.
    subprocess.run([sys.executable, ROOT / "tests/passes/transforms/against_jax.py"], check=True)


# ---- Semantics ----


class Formula(accy.Semantics):
    def input(self, op):
        return op.settings["name"]

    def mul(self, op, a, b):
        return f"({a} * {b})"

    def default(self, op, *operands):
        return f"{op.name}({', '.join(operands)})"

    def finish(self, outputs):
        return " and ".join(outputs.values())


class Multiplies(accy.Layer):
    count = 0

    def mul(self, op, a, b):
        self.count += 1


class HasMultiply(accy.Semantics):
    def default(self, op, *operands):
        return op.name == "mul" or any(operands)

    def finish(self, outputs):
        return any(outputs.values())


def test_a_semantics_of_the_users_own():
    assert loss.interpret(Formula()) == "sum((x * y))"
    assert loss.grad("x").interpret(Formula()) == "(broadcast(constant()) * y)"

    class OnArrays(accy.Semantics):
        def default(self, op, *operands):
            return {"x": X, "y": Y}[op.settings["name"]] if op.name == "input" else op.evaluate(*operands)

    assert loss.interpret(OnArrays()) == {"out": 46}


def test_a_layer_counts_and_passes_the_rest_on():
    layer = Multiplies()
    assert (loss.jvp().interpret(layer).ir(locations=True), layer.count) == (loss.jvp().ir(locations=True), 3)


def test_lowering_is_a_semantics():
    assert str(loss.interpret(accy.Lowering())) == str(loss.lower())
    assert str(loss.interpret(accy.Lowering("gpu", 1))) == str(loss.lower("gpu", 1))


def test_a_rewrite_replaces_or_declines():
    assert loss.rewrite({"mul": lambda op, a, b: a - b, "sum": lambda op, x: None})(X, Y) == (X - Y).sum()
    fixed = loss.rewrite({"input": lambda op: Y if op.settings["name"] == "y" else None})
    assert list(fixed.parameters) == ["x"] and fixed(X) == 46


def test_rules_and_hooks_come_from_an_analysis():
    source = accy.program(*[accy.f32(4)] * 3)(lambda x, y, z: ((x + y) * z).sum())
    analysis = source.analyze(HasMultiply())
    dropped = source.rewrite(analysis.rules(add=lambda found, op, a, b: a if found.result else None))
    assert counts(dropped, "mul", "add") == [1, 0] and dropped.interpret(Formula()) == "sum((x * z))"
    assert dropped.vmap(2, (0, None, None)).run([[X, 2 * X], Y, Y], "gpu")["out"].tolist() == [46, 92]
    # Only the add that is generated for an operation with a multiply in or before it.
    hook = analysis.rules(add=lambda found, op, a, b: a if op.generated and found[op] else None)
    assert counts(source.jvp(hooks={"linearize": hook}), "add") == [2]


# ---- Hooks ----


@pytest.mark.parametrize("phase", ["linearize", "jvp"])
def test_forward_hooks(phase):
    assert counts(loss.jvp(hooks={phase: TO_ADDS}), "mul", "add") == [1, 3]


def test_reverse_hooks():
    assert counts(loss.grad(hooks={"pullback": TO_ADDS}), "mul", "add") == [0, 2]
    assert counts(loss.value_and_grad(hooks={"pullback": TO_ADDS}), "mul", "add") == [1, 2]
    assert not loss.grad("x", hooks={"seed": {"constant": lambda op: 0}})(X, Y).any()
    assert (loss.grad("x", hooks={"seed": {"constant": lambda op: 2 * op()}})(X, Y) == 2 * Y).all()


def test_a_batch_hook():
    batched = two.vmap(8, {"x": 0}, hooks={"batch": generated("broadcast", lambda op, x: accy.zeros(op.type))})
    last = batched.operations[-1]
    assert (last.name, last.type) == ("constant", accy.f32(8, 4)) and counts(batched, "broadcast") == [0]
    assert not batched.run([np.ones((8, 4)), Y], "gpu")["b"].any()


# ---- Custom calls ----


def calling(target, version=1):
    return accy.program(accy.f32(4))(lambda x: (accy.custom_call(target, x, version=version) * x).sum())


def test_a_custom_call_with_every_rule():
    def call(x):
        return accy.custom_call("reverse", x, version=2)

    accy.register("reverse", version=2, jvp=lambda primals, tangents: (call(*primals), call(*tangents)))
    source = calling("reverse", 2)
    assert counts(source.jvp(), "custom_call") == [2]
    for attempt, rule in [(source.grad, "transpose"), (lambda: source.vmap(2), "batch"), (lambda: source(X), "numpy")]:
        with pytest.raises(accy.Error, match=rf"custom_call 'reverse' \(version 2\) has no {rule} rule"):
            attempt()
    accy.register(
        "reverse",
        version=2,
        numpy=lambda x: x[..., ::-1],
        transpose=lambda cotangent, x: call(cotangent),
        batch=lambda operands, mapped: call(*operands),
    )
    step = source.grad().vmap(2)
    assert np.array_equal(step([X, Y]), [2 * X[::-1], 2 * Y[::-1]])
    with pytest.raises(accy.Error, match="has no expand rule"):
        step.compile("gpu")
    accy.register("reverse", version=2, expand=lambda x: x @ np.eye(4)[::-1])
    assert np.array_equal(step.run([[X, Y]], "gpu")["x"], step([X, Y]))
    with pytest.raises(accy.Error, match=r"\(version 1\) has no jvp rule"):
        calling("reverse").jvp()


def test_an_expansion_stands_in_for_the_other_rules_and_is_checked():
    accy.register("square", expand=lambda x: x * x)
    assert np.array_equal(calling("square").grad().vmap(1)([X]), [3 * X * X])
    with pytest.raises(accy.Error, match="may not fit i32"):
        accy.program(accy.i32(4))(lambda x: accy.custom_call("square", x)).compile()
    accy.register("endless", expand=lambda x: accy.custom_call("endless", x))
    with pytest.raises(accy.Error, match="a rule calls itself"):
        calling("endless")(X)


def test_no_transform_loses_a_users_derivative():
    def rounded(x):
        return accy.custom_call("straight through", x)

    accy.register("straight through", expand=accy.round, jvp=lambda primals, tangents: (rounded(*primals), *tangents))
    source = accy.program(accy.f32(4))(lambda x: (rounded(x) ** 2).sum())
    assert (source.grad().jvp().run([X + 0.2, np.ones(4)], "gpu")["d_x"] == 2).all()
    with pytest.raises(accy.Error, match="has no batch rule"):
        source.vmap(2)
    accy.register("straight through", batch=lambda operands, mapped: rounded(*operands))
    assert (source.vmap(1).jvp()([X + 0.2], np.ones((1, 4)))["d_out"] == 2 * X.sum()).all()


accy.register("bad", numpy=lambda x: x[:2], jvp=lambda primals, tangents: (primals[0], accy.exp(*tangents)))
INTEGERS = accy.program(accy.i8(4), accy.f32())(lambda n, x: n.sum())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: two.grad(of="a"), r"needs a scalar output, but 'a' is f32\[4\]"),
        (lambda: two.grad(), "pick one with of="),
        (lambda: INTEGERS.grad(), "needs a float output"),
        (lambda: INTEGERS.jvp("n"), "'n', which is i8"),
        (lambda: loss.grad(wrt="z"), "wrt names 'z', which is no parameter"),
        (lambda: loss.vmap(2, {"xx": 0}), "in_axes names 'xx'.*did you mean 'x'"),
        (lambda: loss.vmap(2, {"x": 2}), "maps axis 2 of 'x'"),
        (lambda: loss.vmap(0), "at least 1"),
        (lambda: loss.vmap({"x": 0}), "vmap takes a size"),
        (
            lambda: loss.vmap(2)(np.ones((2, 4)), np.ones((3, 4))),
            r"'y' has shape \[3, 4\], but is declared f32\[2, 4\]",
        ),
        (lambda: accy.program(accy.i8(*[1] * 6))(abs).vmap(2), "under vmap, this value has 7 axes"),
        (lambda: loss.jvp(hooks={"seed": {}}), "no phase 'seed'"),
        (
            lambda: loss.jvp(hooks={"jvp": {"mul": lambda op, a, b: a.sum()}}),
            r"jvp hook for mul returns is f32\[\], but",
        ),
        (lambda: loss.grad(hooks={"seed": {"constant": lambda op: "0"}}), "is a str, but must be"),
        (lambda: loss.rewrite({"multiply": print}), "no operation 'multiply'"),
        (lambda: loss.interpret(accy.Semantics()), "no handler for input"),
        (lambda: type("Mine", (accy.Layer,), {"relu": lambda *_: None}), "no operation 'relu'"),
        (lambda: loss.rewrite({"mul": lambda a, b: a}), "takes the operation and 2 operands"),
        (lambda: loss.vmap(2, axis_name="lane"), "already has an axis named"),
        (lambda: loss.interpret(Formula), "an instance of"),
        (lambda: calling("bad").grad(), "cannot transpose this exp"),
        (lambda: calling("bad")(X), r"numpy rule of custom_call 'bad'.* has shape \[2\]"),
        (lambda: accy.load(ROOT / "examples/collatz.simt").vmap(2), "already lowered"),
    ],
)
def test_bad_use(attempt, message):
    with pytest.raises(accy.Error, match=message) as caught:
        attempt()
    assert "is declared" in message or caught.value.span.file.endswith((__file__, ".simt"))
