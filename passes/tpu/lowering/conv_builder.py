"""Builds the kernels of a convolution, in the form that conv_forms.py chooses."""

from functools import partial
from itertools import accumulate, product

from accy.dialects import tiny
from accy.dialects.tpu import ops
from accy.dialects.tpu.dag import Dag
from accy.dialects.tpu.isa import OPERAND_RANGE, OperandFormat
from accy.dialects.tpu.kernels import LANE, H, W
from accy.passes.layouts import Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.lowering import gaps
from accy.passes.tpu.lowering.conv_forms import (
    COLUMNS,
    ROWS,
    Convolution,
    GroupSpan,
    best_form,
    float_form,
    keeps_weights,
    transposes_weights,
)
from accy.passes.tpu.lowering.float_products import Contraction
from accy.passes.tpu.lowering.kernel_builder import epilogue_fields, epilogue_with, limbs
from accy.passes.tpu.lowering.phases import Phase, TapRun
from accy.passes.tpu.lowering.placement import Placement
from accy.passes.tpu.lowering.repacking import Part, Repacker
from accy.passes.tpu.lowering.window_builder import Windows, as_nghwc, axes_of, views_of, windows_of, with_axes
from accy.support.dtypes import DType, Interval

fired = Rewrites(
    "lower-to-tpu",
    "groups merged",
    "depthwise down the columns",
    "weights transposed",
    "pixels packed",
    "taps of a row folded",
    "taps of a column folded",
    "windows gathered",
    "input dilation in phases",
    "input dilation written out",
    "phase with no taps",
    "weights kept to a byte",
)


class ConvBuilder:
    def __init__(self, op: tiny.Conv, placement: Placement) -> None:
        self.op, self.placement, self.build = op, placement, placement.build
        self.conv, self.repacker = Convolution.of(op, placement.ranges), Repacker(placement)
        self.on_lanes = op.spec.dtype.is_float
        hardware = self.build.hardware
        self.form = float_form(self.conv, hardware) if self.on_lanes else best_form(self.conv, hardware)[1]

    def lower(self, epilogue: Dag[Tensor]) -> None:
        """Add the kernels. The reads and the outputs of `epilogue` must already be NGHWC, with one group."""
        if self.form.pixels > 1 and not all(map(_has_adjacent_pixels, epilogue.outputs)):
            self.form = best_form(self.conv, self.build.hardware, may_pack_pixels=False)[1]
        self._count_rewrites()
        (image, corner), all_weights = self._image(), self._weights()
        kernels = self.form.kernels(self.conv)
        shares = (span.groups * span.merged * rows.products * columns.products for span, rows, columns in kernels)
        work = [0, *accumulate(shares)]
        macs = [self.op.macs * each // max(work[-1], 1) for each in work]
        skips_gaps = self.conv.dilates_input and not self.form.spread
        float_terms: list[Tensor] = []
        if skips_gaps and self.on_lanes:
            phase_pairs = [each[1:] for each in kernels]
            float_terms = gaps.float_terms(self.build, self._weights_of(kernels[0][0], all_weights), phase_pairs)
        for number, (span, rows, columns) in enumerate(kernels):
            own = epilogue_with(epilogue, partial(self._outputs_of, span, rows, columns))
            weights, has_taps = self._weights_of(span, all_weights), rows.runs and columns.runs
            taps = self._taps(weights, rows, columns, is_only_kernel=len(kernels) == 1) if has_taps else None
            if float_terms:
                own = gaps.with_terms(own, float_terms[number])
            elif skips_gaps and self.conv.fill:
                own = gaps.with_terms(
                    own, gaps.integer_terms(self.build, weights, taps, columns.pixels, self.conv.fill)
                )
            if taps is None:
                fired("phase with no taps")
                empty_sum = gaps.NEGATIVE_ZERO if self.on_lanes else 0
                self.build.map(self.build.splat(empty_sum, DType.I32, own.outputs[0].layout.shape), own)
                continue
            slides = [each._replace(start=each.start - at) for each, at in zip((rows, columns), corner, strict=True)]
            add = self._add_contraction if self.on_lanes else self._add_kernel
            add(self._windows(span, image, slides), taps, own, macs[number + 1] - macs[number])
        self.repacker.commit()

    def _count_rewrites(self) -> None:
        form = self.form
        fired("groups merged", form.merged > 1 and not form.depthwise)
        fired("depthwise down the columns", form.slides_down)
        fired("weights transposed", transposes_weights(self.conv, form))
        fired("pixels packed", form.pixels > 1)
        fired("taps of a row folded", form.folded == COLUMNS)
        fired("taps of a column folded", form.folded == ROWS)
        fired("windows gathered", form.gathered)
        fired("input dilation written out" if form.spread else "input dilation in phases", self.conv.dilates_input)

    # ---- The image ----

    def _image(self) -> tuple[Tensor, list[int]]:
        """The input as NGHWC with one group, and the position of its first pixel, which may be padding."""
        conv, form, fill = self.conv, self.form, self.op.record.fill
        image = as_nghwc(self.placement[self.op.input])
        dtype, (batch, _, *sizes, channels) = image.layout.dtype, image.layout.shape
        image = image._replace(range=Interval.around(*image.range, fill))
        # A float product has no mask, and a mask cannot cover part of a vector of folded taps.
        needs_padding = self.on_lanes or form.folded is not None
        spans = form.padded_ranges(conv) if needs_padding else [range(axis.size) for axis in form.axes(conv)]
        is_padded = [*map(len, spans)] != sizes
        # A fill value may need several limbs, which only 32-bit elements can have.
        if dtype.is_integer and not image.range.within(dtype.range if is_padded else OPERAND_RANGE):
            dtype = dtype if dtype.size > 1 else DType.narrowest(image.range)
        is_foldable = form.folded is None or _has_adjacent_pixels(image, H + form.folded)
        if not is_padded and is_foldable and dtype is image.layout.dtype:
            return image if self.on_lanes else self.placement.lane_contiguous(image), [0, 0]

        order = (0, 1, W, H, LANE) if form.folded == ROWS else (0, 1, H, W, LANE)
        shape, hardware = (batch, 1, *map(len, spans), channels), self.build.hardware
        layout = Strided.dense(dtype, shape, order)
        if form.folded is None:
            layout = Strided.ordered(dtype, shape, order, hardware.row_pitch)
        strides, offset = list(layout.strides), 0
        for axis, (span, dim) in enumerate(zip(spans, conv.axes, strict=True), H):
            offset -= span.start * strides[axis]
            strides[axis] *= dim.window.input_dilation if form.spread else 1
        parts = [Part(image, tuple(strides), offset)]
        image = self.repacker.repacked(layout, parts, fill if is_padded else None, only_use_of=self.op.input)
        return image, [span.start for span in spans]

    def _windows(self, span: GroupSpan, image: Tensor, slides: list[Phase]) -> Windows:
        """The image of one kernel. Along a folded axis it has a pixel for each window, and those may overlap."""
        if (folded := self.form.folded) is not None:
            axes, phase, size = axes_of(image), slides[folded], image.layout.dtype.size
            pixel = axes[LANE][0] * size
            axes[H + folded], axes[LANE] = (phase.windows, phase.stride * pixel), (phase.taps * axes[LANE][0], size)
            image = with_axes(image, axes)._replace(offset=image.offset + phase.start * pixel)
            slides[folded] = phase._replace(start=0, stride=1, taps=1)
        image, dims = windows_of(self.build, image, slides, self.op.record.fill)
        return Windows(self._in_groups(span, image), dims)

    def _in_groups(self, span: GroupSpan, tensor: Tensor) -> Tensor:
        """The channels of an NGHWC tensor of one group that belong to `span`, in its groups."""
        batch, _, rows, columns, (channels, stride) = axes_of(tensor)
        each = channels // self.conv.groups
        groups, lanes = (span.groups, span.merged * each * stride), (span.merged * each, stride)
        offset = tensor.offset + span.first * each * stride
        return with_axes(tensor, [batch, groups, rows, columns, lanes])._replace(offset=offset)

    # ---- The weights ----

    def _weights(self) -> Tensor:
        """The user's weights, as a constant if they are known, and else in the layout that the form copies from."""
        weights = self.placement[self.op.weights]
        constant, shape = self.placement.ranges[self.op.weights].constant, weights.layout.shape
        if constant is not None and not self.on_lanes and self.build.contents(weights) is None:
            order = (*range(2, len(shape)), 1, 0)
            layout = Strided.ordered(DType.narrowest(weights.range), shape, order, self.build.hardware.row_pitch)
            weights = self.build.constant(constant, layout, weights.range)
        elif transposes_weights(self.conv, self.form):
            layout = Strided.dense(weights.layout.dtype, shape, (0, *range(2, len(shape)), 1))
            weights = self.repacker.repacked(layout, [Part(weights, layout.strides)], None, only_use_of=self.op.weights)
        return weights

    def _weights_of(self, span: GroupSpan, weights: Tensor) -> Tensor:
        """The weights of `span`, with the axes: group, group among those merged, KH, KW, channel and filter."""
        (_, stride), channels, *taps = axes_of(weights)
        filters = self.conv.filters
        groups = (span.groups, span.merged * filters * stride), (span.merged, filters * stride)
        weights = weights._replace(offset=weights.offset + span.first * filters * stride)
        return with_axes(weights, [*groups, *[(1, 0), *taps][-2:], channels, (filters, stride)])

    def _taps(self, weights: Tensor, rows: Phase, columns: Phase, *, is_only_kernel: bool) -> Tensor:
        """The weights of one kernel, with the axes: group, KH, KW, depth and lane."""
        form, dtype, (groups, merged, _, _, channels, filters) = self.form, weights.layout.dtype, weights.layout.shape
        if keeps_weights(form):
            piece = _used_by(weights, rows.runs[0], columns.runs[0])
            outer, inner, *others, lanes = axes_of(piece)
            return with_axes(piece, [outer, *others, inner if form.depthwise else lanes])

        shape = groups, rows.taps, columns.taps, merged * channels, columns.pixels * merged * filters
        reduced = (2, 1, 3) if form.folded == ROWS else (1, 2, 3)
        layout = Strided.ordered(dtype, shape, (0, *reduced, 4), self.build.hardware.row_pitch)
        if transposes_weights(self.conv, form):
            layout = Strided.dense(dtype, shape, (0, 4, *reduced))
        group, tap_row, tap_column, channel, lane = layout.strides
        pixel, diagonal, parts = merged * filters * lane, channels * channel + filters * lane, []
        for down, across in product(rows.runs, columns.runs):
            piece = _used_by(weights, down, across)
            repeated = with_axes(piece, [*axes_of(piece), (len(across.pixels), 0)])
            next_pixel = across.shift * tap_column + across.pixels.step * pixel
            strides = group, diagonal, down.step * tap_row, across.step * tap_column, channel, lane, next_pixel
            offset = down.first * tap_row + across.first * tap_column + across.pixels.start * pixel
            parts.append(Part(repeated, strides, offset))
        only_use_of = self.op.weights if is_only_kernel and columns.pixels == 1 else None
        has_zeros = sum(part.source.layout.elements for part in parts) < layout.elements
        taps = self.repacker.repacked(layout, parts, 0 if has_zeros else None, only_use_of=only_use_of, preset=True)
        if form.folded is None:
            return taps
        axes = axes_of(taps)
        (count, stride), axes[1 + form.folded] = axes[1 + form.folded], (1, 0)
        axes[-2] = count * shape[-2], channel or stride
        return with_axes(taps, axes)

    def _in_limbs(self, taps: Tensor) -> tuple[Tensor, tuple[OperandFormat, ...]]:
        """A kernel's weights as the array reads them, and their limbs."""
        (low, high), constant, offset = taps.range, self.build.contents(taps), 0
        is_shifted = taps.range.within(OPERAND_RANGE) and high - low <= DType.U8.range.high
        if constant is not None and taps.layout.dtype.size > 1 and is_shifted:
            # These weights are bytes minus a zero point. Store the bytes: the array subtracts it at no cost.
            fired("weights kept to a byte")
            layout = Strided.rows(DType.U8, constant.shape, self.build.hardware.row_pitch(constant.shape[-1]))
            taps, offset = self.build.constant(constant - low, layout, Interval(0, high - low)), low
        if self.form.depthwise or taps.layout.strides[-2] != taps.layout.dtype.size:
            taps = self.placement.lane_contiguous(taps)
        return taps, limbs(taps, offset)

    # ---- The kernels ----

    def _outputs_of(self, span: GroupSpan, rows: Phase, columns: Phase, tensor: Tensor) -> Tensor:
        """The elements of an epilogue's tensor that belong to one kernel, on its axes."""
        batch, group, (_, row), (_, column), channels = axes_of(tensor)
        outer = batch, group, (rows.windows, rows.period * row), (columns.windows, columns.period * column)
        tensor = with_axes(tensor, [*outer, (columns.pixels, column), channels])
        tensor = tensor._replace(offset=tensor.offset + rows.first * row + columns.first * column)
        shape = (*tensor.layout.shape[:LANE], columns.pixels * channels[0])
        if (layout := tensor.layout.reshaped(shape)) is None:
            # A read whose pixels are not adjacent, such as a bias, which every pixel needs a copy of.
            stored = (*tensor.layout.unbroadcast().shape[:LANE], *tensor.layout.shape[LANE:])
            dense = Strided.rows(tensor.layout.dtype, stored)
            source = with_axes(tensor, list(zip(stored, tensor.layout.strides, strict=True)))
            tensor = self.repacker.repacked(dense, [Part(source, dense.strides)], None)
            layout = Strided.rows(dense.dtype, (*stored[:LANE], shape[LANE])).broadcast(shape)
        return self._in_groups(span, tensor._replace(layout=layout))

    def _weight_strides(self, taps: Tensor) -> tuple[int, ...]:
        """A stride for each of the kernel's axes."""
        group, *reduced, lane = taps.layout.strides
        return 0, group, 0, 0, lane, *reduced[: 2 if self.form.depthwise else 3]

    def _add_kernel(self, windows: Windows, taps: Tensor, epilogue: Dag[Tensor], macs: int) -> None:
        if self.form.slides_down:
            windows = Windows(_with_h_and_w_swapped(windows.image), windows.dims[::-1])
            taps, epilogue = taps.transposed((0, 2, 1, 3, 4)), epilogue_with(epilogue, _with_h_and_w_swapped)
        kind, (taps, weight_limbs) = ops.Depthwise if self.form.depthwise else ops.Conv, self._in_limbs(taps)
        weights = taps._replace(layout=Strided(taps.layout.dtype, (), self._weight_strides(taps)))
        buffers, (weights_view, image_view, *views) = views_of(
            [weights, windows.image, *epilogue.outputs, *epilogue.reads]
        )
        conv = kind.record_type(
            **self.build.label,
            shape=epilogue.outputs[0].layout.shape,
            reduce=taps.layout.shape[1 : 1 + kind.reduced_axes],
            **epilogue_fields(epilogue, views, buffers),
            image=image_view,
            sizes=windows.image.layout.shape[H:LANE],
            window_dims=windows.dims,
            weights=weights_view,
            image_limbs=limbs(windows.image),
            weight_limbs=weight_limbs,
            fill=self.op.record.fill,
            gathered=self.form.gathered,
            macs=macs,
        )
        self.build.kernel(kind, conv, buffers)

    def _add_contraction(self, windows: Windows, taps: Tensor, epilogue: Dag[Tensor], macs: int) -> None:
        """Add a float convolution. The image, whose padding is in memory, is viewed as its im2col matrix."""
        batch, group, *pitches, channel = windows.image.layout.strides
        dims = list(zip(windows.dims, pitches, strict=True))
        steps, dilations = [dim.stride * pitch for dim, pitch in dims], [dim.dilation * pitch for dim, pitch in dims]
        lane, depth = (channel, ()) if self.form.depthwise else (0, (channel,))
        shape, reduce = epilogue.outputs[0].layout.shape, taps.layout.shape[1 : 3 + len(depth)]
        views = (windows.image, (batch, group, *steps, lane, *dilations, *depth)), (taps, self._weight_strides(taps))
        factors = [[with_axes(each, list(zip(shape + reduce, strides, strict=True)))] for each, strides in views]
        Contraction(shape, reduce, factors, epilogue).add_to(self.build, macs)


def _used_by(weights: Tensor, down: TapRun, across: TapRun) -> Tensor:
    """The slice of the user's weights that has the taps of these two runs."""
    (*groups, _, _, channels, filters), rows, columns = weights.layout.shape, down.taps, across.taps
    region = tiny.SliceParams((0, 0, rows.start, columns.start, 0, 0), (1, 1, rows.step, columns.step, 1, 1))
    return weights.sliced(region, (*groups, len(rows), len(columns), channels, filters))


def _with_h_and_w_swapped(image: Tensor) -> Tensor:
    return image.transposed((0, 1, W, H, LANE))


def _has_adjacent_pixels(image: Tensor, axis: int = W) -> bool:
    """Whether the pixels of an NGHWC image follow each other along `axis` in memory, with no gap."""
    layout = image.layout
    is_dense = layout.shape[axis] == 1 or layout.strides[axis] == layout.shape[LANE] * layout.dtype.size
    return is_dense and layout.is_contiguous_along(LANE)
