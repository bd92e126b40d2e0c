"""What the taps that a phase leaves out would have added, since they fall on the gaps of an input dilation.

A gap holds the fill value. For integers that may be a zero point. For floats it is zero, whose product with an
infinite or NaN weight is NaN, and with any other a zero, which decides the sign of a sum of zeros. Either way the term
is the same for all of a phase's pixels, and so is a bias.
"""

from collections.abc import Sequence

import numpy as np

from accy.dialects.tpu.dag import Dag, DagBuilder
from accy.dialects.tpu.isa import Reduction
from accy.dialects.tpu.lane import Op
from accy.passes.layouts import Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.lowering.float_products import Contraction
from accy.passes.tpu.lowering.kernel_builder import KernelBuilder, copy_to
from accy.passes.tpu.lowering.phases import Phase
from accy.passes.tpu.lowering.window_builder import axes_of, with_axes
from accy.support.dtypes import Array, DType, Shape

fired = Rewrites("lower-to-tpu", "gaps' fill added", "gaps' NaNs added")

# The bits of -0.0.
NEGATIVE_ZERO = -(1 << 31)


def with_terms(epilogue: Dag[Tensor], terms: Tensor) -> Dag[Tensor]:
    """An NGHWC `epilogue` that first adds `terms`, which have one element for each group and lane."""
    (batch, _, rows, columns, _), (groups, lanes) = epilogue.outputs[0].layout.shape, axes_of(terms)
    bias = with_axes(terms, [(batch, 0), groups, (rows, 0), (columns, 0), lanes])
    return epilogue.with_bias(bias, Op.FADD if terms.layout.dtype.is_float else Op.ADD)


def integer_terms(build: KernelBuilder, weights: Tensor, taps: Tensor | None, pixels: int, fill: int) -> Tensor:
    """`fill` times the constant `weights` that are not among a phase's `taps`, for each of its `pixels`.

    The axes of `weights` are: group, merged group, KH, KW, channel and filter. Those of `taps` end with the lanes.
    """
    fired("gaps' fill added")
    every, used = build.contents(weights), None if taps is None else build.contents(taps)
    assert every is not None
    sums = np.tile(every.sum(axis=(2, 3, 4), dtype=np.int64).reshape(len(every), -1), pixels)
    if used is not None:
        sums -= used.sum(axis=(1, 2, 3), dtype=np.int64)
    return build.constant((sums * fill).astype(np.int32), _rows(build, DType.I32, sums.shape), DType.I32.range)


def float_terms(build: KernelBuilder, weights: Tensor, phases: Sequence[tuple[Phase, Phase]]) -> list[Tensor]:
    """The sum of zero times the `weights` that each pair of phases leaves out."""
    groups, merged, rows, columns, channels, filters = axes_of(weights)
    # Either the groups lie along the lanes and have one filter each, or they are not merged.
    axes = [(len(phases), 0), groups, rows, columns, max(merged, filters), channels]
    shape = tuple(size for size, _ in axes[:-1])
    # All ones for a tap that is left out.
    masks = np.full((len(phases), 1, *shape[2:4], 1), -1)
    for mask, (down, across) in zip(masks, phases, strict=True):
        used = ([tap for run in phase.runs for tap in run.taps] for phase in (down, across))
        mask[0][np.ix_(*used)] = 0
    if (constant := build.contents(weights)) is not None:
        return [_constant_terms(build, constant, mask[0, ..., 0] != 0) for mask in masks]

    def per_tap(bits: Array) -> Tensor:
        layout = Strided.rows(DType.I32, bits.shape)
        return build.constant(bits, layout, DType.I32.range)._replace(layout=layout.broadcast(shape))

    fired("gaps' NaNs added")
    by_tap, sums = (_scratch(build, each) for each in (shape, (*shape[:2], shape[-1])))
    dag = DagBuilder[Tensor]()
    left_out = dag.emit(Op.AND, dag.source(), dag.read(per_tap(masks)))
    # The other taps give -0, which is the identity of addition.
    dag.write(dag.emit(Op.OR, left_out, dag.read(per_tap(~masks & NEGATIVE_ZERO))), by_tap)
    factors = [build.splat(0, DType.F32, (*shape, channels[0]))], [with_axes(weights, axes)]
    Contraction(shape, channels[:1], factors, dag.finish()).add_to(build, 0)
    build.map(by_tap.reduced_last((2, 3)), copy_to(sums), Reduction.SUM)
    (count, pitch), *others = axes_of(sums)
    return [with_axes(sums, others)._replace(offset=number * pitch) for number in range(count)]


def _constant_terms(build: KernelBuilder, weights: Array, is_left_out: Array) -> Tensor:
    """`is_left_out` has an element for each tap."""
    chosen, reduced = np.asarray(weights[:, :, is_left_out], np.float32), (2, 3)
    zeros = np.where(np.signbit(chosen).all(reduced), -0.0, 0.0)
    terms = np.where(np.isfinite(chosen).all(reduced), zeros, np.nan).astype(np.float32).reshape(len(weights), -1)
    return build.constant(terms, _rows(build, DType.F32, terms.shape), DType.I32.range)


def _rows(build: KernelBuilder, dtype: DType, shape: Shape) -> Strided:
    return Strided.rows(dtype, shape, build.hardware.row_pitch(shape[-1] * dtype.size))


def _scratch(build: KernelBuilder, shape: Shape) -> Tensor:
    layout = _rows(build, DType.F32, shape)
    return Tensor(build.buffer(layout), layout, DType.I32.range)
