"""Builds ResNets as ONNX files, from timm's weights or from seeded ones, and has onnxruntime quantise them."""

import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from io import BytesIO
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import platformdirs
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from accy.support.files import is_intact, record_checksum

Floats = NDArray[np.float32]
Form = Literal["qoperator", "qdq"]
CACHE = platformdirs.user_cache_path("accy") / "models"
# The colour photographs that come with scikit-image. The first is the cat.
PHOTOGRAPHS = (
    "chelsea.png",
    "astronaut.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "hubble_deep_field.jpg",
    "retina.jpg",
    "ihc.png",
)
# The preprocessing and the batch-norm epsilon that timm's networks were trained with.
MEAN, DEVIATION, CROP, EPSILON = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 0.95, 1e-5


class Network:
    """The float graph of the ResNet that has these weights, under timm's names."""

    def __init__(self, weights: Mapping[str, Floats]) -> None:
        self.weights = weights
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, name: str, *inputs: str, **attributes: int | list[int]) -> str:
        node = helper.make_node(operator, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*each) for each in attributes.items())
        self.nodes.append(node)
        return name

    def parameters(self, layer: str, weight: Floats, bias: Floats) -> list[str]:
        names = [f"{layer}.weight", f"{layer}.bias"]
        self.constants += map(numpy_helper.from_array, (weight, bias), names)
        return names

    def convolution(self, x: str, layer: str, norm: str, stride: int) -> str:
        """Adds a convolution with its batch normalisation folded in, as exporters do."""
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, shift, mean, variance = (self.weights[f"{norm}.{part}"] for part in parts)
        factor = gain / np.sqrt(variance + np.float32(EPSILON))
        weight = self.weights[f"{layer}.weight"] * factor[:, None, None, None]
        taps = weight.shape[-1]
        operands = self.parameters(layer, weight, shift - mean * factor)
        return self.node(
            "Conv", layer, x, *operands, kernel_shape=[taps] * 2, strides=[stride] * 2, pads=[taps // 2] * 4
        )

    def block(self, x: str, name: str, stride: int) -> str:
        # A bottleneck has three convolutions, and takes its stride in the middle one.
        strides = (1, stride, 1) if f"{name}.conv3.weight" in self.weights else (stride, 1)
        y = x
        for number, step in enumerate(strides, 1):
            y = self.convolution(y, f"{name}.conv{number}", f"{name}.bn{number}", step)
            if number < len(strides):
                y = self.node("Relu", f"{name}.act{number}", y)
        if f"{name}.downsample.0.weight" in self.weights:
            x = self.convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", name, self.node("Add", f"{name}.add", y, x))

    def blocks(self) -> Iterator[tuple[str, int]]:
        for stage, index in itertools.product(range(1, 5), range(len(self.weights))):
            if f"layer{stage}.{index}.conv1.weight" in self.weights:
                yield f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1

    def model(self, size: int) -> onnx.ModelProto:
        x = self.node("Relu", "act1", self.convolution("input", "conv1", "bn1", 2))
        x = self.node("MaxPool", "maxpool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for name, stride in self.blocks():
            x = self.block(x, name, stride)
        x = self.node("Flatten", "flatten", self.node("GlobalAveragePool", "global_pool", x))
        self.node("Gemm", "fc", x, *self.parameters("fc", self.weights["fc.weight"], self.weights["fc.bias"]), transB=1)
        self.nodes[-1].output[0] = "logits"
        image = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, size, size])
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, len(self.weights["fc.bias"])])
        graph = helper.make_graph(self.nodes, "resnet", [image], [logits], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def seeded_weights(widths: Sequence[int] = (8, 20), classes: int = 10, seed: int = 0) -> dict[str, Floats]:
    """Random weights for a small ResNet, with one block of each width."""
    random = np.random.default_rng(seed)
    weights = {"fc.weight": random.normal(0, 0.3, (classes, widths[-1])), "fc.bias": random.normal(0, 0.3, classes)}

    def add(layer: str, norm: str, outputs: int, inputs: int, taps: int) -> None:
        weights[f"{layer}.weight"] = random.normal(0, (inputs * taps**2) ** -0.5, (outputs, inputs, taps, taps))
        weights.update({f"{norm}.{part}": random.uniform(0.5, 1.5, outputs) for part in ("weight", "running_var")})
        weights.update({f"{norm}.{part}": random.normal(0, 0.2, outputs) for part in ("bias", "running_mean")})

    add("conv1", "bn1", widths[0], 3, 7)
    for stage, (before, width) in enumerate(itertools.pairwise([widths[0], *widths]), 1):
        add(f"layer{stage}.0.conv1", f"layer{stage}.0.bn1", width, before, 3)
        add(f"layer{stage}.0.conv2", f"layer{stage}.0.bn2", width, width, 3)
        if stage > 1:
            add(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", width, before, 1)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def trained_weights(depth: int) -> dict[str, Floats]:
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    repository = f"timm/resnet{depth}.a1_in1k"
    try:
        return dict(load_file(hf_hub_download(repository, "model.safetensors")))
    except OSError as error:
        raise SystemExit(f"error: cannot download {repository}: {error}") from None


def photograph(name: str, size: int) -> Floats:
    """The photograph's centre crop, normalised, as an NCHW batch of one."""
    from PIL import Image

    with Image.open(BytesIO(files("skimage.data").joinpath(name).read_bytes())) as image:
        side = min(image.size) * CROP
        left, top = ((extent - side) / 2 for extent in image.size)
        square = image.convert("RGB").resize(
            (size, size), Image.Resampling.BICUBIC, (left, top, left + side, top + side)
        )
    pixels = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


class Calibration:
    def __init__(self, images: Iterable[Floats]) -> None:
        self.feeds = ({"input": image} for image in images)

    def get_next(self) -> dict[str, Floats] | None:
        return next(self.feeds, None)


def quantise(
    weights: Mapping[str, Floats],
    images: Sequence[Floats],
    path: Path,
    form: Form = "qoperator",
    signed: bool = True,
    per_channel: bool = True,
) -> Path:
    """Writes the quantised network for images of this size, with activation ranges calibrated on `images`."""
    byte = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantised.onnx")
        onnx.save(Network(weights).model(images[0].shape[-1]), source)
        logging.disable(logging.WARNING)  # The quantiser's advice is about onnxruntime's own speed.
        try:
            quantization.quantize_static(
                source,
                result,
                Calibration(images),
                quant_format=quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator,
                per_channel=per_channel,
                activation_type=byte,
                weight_type=byte,
            )
        finally:
            logging.disable(logging.NOTSET)
        return result.replace(path)


def resnet(depth: int = 18, size: int = 224, form: Form = "qoperator") -> Path:
    """timm's network in int8, with a scale for each channel. It is built once, and kept in the user's cache."""
    path = CACHE / f"resnet{depth}_{size}_{form}.onnx"
    if not is_intact(path):
        quantise(trained_weights(depth), [photograph(name, size) for name in PHOTOGRAPHS], path, form)
        record_checksum(path)
    return path
