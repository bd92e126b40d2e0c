"""An operand of a kernel's instruction, and the footprint of one tile of it: its bytes on chip and its load time."""

import math
from dataclasses import KW_ONLY, dataclass

from xdsl.ir import SSAValue

from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import Bank
from accy.dialects.views import View
from accy.passes.tpu.tiling.layer_writer import LayerWriter
from accy.passes.tpu.tiling.tile_buffer import ChipLayout, TileBuffer, chip_layout, is_resident
from accy.support.dtypes import Shape
from accy.support.rounding import ceil_div, round_up


@dataclass(eq=False)
class Operand:
    """An operand whose tile is a box of `view`, staged in `bank`. Sizes are given for all of the kernel's axes."""

    name: str
    bank: Bank
    view: View
    backing: SSAValue
    hardware: Hardware
    _: KW_ONLY
    # The axis along which the instruction reads vectors.
    lane: int | None
    # The adjacent axes that the operand does not vary with, so that their loops can reuse it.
    invariant: Shape = ()
    # The axis along which the instruction always reads a full set of vectors, as the array does of weights.
    padded: int | None = None
    # Whether the operand is read in place from the resident bank, and so needs neither a buffer nor loads.
    on_chip: bool = False

    def __post_init__(self) -> None:
        self.on_chip = self.on_chip or is_resident(self.backing)

    def in_place(self) -> TileBuffer:
        """The whole operand, where it lies in the resident bank."""
        return TileBuffer.in_place(self.view, self.backing)

    def layout(self, sizes: Shape) -> ChipLayout:
        if (axis := self.padded) is not None:
            sizes = (*sizes[:axis], round_up(sizes[axis], self.hardware.array), *sizes[axis + 1 :])
        return chip_layout(self.view, sizes, self.lane, self.hardware)

    def bytes(self, sizes: Shape) -> int:
        return 0 if self.on_chip else self.layout(sizes).bytes

    def beats(self, sizes: Shape) -> int:
        """Roughly how many cycles a tile takes to load from memory."""
        strides, element = self.view.strides, self.view.dtype.size
        run = strides.index(element) if self.lane is None and element in strides else self.lane
        lines = math.prod(size for axis, size in enumerate(sizes) if axis != run and strides[axis])
        return lines if run is None else lines * line_beats(self.view, run, sizes[run], self.hardware)

    def margin(self) -> int:
        """How many bytes outside `backing` the loads can reach."""
        return 0

    def declare(self, layer: LayerWriter, sizes: Shape, full_axes: frozenset[int]) -> TileBuffer:
        """Add a buffer of `sizes` to the layer. It holds `full_axes` in full."""
        layout = self.layout(sizes)
        buffer = layer.buffer(self.name, self.bank, layout.bytes)
        return TileBuffer(self.view, self.backing, buffer, layout.strides, full_axes=full_axes)


def line_beats(view: View, axis: int, count: int, hardware: Hardware) -> int:
    """The beats that move `count` elements along one axis of a view."""
    if view.strides[axis] == view.dtype.size:
        return ceil_div(count * view.dtype.size, hardware.bus_bytes)
    return count if view.strides[axis] else 1
