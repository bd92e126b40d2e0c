"""What `Program.run` compiles again, and what it keeps."""

import gc
import os
import weakref
from collections import Counter

import numpy as np
import pytest

import accy
from accy.runtime.driver import TARGETS
from accy.runtime.stages import run_cache
from tests.frontends.onnx.texts import saved
from tests.helpers import backend_of

X = np.arange(4)


def doubling():
    return accy.program(accy.i8(4))(lambda x: x * 2)


@pytest.fixture
def compiled(monkeypatch):
    """A weak reference to each result of `Program.compile`."""
    made, compile = [], accy.Program.compile

    def recording(*arguments, **named):
        made.append(weakref.ref(result := compile(*arguments, **named)))
        return result

    monkeypatch.setattr(accy.Program, "compile", recording)
    return made


def alive(compiled):
    return [each() is not None for each in compiled]


@pytest.mark.parametrize("target", TARGETS)
def test_a_loop_compiles_once(compiled, target):
    source = doubling()
    results = [source.run([X + step], backend_of(target))["out"] for step in range(3)]
    assert len(compiled) == 1 and np.array_equal(results, [2 * (X + step) for step in range(3)])


def test_other_options_compile_again(compiled):
    source = doubling()
    for settings, count in (({}, 1), ({"opt": 2, "hw": {}}, 1), ({"opt": 0}, 2), ({"hw": {"threads": 64}}, 3), ({}, 3)):
        source.run([X], "vulkan", **settings)
        assert len(compiled) == count
    source(X), source(X), source.run([X], "ref")
    assert len(compiled) == 4


def test_a_change_of_device_is_seen(monkeypatch):
    (source := doubling()).run([X], "vulkan")
    monkeypatch.setenv("ACCY_VULKAN_DEVICE", "no such card")
    with pytest.raises(accy.Error, match="no Vulkan device"):
        source.run([X], "vulkan")


def test_a_users_backend_sees_every_run():
    source, backend = doubling(), accy.RecordingBackend()
    for target in ("ref", backend, backend):
        source.run([X], target)
    assert (backend.preparations, backend.creations, backend.loads) == (2, 2, 2)


def test_a_rule_that_is_registered_again_is_used(monkeypatch):
    monkeypatch.setattr("accy.dialects.tiny.custom.RULES", rules := {})
    monkeypatch.setattr("accy.frontends.tracing.calls.RULES", rules)
    source = accy.program(accy.f32(4))(lambda x: accy.custom_call("scale", x))
    for factor in (2, 3):
        accy.register("scale", expand=lambda x, factor=factor: x * factor)
        assert (source(X) == X * factor).all()


def test_a_model_compiles_for_each_shape_and_each_value_that_gives_a_shape(compiled, tmp_path):
    model = accy.load(saved(tmp_path, "(float[n] x, int64[2] shape) => (float[] y) { y = Reshape(x, shape) }"))
    shape = np.zeros(2, np.int64)
    for step, (size, rows, count) in enumerate([(6, 2, 1), (6, 2, 1), (6, 3, 2), (12, 3, 3), (6, 2, 3)]):
        shape[:], x = (rows, -1), np.arange(size) + step
        assert np.array_equal(model.run({"x": x, "shape": shape}, "ref")["y"], x.reshape(shape))
        assert len(compiled) == count


def test_an_input_with_an_initializer_can_come_and_go(compiled, tmp_path):
    text = "(float[4] x, float[4] b) => (float[4] y) { y = Add(x, b) }"
    model = accy.load(saved(tmp_path, text, constants={"b": np.ones(4, np.float32)}))
    for given in ({}, {"b": X}, {}, {"b": 2 * X}):
        assert (model.run({"x": X, **given}, "ref")["y"] == X + given.get("b", 1)).all()
    assert len(compiled) == 2


def test_the_least_recently_used_go_first_and_the_rest_with_their_programs(compiled, monkeypatch):
    monkeypatch.setattr(run_cache, "MAX_ENTRIES", 2)
    programs = [doubling() for _ in range(3)]
    for index in (0, 1, 0, 2):
        programs[index](X)
    assert alive(compiled) == [True, False, True]
    programs.clear()
    assert not any(alive(compiled))


def test_device_memory_is_limited_and_needs_no_collector_to_be_freed(monkeypatch):
    backend, counts = type(accy.backend("vulkan")), Counter()
    load, programs = backend.load, [doubling() for _ in range(4)]

    def counting(self, image):
        weakref.finalize((executable := load(self, image)).session, counts.subtract, ["resident"])
        counts.update(["loads", "resident"])
        return executable

    size = programs[0].compile("vulkan").artifact.image.details["memory_bytes"]
    monkeypatch.setattr(backend, "load", counting)
    gc.disable()
    try:
        monkeypatch.setattr(run_cache, "MAX_BYTES", 2 * size)
        for each in programs[:3]:
            each.run([X], "vulkan")
        assert counts == Counter(loads=3, resident=2)
        monkeypatch.setattr(run_cache, "MAX_BYTES", size - 1)
        for _ in range(2):
            programs[3].run([X], "vulkan")
        assert counts == Counter(loads=5, resident=0)
    finally:
        gc.enable()


def test_a_forked_process_shares_nothing(compiled):
    (source := doubling())(X)
    if not (child := os.fork()):
        try:
            os._exit(int(not ((source(X) == 2 * X).all() and alive(compiled) == [False, True])))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and alive(compiled) == [True]
