"""What ONNX's own cases leave out: older opsets, the ends of integer ranges, and folding."""

import itertools

import numpy as np
import pytest

import accy
from tests.frontends.onnx.quantised_models import Sketch
from tests.frontends.onnx.texts import agrees_with_onnxruntime, normal, saved

LOWEST, HIGHEST = -(2**31), 2**31 - 1
TARGETS = ["ref", "vulkan"]


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, "y = Softmax <axis = 1> (x)"),
        (9, "s = Slice <starts = [1], ends = [3], axes = [2]> (x) y = Clip <min = -0.5, max = 0.5> (s)"),
        (9, "y = Pad <pads = [0, 1, 2, 0, 0, 1], value = 1.5> (x)"),
        (7, "y = Upsample <scales = [1.0, 1.0, 2.5]> (x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax <axis = 0> (x)"),
        (13, "y = Softmax <axis = 1> (x)"),
        (11, "u = Unsqueeze <axes = [-1, 0]> (x) y = Squeeze <axes = [0]> (u)"),
        (11, "a, b = Split <axis = 2, split = [1, 4]> (x) y = Mul(a, b)"),
        (11, "y = ReduceSum <axes = [0, -1], keepdims = 0> (x)"),
        (11, "y = Dropout <ratio = 0.3> (x)"),
        (13, "y = ReduceMean <axes = [1]> (x)"),
        (11, "e = Exp(x) s = ReduceSum <axes = [1]> (e) y = Log(s)"),
        (19, "y = AveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1> (x)"),
        (19, "y = AveragePool <kernel_shape = [3], strides = [3], pads = [1, 1], ceil_mode = 1> (x)"),
        (12, "y = MaxPool <kernel_shape = [2], strides = [2], dilations = [2], pads = [1, 0], ceil_mode = 1> (x)"),
    ],
)
def test_opsets(tmp_path, opset, nodes):
    path = saved(tmp_path, f"(float[2, 3, 5] x) => (float[] y) {{ {nodes} }}", opset)
    agrees_with_onnxruntime(path, {"x": normal(2, 3, 5)})


@pytest.mark.parametrize("of_constant", [False, True])
def test_slices(tmp_path, of_constant):
    graph = "(float[5] x, int64[1] a, int64[1] b, int64[1] c) => (float[] y) {{ s = Slice({}, a, b, zero, c) {} }}"
    graph = graph.format("table" if of_constant else "x", "y = Concat <axis = 0> (s, x)")
    path = saved(tmp_path, graph, constants={"zero": ints(0), "table": np.arange(5, dtype=np.float32)})
    for a, b, c in itertools.product([-(2**63), -6, -2, 0, 9], [-(2**63), -6, -1, 3, 2**63 - 2], [-7, -2, 1, 3]):
        agrees_with_onnxruntime(path, {"x": normal(5), "a": ints(a), "b": ints(b), "c": ints(c)})


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [(2, 0, 1, 3), (-1, 2, 1, -1)])
def test_pads(tmp_path, mode, pads):
    graph = f'(float[4, 5] x) => (float[] y) {{ y = Pad <mode = "{mode}"> (x, pads) }}'
    agrees_with_onnxruntime(saved(tmp_path, graph, constants={"pads": ints(*pads)}), {"x": normal(4, 5)})


@pytest.mark.parametrize("places", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("form", ['mode = "linear"', 'mode = "nearest"', 'nearest_mode = "floor"'])
def test_resizing(tmp_path, form, places):
    node = f'y = Resize <{form}, coordinate_transformation_mode = "{places}">'
    scales = [("x, , by", np.float32([1, 1, *each])) for each in ((2, 3), (0.5, 0.6), (1.1, 2.7))]
    for operands, by in (*scales, ("x, , , by", ints(1, 2, 1, 49)), ("x, , , by", ints(1, 2, 13, 7))):
        path = saved(tmp_path, f"(float[1, 2, 5, 7] x) => (float[] y) {{ {node} ({operands}) }}", constants={"by": by})
        agrees_with_onnxruntime(path, {"x": normal(1, 2, 5, 7)})


@pytest.mark.parametrize("places", ["half_pixel", "asymmetric"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_ties_that_float32_misses_in_resizing(tmp_path, rounding, places):
    node = f'y = Resize <nearest_mode = "{rounding}", coordinate_transformation_mode = "{places}"> (x, , , size)'
    path = saved(tmp_path, f"(float[N] x, int64[1] size) => (float[] y) {{ {node} }}")
    for old, new in itertools.product((7, 14, 18, 22), (2, 4, 9, 17)):
        agrees_with_onnxruntime(path, {"x": np.arange(old, dtype=np.float32), "size": ints(new)})


@pytest.mark.parametrize("by", [[1, 0], [1, -2], [1, np.nan], [1, np.inf], [1, 1e30], [2], []], ids=str)
def test_bad_scales_are_refused(tmp_path, by):
    graph = "(float[2, 5] x) => (float[] y) { y = Resize(x, , by) }"
    with pytest.raises(accy.Error, match="Resize 'y'"):
        accy.load(saved(tmp_path, graph, constants={"by": np.float32(by)}))


@pytest.mark.parametrize("target", TARGETS)
def test_transposed_convolutions(tmp_path, target):
    nodes = """y = ConvTranspose <strides = [2, 3], pads = [1, 0, 3, 2], output_padding = [1, 2]> (x, w)
        z = ConvTranspose <group = 2, dilations = [2, 1], strides = [2, 2]> (x, w, b)"""
    graph = f"(float[2, 4, 5, 7] x) => (float[] y, float[] z) {{ {nodes} }}"
    path = saved(tmp_path, graph, constants={"w": normal(4, 3, 3, 2), "b": normal(6)})
    agrees_with_onnxruntime(path, {"x": normal(2, 4, 5, 7)}, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32"])
def test_integers_wrap(tmp_path, dtype, target):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(0).integers(limits.min, limits.max, (2, 64), dtype, endpoint=True)
    a[:2] = limits.min, limits.max
    nodes = "p = Mul(a, b) s = Add(p, a) m = Abs(a) d = Sub(m, b) y = Max(s, d) z = ReduceMin(a)"
    path = saved(tmp_path, f"({dtype}[64] a, {dtype}[64] b) => ({dtype}[] y, {dtype}[] z) {{ {nodes} }}")
    found = accy.load(path).run([a, b], target)
    assert (found["y"] == np.maximum(a * b + a, abs(a) - b)).all() and found["z"] == limits.min


@pytest.mark.parametrize("target", TARGETS)
def test_integer_division_is_exact(tmp_path, target):
    generator, ends = np.random.default_rng(0), [LOWEST, LOWEST + 1, -(2**24) - 1, -3, -1, 1, 2, 7, 2**24 + 1, HIGHEST]
    drawn = generator.integers(LOWEST, HIGHEST, (2, 20_000)) >> generator.integers(0, 31, (2, 20_000))
    a, b = np.concatenate([np.array([*itertools.product(ends, ends)]).T, drawn], axis=1)
    b[b == 0] = 1
    # Quotients that are whole, or nearly so, are the ones that floats get wrong.
    a[-9000:] = (a // b * b + generator.integers(-1, 2, a.size)).clip(LOWEST, HIGHEST)[-9000:]
    nodes = "q = Div(a, b) r = Mod <fmod = 1> (a, b) m = Mod(a, b)"
    path = saved(tmp_path, f"(int32[N] a, int32[N] b) => (int32[N] q, int32[N] r, int32[N] m) {{ {nodes} }}")
    found = accy.load(path).run([a, b], target)
    assert (found["q"] == ((a - np.fmod(a, b)) // b).astype(np.int32)).all()
    assert (found["r"] == np.fmod(a, b)).all() and (found["m"] == a % b).all()


@pytest.mark.parametrize("is_constant", [False, True])
def test_powers(tmp_path, is_constant):
    values = np.float32([-np.inf, -3, -2, -1, -0.5, -0.0, 0, 0.5, 1, 2, 2.5, 17, np.inf, np.nan])
    for exponent in values:
        graph = f"(float[14] x{'' if is_constant else ', float e'}) => (float[14] y) {{ y = Pow(x, e) }}"
        path = saved(tmp_path, graph, constants={"e": np.array(exponent)} if is_constant else {})
        found = accy.load(path).run({"x": values} | ({} if is_constant else {"e": exponent}), "ref")["y"]
        with np.errstate(all="ignore"):
            expected = np.power(values, np.full_like(values, exponent))
        np.testing.assert_allclose(found, expected, 1e-5)
        assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()


def test_constants_are_folded_with_64_bits(tmp_path):
    nodes = """s = Shape(x) n = ReduceProd(s) big = Mul(n, huge) again = Div(big, huge) y = Reshape(x, again)
        d = Cast <to = 11> (big) small = Div(d, scale) z = Cast <to = 1> (small)"""
    constants = {"huge": ints(2**55 + 1), "scale": np.array(2.0**55)}
    path = saved(tmp_path, f"(float[2, 3] x) => (float[6] y, float[1] z) {{ {nodes} }}", constants=constants)
    assert {op.name for op in accy.load(path).operations} <= {"reshape", "constant", "broadcast"}
    agrees_with_onnxruntime(path, {"x": normal(2, 3)})


def test_int64_bounds_past_i32_clip_nothing(tmp_path):
    constants = {"low": np.array(-(2**63)), "high": np.array(2**63 - 1)}
    path = saved(tmp_path, "(int64[2] x) => (int64[2] y) { y = Clip(x, low, high) }", constants=constants)
    agrees_with_onnxruntime(path, {"x": ints(LOWEST, HIGHEST)})


def test_int64_inputs_get_the_range_that_is_exact(tmp_path):
    program = accy.load(saved(tmp_path, "(int64[2] a, int64[2] b) => (int64[2] y, int64[2] b) { y = Mul(a, a) }"))
    assert [port.range for port in program.compile("ref").inputs] == [(-46340, 46340), (LOWEST, HIGHEST)]
    assert program.run([ints(-46340, 3), ints(LOWEST, HIGHEST)], "ref")["y"].tolist() == [46340**2, 9]
    for a, b in ((46341, 0), (0, 2**31)):
        with pytest.raises(accy.Error, match="outside"):
            program.run([ints(a, 0), ints(b, 0)], "ref")


@pytest.mark.parametrize("target", TARGETS)
def test_indices_get_the_range_of_their_axis(tmp_path, target):
    graph = "(int64[3] i) => (float[3, 2] y) { j = Add(i, two) y = Gather(table, j) }"
    path = saved(tmp_path, graph, constants={"two": ints(2), "table": normal(10, 2)})
    agrees_with_onnxruntime(path, {"i": ints(-12, 0, 7)}, target)
    with pytest.raises(accy.Error, match=r"has 8 at \[2\], which is outside its range \[-12, 7\]"):
        accy.load(path).run([ints(0, 0, 8)], target)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(i, huge)", "Add 'y' needs int64 values in .* do not fit i32"),
        ("y = Cast <to = 7> (x)", "makes int64 from floats"),
        ("f = Cast <to = 6> (x) j = Cast <to = 7> (f) y = Add(j, j)", "Add 'y' has int64 values.* can reach"),
        ("j = Cast <to = 6> (x) y = Gather(i, j)", r"has indices .* must lie in \[-2, 1\]"),
        ("y = Gather(i, huge)", "axis 0 of int64.2. has the size 2"),
        ("z = Sub(huge, huge) y = Div(i, z)", "divides integers by zero"),
    ],
)
def test_what_may_not_be_exact_is_refused(tmp_path, nodes, message):
    path = saved(tmp_path, f"(float[2] x, int64[2] i) => (int64[] y) {{ {nodes} }}", constants={"huge": ints(2**40)})
    with pytest.raises(accy.Error, match=message):
        accy.load(path)


@pytest.mark.parametrize("target", ["ref", "gpu", "vulkan"])
def test_network(tmp_path, target):
    nodes = """c = Conv <pads = [1, 0, 1, 1], strides = [1, 2], group = 2> (x, w, b)
        n = BatchNormalization(c, b, b, b, variance) r = Relu(n)
        p = MaxPool <kernel_shape = [2, 2], auto_pad = "SAME_LOWER"> (r) a = AveragePool <kernel_shape = [2, 2]> (p)
        g = GlobalAveragePool(a) f = Flatten(g) l = LayerNormalization(f, b, b) e = Gelu(l)
        s = Gemm <transB = 1, alpha = 0.5> (e, dense) y = LogSoftmax(s) best = ArgMax <axis = 1> (s)"""
    constants = {"w": normal(4, 1, 3, 3), "b": normal(4), "variance": 1 + normal(4) ** 2, "dense": normal(3, 4)}
    path = saved(tmp_path, f"(float[N, 2, 5, 6] x) => (float[] y, int64[] best) {{ {nodes} }}", constants=constants)
    agrees_with_onnxruntime(path, {"x": normal(2, 2, 5, 6)}, target)


def test_gradient(tmp_path):
    graph = "(float[4] x) => (float[1] y) { l = LogSoftmax(x) y = Gather(l, one) }"
    x, program = normal(4), accy.load(saved(tmp_path, graph, constants={"one": np.array(1)}))
    (found,) = program.grad().run([x], "ref").values()
    np.testing.assert_allclose(found, np.eye(4)[1] - np.exp(x) / np.exp(x).sum(), 1e-5)


@pytest.mark.parametrize("length", [1, 3, 50_000])
@pytest.mark.parametrize("is_constant", [False, True])
def test_the_mean_of_integers_whose_sum_overflows(tmp_path, is_constant, length):
    rows = np.random.default_rng(0).integers(LOWEST, HIGHEST, (6, length), np.int32)
    # The third row has the largest remainders there are.
    rows[:4] = [[LOWEST], [HIGHEST], [length - 1], [-5]]
    rows[3, 0] = 1
    graph = (
        f"({'' if is_constant else f'int32[6, {length}] x'}) => (int32[6, 1] y) {{ y = ReduceMean <axes = [1]> (x) }}"
    )
    path = saved(tmp_path, graph, 13, {"x": rows} if is_constant else {})
    totals = rows.sum(1, np.int64, keepdims=True)
    found = accy.load(path).run([] if is_constant else [rows], "ref")["y"]
    assert (found == np.sign(totals) * (abs(totals) // length)).all()


@pytest.mark.parametrize("opset", [6, 11, 13])
def test_clip_has_finite_defaults(tmp_path, opset):
    path, x = saved(tmp_path, "(float[3] x) => (float[3] y) { y = Clip(x) }", opset), np.float32([-np.inf, 1, np.inf])
    assert (accy.load(path).run([x], "ref")["y"] == np.nan_to_num(x)).all()


def test_constants_of_other_integers_can_be_padded_and_masked(tmp_path):
    graph = "() => (float[] y) { p = Pad(table, pads) t = Trilu(p) y = Cast <to = 1> (t) }"
    path = saved(tmp_path, graph, constants={"table": np.uint64([[1, 2**63], [3, 4]]), "pads": ints(0, 0, 0, 1)})
    assert accy.load(path).run([], "ref")["y"].tolist() == [[1, 2**63, 0], [0, 4, 0]]


def test_the_statistics_of_doubles_are_floats(tmp_path):
    graph = "() => (float[] mean) { y, mean = LayerNormalization(x, x) }"
    assert accy.load(saved(tmp_path, graph, constants={"x": np.float64([1, 2])})).run([], "ref")["mean"] == 1.5


def test_the_maximum_of_no_dequantised_elements_is_minus_infinity(tmp_path):
    graph = "(uint8[0] x) => (float y) { f = DequantizeLinear(x, s) y = ReduceMax <keepdims = 0> (f) }"
    model = accy.load(saved(tmp_path, graph, constants={"s": np.float32(1)}))
    assert model.run({"x": np.zeros(0, np.uint8)}, "ref")["y"] == -np.inf


def test_an_empty_tensor_can_be_quantised(tmp_path):
    nodes = "e = Slice(x, zero, zero) q = QuantizeLinear(e, s) f = DequantizeLinear(q, s) y = Concat <axis = 0> (f, x)"
    path = saved(
        tmp_path, f"(float[2] x) => (float[2] y) {{ {nodes} }}", constants={"zero": ints(0), "s": np.float32(1)}
    )
    agrees_with_onnxruntime(path, {"x": normal(2)})


def test_blocks_of_16_bit_weights_with_zero_points(tmp_path):
    constants = {"w": np.int16([[-30000, 2, 3, 4]]), "s": np.float32([[0.5, 2]]), "z": np.int16([[30000, -1]])}
    graph = "() => (float[] y) { y = DequantizeLinear <block_size = 2> (w, s, z) }"
    agrees_with_onnxruntime(saved(tmp_path, graph, constants=constants), {})


def test_the_default_axis_of_a_quantised_softmax_is_the_last(tmp_path):
    sketch = Sketch(np.uint8)
    y = sketch.QLinearSoftmax(
        sketch.input(np.zeros((1, 2, 4), np.uint8)), 0.1, np.uint8(0), 1 / 256, np.uint8(0), opset=11
    )
    agrees_with_onnxruntime(sketch.save(tmp_path / "model.onnx", y), sketch.inputs)
