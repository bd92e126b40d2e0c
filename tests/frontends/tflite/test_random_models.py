"""Random models agree with LiteRT's reference kernels. `--tflite-models N` draws more of them."""

import math
import re

import numpy as np
import pytest

import accy
from accy.frontends.graphs import windows
from accy.frontends.tflite import elementwise, layers, movement, resizing
from accy.frontends.tflite.flatbuffer import names_of, schema
from accy.frontends.tflite.translation import BUILTINS
from accy.runtime.tflite import interpreter, session
from tests.frontends.tflite.layers import ALL, LAYERS, between, pick
from tests.frontends.tflite.models import Sketch
from tests.helpers import ROOT

SUBJECTS = [(name, dtype) for name, (_, dtypes) in LAYERS.items() for dtype in dtypes]


@pytest.fixture(autouse=True)
def litert_in_this_process(monkeypatch):
    """Starting a process would take most of each check's time."""
    monkeypatch.setattr(session, "interpret", interpreter.interpret)


def image(s):
    return s.input([between(s, 1, 2), between(s, 1, 9), between(s, 1, 9), between(s, 1, 6)])


def one_layer(name, dtype, seed):
    s = Sketch(dtype, [seed, *name.encode()])
    return s.finish(LAYERS[name][0](s, image(s)))


def network(seed):
    """Up to six layers, each on any earlier image, with several outputs."""
    s = Sketch(dtype := ALL[seed % len(ALL)], seed)
    images, results = [image(s)], []
    for _ in range(between(s, 2, 6)):
        function = pick(s, *(function for function, dtypes in LAYERS.values() if dtype in dtypes))
        results.append(y := function(s, pick(s, images[-1], *images)))
        if len(y.shape) == 4 and y.dtype == s.dtype and math.prod(y.shape) < 3000:
            images.append(y)
    return s.finish(*dict.fromkeys([results[-1], pick(s, *results)]))


def checked(s, folder):
    """The outputs on ref, once they have passed the comparison with LiteRT."""
    model = accy.load(s.saved(folder))
    outputs = model.run(s.inputs, "ref")
    assert "LiteRT" in model.check(s.inputs, outputs).fields["compared_with"]
    return [*outputs.values()]


@pytest.mark.parametrize(("name", "dtype"), SUBJECTS)
def test_a_layer(name, dtype, tmp_path, pytestconfig):
    for seed in range(pytestconfig.getoption("--tflite-models")):
        s = one_layer(name, dtype, seed)
        (ours,), (theirs,) = checked(s, tmp_path), s.litert()
        assert ours.shape == theirs.shape, seed
        # A change of scale and back rounds twice.
        if name != "conversion":
            assert np.allclose(ours, theirs.astype(float), 1e-4, 1 if theirs.itemsize == 1 else 1e-5), seed


def test_networks(tmp_path, pytestconfig):
    for seed in range(10 * pytestconfig.getoption("--tflite-models")):
        checked(network(seed), tmp_path)


def test_every_operator_is_drawn():
    """But for those of shape arithmetic, which have a test of their own."""
    sketches = [one_layer(name, dtypes[0], seed) for name, (_, dtypes) in LAYERS.items() for seed in range(80)]
    drawn = {names_of(schema.BuiltinOperator)[code.builtinCode] for s in sketches for code in s.model.operatorCodes}
    assert BUILTINS.keys() - drawn == {"SHAPE", "FILL", "REDUCE_PROD", "FLOOR_MOD"}


def test_the_docs_list_every_operator():
    rows = (ROOT / "docs/TFLITE.md").read_text().partition("## Operators")[2].partition("Types are")[0]
    assert set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", rows)) == BUILTINS.keys()


@pytest.mark.parametrize("seed", range(6))
def test_a_network_on_the_rtl(seed, tmp_path):
    s = network(seed)
    model = accy.load(s.saved(tmp_path))
    compiled = model.compile("tpu")
    assert model.check(s.inputs, compiled.measure(s.inputs), compiled=compiled).passed


FAULTS = {
    "conv": (layers, "same_padded", lambda *given: windows.same_padded(*given, odd_before=True)),
    "clamp": (elementwise, "CLAMPS", elementwise.CLAMPS | {"RELU_N1_TO_1": (0, 1)}),
    "resize": (resizing, "_spans", lambda size, count, align_corners: (size, count)),
    "pad": (movement, "MIRROR_MODES", {0: "symmetric", 1: "reflect"}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_caught(name, tmp_path, monkeypatch):
    monkeypatch.setattr(*FAULTS[name])
    with pytest.raises(accy.Error, match="the first layer that differs from LiteRT is"):
        for seed in range(30):
            checked(one_layer(name, "int8", seed), tmp_path)
