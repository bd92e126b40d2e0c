"""Attaches hardware parameters to hand-written `simt` code."""

from dataclasses import asdict, dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.simt import ops
from accy.dialects.simt.hardware import Hardware


@dataclass(frozen=True)
class AttachCore(Hardware, ModulePass):
    """Declare the hardware of hand-written code that names none. The options are the `--hw` parameters."""

    name = "simt-attach-core"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops.hardware_of(op) is None and all(each.dialect_name() == "simt" for each in op.ops):
            Rewriter.insert_op(ops.Core.of(Hardware(**asdict(self))), InsertPoint.at_start(op.body.block))
