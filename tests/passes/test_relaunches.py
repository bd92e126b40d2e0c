"""Kernels that are alike but for their buffers are compiled once, and each is still a kernel of its own."""

import re

import numpy as np
import pytest

from accy.backends.base import Options
from accy.dialects.simt.binary import disassemble
from accy.dialects.text import print_module
from accy.dialects.tiny.interpreter import inputs_of
from accy.passes.manager import PassManager
from accy.passes.rewrites import counting_rewrites
from accy.support.diagnostics import CheckError
from accy.support.sampling import sample_inputs
from tests.helpers import backend_of, program

GPUS = ("gpu", "vulkan", "cuda")


def layers(count, size=16):
    """Layer `h1` is on the line after the inputs, and each layer has weights of its own."""
    inputs = [f"input {name} : f32[{size}, {size}]" for name in ("h0", *(f"w{i}" for i in range(count)))]
    statements = [f"h{i + 1} = relu(h{i} @ w{i})" for i in range(count)]
    return program("\n".join([*inputs, *statements, f"output h{count}"]))


def kinds(source, target, opt=2):
    return [op.name for op in source.lower(target, opt).ops if op.name.endswith(("launch", ".kernel"))]


@pytest.mark.parametrize("target", GPUS)
def test_more_of_the_same_layers_make_no_more_code(target):
    def work(count):
        with counting_rewrites() as rewrites:
            module = layers(count).lower(target)
        code = sum(len(list(op.walk())) - 1 for op in module.ops)
        return rewrites["kernel-expand: relaunch"], rewrites["kernel-simplify-indices: value replaced"], code

    (relaunches, *few), (more_relaunches, *many) = work(2), work(20)
    assert (relaunches, more_relaunches) == (1, 19) and few == many and min(few) > 0


@pytest.mark.parametrize("target", GPUS)
def test_each_layer_has_its_own_buffers_name_line_and_counters(target):
    source = layers(3)
    compiled = source.compile(backend_of(target))
    result = compiled.measure(inputs := sample_inputs(compiled.inputs, 0))
    source.check(inputs, result, compiled=compiled)
    expected = [("h1", 5, 16**3), ("h2", 6, 16**3), ("h3", 7, 16**3)]
    reported = result.report["layers" if target == "gpu" else "kernels"]
    assert [(each["name"], each["line"], each["macs"]) for each in reported] == expected
    prepared = source.prepare(backend_of(target))
    assert [(each.work_item, each.line) for each in prepared.kernels] == [each[:2] for each in expected]
    assert len({(each.fingerprint, each.grid, each.block, each.arguments) for each in prepared.kernels}) == 1
    assert 'name = "h3"' in prepared.kernel_ir("h3").splitlines()[0]
    assert target == "gpu" or all(each.entry in prepared.assembly() for each in prepared.kernels)


def test_hoppers_kernel_is_relaunched_with_its_own_tensor_maps():
    inputs = "".join(f"input {name} : f16[64, 64]\n" for name in "abc")
    source, schedule = program(f"{inputs}x = a @ b\ny = c @ a\noutput x\noutput y"), {"tile_m": 64}
    prepared = source.prepare(backend_of("cuda"), hw={"sm": 90}, schedule=schedule)
    compiled = prepared.artifact().load()
    assert re.findall(r"\w+\.(?:re)?launch", prepared.ir()) == ["hopper.launch", "kernel.relaunch"]
    inputs = sample_inputs(compiled.inputs, 0)
    source.check(inputs, compiled.measure(inputs), compiled=compiled)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("a + 1.0", "b + 2.0"),
        ("a * 0.0", "b * -0.0"),
        ("a + c", "b - c"),
        ("(a - c) * a", "(b - c) * c"),
        ("a + c", "transpose(b) + c"),
        ("sum(a, axis=0)", "max(b, axis=0)"),
    ],
)
def test_kernels_that_differ_in_anything_else_are_not_alike(first, second):
    def source(other):
        inputs = "".join(f"input {name} : f32[4, 4]\n" for name in "abc")
        return program(f"{inputs}x = {first}\ny = {other}\noutput x\noutput y")

    assert kinds(source(re.sub(r"\ba\b", "b", first)), "vulkan") == ["kernel.launch", "kernel.relaunch"]
    assert kinds(source(second), "vulkan") == ["kernel.launch"] * 2


@pytest.mark.parametrize("target", GPUS)
def test_every_stage_with_relaunches_parses_back_and_runs_on(target):
    source, backend, texts = layers(3, 4), backend_of(target), {}
    module = source.module.clone()
    PassManager(True, lambda step, module: texts.setdefault(print_module(module, locations=True))).run(
        backend.pipeline(module, Options()), module
    )
    stages = [text for text in texts if "relaunch" in text]
    inputs = sample_inputs(inputs_of(source.module), 0)
    expected = source.compile(backend).run(inputs)["h3"]
    assert len(stages) > 2
    for text in stages:
        assert (resumed := program(text, "stage.mlir")).ir(locations=True) == text
        assert np.array_equal(resumed.compile(backend).run(inputs)["h3"], expected)


def test_a_relaunch_has_the_code_that_its_layer_would_have_alone():
    def code(source):
        return [[each._replace(immediate=0) for each in launch.code] for launch in disassemble(source.binary())]

    assert code(layers(3).prepare("gpu")) == code(layers(1).prepare("gpu")) * 3


def test_a_listing_has_each_kernel_in_full():
    prepared = layers(3).prepare("gpu")
    assert "arg" not in (listing := prepared.assembly()).replace("arguments = 3", "")
    assert program(listing, "layers.simt").prepare("gpu").binary() == prepared.binary()


def test_a_fault_in_a_relaunch_names_that_layer():
    text = layers(3).prepare("gpu").ir(locations=True)
    broken = program(re.sub(r'(name = "h2".*arguments = \[)\d+', r"\g<1>1000000", text), "broken.mlir")
    with pytest.raises(CheckError, match=r'out of bounds or unaligned, in kernel 1 \("h2"\)') as caught:
        broken.run(sample_inputs(inputs_of(layers(3).module), 0), "gpu")
    assert caught.value.span.line == 6
