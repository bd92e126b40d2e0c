"""NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss."""

from accy.dialects.tiny import Relation
from accy.dialects.tiny.base import require
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.tensors import I64, Tensor
from accy.frontends.onnx.gathers import gather_elements
from accy.frontends.onnx.normalisations import log_softmax
from accy.frontends.onnx.registry import handles


@handles("NegativeLogLikelihoodLoss")
def negative_log_likelihood(
    build: NodeBuilder,
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    require(reduction in ("none", "sum", "mean"), f"has the unknown reduction {reduction!r}")
    require(
        x.rank >= 2 and labels.shape == (x.shape[0], *x.shape[2:]), f"needs a label for each row of {x}, not {labels}"
    )
    require(not weights or weights.shape == x.shape[1:2], f"needs a weight for each class of {x}, not {weights}")
    labels, is_counted = build.reshape(labels, (x.shape[0], 1, *x.shape[2:])), Tensor.of(True)
    if ignore_index is not None:
        is_counted = build.compare(build.cast(labels, I64), Relation.NE, Tensor.of(ignore_index, I64))
        labels = build.where(is_counted, labels, 0)
    losses = -build.widened(gather_elements(build, x, labels, axis=1))
    factors = build.broadcast(Tensor.of(1, losses.dtype), losses.shape)
    if weights:
        chosen = gather_elements(build, weights, build.reshape(labels, (labels.size,)))
        factors = build.reshape(build.widened(chosen), losses.shape)
    # An ignored label's loss is dropped rather than multiplied by 0, since it may be infinite.
    losses, factors = (build.where(is_counted, each, 0) for each in (losses, factors))
    result, axes = losses * factors if weights else losses, range(x.rank)
    result = build.drop_axes(result, [1]) if reduction == "none" else build.sum(result, axes)
    return build.cast(result / build.sum(factors, axes) if reduction == "mean" else result, x.dtype)


@handles("SoftmaxCrossEntropyLoss")
def cross_entropy(
    build: NodeBuilder,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> list[Tensor]:
    require(scores.rank >= 2 and scores.size > 0, f"needs a score for each class of each sample, not {scores}")
    logs = log_softmax(build, build.widened(scores), range(1, 2))
    loss = negative_log_likelihood(build, logs, labels, weights, ignore_index=ignore_index, reduction=reduction)
    return [build.cast(each, scores.dtype) for each in (loss, logs)]
