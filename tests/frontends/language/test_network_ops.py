"""Slices, pads, concatenation, gathers, pools, conv2d and the quantised operations, against plain loops and NumPy."""

from fractions import Fraction
from itertools import product

import numpy as np
import pytest

import accy
from accy import bf16, f16, f32, i4, i8, i32, u8
from accy.dialects import tiny
from accy.dialects.kernel.compute import Compute
from accy.dialects.tiny.interpreter import evaluate_float64
from accy.support.sampling import sample_inputs
from tests.helpers import accy_opt, accy_run, agrees_with_ref, backend_of, program

GPUS = ["gpu", "vulkan", "cuda"]
EVERYWHERE = pytest.mark.parametrize("target", ["ref", "tpu", *GPUS])


def traced(function, **types):
    return accy.program(**types)(function)


def drawn(made):
    return sample_inputs(made.compile("ref").inputs, 0)


def run(made, inputs, target, opt=2):
    return made.run(inputs, backend_of(target) if target != "ref" else target, opt)


def matches(made, target, expected):
    inputs = drawn(made)
    for opt in (0, 2):
        (found,) = run(made, inputs, target, opt).values()
        np.testing.assert_array_equal(found, expected(**{name: each.astype(float) for name, each in inputs.items()}))


INDICES = [
    "1:",
    "::-1, 1::3",
    "-1, ..., 4:8",
    ":, None, 2, -3::-2",
    "2, 3, 5",
    ":1",
    "..., 1:100:99",
    "1:, ::-1][::-1, 1",
]


@EVERYWHERE
@pytest.mark.parametrize("dtype", ["i4", "u8", "f16", "i32"])
def test_an_index_means_what_it_does_in_numpy(target, dtype):
    names = [f"y{number}" for number in range(len(INDICES))]
    lines = [f"{name} = y[{index}]" for name, index in zip(names, INDICES, strict=True)]
    for source in ("x", "maximum(x, 1)"):
        made = program(
            "\n".join([f"input x : {dtype}[3, 5, 9]\ny = {source}", *lines, f"output y, {', '.join(names)}"])
        )
        found = run(made, drawn(made), target)
        for name, index in zip(names, INDICES, strict=True):
            np.testing.assert_array_equal(found[name], eval(f"y[{index}]", found))


def test_python_indexes_the_same_way_and_keeps_axis_names():
    for index in INDICES:
        made = traced(lambda x: eval(f"x[{index}]", {"x": x}), x=i8(3, 5, 9))  # noqa: B023
        matches(made, "ref", lambda x: eval(f"x[{index}]", {"x": x}))  # noqa: B023
    made = traced(
        lambda x: accy.concat([x[0, None, 1:], accy.pad(x, [[1, 0], [0, 0]])[:, 1:]], "row"), x=i8(row=2, lane=4)
    )
    assert [*map(repr, made.outputs.values())] == ["i8[row=4, lane=3]"]


@EVERYWHERE
@pytest.mark.parametrize("dtype", [i4, u8, bf16, f32])
def test_pads_and_joins_leave_their_neighbours_alone(target, dtype):
    def indexing(a, b):
        return np.concatenate([np.pad(a, [[1, 0], [3, 2]]), b, np.concatenate([b[:1, ::-1], a[:, :4]])], 1).T

    made = traced(indexing, a=dtype(3, 8), b=dtype(4, 4))
    assert [spec.dtype for spec in made.outputs.values()] == [dtype]
    matches(made, target, indexing)


@EVERYWHERE
def test_hundreds_of_operands_join(target):
    made = traced(lambda x: accy.concat([x[row * 7 % 200] for row in range(200)]), x=i8(200, 3))
    inputs = drawn(made)
    np.testing.assert_array_equal(*run(made, inputs, target).values(), inputs["x"][np.arange(200) * 7 % 200].ravel())


def test_a_pad_that_does_not_fit_widens_the_result():
    types = {value: traced(lambda x: accy.pad(x, 1, value), x=u8(2)).outputs for value in (255, -1, 0.5)}  # noqa: B023
    assert [spec.dtype for outputs in types.values() for spec in outputs.values()] == [u8, i32, f32]


def test_a_slice_gives_its_ranges_under_their_released_name_too():
    (op,) = accy.program(accy.i8(8))(lambda x: x[6:1:-2]).operations
    assert op.ir.ranges == op.ir.places == [range(6, 1, -2)]


def test_indexing_of_constants_folds():
    weights = np.arange(400_000).reshape(4, -1)
    made = traced(lambda x: x + accy.pad(accy.concat([weights[:1], weights[1:]])[::-1], [[0, 0], [1, 0]]), x=i8())
    assert not [op for op in made.lower("vulkan", 1).walk() if op.name.endswith("launch")][1:]


def windows(x, sizes, stride, pad, dilation=(1, 1)):
    """Yields each output position, with its taps that lie inside the input and the elements under them."""
    reach = [(size - 1) * step + 1 for size, step in zip(sizes, dilation, strict=True)]
    counts = [(x.shape[2 + axis] + sum(pad[axis]) - reach[axis]) // stride[axis] + 1 for axis in (0, 1)]
    for position in np.ndindex(*counts):
        patch = {}
        for tap in np.ndindex(*sizes):
            row, column = (position[axis] * stride[axis] + tap[axis] * dilation[axis] - pad[axis][0] for axis in (0, 1))
            if 0 <= row < x.shape[2] and 0 <= column < x.shape[3]:
                patch[tap] = x[:, :, row, column]
        yield counts, position, patch


@EVERYWHERE
@pytest.mark.parametrize("dtype", [i8, f16, i32])
@pytest.mark.parametrize(
    ("size", "stride", "pad"),
    [((3, 3), (2, 2), [[1, 1], [1, 1]]), ((2, 1), (2, 1), [[0, 0]] * 2), ((1, 4), (3, 1), [[0, 0], [3, 2]])],
)
def test_a_pool_takes_each_windows_maximum(target, dtype, size, stride, pad):
    def expected(x):
        found = [(counts, np.max([*patch.values()], 0)) for counts, _, patch in windows(x, size, stride, pad)]
        return abs(np.stack([most for _, most in found], -1).reshape(*x.shape[:2], *found[0][0]))

    matches(traced(lambda x: abs(accy.maxpool2d(x, size, stride, pad)), x=dtype(2, 3, 7, 8)), target, expected)


@EVERYWHERE
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (4, 2), (6, 6)])
def test_conv2d_sums_each_windows_products(target, channels, groups):
    stride, pad, dilation, each = (2, 1), [[1, 2], [0, 1]], (1, 2), channels // groups

    def expected(x, w):
        result = {}
        for counts, position, patch in windows(x - 7, w.shape[2:], stride, pad, dilation):
            result = result if len(result) else np.zeros((len(x), len(w), *counts))
            for (tap, elements), out in product(patch.items(), range(len(w))):
                first = out // (len(w) // groups) * each
                result[:, out, *position] += elements[:, first : first + each] @ w[out, :, *tap]
        return result

    types = {"x": u8(2, channels, 6, 7), "w": i8(6, each, 3, 2)}
    matches(traced(lambda x, w: accy.conv2d(x - 7, w, stride, pad, dilation, groups), **types), target, expected)


@EVERYWHERE
@pytest.mark.parametrize(("dtype", "axis"), [(i4, 0), (u8, 1), (f16, 2), (f32, 0)])
def test_gather_is_numpys_take(target, dtype, axis):
    made = traced(lambda x, i: x[1:].take(i.T[1:], axis), x=dtype(6, 3, 8), i=i32(2, 9))
    matches(made, target, lambda x, i: x[1:].take(i.T[1:].astype(int), axis))


@EVERYWHERE
@pytest.mark.parametrize("opt", [0, 2])
def test_an_input_of_indices_is_checked_before_each_run(target, opt):
    made = traced(lambda x, i: accy.gather(x, i.reshape(-1)).sum(), x=f32(5), i=i32(1, 2))
    for each in (made, made.grad("x")):
        with pytest.raises(accy.Error, match=r"has 5 at \[0, 1\], which is outside its range \[-5, 4\]"):
            run(each, {"x": np.ones(5), "i": np.array([[-5, 5]])}, target, opt)


def test_the_commands_draw_valid_indices(here):
    (here / "p.tiny").write_text("input x : f32[5]\ninput i : i32[9]\ny = gather(x, i)\noutput y")
    assert accy_run("p.tiny", "--target", "vulkan", "--seed", 1, "--check").exit_code == 0
    assert "range = [-5, 4]" in accy_opt("p.tiny", "-p", "check-ranges,cse", "--verify-each").stdout


@pytest.mark.parametrize("target", GPUS)
def test_a_lookup_stays_in_its_table_and_copies_nothing(target):
    made = traced(lambda x, i: accy.gather(x, i), x=i8(300, 8), i=i32(3))
    module = made.lower()
    for step in backend_of(target).pipeline(module, made.resolve_options(backend_of(target), 0, None, None)[1]):
        step.apply(None, module)
        if step.name == "lower-to-kernel":
            break
    assert [op.record.shape for op in module.ops if isinstance(op, Compute)] == [(3, 8)]
    text = accy.Program(made.source, module).ir().replace(", range = [-300, 299]", "")
    inputs = {"x": drawn(made)["x"], "i": np.array([-(2**31), 2**31 - 1, -1])}
    np.testing.assert_array_equal(*run(program(text, "edited.mlir"), inputs, target).values(), inputs["x"][[0, -1, -1]])


def nearest_f32(exact):
    """Python rounds a fraction half to even."""
    unit = Fraction(2) ** (int(np.frexp(float(exact))[1]) - 24)
    return round(exact / unit) * unit


SCALES = [
    ((0.0213, 0.0377, 0.0419), (3, 17, 101)),
    ((0.5, 0.25, 1), (0, 0, 0)),
    ((1.5, 3e-9, 1), (9, 100, 7)),
    ((2e-17, 0.5, 1), (0, 0, 0)),
    ((1e6, 1e6, 1.0000001), (100, 27, 5)),
    ((0.1, 0.3, 0.2), (1, 2, 3)),
    ((7001.3, 0.01, 0.7), (64, 3, 60)),
]


@pytest.mark.parametrize(("scales", "zeros"), SCALES)
@pytest.mark.parametrize("dtype", [i8, u8])
def test_requant_add_has_the_same_bits_everywhere_for_every_pair(scales, zeros, dtype):
    (a_scale, b_scale, scale), (a_zero, b_zero, zero) = scales, zeros
    made = traced(
        lambda a, b: accy.requant_add(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero),
        a=dtype(256, 1),
        b=dtype(256),
    )
    values = np.arange(dtype.range.low, dtype.range.high + 1)
    inputs = {"a": values[:, None], "b": values}
    (found,) = run(made, inputs, "ref").values()
    left, right, constant = map(Fraction, tiny.RequantAddParams.of(scales, zeros).coefficients)
    for (row, a), (column, b) in product([*enumerate(values.tolist())][::17], enumerate(values.tolist())):
        exact = round(nearest_f32(a * left + nearest_f32(b * right + constant)))
        assert found[row, column] == np.clip(exact, *dtype.range)
    for target in ("tpu", *GPUS):
        np.testing.assert_array_equal(*run(made, inputs, target).values(), found)


@pytest.mark.parametrize("target", GPUS)
@pytest.mark.parametrize("scale", ["1.0e-01", "2.0e+00", "1.0e-39"])
def test_quantising_and_back_is_exact(target, scale):
    params = f"{{scale = f32 [{scale}], zero = 3}}"
    made = program(
        f'%x = tiny.input {{name = "x"}} : tensor<604xf32>\n%q = tiny.quantise %x {params} : tensor<604xi8>\n'
        f"%y = tiny.dequantise %q {params} : tensor<604xf32>\n"
        'tiny.output %q {name = "q"}\ntiny.output %y {name = "y"}',
        "quantise.mlir",
    )
    inputs = {"x": np.float32([*np.arange(-300, 300) / 2 * float(scale), np.nan, np.inf, -np.inf, 3e38])}
    expected, found = run(made, inputs, "ref"), run(made, inputs, target)
    assert expected["q"][-4:].tolist() == [-128, 127, -128, 127]
    np.testing.assert_array_equal(found["q"], expected["q"])
    is_normal = abs(expected["y"]) > 2.0**-126
    np.testing.assert_array_equal(found["y"][is_normal], expected["y"][is_normal])


def network(x, w, fill, i):
    y = accy.maxpool2d(
        accy.conv2d(accy.pad(x, [[0, 0], [0, 0], [1, 0], [2, 1]], fill), w, (1, 2), 1, groups=2), 3, 2, 1
    )
    return accy.tanh(accy.gather(accy.concat([y[:, ::-2], y[:, 1:3] * y[:, :2]], 1), i, 1)).sum()


NETWORK = {"x": f32(2, 2, 4, 5), "w": f32(4, 1, 2, 3), "fill": f32(), "i": i32(2, 3)}


def test_gradients_match_differences():
    made = traced(network, **NETWORK)
    inputs = {name: each.astype(float if name != "i" else int) for name, each in drawn(made).items()}
    gradients = evaluate_float64(made.grad().module, inputs)
    for name, gradient in gradients.items():
        step = 1e-7 * np.random.default_rng(0).normal(size=gradient.shape)
        ((up,), (down,)) = (
            evaluate_float64(made.module, inputs | {name: inputs[name] + by}).values() for by in (step, -step)
        )
        assert (up - down) / 2 == pytest.approx((gradient * step).sum(), rel=1e-4)
    agrees_with_ref(made.grad(), target="vulkan")


def test_a_pool_shares_its_gradient_among_ties():
    made = traced(lambda x: accy.maxpool2d(x, 2, pad=[[1, 0], [0, 0]]).sum(), x=f32(1, 1, 3, 2)).grad()
    assert made(np.array([[[[0, 0], [1, 1], [1, -1]]]])).ravel() == pytest.approx(
        [1 / 2, 1 / 2, 1 / 3, 1 / 3, 1 / 3, 0]
    )


@pytest.mark.parametrize("mapped", [["x"], ["fill"], ["i"], ["w", "i"], [*NETWORK]])
def test_a_batch_gives_what_its_cases_do(mapped):
    made = traced(network, **NETWORK)
    inputs = drawn(batch := made.vmap(3, dict.fromkeys(mapped, 0)))
    cases = [{name: each[case] if name in mapped else each for name, each in inputs.items()} for case in range(3)]
    assert batch(**inputs) == pytest.approx([float(made(**case)) for case in cases], rel=1e-5)
