"""Small quantised models, written a node at a time."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Sketch:
    """`sketch.Conv(x, w, pads=..)` adds a node. An operand is a tensor's name, a constant, or None to leave it out."""

    def __init__(self, dtype=np.int8, seed=0):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs = [], [], {}
        self.names = (f"t{number}" for number in itertools.count())

    def __getattr__(self, operator):
        def add(*operands, name=None, outputs=1, **attributes):
            made = [next(self.names) for _ in range(outputs)]
            domain = "com.microsoft" * (not onnx.defs.has(operator))
            self.nodes.append(
                helper.make_node(operator, map(self.named, operands), made, name, None, domain, **attributes)
            )
            return made if outputs > 1 else made[0]

        return add

    def named(self, operand):
        if operand is None or isinstance(operand, str):
            return operand or ""
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        self.constants.append(numpy_helper.from_array(array, next(self.names)))
        return self.constants[-1].name

    def input(self, array):
        self.inputs[name := next(self.names)] = np.asarray(array)
        return name

    def bytes(self, *shape, dtype=None):
        return self.random.integers(0, 256, shape).astype(dtype or self.dtype)

    def zero(self, offset, dtype=None):
        """A zero point at the given offset from the middle of the type's range."""
        dtype = np.dtype(dtype or self.dtype)
        return np.asarray(np.add(offset, 128 * (dtype.kind == "u")), dtype)

    def scales(self, count, typical=0.01):
        return (typical * self.random.uniform(0.5, 1.5, count)).astype(np.float32)

    def floats(self, *shape, scale=0.05, zero=3):
        """A dequantised input."""
        return self.DequantizeLinear(self.input(self.bytes(*shape)), scale, self.zero(zero))

    def weights(self, *shape, axis=0, dtype=np.int8):
        """Weights that are dequantised along an axis, and their scales."""
        scales = self.scales(shape[axis])
        zeros = self.zero(np.zeros(len(scales)), dtype)
        return self.DequantizeLinear(self.bytes(*shape, dtype=dtype), scales, zeros, axis=axis), scales

    def quantised(self, x, scale=0.05, zero=3):
        return self.QuantizeLinear(x, scale, self.zero(zero))

    def pair(self, x, scale=0.05, zero=3):
        return self.DequantizeLinear(self.quantised(x, scale, zero), scale, self.zero(zero))

    def save(self, path, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.inputs.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", inputs, results, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
        return path
