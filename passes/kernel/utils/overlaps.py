"""Which threads store the outputs that the last block along an axis shares with the block before it."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from accy.dialects.kernel.compute import Split
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import Linear
from accy.support.rounding import ceil_div


class Overlap(NamedTuple):
    """The outputs that the last block, shifted back to end with its axis, leaves to its neighbour to store.

    Offsets count from a thread's first position in the current tile.
    """

    split: Split
    # The number of positions that the last block leaves out, counted from the start of the first of `tiles`.
    length: int = 0
    # The thread stores the positions from this offset on. Only in the last block can it be above zero.
    first_owned: Linear = Linear()
    # How many consecutive tiles run the same code, as the iterations of a loop.
    tiles: int = 1

    def within(self, tiles: range, tile: Linear) -> "Overlap":
        """The overlap in a loop over `tiles`, whose current one is number `tile` of the block."""
        size = self.split.tile
        return Overlap(self.split, self.length - tiles.start * size, self.first_owned + tile * -size, len(tiles))

    def representative(self, offset: int) -> int | None:
        """An offset that has the store predicate of `offset`, so one test serves both. None if all threads store."""
        if offset >= self.length:
            return None
        width, reach = self.split.width, (self.tiles - 1) * self.split.tile + self.split.threads * self.split.width
        # Threads start at multiples of `width`, below `reach`.
        return max(0, self.length - min(ceil_div(self.length - offset, width) * width, reach))

    def owns(self, emit: Emitter, offset: int) -> SSAValue:
        return emit.is_below(self.first_owned, offset + 1)


# The overlap of each axis that the blocks do not divide evenly.
Overlaps = dict[int, Overlap]


def unswitch(emit: Emitter, overlaps: Overlaps, axis: int) -> tuple[Emitter, Overlaps]:
    """Unswitch the loop along `axis` on each store predicate that is invariant and covers all of a thread's outputs.

    Returns the branch, which must hold no barrier, and the overlaps that are still to be tested.
    """
    remaining = {}
    for number, overlap in overlaps.items():
        first, *others = {overlap.representative(offset) for offset in overlap.split.offsets}
        if others or (number >= axis and overlap.tiles > 1):
            remaining[number] = overlap
        elif first is not None:
            emit = emit.when(overlap.owns(emit, first))
    return emit, remaining
