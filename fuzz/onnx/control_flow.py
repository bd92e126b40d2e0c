"""The generator of If."""

from accy.fuzz.onnx.drawing import Draw, draws
from accy.fuzz.onnx.models import BOOL, F32, Node


@draws("If")
def branch(draw: Draw) -> None:
    """Each branch is one node, which reads two tensors of the graph around it."""
    a = draw.first(types=(F32,))
    b = draw.operand(a.shape, F32)
    condition = draw.setting([draw.flag()] if draw.flag() else draw.flag(), BOOL, varies=0.5)
    then_branch, else_branch = (Node(each, draw.opset, (a.name, b.name), ("chosen",)) for each in ("Sub", "Mul"))
    draw.node(condition, a, b, then_branch=then_branch, else_branch=else_branch)
