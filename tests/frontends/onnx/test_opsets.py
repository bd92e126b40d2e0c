"""Each version of each operator, and local functions."""

import numpy as np
import onnx
import pytest
from onnx import defs, helper

import accy
from accy.frontends.onnx import inlining, schemas, translation  # noqa: F401, since importing it registers the handlers.
from accy.frontends.onnx.registry import HANDLERS, OLDER_HANDLERS, handler_for
from tests.frontends.onnx.texts import agrees_with_onnxruntime, normal, saved
from tests.helpers import accy_run

# Every version in ONNX's changelog that has been read. A new one must be read, handled and then added here.
# A star marks a version whose form or meaning differs so much from the one before that it has another handler.
VERSIONS = """
    Abs:1,6,13  Add:1,6,7*,13,14  And:1,7*  ArgMax:1,11,12,13  ArgMin:1,11,12,13  AveragePool:1,7,10,11,19,22
    BatchNormalization:1,6,7*,9*,14,15  Cast:1,6*,9,13,19,21,23,24,25,28  CastLike:15,19,21,23,24,25  Ceil:1,6,13
    Clip:1,6*,11*,12,13  Concat:1,4*,11,13  Constant:1,9,11,12,13,19,21,23,24,25  ConstantOfShape:9,20,21,23,24,25
    Conv:1,11,22  ConvInteger:10  ConvTranspose:1,11,22  DequantizeLinear:10,13,19,21,23,24,25,28  Div:1,6,7*,13,14
    Dropout:1,6,7*,10*,12,13,22  DynamicQuantizeLinear:11  Equal:1,7*,11,13,19  Erf:9,13  Exp:1,6,13  Expand:8,13
    Flatten:1,9,11,13,21,23,24,25  Floor:1,6,13  Gather:1,11,13  Gelu:20  Gemm:1,6,7*,9,11,13,29
    GlobalAveragePool:1,22  GlobalMaxPool:1,22  Greater:1,7*,9,13  GreaterOrEqual:12,16  HardSigmoid:1,6,22
    HardSwish:14,22  Identity:1,13,14,16,19,21,23,24,25  IsInf:10,20  IsNaN:9,13,20  LayerNormalization:17
    LeakyRelu:1,6,16  Less:1,7*,9,13  LessOrEqual:12,16  Log:1,6,13  LogSoftmax:1,11,13  MatMul:1,9,13
    MatMulInteger:10  Max:1,6,8,12,13  MaxPool:1,8,10,11,12,22  Mean:1,6,8,13  Min:1,6,8,12,13  Mod:10,13,28
    Mul:1,6,7*,13,14  Neg:1,6,13  Not:1  Or:1,7*  PRelu:1,6,7*,9,16  Pad:1,2*,11*,13,18,19,21,23,24,25
    Pow:1,7*,12,13,15  QLinearConv:10  QLinearMatMul:10,21  QuantizeLinear:10,13,19,21,23,24,25,28
    RMSNormalization:23  Range:11,27  Reciprocal:1,6,13  ReduceL2:1,11,13,18  ReduceLogSumExp:1,11,13,18,28
    ReduceMax:1,11,12,13,18,20  ReduceMean:1,11,13,18  ReduceMin:1,11,12,13,18,20  ReduceProd:1,11,13,18
    ReduceSum:1,11,13  ReduceSumSquare:1,11,13,18  Relu:1,6,13,14  Reshape:1,5*,13,14,19,21,23,24,25
    Resize:10,11*,13,18,19  Round:11,22  Shape:1,13,15,19,21,23,24,25  Sigmoid:1,6,13  Sign:9,13
    Size:1,13,19,21,23,24,25  Slice:1,10*,11,13  Softmax:1,11,13  Split:1,2*,11,13,18  Sqrt:1,6,13
    Squeeze:1,11,13,21,23,24,25  Sub:1,6,7*,13,14  Sum:1,6,8,13  Tanh:1,6,13  Tile:1,6*,13  Transpose:1,13,21,23,24,25
    Trilu:14  Unsqueeze:1,11,13,21,23,24,25  Upsample:1,7*,9*,10  Where:9,16  Xor:1,7*
    CenterCropPad:18  DepthToSpace:1,11,13,28  Einsum:12,28  Expm1:29  EyeLike:9,22  Hardmax:1,11,13  Log1p:29
    LogCumSumExp:29  NegativeLogLikelihoodLoss:12,13,22  OneHot:9,11,28  ReduceL1:1,11,13,18  ReverseSequence:10,28
    ReduceLogSum:1,11,13,18,28  Scatter:9,11  ScatterElements:11,13,16,18,29  ScatterND:11,13,16,18,29
    SoftmaxCrossEntropyLoss:12,13  SpaceToDepth:1,13,28  TensorScatter:24  TopK:1,10*,11,24
    Cos:7,22  CumProd:26  CumSum:11,14  GatherElements:11,13  GatherND:11,12,13,29  Sin:7,22  Tan:7,22
    Attention:23,24,25  If:1,11,13,16,19,21,23,24,25  RotaryEmbedding:23  Celu:12,28  Elu:1,6,22  Mish:18,22
    GRU:1,3,7,14,22  GroupNormalization:18,21  InstanceNormalization:1,6,22  LRN:1,13  LSTM:1,7,14,22  RNN:1,7,14,22
    LpNormalization:1,22  Selu:1,6*,22  Softplus:1,22  Softsign:1,22  Swish:24  ThresholdedRelu:10,22
"""
# The attributes that ONNX defines and no handler takes, so that a node with one is refused.
REFUSED = {
    "Constant": {"sparse_value", "value_string", "value_strings"},
}
# The default of these attributes changed in opset 13, and the handler looks at the opset.
DEFAULT_BY_OPSET = {("Softmax", "axis"), ("LogSoftmax", "axis"), ("Hardmax", "axis")}
SCHEMAS = [each for each in defs.get_all_schemas_with_history() if (each.domain, each.name) in HANDLERS]


def run(folder, opset, nodes, outputs="float[] y", **inputs):
    types = {
        name: onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(each.dtype))
        for name, each in inputs.items()
    }
    declared = ", ".join(f"{types[name].lower()}{list(each.shape) or ''} {name}" for name, each in inputs.items())
    return accy.load(saved(folder, f"({declared}) => ({outputs}) {{ {nodes} }}", opset)).run(inputs, "ref")["y"]


def test_every_version_is_classified():
    classified = dict(entry.split(":") for entry in VERSIONS.split())
    for name in {each.name for each in SCHEMAS} | classified.keys():
        versions, ends = (
            sorted(each.since_version for each in SCHEMAS if each.name == name),
            OLDER_HANDLERS.get(("", name), {}),
        )
        assert ",".join(f"{each}{'*' * (each in ends)}" for each in versions) == classified.get(name), name
        assert set(ends) <= set(versions), name
    assert defs.onnx_opset_version() == schemas.NEWEST_OPSET


def test_each_handler_has_the_attributes_and_defaults_of_its_versions():
    for schema in SCHEMAS:
        taken = handler_for("", schema.name, schema.since_version).attributes
        assert schema.attributes.keys() - taken.keys() <= {"consumed_inputs", *REFUSED.get(schema.name, ())}, (
            schema.name
        )
        for name, attribute in schema.attributes.items():
            if name in taken and attribute.default_value.type and (schema.name, name) not in DEFAULT_BY_OPSET:
                default = helper.get_attribute_value(attribute.default_value)
                expected = default.decode() if isinstance(default, bytes) else pytest.approx(default, 1e-7)
                if attribute.default_value.strings:
                    expected = tuple(each.decode() for each in default)
                # GRU of opset 1 misspells its default direction.
                expected = "forward" if default == b"foward" else expected
                assert taken[name].default == expected, (schema.name, schema.since_version, name)


def test_a_version_newer_than_the_handlers_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(schemas, "NEWEST_OPSET", 13)
    assert run(tmp_path, 21, "y = Abs(x)", x=np.float32([-2])) == 2
    with pytest.raises(accy.Error, match="Relu 'y' was redefined in opset 14, and accy knows the definitions up to 13"):
        run(tmp_path, 21, "y = Relu(x)", x=np.float32([-2]))


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (10, "y = Resize(x, shrink)", [0, 2, 4]),
        (10, "y = Resize(x, grow)", [0, 0, 1, 2, 2, 3, 4]),
        (10, 'y = Resize <mode = "linear"> (x, shrink)', [0, 5 / 3, 10 / 3]),
        (9, 'y = Upsample <mode = "linear"> (x, grow)', [0, 2 / 3, 4 / 3, 2, 8 / 3, 10 / 3, 4]),
        (7, 'y = Upsample <mode = "linear", scales = [1.0, 2.0]> (x)', [0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4, 4]),
        (7, "y = Upsample <scales = [1.0, 1.1]> (x)", [0, 1, 2, 3, 4]),
    ],
)
def test_resizing(tmp_path, opset, nodes, expected):
    scales, x = {"shrink": np.float32([1, 0.6]), "grow": np.float32([1, 1.5])}, np.float32([range(5)])
    path = saved(tmp_path, f"(float[1, 5] x) => (float[] y) {{ {nodes} }}", opset, scales)
    np.testing.assert_allclose(accy.load(path).run([x], "ref")["y"], [expected], 1e-6)
    agrees_with_onnxruntime(path, {"x": x})


X, V = normal(3, 3, 3), np.float32([0.5, 2, 3])


@pytest.mark.parametrize(
    ("opset", "nodes", "expected"),
    [
        (6, "y = Add <broadcast = 1, axis = 1> (x, v)", X + V[:, None]),
        (6, "y = Sub <broadcast = 1, axis = 0> (x, v)", X - V[:, None, None]),
        (1, "y = Mul <broadcast = 1, consumed_inputs = [0, 0]> (x, v)", X * V),
        (6, "y = Div <broadcast = 1, axis = 1> (x, v)", X / V[:, None]),
        (6, "a = Abs(x) y = Pow <broadcast = 1, axis = 1> (a, v)", abs(X) ** V[:, None]),
        (6, "y = Less <broadcast = 1, axis = 0> (x, v)", V[:, None, None] > X),
        (6, "y = PRelu(x, v)", np.where(X < 0, X * V[:, None], X)),
        (7, "y = PRelu(x, v)", np.where(X < 0, X * V, X)),
        (
            6,
            "y = BatchNormalization <is_test = 1, epsilon = 0.0> (x, v, v, v, v)",
            (X - V[:, None]) * V[:, None] ** 0.5 + V[:, None],
        ),
        (6, "y = Dropout <is_test = 1> (x)", X),
        (1, 'y = Cast <to = "INT32"> (x)', X.astype(np.int32)),
        (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
        (1, "y = Reshape <shape = [0, -1]> (x)", X.reshape(3, 9)),
        (1, "y, z = Split <split = [1, 2]> (x)", X[:1]),
        (1, "y = Clip <min = 0.25> (x)", X.clip(0.25)),
    ],
    ids=lambda each: each if isinstance(each, int | str) else "",
)
def test_versions_that_onnxruntime_lacks(tmp_path, opset, nodes, expected):
    found = run(tmp_path, opset, nodes, x=X, v=V)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("opset", "nodes", "message"),
    [
        (6, "y = Add(x, v)", "Add 'y' needs broadcast = 1"),
        (6, "y = Add <broadcast = 1> (v, x)", "Add 'y' cannot broadcast"),
        (6, "y = Add <broadcast = 1, axis = 3> (x, v)", "Add 'y' cannot broadcast .* from axis 3"),
        (7, "y = Add <broadcast = 1> (x, v)", "Add 'y' has the attribute 'broadcast'"),
        (6, "y = BatchNormalization(x, v, v, v, v)", "BatchNormalization 'y' is in training mode"),
        (6, "y = Dropout <is_test = 0> (x)", "Dropout 'y' is in training mode"),
        (6, "z, y = Dropout <is_test = 1> (x)", "Dropout 'z' has the further output 'y'"),
        (1, "y = Pad <paddings = [0, 0, 2, 0, 0, 0]> (x)", "Pad 'y' has paddings whose order opset 1 leaves ambiguous"),
        (1, 'y = Cast <to = "REAL"> (x)', "Cast 'y' casts to 'REAL'"),
        (7, "y = Upsample <scales = [1.0, 1.0, 0.5]> (x)", "Upsample 'y' needs scales of at least 1"),
        (10, "y = Upsample(x, v)", "Upsample 'y' is not in opset 10"),
        (8, "y = Erf(x)", "Erf 'y' is not in opset 8"),
        (9, "y = Asin(x)", "Asin 'y' is not a supported operator"),
    ],
)
def test_refusals_name_the_files_node(tmp_path, opset, nodes, message):
    with pytest.raises(accy.Error, match=message) as caught:
        run(tmp_path, opset, nodes, x=X, v=V)
    assert not caught.value.notes and caught.value.span.line == 1


def test_qdq_patterns_of_opset_10_stay_in_integers(tmp_path):
    nodes = """f = DequantizeLinear(x, s, z) p = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5> (f)
        r = Resize(p, twice) c = Clip <min = -1.0, max = 2.0> (r) y = QuantizeLinear(c, s, z)"""
    constants = {"s": np.float32(0.05), "z": np.uint8(120), "twice": np.float32([1, 1, 2, 2])}
    path = saved(tmp_path, f"(uint8[1, 2, 3, 4] x) => (uint8[] y) {{ {nodes} }}", 10, constants)
    assert not {"quantise", "dequantise"} & {op.name for op in accy.load(path).operations}
    assert "bit-identical to onnxruntime" in accy_run(path, "--target", "ref", "--check").stdout


# ---- Local functions ----


def with_functions(folder, nodes, *functions, opset=21):
    """Each function is `Name <attributes> (inputs) => (outputs) { nodes }`, after its opset."""
    text = f"""<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>
        model (float[2, 2, 2] x) => (float[] y) {{ {nodes} }}"""
    text += "".join(f'<domain: "local", opset_import: ["" : {own}, "local" : 1]> {body}' for own, body in functions)
    onnx.save(onnx.parser.parse_model(text), path := folder / "model.onnx")
    return path


def test_a_functions_attribute_has_its_default(tmp_path):
    inner = "Leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }"
    outer = "Outer <given> (a) => (b) { t = local.Leaky <slope: float = @given> (a) b = Identity(t) }"
    nodes = "t = local.Outer(x) u = local.Outer <given = 0.25> (t) y = local.Leaky(u)"
    path = with_functions(tmp_path, nodes, (21, inner), (21, outer))
    assert (accy.load(path).run([np.full((2, 2, 2), -16)], "ref")["y"] == -1).all()


@pytest.mark.parametrize(("opset", "own", "axes"), [(9, 9, (1, 2)), (12, 11, (1, 2)), (21, 13, 2)])
def test_a_function_has_its_own_opset(tmp_path, opset, own, axes):
    path = with_functions(tmp_path, "y = local.F(x)", (own, "F (a) => (b) { b = Softmax(a) }"), opset=opset)
    powers = np.exp(x := normal(2, 2, 2))
    np.testing.assert_allclose(accy.load(path).run([x], "ref")["y"], powers / powers.sum(axes, keepdims=True), 1e-5)


@pytest.mark.parametrize(("opset", "own"), [(21, 11), (11, 13)])
def test_a_function_with_another_version_of_an_operator_is_refused(tmp_path, opset, own):
    with pytest.raises(accy.Error, match=f"Softmax of opset {own}, which is not that of the model's opset {opset}"):
        accy.load(with_functions(tmp_path, "y = local.F(x)", (own, "F (a) => (b) { b = Softmax(a) }"), opset=opset))


def test_strings_as_scales_are_refused(tmp_path):
    path = saved(tmp_path, "(float[2] x) => (float[?] y) { y = Resize(x, s) }", 10, {"s": np.array(["2"], object)})
    with pytest.raises(accy.Error, match="takes strings"):
        accy.load(path)


def test_tile_of_opset_1_takes_an_int64_count(tmp_path):
    constants = {"count": np.array(2), "axis": np.array(0)}
    path = saved(tmp_path, "(float[2] x) => (float[4] y) { y = Tile(x, count, axis) }", 1, constants)
    assert accy.load(path).run([[1, 2]], "ref")["y"].tolist() == [1, 2, 1, 2]


def test_a_call_may_leave_out_inputs_and_outputs(tmp_path):
    body = "F (a, low) => (b, c, a) { b = Neg(a) c = Clip(b, low) }"
    path = with_functions(tmp_path, "b, c, same = local.F(x) d = local.F(x) y = Sum(c, same, d)", (21, body))
    assert (accy.load(path).run([x := normal(2, 2, 2)], "ref")["y"] == -x).all()


DOUBLINGS = [f"F{depth} (a) => (b) {{ t = local.F{depth + 1}(a) b = local.F{depth + 1}(t) }}" for depth in range(40)]


@pytest.mark.parametrize(
    ("call", "functions", "message"),
    [
        ("F0(x, x)", DOUBLINGS[:1], "the function 'F0' of .* has 1 inputs, but the call 'y' has 2"),
        ("F(x)", ["F (a) => (b) { b = local.G(a) }", "G (a) => (b) { b = local.F(a) }"], "'F' of .* calls itself"),
        ("F(x)", ["F (a) => (b) { a = Neg(a) b = Relu(a) }"], "assigns to its input 'a'"),
        ("F(x)", ["F (a) => (b) { b = Neg(a) }", "F (a) => (b) { b = Relu(a) }"], "defines a function twice"),
        ("F0(x)", DOUBLINGS, "expand to more than 1,000 nodes"),
    ],
)
def test_bad_functions_are_refused(tmp_path, monkeypatch, call, functions, message):
    monkeypatch.setattr(inlining, "MAX_INLINED_NODES", 1000)
    with pytest.raises(accy.Error, match=message) as caught:
        accy.load(with_functions(tmp_path, f"y = local.{call}", *((21, each) for each in functions)))
    assert not caught.value.notes
