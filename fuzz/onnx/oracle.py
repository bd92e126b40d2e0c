"""The right results of one node. They are onnxruntime's, but where `departures.py` says why they cannot be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

from accy.fuzz.onnx.departures import DEPARTURES, Departure, Operands
from accy.fuzz.onnx.models import BF16, F16, F32, F64, Call, Node, Source, Type, Value, model_proto, schema_of
from accy.fuzz.trees import Array

# The opsets that onnxruntime 1.32 has kernels for.
OLDEST_OPSET, NEWEST_OPSET = 7, 28
FATAL = 4
# Attributes from before opset 7 that change nothing in the nodes which are drawn.
DROPPED = ("consumed_inputs", "is_test", "broadcast", "output_sequence")


def evaluate(node: Node, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The node's right results, by the name of each output."""
    operands = [arrays[name] if name else None for name in node.inputs]
    with np.errstate(all="ignore"):
        results = _corrected(DEPARTURES.get(node.op_type, []), node, operands)
        return {
            name: np.asarray(result).astype(_result_type(node, position, operands) or result.dtype)
            for position, (name, result) in enumerate(zip(filter(None, node.outputs), results, strict=True))
        }


def _corrected(departures: Sequence[Departure], node: Node, operands: Operands) -> Sequence[Array]:
    if not departures:
        return _in_runtime(node, operands)
    runtime = partial(_corrected, departures[1:])
    return departures[0](node, operands, runtime) or runtime(node, operands)


def _result_type(node: Node, position: int, operands: Operands) -> Type | None:
    """The type of an operand, if the schema says that the result shares it. onnxruntime's own keep float16."""
    if not (schema := schema_of(node.op_type, node.opset)):
        return F16 if operands[0] is not None and operands[0].dtype == F16 else None
    wanted = schema.outputs[min(position, len(schema.outputs) - 1)].type_str
    pairs = zip(schema.inputs, operands, strict=False)
    return next((each.dtype for formal, each in pairs if each is not None and formal.type_str == wanted), None)


def _in_runtime(node: Node, operands: Operands) -> Sequence[Array]:
    """onnxruntime has few kernels for 16-bit floats, so it gets float32, and the result is rounded once."""
    values = {
        f"x{position}": each.astype(F32) if each.dtype in (F16, BF16) else each
        for position, each in enumerate(operands)
        if each is not None
    }
    plain = replace(
        node,
        opset=min(max(node.opset, OLDEST_OPSET), NEWEST_OPSET),
        inputs=tuple(f"x{position}" * (each is not None) for position, each in enumerate(operands)),
        attributes={name: value for name, value in node.attributes.items() if name not in DROPPED},
        call=Call.NONE,
    )
    inputs = [Value(name, array, Source.INPUT) for name, array in values.items()]
    model = model_proto(plain.opset, inputs, [plain], [*filter(None, plain.outputs)])
    feeds = {name: np.asarray(array, order="C") for name, array in values.items()}
    try:
        results = _session(model.SerializeToString()).run(None, feeds)
    except NoKernel:
        # onnxruntime has no kernels for many types that ONNX allows. A double result is compared as float32 anyway.
        if any(each.dtype == F64 for each in values.values()):
            return _in_runtime(
                node, [each if each is None or each.dtype != F64 else each.astype(F32) for each in operands]
            )
        results = ReferenceEvaluator(model).run(None, feeds)
    return [np.asarray(each) for each in results]


@lru_cache(maxsize=16)
def _session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = FATAL, 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
