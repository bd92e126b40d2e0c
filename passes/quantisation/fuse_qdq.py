"""`fuse-qdq`: turns the float operators of a model in QDQ (quantise-dequantise) form into integer ones."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.passes.dead_code import erase_dead
from accy.passes.quantisation.movement import FoldConversion, HoistQuantise, SinkDequantise
from accy.passes.quantisation.operators import (
    FuseAddOrMul,
    FuseLeakyRelu,
    FuseMean,
    FuseProduct,
    FuseProductToFloats,
    FuseRescale,
)
from accy.passes.tiny.rewriting import apply_patterns


@dataclass(frozen=True)
class FuseQdq(ModulePass):
    """Replace float operations between `dequantise` and `quantise` by integer ones, with onnxruntime's arithmetic.

        quantise(relu(dequantise(x) @ transpose(dequantise(w)) + b))   ->   maximum(requant(x @ w' + b', s), zero)

    This changes how a program rounds, so it defines a quantised program and is in no target's pipeline. With
    `float_results`, a product of dequantised operands is computed in integers even if no `quantise` follows it.
    """

    name = "fuse-qdq"
    float_results: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fuse_qdq(op)
        if self.float_results:
            apply_patterns(op, [FuseProductToFloats()])
            erase_dead(op.ops)


def fuse_qdq(module: ModuleOp) -> dict[Operation, bool]:
    """Fuses the QDQ patterns of `module`. Returns `FuseProduct.rescaled_biases`: erased operations, with locations."""
    if not any(isinstance(op, tiny.QuantisationOp) for op in module.ops):
        return {}
    others, products = [FuseRescale(), FuseAddOrMul(), FuseMean(), FuseLeakyRelu()], FuseProduct()
    # An operator is fused only if nothing but `quantise` reads it, which is known once all have been hoisted.
    hoist = HoistQuantise([*others, FuseProduct()])
    for patterns in ([FoldConversion(tiny.Quantise), SinkDequantise()], [hoist], [*others, products]):
        erase_dead(module.ops)
        apply_patterns(module, patterns)
    erase_dead(module.ops)
    return products.rescaled_biases
