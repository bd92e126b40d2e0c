"""If. The IR has no control flow, so the branch is chosen during the import."""

import math

from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder, inputs_of
from accy.frontends.graphs.graph import Subgraph
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import handles


def _decided(build: NodeBuilder, x: Tensor, role: str) -> int:
    """The value of a condition. It may depend on a flag among the inputs, but not on their data.

    The program is specialised on the inputs that it depends on, and to specialise on data would fold the whole model.
    """
    require(x.size == 1 and not x.is_float, f"needs one element as its {role}, not {x}")
    for each in () if x.is_constant else inputs_of(build.ssa(x)):
        is_flag = math.prod(each.spec.shape) == 1 and not each.spec.dtype.is_float
        require(is_flag, f"takes its {role} from the data in {each.record.name!r}, which is not supported")
    return int(build.known(x, role).item())


@handles("If")
def branch(build: NodeBuilder, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    return build.inline(then_branch if _decided(build, condition, "condition") else else_branch, ())
