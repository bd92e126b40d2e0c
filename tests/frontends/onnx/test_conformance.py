"""ONNX's own cases, from the installed package. `make conformance` repeats them on vulkan."""

import warnings
from collections import Counter

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

import accy
from accy.support.diagnostics import CheckError, ToolError
from tests.helpers import backend_of

CASES, PASSING = 2228, 1387
# What comes back in place of the types that NumPy's files or the IR lack.
RETURNED = {"int64": "int32", "int16": "int32", "bfloat16": "float32"}


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def compare(found, expected, case):
    expected = np.asarray(as_array(expected))
    assert found.shape == expected.shape
    assert found.dtype.name == RETURNED.get(expected.dtype.name, expected.dtype.name)
    if found.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    # ONNX's own runner allows bfloat16 this much.
    rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(found.astype(np.float64), expected.astype(np.float64), rtol, case.atol)


def outcome(case, path, backend):
    graph = case.model.graph
    path.write_bytes(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        given = {each.name: as_array(value) for each, value in zip(graph.input, inputs, strict=False)}
        try:
            program = accy.load(path).specialised(given)
            program.verify()
        except (CheckError, ToolError):
            raise
        except accy.Error as error:
            return f"refused: {error}"
        found = program.run(given, backend)
        for each, expected in zip(graph.output, outputs, strict=True):
            compare(found[each.name], expected, case)
    return "passed"


def test_each_case_passes_or_is_refused(request, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    backend, counts, failures = backend_of(request.config.getoption("--onnx-target")), Counter(), []
    for case in cases:
        try:
            counts[outcome(case, tmp_path / "case.onnx", backend).partition(":")[0]] += 1
        except Exception as error:
            failures.append(f"{case.name}: {error!r:.600}")
    print(f"{counts['passed']} passed and {counts['refused']} were refused on {backend.name}")
    assert not failures, "\n".join(failures)
    assert counts == {"passed": PASSING, "refused": CASES - PASSING}
