"""`macs` counts the multiply-adds of the user's model, whatever the importer and the compiler make of it."""

import math
import re
from itertools import product

import numpy as np
import onnx
import pytest

import accy
from accy.dialects.tiny import ConvParams, WindowDim
from accy.support.sampling import sample_inputs
from tests.frontends.language.test_convolution import GENERAL, general
from tests.helpers import accy_opt, backend_of, program

GPUS = ("gpu", "vulkan", "cuda")


def macs(source, target="gpu", opt=0):
    compiled = source.compile(backend_of(target), opt)
    is_core = target in ("tpu", "gpu")
    report = compiled.estimate() if is_core else compiled.measure(sample_inputs(compiled.inputs, 0)).report
    assert report["macs"] == sum(each["macs"] for each in report["layers" if is_core else "kernels"])
    assert not is_core or all(0 <= each["utilization"] <= 1 for each in (report, *report["layers"]))
    return report["macs"]


def imported(inputs, nodes, output="float"):
    text = f"m ({inputs}) => ({output} y) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]> {text}')
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, "m.onnx")
    return accy.load("m.onnx")


def squared(inputs, node):
    """A loss whose gradient needs the result of `node`, which is `h`."""
    return imported(inputs, f"{node} y = ReduceSumSquare<keepdims = 0>(h)")


def drawn(seed, operator):
    """A convolution's inputs and node in ONNX's text, its count, and the counts of its gradients by x and by w."""
    random = np.random.default_rng(seed)
    rank, batch, groups, channels, filters = random.integers(1, [3, 3, 4, 3, 3]).tolist()
    sizes, taps, strides, dilations = (random.integers(*span, rank) for span in ((7, 10), (1, 5), (1, 4), (1, 3)))
    pads = random.integers(0, 3, (2, rank))
    attributes = {"group": groups, "strides": strides, "dilations": dilations, "pads": pads.ravel()}
    reaches = (taps - 1) * dilations + 1
    if operator == "Conv":
        weights = [groups * filters, channels, *taps.tolist()]
        positions = (sizes + pads.sum(0) - reaches) // strides + 1
        spread = sizes
    else:
        weights, positions = [groups * channels, filters, *taps.tolist()], sizes
        attributes["output_padding"] = random.integers(0, strides)
        spread = (sizes - 1) * strides + reaches - pads.sum(0) + attributes["output_padding"]
    listed = ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in attributes.items())
    inputs = f"float{[batch, groups * channels, *sizes.tolist()]} x, float{weights} w"
    plain = batch * math.prod(positions) * math.prod(weights)
    transposed = batch * weights[0] * weights[1]
    for count, length, size, stride, dilation, low in zip(
        positions, spread, taps, strides, dilations, pads[0], strict=True
    ):
        kept = sum((at + low - tap * dilation) % stride == 0 for at in range(length) for tap in range(size))
        transposed *= min(count * size, kept)
    counts = (plain, transposed, plain) if operator == "Conv" else (transposed, plain, plain)
    return inputs, f"h = {operator}<{listed}>(x, w)", counts


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(8))
def test_the_counts_of_a_convolution_and_its_gradients(here, operator, seed):
    inputs, node, counts = drawn(seed, operator)
    loss = squared(inputs, node)
    assert macs(loss, opt=seed % 3) == counts[0]
    assert macs(loss.grad(("x", "w"))) == sum(counts)


@pytest.mark.parametrize(("target", "opt"), list(product(GPUS, (0, 2))))
def test_every_target_counts_the_same(here, target, opt):
    nodes = "t = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) y = AveragePool<kernel_shape = [2, 2]>(t)"
    assert macs(imported("float[1, 2, 4, 4] x, float[2, 3, 4, 4] w", nodes), target, opt) == 2 * 4 * 4 * 3 * 4 * 4


def test_batches_and_tangents_multiply_the_count(here):
    inputs, node, (count, *_) = drawn(0, "ConvTranspose")
    loss = squared(inputs, node)
    assert macs(loss.vmap(3, {"x": 0})) == macs(loss.vmap(3, {"w": 0})) == macs(loss.jvp()) == 3 * count


def test_a_split_reduction_loses_no_count(here):
    """No launch's share of this count is a whole number."""
    source = general((1, 1, 4), (1, 1, 7), ConvParams((WindowDim(input_dilation=3),)), "f32")
    done = accy_opt("-", "-p", "lower-to-kernel,kernel-split-reductions{limit=3}", stdin=source.ir())
    shares = [int(share) for share in re.findall(r"macs = (\d+)", done.stdout)]
    # The 4 windows of 7 taps meet 3, 2, 2 and 3 input elements.
    assert len(shares) > 1 and sum(shares) == 10


@pytest.mark.parametrize(
    ("size", "taps", "stride", "pad", "along_an_axis"),
    [
        # 4 outputs remain, of 7 taps each.
        (8, 7, 1, 5, 4 * 7),
        (31, 31, 1, 30, 1 * 31),
        # 6 outputs remain, and every other tap of each falls between strides.
        (8, 4, 2, 6, 6 * 2),
        # Nothing is cropped, so each input element meets each tap.
        (8, 3, 1, 0, 8 * 3),
        (16, 4, 2, 1, 16 * 4),
    ],
)
def test_a_transposed_convolution_counts_no_more_than_its_outputs_have(here, size, taps, stride, pad, along_an_axis):
    inputs = f"float[1, 32, {size}, {size}] x, float[32, 32, {taps}, {taps}] w"
    source = imported(inputs, f"y = ConvTranspose<strides = {[stride] * 2}, pads = {[pad] * 4}>(x, w)")
    report = source.compile("gpu").estimate()
    assert report["macs"] == 32 * 32 * along_an_axis**2 and 0 < report["utilization"] < 1
    assert all(layer["cycles_at_peak"] < layer["cycles"] for layer in report["layers"])


def test_products_that_only_sum_or_scatter_count_nothing(here):
    pooled = squared("float[1, 2, 6, 6] x", "h = AveragePool<kernel_shape = [3, 3], strides = [2, 2]>(x)")
    gathered = squared("float[5, 4] x", "i = Constant<value_ints = [3, 0, 3, 1]>() h = Gather(x, i)")
    for loss in (pooled, gathered):
        assert [macs(each) for each in (loss, loss.grad(), loss.grad().vmap(2), loss.grad().jvp())] == [0] * 4


@pytest.mark.parametrize(("target", "opt"), list(product(("tpu", "gpu"), range(3))))
def test_integer_rewrites_add_nothing(here, target, opt):
    """Space to depth, merged groups, zero points, limbs, and a transpose on the array."""
    source = program(
        "input x : u8[1, 3, 12, 12]\ninput w : i8[5, 3, 5, 5]\ninput d : i8[1, 8, 5, 5]\n"
        "const k : i8[8, 1, 3, 3] = 2\ninput a : i32[7, 19]\ninput b : i8[19, 18]\n"
        "stem = conv2d(x - 3, w, stride=2, pad=2)\ndepthwise = conv2d(d, k, pad=1, groups=8)\n"
        "wide = wrap(transpose(a @ (b - 100)), i32)\noutput stem, depthwise, wide"
    )
    assert macs(source, target, opt) == 5 * 6 * 6 * 3 * 5 * 5 + 8 * 5 * 5 * 3 * 3 + 7 * 19 * 18
    nodes = (
        "s = Constant<value = float {0.5}>() z = Constant<value = uint8 {7}>() "
        "y = com.microsoft.QLinearAveragePool<kernel_shape = [2, 2], strides = [2, 2]>(x, s, z, s, z)"
    )
    assert macs(imported("uint8[1, 4, 6, 6] x", nodes, "uint8"), target, opt) == 0


@pytest.mark.parametrize(("x", "w", "record"), GENERAL)
def test_any_convolution_of_the_ir_skips_the_gaps(x, w, record):
    source = general(x, w, record, "i8")
    count, outputs = x[0] * w[0] * w[1], source.compile("ref").outputs[0].spec.shape[2:]
    for slide, size, taps, length in zip(record.slides, x[2:], w[2:], outputs, strict=True):
        # The side that the count does not run over goes on past both of its ends.
        endless = range(-50, 50)
        ways = [product(endless, range(length)), *[product(range(size), endless)] * record.flip]
        reached = range(0, taps * slide.dilation, slide.dilation)
        count *= min(
            sum(
                slide.low + element * slide.input_dilation - output * slide.stride in reached
                for element, output in pairs
            )
            for pairs in ways
        )
    assert macs(source) == count
