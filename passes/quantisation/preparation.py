"""Float rewrites before quantisation: affine operations fold into weights, and products take their simplest form."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.passes.layouts import root_of
from accy.passes.quantisation.utils.folding import FoldingBuilder, builder_before, like, unbroadcast_array
from accy.passes.quantisation.utils.layers import constant_of, replace_value
from accy.passes.tiny.rewriting import Pattern
from accy.support.dtypes import Array, DType

F32 = DType.F32
# One scale serves all channels of the raw input, so their ranges must be about as wide as each other, and near zero.
MAX_GAIN_RATIO, MAX_INPUT_SHIFT = 2, 4


class Affine(NamedTuple):
    """x * gain + shift, where each is a scalar or has a value for each channel."""

    gain: Array = np.array(1.0)
    shift: Array = np.array(0.0)

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.gain * other.gain, self.shift * other.gain + other.shift)

    @staticmethod
    def match(op: Operation, axis: int, ranges: Ranges) -> "tuple[SSAValue, Affine] | None":
        """The variable operand of an f32 operation with a finite constant that varies only along `axis`."""
        if not isinstance(op, tiny.Add | tiny.Sub | tiny.Mul | tiny.Div) or op.spec.dtype is not F32:
            return None
        x, other = op.operands if ranges[op.rhs].elements is not None else op.operands[::-1]
        if (elements := ranges[other].elements) is None or (isinstance(op, tiny.Div) and other is op.lhs):
            return None
        if (numbers := unbroadcast_array(elements)).size != numbers.shape[axis]:
            return None
        numbers, one, zero = numbers.ravel().astype(np.float64), *Affine()
        if not np.isfinite(numbers).all() or (isinstance(op, tiny.Div) and not numbers.all()):
            return None
        if isinstance(op, tiny.Sub):
            return x, Affine(one, -numbers) if x is op.lhs else Affine(-one, numbers)
        if isinstance(op, tiny.Add):
            return x, Affine(one, numbers)
        return x, Affine(numbers if isinstance(op, tiny.Mul) else 1 / numbers, zero)


def fold_output_affine(op: tiny.Product, ranges: Ranges) -> None:
    """Folds the per-channel arithmetic after a product, such as a batch norm, into its weights and one bias.

    A product of two activations takes only a factor, as attention's scores have, which moves to its left operand.
    """
    axis, last, total, steps = 1 if isinstance(op, tiny.Conv) else -1, op.result, Affine(), 0
    has_weights = ranges[op.rhs].elements is not None
    while (reader := last.get_user_of_unique_use()) is not None:
        if found := Affine.match(reader, axis, ranges):
            if not has_weights and (found[1].gain.size > 1 or found[1].shift.any()):
                break
            total, steps = total.then(found[1]), steps + 1
        elif not (isinstance(reader, tiny.Reshape) and axis == -1 and reader.spec.shape[-1:] == op.spec.shape[-1:]):
            break
        last = reader.results[0]
    is_scaled = bool((total.gain != 1).any())
    if not is_scaled and steps < 2:
        return
    build = builder_before(op)
    x, w = map(build.value, op.operands)
    if is_scaled and (weights := constant_of(root_of(op.rhs, tiny.Broadcast), ranges, build)):
        gain = total.gain.reshape(-1, *[1] * (len(w.shape) - 1) * (axis == 1)).astype(np.float32)
        w = build.constant(weights.array * gain, F32).broadcast(w.shape)
    elif is_scaled:
        x = x.cast(F32) * total.gain.item()
    replace_value(last, _biased(like(op, x, w), total.shift, axis).reshape(spec_of(last).shape))


def fold_input_normalisation(op: tiny.Conv, ranges: Ranges) -> None:
    """conv((x - mean) / deviation, w) -> conv(x, w / deviation) + bias, where x is an input of the program.

    The zeros that padded the normalised image become a border of each channel's mean around the raw one.
    """
    build = builder_before(op)
    raw, axes, total = op.input, list(range(len(op.spec.shape))), Affine()
    while isinstance(step := raw.owner, tiny.TinyOp):
        if isinstance(step, tiny.Transpose):
            raw, axes = step.input, [step.record.axes[axis] for axis in axes]
        elif found := Affine.match(step, axes[1], ranges):
            raw, total = found[0], found[1].then(total)
        else:
            break
    gain, shift = (np.broadcast_to(each, spec_of(op.input).shape[1]) for each in total)
    is_identity = (gain == 1).all() and not shift.any()
    if is_identity or not isinstance(root_of(raw, tiny.Layout | tiny.Convert).owner, tiny.Input):
        return
    is_mild = 0 < abs(gain).max() <= MAX_GAIN_RATIO * abs(gain).min() and abs(shift).max() <= MAX_INPUT_SHIFT
    has_gaps = any(window.input_dilation > 1 for window in op.record.slides)
    if not is_mild or has_gaps or not (weights := constant_of(op.weights, ranges, build)):
        return
    x, record = build.value(raw).transpose(axes), op.record
    if shift.any():
        for axis, window in enumerate(record.slides, 2):
            x = _bordered(x, axis, window, -shift / gain)
        slides = tuple(replace(each, low=min(each.low, 0), high=min(each.high, 0)) for each in record.slides)
        record = replace(record, slides=slides, useful_macs=op.macs)
    grouped = weights.array.reshape(record.groups, -1, weights.shape[1], math.prod(weights.shape[2:]))
    scaled, shifted = (grouped * each.reshape(record.groups, 1, -1, 1) for each in (gain, shift))
    product = x.apply(tiny.Conv, build.constant(scaled.reshape(weights.shape), F32), record=record)
    replace_value(op.result, _biased(product, shifted.sum((2, 3)).ravel(), 1))


def _bordered(x: Value, axis: int, window: tiny.WindowDim, fill: Array) -> Value:
    channels = x.build.constant(fill.reshape(-1, *[1] * (len(x.shape) - 2)), F32)
    low, high = (
        [channels.broadcast((*x.shape[:axis], width, *x.shape[axis + 1 :]))] if width > 0 else []
        for width in (window.low, window.high)
    )
    return x.build.op(tiny.Concat, *low, x, *high, record=tiny.Axis(axis)) if low or high else x


def _biased(product: Value, bias: Array, axis: int) -> Value:
    shape = (-1, *[1] * (len(product.shape) - 2) * (axis == 1))
    return product + product.build.constant(bias.reshape(shape), F32) if bias.any() else product


class OuterProductToMul(Pattern):
    """A matmul of depth 1, as in a rotary embedding's angles -> a multiplication, which needs no quantisation."""

    def rewrite(self, op: tiny.Matmul, builder: Builder) -> SSAValue | None:
        if op.depth > 1 or not op.spec.dtype.is_float:
            return None
        left, right = (FoldingBuilder(builder).value(each).cast(F32) for each in op.operands)
        return (left * right).ssa


@dataclass
class PatchesToMatmul(Pattern):
    """A convolution whose windows tile its input, as in a vision transformer -> a matmul with a row for each patch."""

    def rewrite(self, op: tiny.Conv, builder: Builder) -> SSAValue | None:
        tiles = all(
            each.window == tiny.WindowDim(each.taps) and each.size == each.outputs * each.taps for each in op.axes
        )
        if not (tiles and op.spec.dtype.is_float and op.macs and len(op.axes) <= 2):
            return None
        if op.record.groups > 1 or op.record.flip:
            return None
        x, w = map(FoldingBuilder(builder).value, op.operands)
        (batch, filters, *outputs), count = op.spec.shape, len(op.axes)
        split = x.reshape((*x.shape[:2], *(size for each in op.axes for size in (each.outputs, each.taps))))
        patches = split.transpose([0, *range(2, 2 + 2 * count, 2), *range(1, 2 + 2 * count, 2)])
        product = patches.reshape((batch * math.prod(outputs), op.depth)) @ w.reshape((filters, op.depth)).mT
        return product.reshape((batch, *outputs, filters)).transpose([0, count + 1, *range(1, count + 1)]).ssa
