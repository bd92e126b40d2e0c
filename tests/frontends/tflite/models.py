"""Builds small TFLite models with the schema package, and runs them on LiteRT."""

import re
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from accy.runtime.tflite.interpreter import interpret

STEPS = {"stride_h": 1, "stride_w": 1}


@dataclass(frozen=True)
class Ref:
    """A tensor of a sketch. `scale` and `zero` are None unless it is quantised."""

    index: int
    name: str
    shape: tuple
    dtype: np.dtype
    scale: float | None = None
    zero: int | None = None


class Sketch:
    """A model under construction. Its activations have the type `dtype`, and random scales if that is a byte."""

    def __init__(self, dtype="int8", seed=0):
        self.dtype, self.rng = np.dtype(dtype), np.random.default_rng(seed)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])
        self.inputs = {}

    @property
    def is_quantised(self):
        return self.dtype.itemsize == 1

    def tensor(self, shape, dtype=None, scale=None, zero=0, name=None, axis=0):
        dtype, index = np.dtype(dtype or self.dtype), len(self.graph.tensors)
        name = f"t{index}" if name is None else name
        tensor = schema.TensorT(shape=list(shape), type=getattr(schema.TensorType, dtype.name.upper()), name=name)
        if scale is not None:
            scales = np.atleast_1d(np.float32(scale))
            zeros = np.full(len(scales), zero, np.int64)
            tensor.quantization = schema.QuantizationParametersT(scale=scales, zeroPoint=zeros, quantizedDimension=axis)
        self.graph.tensors.append(tensor)
        return Ref(index, name, tuple(shape), dtype, scale, None if scale is None else zero)

    def activation(self, shape, span=8, name=None):
        """A tensor of the sketch's type. Quantised, it covers about `span`, with zero somewhere near the middle."""
        if not self.is_quantised:
            return self.tensor(shape, name=name)
        scale = span / 255 * self.rng.uniform(0.7, 1.4)
        return self.tensor(shape, None, scale, np.iinfo(self.dtype).min + int(self.rng.integers(90, 166)), name)

    def like(self, x, shape=None, name=None):
        return self.tensor(x.shape if shape is None else shape, x.dtype, x.scale, x.zero, name)

    def fixed(self, shape, scale, int8_zero):
        """An activation with the parameters that TFLite prescribes for an operator's result."""
        zero = int8_zero + 128 * (self.dtype == np.uint8)
        return self.tensor(shape, None, scale, zero) if self.is_quantised else self.tensor(shape)

    def random(self, x):
        if x.dtype.kind == "f":
            return self.rng.uniform(-4, 4, x.shape).astype(x.dtype)
        low, high = (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x.dtype.itemsize == 1 else (-9, 9)
        return self.rng.integers(low, high, x.shape, endpoint=True).astype(x.dtype)

    def input(self, x, values=None, name=None):
        """Makes a tensor, or a new activation of the shape `x`, an input."""
        x = x if isinstance(x, Ref) else self.activation(x, name=name)
        self.graph.inputs.append(x.index)
        self.inputs[x.name] = self.random(x) if values is None else np.asarray(values, x.dtype)
        return x

    def constant(self, x, values=None):
        self.graph.tensors[x.index].buffer = len(self.model.buffers)
        values = self.random(x) if values is None else np.asarray(values, x.dtype)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return x

    def ints(self, values, dtype="int32"):
        return self.constant(self.tensor(np.shape(values), dtype), values)

    def weights(self, x, shape, axis=0, *, per_channel=True, dtype=None):
        """Weights that keep the size of `x`'s values, with filters along `axis`, and a bias for them."""
        dtype, filters = np.dtype(dtype or self.dtype), shape[axis]
        spread = (filters / np.prod(shape)) ** 0.5
        if dtype.kind == "f":
            weights = self.constant(self.tensor(shape, dtype), self.rng.uniform(-spread, spread, shape))
        elif dtype == np.uint8:
            weights = self.constant(self.tensor(shape, dtype, spread / 128, int(self.rng.integers(100, 156))))
        else:
            scale = spread / 127 * self.rng.uniform(0.5, 1.5, filters if per_channel else 1)
            weights = self.constant(self.tensor(shape, dtype, scale, axis=axis), self.rng.integers(-127, 128, shape))
        bias = self.rng.uniform(-1, 1, filters)
        if x.scale is None:
            return weights, self.constant(self.tensor([filters], "float32"), bias)
        scale = np.float32(x.scale) * np.float32(weights.scale)
        return weights, self.constant(self.tensor([filters], "int32", scale), bias / scale)

    def op(self, name, inputs, outputs, table=None, **options):
        """Adds an operator, whose `options` belong to the schema's `<table>Options`, and returns `outputs`."""
        number = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
        # LiteRT has no version 1 of this operator.
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.customCode = name if number == schema.BuiltinOperator.CUSTOM else None
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes),
            inputs=[-1 if each is None else each.index for each in inputs],
            outputs=[each.index for each in (outputs if isinstance(outputs, list) else [outputs])],
        )
        if table:
            fields = {re.sub("_(.)", lambda match: match[1].upper(), key): value for key, value in options.items()}
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**fields)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def finish(self, *outputs):
        self.graph.outputs = [each.index for each in outputs]
        return self

    def contents(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def saved(self, folder, name="model.tflite"):
        (path := folder / name).write_bytes(self.contents())
        return path

    def litert(self):
        """LiteRT's outputs for the model as it is, by way of nothing that `--check` does to it."""
        return interpret([(self.contents(), [*self.inputs.values()])])[0]


def classifier(dtype="int8"):
    """A residual block and a head, as in MobileNetV2, with an open batch."""
    s = Sketch(dtype)
    x = s.input((1, 6, 6, 8), name="image")
    s.graph.tensors[x.index].shapeSignature = [-1, 6, 6, 8]
    y = s.activation((1, 6, 6, 16), name="net/expand/Relu6;net/other/Conv2D;net/expand/Conv2D")
    s.op("CONV_2D", [x, *s.weights(x, (16, 1, 1, 8))], y, "Conv2D", fused_activation_function=3, **STEPS)
    z = s.activation(y.shape, name="net/depthwise")
    s.op("DEPTHWISE_CONV_2D", [y, *s.weights(y, (1, 3, 3, 16), 3)], z, "DepthwiseConv2D", depth_multiplier=1, **STEPS)
    total = s.op("ADD", [y, z], s.activation(y.shape, name="net/add"), "Add")
    means = s.op("MEAN", [total, s.ints([1, 2])], s.activation((1, 16), name="net/pool"), "Reducer")
    logits = s.activation((1, 5), name="logits")
    s.op("FULLY_CONNECTED", [means, *s.weights(means, (5, 16))], logits, "FullyConnected")
    return s.finish(s.op("SOFTMAX", [logits], s.fixed((1, 5), 1 / 256, -128), "Softmax", beta=1.0), logits)
