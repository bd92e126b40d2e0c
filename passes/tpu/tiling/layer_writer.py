"""Builds a layer: its buffers, its loops over tiles, and the instructions inside them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from accy.dialects.records import EMPTY
from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.hardware import Hardware
from accy.support.rounding import ceil_div, round_up


class Tile(NamedTuple):
    """A range of `size` indices of one axis, from `start`. In a loop, it advances by `size` with `counter`."""

    start: int
    size: int
    counter: int | None = None
    # Whether this tile runs before the axis's others. Only a tile outside the axis's loop says so.
    first: bool = False
    # Whether it runs after them, outside the loop, because the caller asked for that.
    last: bool = False
    # For a part of a tile, the size of the whole, by which it advances instead.
    whole: int = 0

    def part(self, start: int, size: int) -> "Tile":
        return self._replace(start=self.start + start, size=min(size, self.size - start), whole=self.whole or self.size)


Tiles = Sequence[Tile]


class LayerWriter:
    def __init__(self, layer: ops.Layer, hardware: Hardware, *, follows_layer: bool) -> None:
        self.hardware = hardware
        self._layer = layer
        self._block = layer.body
        self._loops: list[ops.Loop] = []
        self._accumulator: SSAValue | None = None
        # The first tile is peeled out of all loops, so that only it has to wait for earlier layers.
        self._before_first_tile = follows_layer

    def accumulator(self) -> SSAValue:
        """The buffer of accumulators, which all the kernels of a layer take turns with."""
        if self._accumulator is None:
            # A unit takes all the ports of an accumulator bank, so a slot is a whole bank.
            self._accumulator = self.buffer("acc", isa.Bank.ACCUMULATOR, self.hardware.bytes_in(isa.Bank.ACCUMULATOR))
        return self._accumulator

    def buffer(self, name: str, bank: isa.Bank, size: int, address: int | None = None) -> SSAValue:
        size = round_up(size, self.hardware.line_bytes)
        op = ops.Buffer.of(ops.Storage(size, bank, address=address), location=self._layer.location)
        op.result.name_hint = name
        self._layer.body.add_op(op)
        return op.result

    def rotate(self, buffer: SSAValue) -> None:
        self._block.add_op(ops.Rotate.of(EMPTY, [buffer], location=self._layer.location))

    def job(self, job: isa.Job, buffers: Sequence[SSAValue]) -> None:
        self._block.add_op(ops.JOB_OPS[type(job)].of(job, buffers, location=self._layer.location))

    @contextmanager
    def before_loops(self) -> Iterator[None]:
        """Put the instructions that are added meanwhile before the loops that are open, so that they run once."""
        inside, self._block = self._block, Block()
        yield
        added, self._block = self._block, inside
        point = InsertPoint.before(self._loops[0]) if self._loops else InsertPoint.at_end(inside)
        Rewriter.inline_block(added, point)

    def peel_next_tile(self) -> None:
        """Keep the next tile outside the loops that open before it, since a loop's waits are the strictest of any."""
        self._before_first_tile = True

    def tiles(
        self, extent: int, size: int, *, peel: bool = False, unroll: bool = False, peel_last: bool = False
    ) -> Iterator[Tile]:
        """Yield the tiles of an axis, with a loop around the caller's code for those of full size.

        The remainder tile runs first, so that one copy of the code outside the loop serves both for the remainder and
        for the first iteration that `peel` asks for.
        """
        if peel_last:
            if extent > size:
                yield from self.tiles(extent - size, size, peel=peel, unroll=unroll)
            yield Tile(extent - size, size, first=extent == size, last=True)
            return
        count, start = extent // size, 0
        if short := extent % size:
            yield Tile(extent - short, short, first=True)
        elif peel or unroll or count == 1 or self._before_first_tile:
            yield Tile(0, size, first=True)
            count, start = count - 1, size
        self._before_first_tile = False
        if count == 1 or unroll:
            yield from (Tile(start + index * size, size) for index in range(count))
        elif count:
            with self._loop(count) as counter:
                yield Tile(start, size, counter)

    def nest(
        self, extents: Sequence[int], sizes: Sequence[int], *, peel: bool, unroll: bool
    ) -> Iterator[tuple[Tile, ...]]:
        """Yield the tiles of several axes, outermost first. With `peel`, the first tile is outside all their loops."""
        if not extents:
            yield ()
            return
        for tile in self.tiles(extents[0], sizes[0], peel=peel, unroll=unroll):
            for inner in self.nest(extents[1:], sizes[1:], peel=peel and tile.first, unroll=unroll):
                yield tile, *inner

    @contextmanager
    def _loop(self, count: int) -> Iterator[int]:
        loop, outside = ops.Loop.of(ops.TripCount(count), location=self._layer.location), self._block
        outside.add_op(loop)
        self._block = loop.body
        self._loops.append(loop)
        yield len(self._loops) - 1
        self._loops.pop()
        self._block = outside


def balanced_size(extent: int, largest: int, granule: int = 1) -> int:
    """The smallest multiple of `granule` that cuts `extent` into as few tiles as `largest` does."""
    return min(extent, round_up(ceil_div(extent, ceil_div(extent, largest)), granule))
