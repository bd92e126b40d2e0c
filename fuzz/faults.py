"""The planted faults: one-line mistakes, for mutation testing. The fuzzer must catch each of them."""

from typing import NamedTuple


class Fault(NamedTuple):
    name: str
    # The path is relative to the package. `right` appears in the file exactly once.
    file: str
    right: str
    wrong: str
    # The one target that is fuzzed to catch it.
    target: str
    # For a fault in the RTL, which of the target's configurations is built. The second is the smallest.
    configuration: int = 1

    @property
    def is_in_rtl(self) -> bool:
        return self.file.startswith("hw/")


def _in(target: str, *rows: tuple[str, str, str, str], configuration: int = 1) -> list[Fault]:
    return [Fault(*row, target, configuration) for row in rows]


FAULTS = [
    *_in(
        "ref",
        (
            "shift-binds-like-sum",
            "frontends/language/grammar.lark",
            "?shift: sum (SHIFT sum)*",
            "?shift: sum (SHIFT product)*",
        ),
        (
            "literal-always-i32",
            "frontends/builder/arguments.py",
            "beside if fits and self.literal else",
            "beside if fits and not self.literal else",
        ),
        (
            "negative-axis-off-by-one",
            "frontends/builder/arguments.py",
            "axes.append(axis % len(names))",
            "axes.append(abs(axis) % len(names))",
        ),
        (
            "ref-rounds-in-float64",
            "dialects/tiny/elementwise.py",
            "operands[0].astype(np.float32) * operands[1].astype(np.float32)",
            "operands[0] * operands[1]",
        ),
        (
            "range-of-difference",
            "dialects/tiny/elementwise.py",
            "left.low - right.high, left.high - right.low",
            "left.low - right.high, left.high - right.high",
        ),
        (
            "range-of-negative-weights",
            "dialects/tiny/reductions.py",
            "(positive * other.high + negative * other.low)",
            "(positive * other.high + negative * other.high)",
        ),
        (
            "quantiser-weights-not-rotated",
            "passes/quantisation/dynamic.py",
            "axis, rotated=form.rotated)",
            "axis)",
        ),
        (
            "quantiser-probabilities-not-divided",
            "passes/quantisation/dynamic.py",
            "scale / build.sum(exponentials,",
            "scale / build.max(exponentials,",
        ),
        (
            "quantiser-bias-misses-batch-norm",
            "passes/quantisation/preparation.py",
            "self.shift * other.gain + other.shift",
            "self.shift + other.shift",
        ),
        (
            "quantiser-border-is-zero",
            "passes/quantisation/preparation.py",
            "window, -shift / gain)",
            "window, 0 * shift)",
        ),
        (
            "wrap-needs-a-range",
            "passes/tiny/check_ranges.py",
            "and op.results[0] not in needed",
            "and not op.results[0].uses",
        ),
        (
            "softmax-peak-of-all-rows",
            "dialects/tiny/composites.py",
            "minus_max(build, operands[0], record.axes)",
            "minus_max(build, operands[0], range(len(operands[0].shape)))",
        ),
        (
            "epsilon-outside-the-root",
            "dialects/tiny/composites.py",
            "Sqrt, variance + record.epsilon)",
            "Sqrt, variance) + record.epsilon",
        ),
        ("gelu-saturates-early", "dialects/tiny/composites.py", "GELU_SATURATION = 16", "GELU_SATURATION = 3"),
        ("cosine-in-wrong-quadrant", "dialects/tiny/trigonometry.py", "quarter_turns = 1", "quarter_turns = 3"),
        ("sine-series-too-short", "dialects/tiny/trigonometry.py", "(square, 3, 9)", "(square, 3, 5)"),
        ("causal-mask-sees-ahead", "dialects/tiny/composites.py", "None] + record.causal", "None] + record.causal + 1"),
        ("recognised-mask-inverted", "passes/tiny/recognise.py", "if mask and inverted:", "if mask and fill > 0:"),
        (
            "recognised-with-any-constant",
            "passes/tiny/equivalence.py",
            "ours.value) == number_of(self.ranges, theirs.value)",
            "ours.value) and number_of(self.ranges, theirs.value)",
        ),
    ),
    *_in(
        "tpu",
        (
            "abs-dropped-at-minus-one",
            "passes/tiny/canonicalise.py",
            "self.ranges[op.input].range.low >= 0",
            "self.ranges[op.input].range.low >= -1",
        ),
        (
            "transposes-merged-backwards",
            "passes/tiny/canonicalise.py",
            "inner.record.axes[axis] for axis in op.record.axes",
            "op.record.axes[axis] for axis in inner.record.axes",
        ),
        ("zero-point-sign-lost", "passes/tiny/fold_zero_points.py", "negated=subtracts and swapped", "negated=False"),
        (
            "fusion-takes-shared-value",
            "passes/tiny/fuse.py",
            "return any(op not in self or",
            "return all(op not in self or",
        ),
        ("false-fields-not-printed", "dialects/records.py", "if item != default)", "if item)"),
        (
            "tpu-zero-tiles-ignore-offset",
            "passes/tpu/skip_zero_tiles.py",
            "stored != -limbs[0].offset",
            "stored > -limbs[0].offset",
        ),
        (
            "tpu-top-limb-unsigned",
            "passes/tpu/lowering/kernel_builder.py",
            "signed=limb == count - 1",
            "signed=limb == 3",
        ),
        (
            "tpu-ragged-depth-not-trimmed",
            "passes/tpu/tiling/matmul.py",
            "array if clears else -depth.size % array",
            "array if clears else 0",
        ),
        (
            "tpu-write-does-not-wait",
            "passes/tpu/synchronise.py",
            "needs, writes = _latest(needs, before), ",
            "needs, writes = needs, ",
        ),
        (
            "tpu-model-forgets-full-queue",
            "dialects/tpu/timing.py",
            "max(self.now, unit.starts[0] + 1) + words",
            "max(self.now, unit.starts[0]) + words",
        ),
        (
            "tpu-model-loses-a-cycle-per-period",
            "dialects/tpu/timing.py",
            "cycles = periods * (self.now - earlier.now)",
            "cycles = periods * (self.now - earlier.now - 1)",
        ),
        ("tpu-rtl-bytes-unsigned", "hw/tpu/tpu_vector_port.sv", "== ElementI8}}", "== ElementWord}}"),
        (
            "tpu-rtl-narrow-sums",
            "hw/tpu/tpu_matrix.sv",
            "2 * OperandBits + $clog2(Size);",
            "2 * OperandBits + $clog2(Size) - 2;",
        ),
        ("tpu-model-loop-exits-early", "dialects/tpu/timing.py", "else latencies.EXIT)", "else latencies.TAKEN)"),
        (
            "tpu-rtl-index-not-from-the-end",
            "hw/tpu/tpu_indexer.sv",
            "index < 0 ? from_end[31:0] : index[31:0]",
            "index[31:0]",
        ),
        ("tpu-model-overlaps-indices", "dialects/tpu/timing.py", "unit.free = unit.finishes[-1]", "pass"),
        ("tpu-rtl-spill-not-kept", "hw/tpu/tpu_realigner.sv", "previous_q <= rotated;", "previous_q <= data_i;"),
        ("rtl-done-before-reads-return", "hw/common/device_shell.sv", "busy_o && reads_idle && ", "busy_o && "),
        (
            "rtl-base-not-added",
            "hw/common/device_shell.sv",
            "base_address_i + write_offset",
            "base_address_i | write_offset",
        ),
        (
            "tpu-depthwise-ignores-dilation",
            "passes/tpu/tiling/depthwise.py",
            "self.kernel.window_dims[0].dilation * self.kernel.is_padded(0)",
            "int(self.kernel.is_padded(0))",
        ),
        (
            "tpu-units-share-a-bank-port",
            "passes/tpu/synchronise.py",
            "needs, ports[bank] = _latest(needs, ports[bank]), ",
            "needs, ports[bank] = needs, ",
        ),
        (
            "pad-folded-on-the-wrong-side",
            "passes/tiny/fold_pads.py",
            "low=dim.low + low, high=dim.high + total - low",
            "low=dim.low + total - low, high=dim.high + low",
        ),
        (
            "tpu-replica-not-stored",
            "passes/tpu/lowering/group_builder.py",
            "for output in destination.tensors:",
            "for output in destination.tensors[:2]:",
        ),
        (
            "tpu-concat-part-taken-for-stored",
            "passes/tpu/lowering/placement.py",
            "if (op, number) in self._stored:",
            "if (op, number) in self._stored or (op, 1 - number) in self._stored:",
        ),
        (
            "tpu-upsampling-tiles",
            "passes/tpu/fold_layouts.py",
            "axes.insert(position, (shape[axis], True))",
            "axes.insert(max(0, position - 1), (shape[axis], True))",
        ),
        (
            "tpu-shuffle-not-inverted",
            "passes/tpu/fold_layouts.py",
            "weights[:, inverse]",
            "weights[:, np.argsort(inverse)]",
        ),
        (
            "tpu-flatten-leaves-weights",
            "passes/tpu/fold_layouts.py",
            "[*(axis - first for axis in order), len(order)]",
            "range(len(order) + 1)",
        ),
        (
            "tpu-hoisted-constant-not-undone",
            "passes/tpu/layout/hoisting.py",
            "array = array.transpose(np.argsort(view.record.axes))",
            "array = array.reshape(shape)",
        ),
        (
            "tpu-separated-pool-leaves-gaps",
            "passes/tpu/separate_pools.py",
            "dim.low + first, dilation=dilation)",
            "dim.low + first, dilation=dilation - 1)",
        ),
        (
            "tpu-permutation-reversed",
            "passes/tpu/lowering/lane_permutations.py",
            "layout=rows), positions - start)",
            "layout=rows), positions[::-1] - start)",
        ),
        (
            "tpu-output-transposed-backwards",
            "passes/tpu/layout/host.py",
            "if is_input else op.record.axes",
            "if is_input else sorted(op.record.axes)",
        ),
        (
            "tpu-disjoint-layer-waits-for-nothing",
            "passes/tpu/synchronise.py",
            "{buffer: self.slots[buffer][0].writes for buffer in shared}",
            "dict.fromkeys(shared, NONE)",
        ),
        (
            "tpu-kept-values-overlap",
            "passes/tpu/keep_on_chip.py",
            "occupied[life.start : life.stop])",
            "occupied[life.start + 1 : life.stop])",
        ),
        (
            "tpu-padded-view-crosses-rows",
            "passes/tpu/layout/in_place.py",
            "if first < 0 or last + view.dtype.size > self.period:",
            "if first < 0:",
        ),
        (
            "tpu-live-value-gives-up-its-bank",
            "passes/tpu/utils/banks.py",
            "(max(end, each) for each in ends",
            "(end for each in ends",
        ),
        (
            "tpu-array-reads-last-tile-early",
            "passes/tpu/utils/handover.py",
            "low.mask >> high.start - low.start & high.mask",
            "low.mask << high.start - low.start & high.mask",
        ),
        (
            "tpu-accumulator-ring-forgets-its-users",
            "passes/tpu/synchronise.py",
            "[slot.uses for slot in self.slots[continued]]",
            "[slot.before for slot in self.slots[continued]]",
        ),
        (
            "tpu-split-reduction-overwrites",
            "passes/tpu/start_early.py",
            "job.accumulate or job.row_axes <= axis",
            "job.accumulate or job.row_axes < axis",
        ),
        (
            "tpu-held-bias-stays-on-its-first-tile",
            "passes/tpu/tiling/epilogue_writer.py",
            "replace(each, full_axes=every_axis)",
            "replace(each, full_axes=every_axis - {self.lane})",
        ),
        ("tpu-jump-ignores-the-fetch", "dialects/tpu/paging.py", "target + FETCH_WORDS)", "target)"),
        ("tpu-rtl-logical-shift", "hw/common/float_narrower.sv", "{value_i.negative, value_i}", "{1'b0, value_i}"),
        ("tpu-rtl-ties-round-up", "hw/common/float_narrower.sv", "(sticky || shifted[1])", "(sticky || 1'b1)"),
        ("tpu-rtl-conversion-truncates", "hw/common/float_widener.sv", "31'(fraction[7] && ", "31'(1'b0 && "),
        ("tpu-rtl-product-loses-sticky", "hw/common/float_multiplier.sv", "fraction[22:0] != 0", "fraction[22:0] == 1"),
        (
            "tpu-requant-forgets-relu",
            "passes/tpu/lowering/recipes.py",
            "Interval.of(op.evaluate(np.array(limits), np.array(factor.constant)))",
            "op.spec.dtype.range",
        ),
    ),
    # The smallest array has too few rows for this one.
    *_in(
        "tpu",
        (
            "tpu-rtl-depthwise-pixel-late",
            "hw/tpu/tpu_array.sv",
            "Taps * (group + 1) - 1 + lane",
            "Taps * (group + 1) - (group == 2 ? 0 : 1) + lane",
        ),
        configuration=0,
    ),
    # The float arithmetic of the TPU's lanes.
    *_in(
        "tpu",
        (
            "rtl-difference-loses-its-carry",
            "hw/common/float_multiply_add.sv",
            "sum_q[48:0] + 49'(subtracts_2_q)",
            "sum_q[48:0]",
        ),
        ("rtl-function-is-linear", "hw/common/function_unit.sv", "linear_q + 20'(bend_q)", "linear_q"),
        (
            "tpu-rtl-max-drops-nan",
            "hw/tpu/tpu_lane_logic.sv",
            "a_is_nan_q || (!b_is_nan_q && !precedes)",
            "!a_is_nan_q && (b_is_nan_q || !precedes)",
        ),
        (
            "tpu-quotient-not-corrected",
            "passes/tpu/lowering/lane_floats.py",
            "rough.apply(Op.REMAINDER, divisor, x).fma(reciprocal, rough)",
            "rough",
        ),
    ),
    *_in(
        "gpu",
        ("buffer-freed-too-early", "passes/arena.py", "(max(steps), True,", "(max(steps) - (len(steps) > 2), True,"),
        (
            "gpu-max-starts-from-zero",
            "passes/kernel/utils/reductions.py",
            "DType.I32.range.low if combine is Combine.MAX else 0",
            "0",
        ),
        ("fusion-makes-a-cycle", "passes/tiny/fuse.py", "if level < (ceiling :=", "if level <= 9 + (ceiling :="),
        (
            "rows-of-other-axes-fused",
            "passes/rows.py",
            "len(choices) > 1 or len(choices) != len(rows)",
            "bool(choices) != bool(rows)",
        ),
        (
            "row-end-summed-twice",
            "passes/kernel/utils/row_nest.py",
            "if inside is None or op.record.combine is Combine.MAX:",
            "if inside is None or op.record.combine is Combine.SUM:",
        ),
        (
            "row-output-has-many-writers",
            "passes/kernel/utils/row_nest.py",
            "emit.is_below(self.lane, 1) if",
            "emit.is_below(self.lane, 2) if",
        ),
        (
            "row-second-round-too-near",
            "passes/kernel/utils/row_nest.py",
            "number * combined * self.lane_stride",
            "number * self.lane_stride",
        ),
        (
            "gpu-last-block-overruns",
            "passes/kernel/expand.py",
            "emit.is_below(number, points)",
            "emit.is_below(number, points + 1)",
        ),
        (
            "gpu-barrier-missing",
            "passes/kernel/expand.py",
            "len(self.record.reduce) > 1 or not is_last:",
            "len(self.record.reduce) > 1:",
        ),
        (
            "gpu-unaligned-words",
            "passes/kernel/vectorise.py",
            "indices.divisor(word) % VECTOR_LANES == 0",
            "indices.divisor(word) % 2 == 0",
        ),
        (
            "gpu-unroll-drops-a-trip",
            "passes/kernel/unroll.py",
            "range(whole, trip_count)",
            "range(whole + 1, trip_count)",
        ),
        ("gpu-dot-signs-not-swapped", "passes/simt/utils/selection.py", "signs[::-1] if swapped else signs", "signs"),
        (
            "gpu-reciprocal-rounded-down",
            "passes/simt/utils/code.py",
            "ceil_div(1 << 32 + shift, divisor)",
            "(1 << 32 + shift) // divisor",
        ),
        (
            "gpu-allocates-r5",
            "dialects/simt/hardware.py",
            "if register not in READ_ONLY]",
            "if register not in (0, 6, 7)]",
        ),
        (
            "gpu-spill-slots-overlap",
            "passes/simt/allocate.py",
            "self.spill_end += 4 * self.hardware.threads",
            "self.spill_end += 4 * self.hardware.lanes",
        ),
        ("gpu-model-ignores-banks", "dialects/simt/tracing.py", "trace.gap += cycles - 1", "trace.gap += 0"),
        (
            "gpu-model-shallow-queue",
            "dialects/simt/timing.py",
            "now = max(now, ends[0] + 1)",
            "now = max(now, ends[1] + 1)",
        ),
        (
            "gpu-rtl-narrow-dot",
            "hw/gpu/gpu_alu.sv",
            "return c_i + 32'(sum);",
            "return c_i + 32'($signed(sum[17:0]));",
        ),
        (
            "gpu-rtl-unsigned-min",
            "hw/gpu/gpu_alu.sv",
            "$signed(a_i) < $signed(b_i) ? a_i : b_i",
            "a_i < b_i ? a_i : b_i",
        ),
        ("gpu-rtl-flag-not-reset", "hw/gpu/gpu_scheduler.sv", "      waiting_q <= '0;\n", "\n"),
    ),
    # Floats, and the transforms.
    *_in(
        "ref",
        (
            "narrow-floats-mix-as-the-first",
            "frontends/builder/core.py",
            "dtypes <= {beside, DType.BOOL}",
            "DType.I32 not in dtypes",
        ),
        ("ref-rounds-half-up", "dialects/tiny/floats.py", "np.rint(operands[0])", "np.floor(operands[0] + 0.5)"),
        (
            "jvp-of-quotient",
            "passes/transforms/utils/tangents.py",
            "y * db if db else None",
            "operands[0] * db if db else None",
        ),
        ("jvp-of-sigmoid", "dialects/tiny/floats.py", "d * (y * (1.0 - y))", "d * (y * (1.0 - operands[0]))"),
        ("grad-of-difference", "passes/transforms/utils/cotangents.py", "-ct if index else ct", "ct"),
        (
            "grad-forgets-earlier-uses",
            "passes/transforms/grad.py",
            "_accumulated(ct.build.value(earlier), term) if earlier else term",
            "term",
        ),
        (
            "vmap-swaps-axes",
            "passes/transforms/vmap.py",
            "[axis, *(other for other in range(len(shape)) if other != axis)]",
            "[axis, *(other if other != axis else 0 for other in range(1, len(shape)))]",
        ),
    ),
    *_in(
        "gpu",
        (
            "float-difference-swapped",
            "passes/simt/utils/opcodes.py",
            "arith.MulfOp: Opcode.FMUL,",
            "arith.MulfOp: Opcode.FMUL, arith.SubfOp: Opcode.FSUB,",
        ),
        (
            "f16-not-rounded-between",
            "passes/kernel/utils/scalars.py",
            "emit.rounded(emit.op(ON_FLOATS[type(op)], *operands), dtype)",
            "emit.op(ON_FLOATS[type(op)], *operands)",
        ),
        ("exp-polynomial-too-short", "passes/kernel/expand_math.py", "-0.35, 0.35, 4)", "-0.35, 0.35, 2)"),
        (
            "gpu-float-tail-counted-twice",
            "passes/kernel/expand.py",
            "accumulator = emit.op(arith.SelectOp, inside, accumulator, accumulators[number])",
            "accumulator = emit.op(arith.SelectOp, inside, accumulator, accumulator)",
        ),
        ("rtl-ties-round-up", "hw/common/requantiser.sv", "- 1 + (scaled >> shift & 1))", ")"),
        (
            "rtl-conversion-truncates",
            "hw/common/requantiser.sv",
            "33'(magnitude) + 33'h7f + 33'(magnitude[8])",
            "33'(magnitude)",
        ),
        ("gpu-rtl-float-ties-round-up", "hw/gpu/gpu_float_pkg.sv", "(kept + 1 + 32'(kept[2]))", "(kept + 2)"),
        (
            "gpu-rtl-max-drops-nan",
            "hw/gpu/gpu_fpu.sv",
            "OpcodeFmax: result_o <= !ordered ? QuietNan : ",
            "OpcodeFmax: result_o <= ",
        ),
    ),
    # Convolutions, and Vulkan.
    *_in(
        "ref",
        ("conv-grad-not-flipped", "passes/transforms/utils/convolutions.py", "flip=not op.record.flip", "flip=False"),
    ),
    *_in(
        "vulkan",
        ("conv-pads-forget-zero-point", "passes/tiny/fold_zero_points.py", "op.record.fill - shift", "op.record.fill"),
        (
            "conv-groups-share-channels",
            "passes/kernel/utils/convolutions.py",
            "(channel_stride * channels, 0,",
            "(0, 0,",
        ),
        ("vulkan-quotient-truncated", "backends/vulkan/floats.py", 'remainder.test("!=", 0)', 'remainder.test("<", 0)'),
        ("vulkan-zeros-visible", "backends/vulkan/shaders.py", "value.bits | self.opaque_zero", "value.bits"),
        (
            "alike-despite-constants",
            "passes/kernel/utils/relaunches.py",
            "return op.name, operands, settings, regions(op)",
            "return op.name, operands, regions(op)",
        ),
        (
            "overlap-stored-twice",
            "passes/kernel/utils/overlaps.py",
            "self.first_owned, offset + 1",
            "self.first_owned, offset + 2",
        ),
    ),
    # Slices, pads, gathers and pools.
    *_in(
        "ref",
        ("slice-grad-not-reversed", "passes/transforms/utils/indexing.py", "1 if each.step > 0 else -1", "1"),
    ),
    *_in(
        "vulkan",
        (
            "view-forgets-offset",
            "passes/kernel/lower.py",
            "_replace(layout=layout)",
            "_replace(layout=layout, offset=0)",
        ),
        ("pool-pads-with-zeros", "passes/kernel/utils/tensor_refs.py", "fill = self.padding or (", "fill = ("),
        (
            "gather-not-from-the-end",
            "passes/kernel/utils/tensor_refs.py",
            "emit.constant(lookup.size))",
            "emit.constant(0))",
        ),
    ),
    *_in(
        "tpu",
        (
            "tpu-split-k-drops-the-rest",
            "passes/tpu/lowering/float_products.py",
            "self._partial(terms * choice.parts, rest, 1)",
            "self._partial(0, rest, 1)",
        ),
        (
            "tpu-scaled-weights-not-rounded",
            "passes/tpu/tiling/float_product.py",
            "dtype = self.factor.scale.dtype",
            "dtype = DType.F32",
        ),
        (
            "tpu-table-of-unsigned-bytes",
            "passes/tpu/lowering/byte_tables.py",
            "astype(ranges.storage(byte).numpy)",
            "astype(np.uint8)",
        ),
        (
            "tpu-gather-ignores-the-pitch",
            "passes/tpu/tiling/gather.py",
            "writer.hardware.bus_bytes, kernel.pitch)",
            "writer.hardware.bus_bytes)",
        ),
        (
            "tpu-packed-pixels-ignore-the-stride",
            "passes/tpu/lowering/phases.py",
            "cycle * window.stride // spacing",
            "cycle",
        ),
        (
            "tpu-phases-share-their-taps",
            "passes/tpu/lowering/conv_builder.py",
            "(0, 0, rows.start, columns.start, 0, 0)",
            "(0, 0, rows.start, 0, 0, 0)",
        ),
        (
            "tpu-depthwise-down-keeps-its-strides",
            "passes/tpu/lowering/conv_builder.py",
            "windows.dims[::-1]",
            "windows.dims",
        ),
        (
            "tpu-gaps-hold-zero",
            "passes/tpu/lowering/gaps.py",
            "(sums * fill)",
            "(sums * 0)",
        ),
        (
            "tpu-host-pads-with-zero",
            "passes/tpu/lowering/repacking.py",
            "np.full(flat.shape, fill, dtype.numpy)",
            "np.zeros(flat.shape, dtype.numpy)",
        ),
        (
            "tpu-gathered-window-cut-short",
            "passes/tpu/tiling/gathered_conv.py",
            "math.prod(tile.size for tile in tiles[KH:])",
            "math.prod(tile.size for tile in tiles[KW:])",
        ),
        (
            "tpu-repeated-channels-reversed",
            "passes/tpu/fill_lanes.py",
            "np.eye(channels)[:, ::-1]",
            "np.eye(channels)",
        ),
        (
            "tpu-kernel-not-flipped",
            "passes/tpu/decompose_windows.py",
            "range(size)[::-1] for size in taps",
            "range(size) for size in taps",
        ),
        (
            "tpu-row-maximum-is-a-sum",
            "passes/tpu/lowering/group_builder.py",
            "tiny.Max: (Kind.ROW_MAX, Kind.ROW_FMAX)",
            "tiny.Max: (Kind.ROW_MAX, Kind.ROW_SUM)",
        ),
        (
            "tpu-pads-not-bounded",
            "passes/tpu/tiling/halo.py",
            "(dim.low, dim.low + size) if",
            "(0, dim.low + size) if",
        ),
        (
            "tpu-halo-moved-a-row-short",
            "passes/tpu/tiling/chain_writer.py",
            "HardwareLoop(stage.axis, halo_rows),",
            "HardwareLoop(stage.axis, max(1, halo_rows - 1)),",
        ),
        (
            "tpu-stripe-ignores-the-padding",
            "passes/tpu/tiling/chain_writer.py",
            "stripe.start * stride - low",
            "stripe.start * stride",
        ),
        (
            "tpu-whole-axis-loaded-from-its-padding",
            "passes/tpu/tiling/halo.py",
            "starts.offset + dim.low * view.strides[H + index]",
            "starts.offset + dim.low * index * view.strides[H + index]",
        ),
        (
            "tpu-follower-runs-ahead-of-its-columns",
            "passes/tpu/tiling/stage.py",
            "Pipeline.of(extents, [self.columns], width, (0, 0))",
            "Pipeline.of(extents, [self.columns._replace(halo=0)], width, (0, 0))",
        ),
        (
            "tpu-pass-starts-a-cycle-early",
            "passes/tpu/utils/pacing.py",
            "latencies.VECTOR - earlier.age - _lead",
            "latencies.VECTOR - 1 - earlier.age - _lead",
        ),
        (
            "tpu-packer-shares-an-operand",
            "passes/tpu/tiling/packing.py",
            "after.operands.get(place, arg) != arg for",
            'after.operands.get(place, arg) != arg and place != "b" for',
        ),
        ("tpu-rtl-table-unsigned", "hw/tpu/tpu_vector_write.sv", "lookup_q == LookupI8}}", "lookup_q == LookupFill}}"),
        ("tpu-rtl-negative-floats-reversed", "hw/tpu/tpu_vector_reducer.sv", "(left[31] && right[31])", "1'b0"),
        (
            "tpu-last-lanes-not-folded",
            "passes/tpu/tiling/float_sums.py",
            "array >> fold < (",
            "1 + (array >> fold) < (",
        ),
        (
            "tpu-rtl-masked-lanes-are-zero",
            "hw/tpu/tpu_vector_reducer.sv",
            "LeastInteger = 32'h8000_0000",
            "LeastInteger = 32'h0000_0000",
        ),
        (
            "tpu-rtl-held-source-read-once",
            "hw/tpu/tpu_vector_issue.sv",
            "wraps[job_o.read1.held],",
            "job_o.read1.held == 0,",
        ),
    ),
    *_in(
        "tpu",
        (
            "tpu-rtl-first-slice-enters-twice",
            "hw/tpu/tpu_vector.sv",
            "SliceLanes * entering_q",
            "SliceLanes * (entering_q >> 1 << 1)",
        ),
        (
            "tpu-sources-crowd-one-port",
            "passes/tpu/tiling/streams.py",
            "index >= ports",
            "index >= 3",
        ),
        configuration=4,
    ),
    *_in(
        "cuda",
        (
            "cuda-quotient-rounded-down",
            "backends/cuda/ptx/arithmetic.py",
            "ceil_div(1 << 31 + bits, by)",
            "(1 << 31 + bits) // by",
        ),
        ("row-remainder-from-the-start", "passes/kernel/utils/row_parts.py", "first * length * old[rank]", "0"),
        ("cuda-max-drops-nan", "backends/cuda/ptx/arithmetic.py", '"max.NaN.f32"', '"max.f32"'),
        (
            "hopper-wait-dropped",
            "passes/hopper/utils/pipeline.py",
            "emit.effect_op(Wait, EMPTY, self.full, *state)",
            "pass",
        ),
        ("hopper-wrong-parity", "passes/hopper/utils/pipeline.py", "(0, int(producing))", "(0, 1)"),
        ("hopper-wrong-swizzle", "backends/cuda/ptx/hopper.py", "{128: 1, 64: 2, 32: 3}", "{128: 1, 64: 3, 32: 2}"),
        (
            "hopper-fence-dropped",
            "passes/hopper/utils/epilogue.py",
            "emit.effect_op(Fence, FenceSpec(FenceKind.ASYNC_PROXY))",
            "pass",
        ),
    ),
]
