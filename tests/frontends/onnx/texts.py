"""Small ONNX models from their text form, and what onnxruntime makes of them."""

import numpy as np
import onnx
import onnxruntime

import accy


def saved(folder, graph, opset=21, constants=None, **options):
    """`graph` is `(inputs) => (outputs) { nodes }`."""
    others = ', "com.microsoft" : 1' * ("com.microsoft" in graph)
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{others}]> model {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in (constants or {}).items())
    onnx.save(model, path := folder / "model.onnx", **options)
    return path


def by_onnxruntime(path, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = onnxruntime.InferenceSession(path, options)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))


def agrees_with_onnxruntime(path, inputs, target="ref"):
    found = accy.load(path).run(inputs, target)
    for name, expected in by_onnxruntime(path, inputs).items():
        assert found[name].shape == expected.shape
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, 2e-5, 2e-6)
        else:
            np.testing.assert_array_equal(found[name], expected)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
