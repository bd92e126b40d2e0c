"""The tiling problem of a convolution.

This is implicit im2col: the matrix unit's address generator steps through the windows of an NHWC tile, so no column
matrix is ever stored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

from accy.dialects.tpu import isa, kernels
from accy.dialects.tpu.isa import Bank, Unit
from accy.dialects.tpu.kernels import DEPTH, KH, KW, LANE, H, W
from accy.passes.tpu.tiling import halo
from accy.passes.tpu.tiling.epilogue import Epilogue
from accy.passes.tpu.tiling.layer_writer import Tiles
from accy.passes.tpu.tiling.operand import Operand
from accy.passes.tpu.tiling.problem import Buffers, Plan, Problem, Reuse
from accy.passes.tpu.tiling.tile_buffer import HardwareLoop
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div

Loops = Sequence[HardwareLoop]


class FilterProblem(Problem):
    """A kernel that slides a filter over an image on the array. Its operands are the image and the weights."""

    unit = Unit.MATRIX
    vectors, words = (1, 2, 4, 8, 16, 64), (9, 13, 36)
    shortlist, near_peak, by_roofline = 3, 1.005, True

    def __init__(self, kernel: kernels.Conv, epilogue: Epilogue, operands: Sequence[Operand]) -> None:
        self.kernel = kernel
        super().__init__(epilogue, operands, rows=(H, W), products=len(kernel.products))

    def output_tiles(self) -> Iterator[Shape]:
        return halo.output_tiles(self.shape, self.widths(self.shape[LANE]), self.most_rows)

    def macs(self, plan: Plan) -> int:
        return self.kernel.macs

    def matrix(
        self, buffers: Buffers, tiles: Tiles, part: Tiles, rows: Loops, reduced: Loops, filters: Loops
    ) -> isa.Matrix:
        """An instruction with these three groups of loops, from the start of `part`, and its padding."""
        (image, weights), loops = buffers.operands, [*rows, *reduced, *filters]
        mask = halo.padding_mask(self.kernel, image.buffer)
        return isa.Matrix(
            tuple(loop.count for loop in loops),
            lhs=image.address(tiles, loops, part),
            rhs=weights.address(tiles, loops, part),
            accumulator=buffers.accumulator.address(tiles, loops, part),
            window=mask.coordinates.address(tiles, loops, part) if mask else isa.Address(),
            row_axes=len(rows),
            reduce_axes=len(reduced),
            lhs_bank=image.bank,
            rhs_bank=weights.bank,
            bounded=mask is not None,
            bounds=mask.bounds if mask else isa.Window(),
        )

    def emit(self, buffers: Buffers, job: isa.Matrix, *, accumulate: bool) -> None:
        """Add `job` to the layer once for each pair of limbs."""
        for number, (image_format, weight_format) in enumerate(self.kernel.products):
            fill = self.kernel.fill >> 8 * image_format.limb
            limbs = replace(
                job,
                accumulate=accumulate or number > 0,
                lhs_format=image_format,
                rhs_format=weight_format,
                fill=fill if image_format is self.kernel.image_limbs[-1] else fill % 256,
            )
            buffers.layer.job(limbs, [each.buffer for each in (*buffers.operands, buffers.accumulator)])


class ConvProblem(FilterProblem):
    image_type: ClassVar[type[halo.Image]] = halo.Image
    weights_type: ClassVar[type[Operand]] = Operand

    def __init__(self, kernel: kernels.Conv, epilogue: Epilogue) -> None:
        hardware = epilogue.hardware
        image, weights = (epilogue.buffers[view.buffer] for view in (kernel.image, kernel.weights))
        lane, other = (DEPTH, LANE) if kernel.transposed else (LANE, DEPTH)
        operands = (
            self.image_type(
                "image", Bank.LHS, kernel.image, image, hardware, lane=DEPTH, invariant=(LANE,), kernel=kernel
            ),
            self.weights_type(
                "weights", Bank.RHS, kernel.weights, weights, hardware, lane=lane, invariant=(H, W), padded=other
            ),
        )
        super().__init__(kernel, epilogue, operands)
        depths = self.widths(kernel.reduce[-1])
        self.reduction_tiles = [[(*taps, depth) for depth in depths] for taps in halo.window_tiles(kernel)]

    def orders(self, tile: Shape) -> Sequence[Shape]:
        return self.lanes_inner, self.lanes_outer

    def reuses(self, sizes: Shape, order: Shape) -> Sequence[Sequence[Reuse]]:
        """The outer loop's operand is stationary if it fits. If the pixels' loop is outer, the weights may be too."""
        is_whole, has_all_taps = sizes[KH:] == self.reduce, sizes[KH:DEPTH] == self.reduce[:2]
        weights = [Reuse.NONE, *[Reuse.PANEL] * (has_all_taps and sizes[H:LANE] != self.shape[H:LANE])]
        if order == self.lanes_outer:
            return [Reuse.NONE], [Reuse.HOISTED] if is_whole else weights
        if self.operands[0].on_chip:
            return [Reuse.NONE], weights[-1:]
        if is_whole:
            return [Reuse.PEELED], weights
        if sizes[LANE] < self.shape[LANE]:
            return [Reuse.PANEL] * has_all_taps, weights
        return [], []

    def reduced_extents(self, tiles: Tiles) -> Sequence[int]:
        """The sizes of KH, KW and DEPTH, as the instruction steps through them."""
        return [tile.size for tile in tiles[KH:]]

    def instruction(self, buffers: Buffers, tiles: Tiles, part: Tiles, *, accumulate: bool) -> None:
        array, sizes = self.hardware.array, [*(tile.size for tile in tiles[:KH]), *self.reduced_extents(tiles)]

        def loops_over(*axes: int) -> list[HardwareLoop]:
            return [HardwareLoop(axis, sizes[axis]) for axis in axes if sizes[axis] > 1]

        depth, filters = (HardwareLoop(axis, ceil_div(sizes[axis], array), array) for axis in (DEPTH, LANE))
        rows, reduced = loops_over(W, H) or [HardwareLoop(W, 1)], [depth, *loops_over(KW, KH)]
        job = self.matrix(buffers, tiles, part, rows, reduced, [filters] * (filters.count > 1))
        transposed = self.kernel.transposed
        pitch = buffers.operands[1].strides[LANE if transposed else DEPTH]
        job = replace(job, masked_lanes=-sizes[DEPTH] % array, rhs_pitch=pitch, transposed=transposed)
        self.emit(buffers, job, accumulate=accumulate)
