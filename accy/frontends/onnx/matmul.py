"""MatMul, Gemm and Einsum."""

from accy.dialects.tiny.algorithms.einsum import Equation, einsum
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import product
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import handles


def gemm_factors(build: NodeBuilder, a: Tensor, b: Tensor, transpose_a: int, transpose_b: int) -> tuple[Tensor, Tensor]:
    require(a.rank == b.rank == 2, f"takes two matrices, not {a} and {b}")
    return build.transpose(a, (1, 0)) if transpose_a else a, build.transpose(b, (1, 0)) if transpose_b else b


@handles("MatMul")
def matmul(build: NodeBuilder, a: Tensor, b: Tensor) -> Tensor:
    return build.cast(product(build, a, b), a.dtype)


@handles("Gemm")
def gemm(
    build: NodeBuilder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.is_float or alpha == beta == 1, "scales integers by alpha or beta, which is not supported")
    if build.node.opset >= 29 and a.rank != 2 and b.rank == 2:
        a = build.transpose(a, (*range(a.rank - 2), a.rank - 1, a.rank - 2)) if transA and a.rank > 2 else a
        b = build.transpose(b, (1, 0)) if transB else b
    else:
        a, b = gemm_factors(build, a, b, transA, transB)
    acc = build.widened(product(build, a, b))
    if alpha != 1:
        acc = acc * alpha
    if c and beta:
        term = build.widened(c) if beta == 1 else build.widened(c) * beta
        acc = acc + build.broadcast(term, acc.shape)
    return build.cast(acc, a.dtype)


@handles("Einsum")
def einstein_sum(build: NodeBuilder, first: Tensor, *others: Tensor, equation: str) -> Tensor:
    parsed = Equation.parse(equation, [each.shape for each in (first, *others)])
    if 0 in parsed.sizes.values():
        return build.broadcast(Tensor.of(0, first.dtype), parsed.shape_of(parsed.output))
    return build.cast(einsum(build, parsed, (first, *others), build.widened), first.dtype)
