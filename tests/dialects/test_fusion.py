"""`tiny.fusion`: its text, the form that the first release stored, and fusions that a target cannot run whole."""

from pathlib import Path

import numpy as np
import pytest

import accy
from accy.dialects import tiny
from accy.dialects.text import print_module
from tests.helpers import agrees_with_ref, program

CAPTURED = Path(__file__).parent / "fixtures/captured-fusion.mlir"
TWO_RESULTS = """builtin.module {
  %x = tiny.input {name = "x"} : tensor<4x4xi8>
  %y, %total = tiny.fusion %x : tensor<4x4xi32>, tensor<4xi32> {
  ^bb0(%x_1: tensor<4x4xi8>):
    %0 = tiny.abs %x_1 : tensor<4x4xi32>
    %1 = tiny.matmul %0, %x_1 : tensor<4x4xi32>
    %2 = tiny.sum %1 {axes = [1]} : tensor<4xi32>
    tiny.yield %0, %2
  }
  tiny.output %y {name = "y"}
  tiny.output %total {name = "total"}
}
"""


def test_several_results_print_as_they_parse():
    assert print_module(program(TWO_RESULTS, "two.mlir").module) == TWO_RESULTS


@pytest.mark.parametrize("target", ["tpu", "gpu"])
def test_a_fusion_that_is_not_one_kernel_runs_as_its_operations(target):
    assert len(agrees_with_ref(program(TWO_RESULTS, "two.mlir"), target=target, opt=0)["layers"]) >= 3


def test_a_stored_fusion_gets_its_captures_as_operands_and_keeps_its_proof():
    module = accy.load(CAPTURED).module
    assert [len(op.operands) for op in module.ops if isinstance(op, tiny.Fusion)] == [5, 2]
    assert isinstance(module.ops.first, tiny.RangesChecked)


@pytest.mark.parametrize("target", ["ref", "tpu", "gpu"])
def test_a_stored_fusion_runs(target):
    inputs = {"X": np.full((4, 8), 130, np.uint8), "W": np.full((8, 2), 50, np.int8), "b": np.int32([200, -900])}
    outputs = accy.load(CAPTURED).compile(target).run(inputs)
    assert outputs["H"].tolist() == [[10, 0]] * 4 and outputs["y"].tolist() == [30] * 4
