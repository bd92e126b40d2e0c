"""What converters write beyond single layers, and files that are refused."""

import json
import pickle
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import accy
from tests.frontends.tflite.models import STEPS, Sketch, classifier
from tests.frontends.tflite.test_random_models import checked, litert_in_this_process, network  # noqa: F401
from tests.helpers import accy_opt, accy_run


def refusal(s, folder):
    with pytest.raises(accy.Error) as caught:
        accy.load(s.saved(folder))
    return caught.value


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_model_is_integer_up_to_its_softmax(dtype, tmp_path):
    names = [op.name for op in accy.load(classifier(dtype).saved(tmp_path)).module.ops]
    counts = {name: names.count(f"tiny.{name}") for name in ("requant", "requant_add", "dequantise", "quantise")}
    assert counts == {"requant": 4, "requant_add": 1, "dequantise": 0, "quantise": 1}


def test_the_commands_take_a_model_whole_to_the_rtl(here):
    path = classifier().saved(here)
    done = accy_run(path, "--seed", 0, "--check", "--json", "--report", "r.html", "--output", "direct.npz")
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and not report["host_ops"] and "LiteRT" in report["check"]["compared_with"]
    assert report["layers"][0]["name"].startswith("net/expand/Relu6") and (here / "r.html").exists()
    assert accy_opt(path, "--target", "tpu", "--emit", "artifact", "-o", "model.accy").exit_code == 0
    assert accy_run("model.accy", "--seed", 0, "--output", "saved.npz").exit_code == 0
    assert np.array_equal(np.load("direct.npz")["logits"], np.load("saved.npz")["logits"])


def test_an_open_batch_is_one_unless_it_is_set_or_given(tmp_path):
    s = classifier()
    model, batch = accy.load(path := s.saved(tmp_path)), s.random(s.activation((3, 6, 6, 8)))
    assert model.compile("ref").inputs[0].spec.shape == (1, 6, 6, 8)
    assert accy.load(path, dims={"image[0]": 4}).compile("ref").outputs[0].spec.shape == (4, 5)
    together = model.run([batch], "ref")
    assert model.check([batch], together).passed
    for row, logits in zip(batch, together["logits"], strict=True):
        assert np.array_equal(model.run({"image": row[None]}, "ref")["logits"][0], logits)
    with pytest.raises(accy.Error, match=r"has shape \[1, 7, 6, 8\], but is declared int8\[image\[0\], 6, 6, 8\]"):
        model.run([np.zeros((1, 7, 6, 8), np.int8)], "ref")


def test_a_model_can_be_sent_to_another_process(tmp_path):
    s = classifier()
    model = accy.load(s.saved(tmp_path))
    copy = type(model).of_graph(pickle.loads(pickle.dumps(model.graph)), {}, {})
    assert np.array_equal(copy.run(s.inputs, "ref")["logits"], model.run(s.inputs, "ref")["logits"])


def test_shape_arithmetic_is_folded(tmp_path):
    s = Sketch("float32")
    x = s.input((2, 3, 4, 5))
    scalar, vector = (lambda: s.tensor((), "int32")), (lambda size: s.tensor([size], "int32"))
    shape = s.op("SHAPE", [x], vector(4), "Shape", out_type=2)
    batch = s.op(
        "STRIDED_SLICE", [shape, s.ints([0]), s.ints([1]), s.ints([1])], scalar(), "StridedSlice", shrink_axis_mask=1
    )
    size = s.op("REDUCE_PROD", [shape, s.ints([0])], scalar(), "Reducer")
    rest = s.op("FLOOR_DIV", [size, batch], scalar())
    rest = s.op("ADD", [s.op("DIV", [s.ints(-7), s.ints(2)], scalar(), "Div"), rest], scalar(), "Add")
    rest = s.op("ADD", [s.op("FLOOR_MOD", [s.ints(-7), s.ints(5)], scalar()), rest], scalar(), "Add")
    sizes = s.op("PACK", [batch, rest], vector(2), "Pack", values_count=2)
    halves = s.op("FILL", [sizes, s.constant(s.tensor(()), 0.5)], s.tensor((2, 60)))
    y = s.op("MUL", [s.op("RESHAPE", [x, sizes], s.tensor((2, 60))), halves], s.tensor((2, 60)), "Mul")
    assert np.array_equal(checked(s.finish(y), tmp_path)[0], s.inputs[x.name].reshape(2, 60) / 2)


def test_an_input_that_gives_a_shape_becomes_a_constant(tmp_path):
    s = Sketch("float32")
    x, shape = s.input((2, 6)), s.input(s.tensor([2], "int32"), [3, 4])
    assert checked(s.finish(s.op("RESHAPE", [x, shape], s.tensor((3, 4)))), tmp_path)[0].shape == (3, 4)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_weights_behind_dequantize(dtype, tmp_path):
    s = Sketch("float32")
    x = s.input((1, 5, 5, 3))
    weights, bias = s.weights(x, (4, 3, 3, 3), dtype=dtype)
    floats = s.op("DEQUANTIZE", [weights], s.tensor(weights.shape))
    s.finish(s.op("CONV_2D", [x, floats, bias], s.tensor((1, 5, 5, 4)), "Conv2D", **STEPS))
    assert np.allclose(checked(s, tmp_path)[0], s.litert()[0], atol=1e-5)


def test_a_dynamic_range_model_runs_in_floats(tmp_path):
    s = Sketch("float32")
    x = s.input((1, 5, 5, 8))
    y = s.op("CONV_2D", [x, *s.weights(x, (4, 3, 3, 8), dtype="int8")], s.tensor((1, 5, 5, 4)), "Conv2D", **STEPS)
    operands = s.weights(y, (6, 100), per_channel=False, dtype="int8")
    s.finish(s.op("FULLY_CONNECTED", [y, *operands], s.tensor((1, 6)), "FullyConnected"))
    # LiteRT by itself quantises the activations too.
    assert 1e-5 < abs(checked(s, tmp_path)[0] - s.litert()[0]).max() < 0.05


def test_float_edges_stay_on_the_host(tmp_path):
    s = Sketch()
    x = s.op("QUANTIZE", [s.input(s.tensor((2, 16), "float32"))], s.activation((2, 16)))
    y = s.op("FULLY_CONNECTED", [x, *s.weights(x, (4, 16))], s.activation((2, 4)), "FullyConnected")
    s.finish(s.op("DEQUANTIZE", [y], s.tensor((2, 4), "float32")))
    checked(s, tmp_path)
    assert len(accy.load(s.saved(tmp_path)).compile("tpu").estimate()["host_ops"]) == 2


def test_int4_weights_are_unpacked(tmp_path):
    s = Sketch()
    x, weights = s.input((2, 6)), s.tensor((3, 6), "int8", 0.05)
    s.constant(weights, s.rng.integers(-128, 128, 9))
    s.graph.tensors[weights.index].type = schema.TensorType.INT4
    s.finish(s.op("FULLY_CONNECTED", [x, weights, None], s.activation((2, 3)), "FullyConnected"))
    assert abs(checked(s, tmp_path)[0].astype(int) - s.litert()[0]).max() <= 1


def test_a_bias_is_added_as_it_is_whatever_its_scale(tmp_path):
    s = classifier()
    expected = checked(s, tmp_path)
    s.graph.tensors[s.graph.operators[0].inputs[2]].quantization.scale *= 3
    assert all(map(np.array_equal, checked(s, tmp_path), expected))


def test_buffers_may_follow_the_flatbuffer(tmp_path):
    s = classifier()
    expected, start, tail = checked(s, tmp_path), 1 << 14, b""
    for buffer in s.model.buffers[1:]:
        buffer.offset, buffer.size, tail = start + len(tail), buffer.data.size, tail + buffer.data.tobytes()
        buffer.data = None
    (path := tmp_path / "large.tflite").write_bytes(s.contents().ljust(start, b"\0") + tail)
    outputs = (model := accy.load(path)).run(s.inputs, "ref")
    assert all(map(np.array_equal, outputs.values(), expected)) and model.check(s.inputs, outputs).passed
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(accy.Error, match="cut short or damaged"):
        accy.load(path)


def test_names_come_from_the_signature_and_are_distinct(tmp_path):
    s = Sketch("float32")
    x = s.input((2,), name="serving_default_x:0")
    y = s.op(
        "NEG", [s.op("ABS", [s.op("EXP", [x], s.like(x, name=""))], s.like(x, name="same"))], s.like(x, name="same")
    )
    z = s.op("TANH", [y], s.like(x, name="PartitionedCall:0"))
    inputs, outputs = ([schema.TensorMapT(name, each.index)] for name, each in (("x", x), ("z", z)))
    s.model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serving_default")]
    model = accy.load(s.finish(z, y, x).saved(tmp_path))
    assert [*model.parameters] == ["x"] and model.graph.outputs == ("z", "same", "x")
    assert [node.name for node in model.graph.nodes] == ["tensor1", "same", "same#2", "z"]
    assert model.check([[1, 2]], model.run([[1, 2]], "ref")).fields["compared_with"] == ["ref", "LiteRT"]


# ---- Refusals ----


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    s = Sketch("float32")
    x = s.input((1, 4, 4, 2))
    y = s.op("SIN", [x], s.like(x, name="sine"))
    y = s.op("ADD", [y, y], s.like(x, name="sum"), "Add", fused_activation_function=4)
    y = s.op("GATHER", [y, s.ints([[0]])], s.like(x, name="rows"), "Gather", axis=1, batch_dims=1)
    y = s.op("QUANTIZE", [y], s.tensor(x.shape, "int16", 0.1, name="wide"))
    y = s.op("TFLite_Detection_PostProcess", [y], s.like(x, name="boxes"))
    z = s.op("RESHAPE", [x, s.ints([5, 5])], s.like(x, name="square"))
    s.op("COS", [x], s.like(x, name="unused"))
    assert [*refusal(s.finish(y, z), tmp_path).notes] == [
        "node 1: SIN 'sine' is not a supported operator",
        "node 2: ADD 'sum' has the fused activation TANH, which is not supported",
        "node 3: GATHER 'rows' has the option 'batch_dims', which is not supported",
        "node 4: QUANTIZE 'wide' has the tensor 'wide', whose type INT16 is not supported",
        "node 5: CUSTOM TFLite_Detection_PostProcess 'boxes' is not a supported operator",
        "node 6: RESHAPE 'square' cannot reshape float32[1, 4, 4, 2] to [5, 5]",
    ]


@pytest.mark.parametrize("contents", [b"", b"input X : i8[4]\n", b"\x89PNG\r\n\x1a\n" * 9])
def test_a_foreign_file_is_named_so(contents, here):
    (here / "m.tflite").write_bytes(contents)
    done = accy_run("m.tflite")
    assert done.exit_code == 1 and "m.tflite is not a TFLite model" in done.stderr


def test_every_truncation_is_refused(tmp_path):
    contents, path = classifier().contents(), tmp_path / "cut.tflite"
    # The file may end in up to three bytes of padding.
    for length in [*range(8, len(contents) - 40, 37), *range(len(contents) - 40, len(contents) - 3)]:
        path.write_bytes(contents[:length])
        with pytest.raises(accy.Error, match="cut short or damaged"):
            accy.load(path)


def test_a_damaged_file_is_refused_or_runs(tmp_path, pytestconfig):
    rng, refused, path = np.random.default_rng(pytestconfig.getoption("--mutant-seed")), 0, tmp_path / "bad.tflite"
    for seed in range(count := pytestconfig.getoption("--mutants")):
        contents = np.frombuffer(network(seed).contents(), np.uint8)
        for _ in range(10):
            damaged = contents.copy()
            # Small numbers are mostly sizes, indices and options, which are worth changing.
            damaged[rng.choice(np.flatnonzero((contents > 0) & (contents < 10)))] = rng.choice(
                [0, 1, 2, 3, 4, 7, 9, 255]
            )
            damaged[rng.integers(len(contents))] ^= rng.integers(2) << rng.integers(8)
            path.write_bytes(damaged.tobytes())
            try:
                accy.load(path).compile("ref")
            except accy.Error:
                refused += 1
    assert count < refused < 10 * count


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(("accy.frontends.tflite", "accy.runtime.tflite"))]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(accy.Error, match="needs the package ai-edge-litert"):
        accy.load(tmp_path / "model.tflite")
