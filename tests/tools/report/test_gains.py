"""What the report says that a layer would gain without each cause of its lost cycles."""

import pytest

from accy.dialects.tpu.bottlenecks import Bottleneck
from accy.tools.report.gains import Gain, WhatIfs, bounded_gains
from accy.tools.report.losses import REMOVABLE, lost_cycles
from tests.helpers import cycles, matmul, program

NARROWED = "requant(A @ B, 0.001, i8)"


def gains_of(source, hw=None):
    compiled = source.compile("tpu", hw=hw)
    (layer,) = compiled.estimate()["layers"]
    assert compiled.executable.layer_cycles_without(()) == [layer["cycles"]]
    lost = lost_cycles(layer, layer["cycles"])
    return WhatIfs(compiled.executable.layer_cycles_without).gains(0, lost), lost


@pytest.mark.parametrize(
    ("source", "hw", "causes"),
    [
        (matmul(256, 65, 65, NARROWED), {"bus_bytes": 64}, ("padding",)),
        (matmul(4, 1024, 512, NARROWED), {"bus_bytes": 64}, ("weights",)),
        (matmul(9, 512, 256, NARROWED), {}, ("weights", "port")),
        (matmul(256, 16, 256), {"bus_bytes": 4}, ("port",)),
        (matmul(16, 16, 16), {"latency": 500}, ("latency",)),
        (program("input x : f32[64, 256]\ny = erf(x)\noutput y"), {}, ("vector",)),
    ],
)
def test_the_cause_that_a_layer_is_built_to_have_leads(source, hw, causes):
    gains, lost = gains_of(source, hw)
    assert gains[0].causes == causes and lost / 2 < gains[0].cycles <= lost
    assert gains == sorted(gains, key=lambda gain: -gain.cycles)


def test_gains_agree_with_compiling_for_other_hardware():
    stores = matmul(256, 16, 256)
    (port, *_), lost = gains_of(stores)
    assert lost / 2 < port.cycles <= cycles(stores) - cycles(stores, hw={"bus_bytes": 64})
    few_rows = matmul(9, 512, 256, NARROWED)
    (both, *_), lost = gains_of(few_rows)
    assert max(*both.alone, cycles(few_rows) - cycles(few_rows, hw={"bus_bytes": 64})) < lost / 4


def test_without_any_bottleneck_only_the_multiply_adds_remain():
    compiled = matmul(100, 200, 40).compile("tpu")
    assert compiled.executable.layer_cycles_without(Bottleneck) == [pytest.approx(100 * 200 * 40 / 256, rel=0.02)]
    assert set(Bottleneck) <= REMOVABLE["tpu"].keys()


@pytest.mark.parametrize(
    ("port_share", "expected"),
    [(0.5, [("overhead", 500), ("load", 200), ("queue", 100)]), (0.95, [("port", 300)])],
)
def test_on_gpu_no_saving_in_the_issue_stage_beats_the_port(port_share, expected):
    parts = {"useful": 100, "overhead": 600, "load": 200, "queue": 100, "store": 0}
    assert bounded_gains(parts, port_share, 900) == [Gain((cause,), saved) for cause, saved in expected]
