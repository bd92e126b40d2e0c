"""Dimensions, inputs, names, external data and bad files, from Python and from the commands."""

import json
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest

import accy
from accy.dialects.tiny.ranges import Ranges
from accy.support.diagnostics import CheckError
from tests.frontends.onnx.texts import normal, saved
from tests.helpers import accy_opt, accy_run

DENSE = "(float[batch, 4] x) => (float[batch, 3] y) { [first] p = MatMul(x, w) y = Relu(p) }"
RESHAPE = "(float[6] x, int64[2] shape) => (float[] y) { r = Reshape(x, shape) y = Transpose(r) }"
WEIGHTS = {"w": normal(4, 3)}


def dense(folder, **options):
    return saved(folder, DENSE, constants=WEIGHTS, **options)


def with_data_at(folder, location, **entries):
    model = onnx.load(path := dense(folder))
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


def check_dense(program, batch=2):
    x = normal(batch, 4)
    np.testing.assert_allclose(program.run({"x": x}, "ref")["y"], np.maximum(x @ WEIGHTS["w"], 0), 1e-5, 1e-6)


def test_dimensions(tmp_path):
    program = accy.load(path := dense(tmp_path))
    assert repr(program) == "<Program (x: float32[batch, 4]) -> (y)>"
    for batch in (1, 5):
        check_dense(program, batch)
    with pytest.raises(accy.Error, match=r"(?s)dimension 'batch' of the input 'x'.*--dim batch=SIZE"):
        program.compile("ref")
    for settled in (accy.load(path, dims={"batch": 2}), accy.load(path, inputs={"x": normal(2, 4)})):
        assert settled.outputs == {"y": accy.f32(2, 3)}
        with pytest.raises(accy.Error, match=r"has shape \[5, 4\]"):
            check_dense(settled, 5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dims": {"bach": 1}}, "no symbolic dimension 'bach'; did you mean 'batch'"),
        ({"dims": {"batch": 0}}, "at least 1"),
        ({"dims": {"batch": 1 << 40}}, "the limit for one tensor"),
        ({"dims": {"batch": 1}, "inputs": {"x": normal(2, 4)}}, "makes the dimension 'batch' 2, but it is set to 1"),
        ({"inputs": {"x": normal(2, 5)}}, r"is declared float32\[batch, 4\]"),
        ({"inputs": {"xx": normal(2, 4)}}, "no input 'xx'; did you mean 'x'"),
        ({"inputs": {"x": "text"}}, "not real numbers"),
    ],
)
def test_bad_settings(tmp_path, settings, message):
    with pytest.raises(accy.Error, match=message):
        accy.load(dense(tmp_path), **settings)


def test_a_dimension_with_no_name(here):
    path = saved(here, "(float[?, 2] x) => (float[] y) { y = Neg(x) }")
    assert "--dim x[0]=SIZE" in accy_opt(path).stderr
    assert "tensor<7x2xf32>" in accy_opt(path, "--dim", "x[0]=7").stdout


def test_specialised_inputs(here):
    path, x = saved(here, RESHAPE), normal(6)
    for shape in ([2, 3], [3, -1]):
        assert (accy.load(path).run({"x": x, "shape": shape}, "ref")["y"] == x.reshape(shape).T).all()
    with pytest.raises(accy.Error, match="Reshape 'r' takes its shape from the input 'shape'"):
        accy.load(path).compile("ref")
    with pytest.raises(accy.Error, match="do not fit"):
        accy.load(path, inputs={"shape": [2.5, 3]})
    program = accy.load(path, inputs={"shape": [2, 3]})
    program.compile("ref").save("saved.accy")
    for each in (program, program.compile("ref"), program.rewrite({}), accy.load("saved.accy")):
        run = each.run if isinstance(each, accy.Compiled) else lambda inputs, each=each: each.run(inputs, "ref")
        assert run({"x": x})["y"].shape == run({"x": x, "shape": np.array([2, 3])})["y"].shape == (3, 2)
        with pytest.raises(accy.Error, match=r"input 'shape' cannot change.*\[2, 3\]"):
            run({"x": x, "shape": [3, 2]})


def test_an_initializer_stands_in_for_its_input(tmp_path):
    graph = "(float[2] x, float[2] b) => (float[2] y) { y = Add(x, b) }"
    program = accy.load(saved(tmp_path, graph, constants={"b": np.float32([1, 2])}))
    assert program.run({"x": [0, 0]}, "ref")["y"].tolist() == [1, 2]
    assert program.run({"x": [0, 0], "b": [3, 4]}, "ref")["y"].tolist() == [3, 4]
    with pytest.raises(accy.Error, match="compiled for its initializer"):
        program.compile("ref").run({"x": [0, 0], "b": [3, 4]})


def test_commands(here):
    path = saved(here, RESHAPE)
    np.save("x.npy", normal(6)), np.save("shape.npy", [2, 3]), np.save("other.npy", [3, 2])
    report = json.loads(accy_run(path, "--target=ref", "--json", "--input", "x=x.npy", "shape=shape.npy").stdout)
    assert report["outputs"]["y"]["shape"] == [3, 2]
    assert "no input 'shap'; did you mean 'shape'" in accy_run(path, "--input", "shap=shape.npy").stderr
    accy_opt(path, "--input", "shape=shape.npy", "--target=ref", "--emit=artifact", "-o", "r.accy")
    assert accy_run("r.accy", "--input", "x=x.npy", "shape=shape.npy").exit_code == 0
    assert "cannot change" in accy_run("r.accy", "--input", "x=x.npy", "shape=other.npy").stderr
    assert accy_run(dense(here), "--target=ref", "--dim", "batch=3").stdout.startswith("y : f32[3, 3]")
    assert accy_run(dense(here), "--dim", "batch=many").exit_code == 2
    assert accy_run("r.accy", "--dim", "batch=1").exit_code == accy_opt("r.accy", "--dim", "batch=1").exit_code == 2


@pytest.mark.parametrize("target", ["ref", "gpu", "vulkan", "cuda"])
def test_names_need_not_be_identifiers(here, target):
    graph = """(int32[2] "a.b:0", int32[2] "/1 é") => (int32[2] "out/0:0") {
        ["/sum/Add"] "out/0:0" = Add("a.b:0", "/1 é") }"""
    path = saved(here, graph)
    np.save("a.npy", [1, 2**31 - 1]), np.savez("all.npz", **{"/1 é": [10, 1]})
    accy_opt(path, "--locs", "-o", "source.mlir"), accy_opt(path, "--target", target, "-o", "lowered.mlir")
    for file in (path, "source.mlir", "lowered.mlir"):
        flags = ["--target", target, *["--emulate"] * (target == "cuda"), "--output", "out.npz"]
        result = accy_run(file, "--input", "a.b:0=a.npy", "--inputs", "all.npz", *flags)
        assert result.exit_code == 0, result.stderr
        assert np.load("out.npz")["out/0:0"].tolist() == [11, -(2**31)]


def test_an_input_and_its_file_may_both_have_equals_signs(here):
    path = saved(here, '(float[1] x, float[1] "x=1") => (float[1] y) { y = Sub(x, "x=1") }')
    np.save("n=5.npy", [5.0]), np.save("v.npy", [3.0])
    result = accy_run(path, "--target", "ref", "--input", "x=n=5.npy", "x=1=v.npy")
    assert "y : f32[1] = [2.]" in result.stdout, result.stderr
    assert "cannot read 1=w.npy" in accy_run(path, "--target", "ref", "--input", "x=1=w.npy").stderr


def test_reports_name_nodes(tmp_path):
    program = accy.load(dense(tmp_path), dims={"batch": 2})
    assert ("first", 1) in [(kernel.work_item, kernel.line) for kernel in program.prepare("gpu", 0).kernels]
    assert ("first", 1) in [(layer["name"], layer["line"]) for layer in program.compile("tpu", 0).estimate()["layers"]]


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    nodes = """a = Asin(x) b = Relu <slope = 1.0> (a) [pool] c, where = MaxPool <kernel_shape = [1]> (x)
        d = Softmax <axis = 1.5> (b) e = other.Thing(d) f = Gelu <approximate = "fast"> (x) unused = Acos(x)"""
    path = saved(tmp_path, f"(float[1, 1, 2] x) => (float[] e, float[] f, int64[] where) {{ {nodes} }}")
    with pytest.raises(accy.Error) as caught:
        accy.load(path)
    assert caught.value.notes == (
        "node 1: Asin 'a' is not a supported operator",
        "node 2: Relu 'b' has the attribute 'slope', which is not supported",
        "node 3: MaxPool 'pool' has the further output 'where', which is not supported",
        "node 4: Softmax 'd' needs its attribute 'axis' to be of type INT",
        "node 5: other.Thing 'e' is not a supported operator",
        "node 6: Gelu 'f' has the unknown approximation 'fast'",
    )


def test_local_functions(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
        m (float[2] x) => (float[2] y) { y = local.Twice(x) }
        <domain: "local", opset_import: ["" : 21]> Twice (a) => (b) { b = Add(a, a) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    assert accy.load(path).run([[1, 2]], "ref")["y"].tolist() == [2, 4]


@pytest.mark.parametrize("opset", [9, 21])
def test_external_data(here, opset):
    path = dense(here, opset=opset, save_as_external_data=True, location="weights.npz", size_threshold=0)
    check_dense(accy.load(path))
    assert "which this run reads" in accy_run(path, "--dim=batch=1", "--output", "weights.npz").stderr
    assert "which this run reads" in accy_opt(path, "--dim=batch=1", "-o", "weights.npz").stderr
    (here / "weights.npz").write_bytes(bytes(10))
    with pytest.raises(accy.Error, match="cut short"):
        accy.load(path)
    (here / "weights.npz").unlink()
    with pytest.raises(accy.Error, match=r"weights\.npz, which is missing"):
        accy.load(path)


def test_check_compares_a_model_whose_shapes_are_external(tmp_path):
    graph, constants = "(float[6] x) => (float[2, 3] y) { y = Reshape(x, s) }", {"s": np.array([2, 3])}
    path = saved(tmp_path, graph, constants=constants, save_as_external_data=True, size_threshold=0)
    assert "bit-identical to onnxruntime" in accy_run(path, "--target", "ref", "--check").stdout


def test_external_data_stays_in_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "outside.bin").write_bytes(WEIGHTS["w"].tobytes())
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    for location in ("../outside.bin", outside, "link.bin", "up/outside.bin"):
        with pytest.raises(accy.Error, match="leaves the model's folder"):
            accy.load(with_data_at(folder, location))
    (folder / "inside.bin").write_bytes(bytes(8) + outside.read_bytes())
    check_dense(accy.load(with_data_at(folder, "inside.bin", offset=8)))
    for entries in ({"offset": -1}, {"offset": "x"}, {"length": 1 << 60}, {"offset": 1 << 70}, {"offset": 12}):
        with pytest.raises(accy.Error, match="damaged"):
            accy.load(with_data_at(folder, "inside.bin", **entries))


def test_a_download_cache_links_both_files(tmp_path):
    (blobs := tmp_path / "blobs").mkdir(), (snapshot := tmp_path / "snapshot").mkdir()
    (blobs / "1234").write_bytes(WEIGHTS["w"].tobytes())
    (snapshot / "model.onnx").symlink_to(with_data_at(blobs, "model.data"))
    (snapshot / "model.data").symlink_to("../blobs/1234")
    check_dense(accy.load(snapshot / "model.onnx"))


def test_files_that_are_no_model(tmp_path):
    whole = (path := dense(tmp_path)).read_bytes()
    for data in (b"input x : f32[2]\n", b"PK\x03\x04" + bytes(40), *(whole[:size] for size in range(len(whole)))):
        path.write_bytes(data)
        with pytest.raises(accy.Error, match="not an ONNX model, or it is cut short"):
            accy.load(path)
    with pytest.raises(accy.Error, match="cannot read"):
        accy.load(tmp_path / "absent.onnx")
    with pytest.raises(accy.Error, match="has opset 999"):
        accy.load(dense(tmp_path, opset=999))


def test_damaged_files_load_or_are_refused(request, tmp_path):
    nodes = """c = Conv <strides = [2], pads = [1, 1]> (x, w) p = AveragePool <kernel_shape = [2]> (c) s = Shape(p)
        g = Gather(s, i) t = Tile(p, s) r = Reshape(t, flat) d = Pad(r, i)
        e = Cast <to = 6> (d) y = Concat <axis = 0> (e, e)"""
    constants = {"w": normal(2, 1, 2), "i": np.array([0, 1]), "flat": np.array([-1])}
    path = saved(tmp_path, f"(float[N, 1, 6] x) => (int32[] y, int64[] g) {{ {nodes} }}", constants=constants)
    whole, generator = path.read_bytes(), random.Random(request.config.getoption("--mutant-seed"))
    for _ in range(30 * request.config.getoption("--mutants")):
        data = bytearray(whole)
        for _ in range(generator.randint(1, 2)):
            data[generator.randrange(len(data))] = generator.choice([0, 1, 2, 3, 7, 255, generator.randrange(256)])
        path.write_bytes(data)
        try:
            accy.load(path, dims={"N": 1}).ir(locations=True)
        except accy.Error as error:
            assert not isinstance(error, CheckError)


def with_int64_inputs(folder, names, nodes, output):
    graph = f"({', '.join(f'int64[1] {name}' for name in names)}) => (int64[1] {output}) {{ {nodes} }}"
    numbers = {"one": 1, "ten": 10, "thousand": 1000, "table": np.arange(10), "large_table": np.arange(1000)}
    return accy.load(saved(folder, graph, constants={name: np.array(each) for name, each in numbers.items()}))


@pytest.mark.parametrize(
    "link",
    [
        "x{next} = Add(x{n}, one)",
        "x{next} = Add(x{n}, a{n})",
        "g{n} = Gather(table, a{n}) x{next} = Add(x{n}, g{n})",
        "s{n} = Add(x{n}, a{n}) x{next} = Clip(s{n}, one, thousand)",
    ],
)
def test_range_analysis_of_int64_chains_is_linear(tmp_path, monkeypatch, link):
    calls, add = Counter(), Ranges.add
    monkeypatch.setattr(Ranges, "add", lambda self, op: (calls.update([length]), add(self, op)))
    for length in (5, 50):
        nodes = " ".join(link.format(n=n, next=n + 1) for n in range(length))
        with_int64_inputs(tmp_path, ["x0", *(f"a{n}" for n in range(length))], nodes, f"x{length}")
    assert 0 < calls[50] <= 12 * calls[5]


@pytest.mark.parametrize(
    ("nodes", "a", "b"),
    [
        ("y = Add(a, b)", (-(2**30), 2**30 - 1), (-(2**30), 2**30 - 1)),
        # An input that something binds tightly leaves the remaining headroom to the other, whichever node comes first.
        ("p = Mul(a, b) g = Gather(table, a) y = Max(p, g)", (-10, 9), (-214748364, 214748364)),
        ("g = Gather(table, a) y = Add(b, g)", (-10, 9), (-(2**31), 2**31 - 10)),
        ("t = Mul(b, thousand) s = Add(t, a) q = Mul(a, a) y = Max(s, q)", (-46340, 46340), (-2147437, 2147437)),
        (
            "t = Mul(b, ten) s = Add(t, a) h = Gather(large_table, s) g = Gather(table, a) y = Max(g, h)",
            (-10, 9),
            (-99, 99),
        ),
    ],
)
def test_inputs_share_the_headroom_of_i32(tmp_path, nodes, a, b):
    assert [port.range for port in with_int64_inputs(tmp_path, "ab", nodes, "y").compile("ref").inputs] == [a, b]


def test_onnx_is_an_extra(tmp_path):
    script = f"""
import sys, accy, accy.tools.cli.run, accy.tools.cli.opt
assert "onnx" not in sys.modules
sys.modules["onnx"] = None
accy.tools.cli.run.app([{str(dense(tmp_path))!r}])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 1 and "pip install 'accy[onnx]'" in result.stderr


def test_a_range_that_the_importer_narrowed_is_explained(tmp_path):
    model = accy.load(saved(tmp_path, "(int64[1] x) => (int64[1] y) { y = Mul(x, x) }"))
    with pytest.raises(accy.Error, match=r"(?s)outside its range \[-46340, 46340\].*the importer narrowed"):
        model.run([[50000]], "ref")
