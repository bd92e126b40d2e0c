"""conv1d against plain loops, and the IR's convolution with everything that it can say."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.records import format_value
from accy.dialects.tiny import ConvParams, WindowDim
from accy.dialects.tiny.interpreter import evaluate_float64
from accy.passes.kernel.utils import convolutions
from accy.support.sampling import sample_inputs
from tests.helpers import SMALL, SMALL_GPU, agrees_with_ref, backend_of, program

# In channels, out channels, length, kernel, pad and dilation.
VOCODER = [
    (64, 128, 512, 7, 3, 1),
    (128, 128, 512, 3, 1, 1),
    (128, 128, 512, 3, 3, 3),
    (128, 128, 512, 3, 9, 9),
    (96, 96, 501, 7, 3, 1),
]
RMS_ERRORS = {"f32": 1e-5, "f16": 0.01}


def vocoder_layer(shape, staged):
    channels, filters, length, taps, pad, dilation = shape
    x, w = (f"cast({name}, f16)" if staged == "f16" else name for name in "xw")
    return program(
        f"input x : f32[1, {channels}, {length}]\ninput w : f32[{filters}, {channels}, {taps}]\n"
        f"y = transpose(reshape(conv1d({x}, {w}, pad={pad}, dilation={dilation}), [{filters}, -1]))\noutput y"
    )


def plain_loop(x, w, pad, dilation):
    """[time, channel]."""
    length, taps = x.shape[1], w.shape[2]
    y = np.zeros((length + 2 * pad - dilation * (taps - 1), len(w)))
    for time, tap in product(range(len(y)), range(taps)):
        if 0 <= (at := time + tap * dilation - pad) < length:
            y[time] += w[:, :, tap].astype(np.float64) @ x[:, at]
    return y


def bad_cases(target, staged, shapes=VOCODER, **schedule):
    """A line for each shape whose result is wrong, since a slip in the indices would still sound like audio."""
    lines = []
    for shape in shapes:
        compiled = vocoder_layer(shape, staged).compile(backend_of(target), schedule=schedule)
        inputs = sample_inputs(compiled.inputs, 0)
        found, expected = compiled.run(inputs)["y"], plain_loop(inputs["x"][0], inputs["w"], *shape[4:])
        if not (error := np.linalg.norm(found - expected) / np.linalg.norm(expected)) <= RMS_ERRORS[staged]:
            time, channel = np.unravel_index(np.argmax(abs(found - expected)), expected.shape)
            lines.append(
                f"{shape} in {staged}: relative RMS error {error:.2g}; the worst is at time {time}, channel {channel}: "
                f"{found[time, channel]:.6g}, where the loop gives {expected[time, channel]:.6g}"
            )
    return "\n".join(lines)


@pytest.mark.parametrize("staged", RMS_ERRORS)
@pytest.mark.parametrize(
    ("target", "schedule", "shapes"),
    [
        ("ref", {}, VOCODER),
        *(("vulkan", {"kind": kind}, VOCODER) for kind in ("cpu", "gpu")),
        ("gpu", {}, VOCODER[-1:]),
        ("cuda", {}, VOCODER[-1:]),
    ],
    ids=["ref", "vulkan-cpu", "vulkan-gpu", "gpu", "cuda"],
)
def test_a_vocoders_layers(target, schedule, shapes, staged):
    if found := bad_cases(target, staged, shapes, **schedule):
        pytest.fail(found)


def test_a_planted_slip_is_listed_for_every_case_that_it_spoils(monkeypatch):
    through = convolutions._windowed

    def one_short_if_dilated(source, window, sizes):
        return through(source, replace(window, size=window.size - (max(window.steps) > 1)), sizes)

    monkeypatch.setattr(convolutions, "_windowed", one_short_if_dilated)
    lines = bad_cases("vulkan", "f32", VOCODER[1:4]).splitlines()
    assert len(lines) == 2
    for line, shape in zip(lines, VOCODER[2:4], strict=True):
        time, channel = (
            int(line.split(f"{word} ")[1].split(end)[0]) for word, end in (("time", ","), ("channel", ":"))
        )
        inputs = sample_inputs(vocoder_layer(shape, "f32").reference.inputs, 0)
        expected = plain_loop(inputs["x"][0], inputs["w"], *shape[4:])[time, channel]
        assert line.startswith(str(shape)) and time in (511, 511 - shape[5]) and line.endswith(f"gives {expected:.6g}")


@pytest.mark.parametrize("level", [0, 2])
@pytest.mark.parametrize(("target", "size"), [("vulkan", "memory_bytes"), ("gpu", "code_start")])
def test_one_kernel_and_no_memory_but_the_inputs_and_the_output(target, size, level):
    """One kernel means no im2col matrix, no copy in f16, and none for the transposition."""
    artifact = vocoder_layer((16, 24, 512, 7, 3, 1), "f16").prepare(target, level).artifact()
    assert len(artifact.kernels) == 1
    assert artifact.image.details[size] == 4 * (16 * 512 + 24 * 16 * 7 + 512 * 24)


@pytest.mark.parametrize("target", ["gpu", "vulkan"])
def test_a_bias_and_a_relu_after_the_transposition_fuse_too(target):
    @accy.program(accy.f32(1, 8, 40), accy.f32(12, 8, 3), accy.f32(12))
    def layer(x, w, b):
        return accy.relu(accy.conv1d(x, w, pad=1).reshape(12, 40).transpose() + b)

    assert len(layer.prepare(target).kernels) == 1
    agrees_with_ref(layer, target=target)


def test_the_casts_do_round():
    source = program("input x : f32[1, 1, 1]\ny = conv1d(cast(x, f16), cast(x, bf16))\noutput y")
    for target in ("ref", "gpu", "vulkan"):
        assert source.run([[[[1 + 2**-10 + 2**-13]]]], target)["y"].item() == 1 + 2**-10


def test_bytes_multiply_four_at_a_time_even_with_a_zero_point():
    text = "input x : u8[1, 32, 128]\ninput w : i8[32, 32, 3]\ny = conv1d(x - 128, w, pad=1)\noutput y"
    assert agrees_with_ref(program(text), target="gpu", extremes=True)["utilization"] > 0.25


def test_a_convolution_that_is_cut_into_launches():
    text = "input x : i8[1, 2, 20003]\ninput w : i8[2, 2, 20001]\ny = conv1d(x, w, pad=[[3, 2]])\noutput y"
    assert len(program(text).prepare("vulkan").kernels) > 1
    for level in (0, 2):
        agrees_with_ref(program(text), target="vulkan", opt=level)


def test_far_apart_outputs_take_no_memory():
    source = program("input x : i8[1, 1, 2]\ny = conv1d(x, x, stride=400000000, pad=400000000)\noutput y")
    for target in ("ref", "vulkan"):
        assert source.run([[[[3, 4]]]], target)["y"].tolist() == [[[0, 25, 0]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("x, w, groups=3", "cannot split 4 input channels into 3 groups"),
        (
            "x, w, groups=2",
            r"has 2 input channels in each group in i8\[1, 4, 9\], but the weights i8\[6, 4, 3\] take 4",
        ),
        ("x, w, dilation=5", "spans 11 positions, but the input with its pads has only 9"),
        ("x, w, stride=0", "stride must be at least 1, not 0"),
        ("x, w, pad=-1", "pad must be at least 0, not -1"),
        ("x, w, pad=[1, 2]", r"(?s)one for each spatial axis.*pad=\[\[low, high\]\]"),
        ("x, w, pad=[[1, 2, 3]]", r"one pad, or \[low, high\]"),
        ("x, w, pad=1.5", "pad must be a whole number"),
        ("x, w, pad=1 << 30", "the limit is 1,073,741,824"),
        ("reshape(x, [4, 9]), w", r"takes \[N, C, ...\] and .* of 3 axes"),
        ("x << 20, w", "may not fit i32"),
    ],
)
def test_errors(call, message):
    with pytest.raises(accy.Error, match=message) as caught:
        program(f"input x : i8[1, 4, 9]\ninput w : i8[6, 4, 3]\ny = conv1d({call})\noutput y").compile("tpu")
    assert caught.value.span.line == 3


def test_python_and_axis_names():
    @accy.program(accy.f32(batch=2, channel=4, time=9), accy.f32(6, 2, 3))
    def causal(x, w):
        return accy.conv1d(x, w, stride=(2,), pad=[(2, 0)], groups=2)

    assert repr(causal.outputs["out"]) == "f32[batch=2, 6, time=5]"


# ---- The IR's convolution ----

GENERAL = [
    ((2, 4, 9), (6, 2, 3), ConvParams((WindowDim(2, 3, -1, 2, 3),), groups=2, flip=True)),
    ((1, 5, 7, 6), (4, 5, 3, 2), ConvParams((WindowDim(2, 1, 1), WindowDim(1, -1, 2, 2, 2)))),
    ((3, 4, 5, 5), (4, 1, 3, 3), ConvParams((WindowDim(low=1, high=1),) * 2, groups=4, flip=True)),
    ((2, 2, 3, 4, 3), (3, 2, 2, 1, 3), ConvParams((WindowDim(), WindowDim(3), WindowDim(high=2, input_dilation=2)))),
]


def general(x, w, record, kind):
    result = tiny.Conv.infer([accy.i8(x), accy.i8(w)], record, accy.i32, ()).shape
    accumulator = "f32" if kind == "f32" else "i32"
    types = ["x".join([*map(str, shape), each]) for shape, each in ((x, kind), (w, kind), (result, accumulator))]
    text = """%x = tiny.input {{name = "x"}} : tensor<{}>
        %w = tiny.input {{name = "w"}} : tensor<{}>
        %y = tiny.conv %x, %w {} : tensor<{}>
        tiny.output %y {{name = "y"}}"""
    return program(text.format(*types[:2], format_value(record), types[2]), "conv.mlir")


def by_definition(x, w, record, shape):
    y = np.zeros(shape, np.int64)
    for (n, o, *output), (c, *tap) in product(np.ndindex(shape), np.ndindex(w.shape[1:])):
        taps = [length - 1 - each for each, length in zip(tap, w.shape[2:], strict=True)] if record.flip else tap
        positions = [
            (at * window.stride + k * window.dilation - window.low) / window.input_dilation
            for at, k, window in zip(output, taps, record.slides, strict=True)
        ]
        inside = all(position in range(size) for position, size in zip(positions, x.shape[2:], strict=True))
        channel = o // (len(w) // record.groups) * w.shape[1] + c
        y[n, o, *output] += int(w[o, c, *tap]) * (int(x[n, channel, *map(int, positions)]) if inside else record.fill)
    return y


@pytest.mark.parametrize(("x", "w", "record"), GENERAL)
def test_any_number_of_axes_with_a_fill(x, w, record):
    source = general(x, w, record := replace(record, fill=-7), "i8")
    inputs = sample_inputs(source.reference.inputs, 0)
    assert (source(**inputs) == by_definition(*inputs.values(), record, source.outputs["y"].shape)).all()
    agrees_with_ref(source, target="gpu", round_trip=True)
    agrees_with_ref(source, target="gpu", opt=1, hw=SMALL_GPU)
    agrees_with_ref(source, target="tpu", round_trip=True)
    agrees_with_ref(source, target="tpu", opt=0, hw=SMALL)
    for kind in ("cpu", "gpu"):
        agrees_with_ref(source, target="vulkan", schedule={"kind": kind})


@pytest.mark.parametrize(("x", "w", "record"), GENERAL)
def test_its_gradients_are_its_transposes(x, w, record):
    conv = general(x, w, record, "f32")
    loss = accy.program(x=accy.f32(x), w=accy.f32(w), t=conv.outputs["y"])(lambda x, w, t: (conv(x, w) * t).sum())
    inputs, way = (sample_inputs(loss.reference.inputs, seed) for seed in (0, 1))
    for name, gradient in evaluate_float64(loss.grad(("x", "w")).module, inputs).items():
        assert (gradient * way[name]).sum() == pytest.approx(
            evaluate_float64(loss.module, inputs | {name: way[name]})["out"]
        )
    for target in ("tpu", "vulkan"):
        agrees_with_ref(loss.grad(("x", "w")), target=target)
