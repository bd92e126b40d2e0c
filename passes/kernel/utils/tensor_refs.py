"""Where a thread finds its elements of a tensor, and the loads that fetch them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from accy.dialects.kernel.launch import INDEX, VECTOR_LANES
from accy.dialects.kernel.sources import Lookup, Source, Window
from accy.dialects.views import View
from accy.passes.kernel.utils.emitter import Emitter
from accy.passes.kernel.utils.indices import IndexAnalysis, Linear
from accy.support.dtypes import DType, Shape


class IndexMap(NamedTuple):
    strides: tuple[int, ...]
    start: Linear = Linear()

    def at(self, point: Sequence[Linear]) -> "IndexMap":
        start = sum((by * stride for by, stride in zip(point, self.strides, strict=False)), self.start)
        return IndexMap(self.strides, start)

    def position(self, offsets: Shape) -> Linear:
        return self.start + sum(offset * stride for offset, stride in zip(offsets, self.strides, strict=False))


class TensorRef(NamedTuple):
    memory: SSAValue
    dtype: DType
    # The first counts elements. The others give a place in each of the source's windows.
    maps: tuple[IndexMap, ...]
    source: Source | None = None
    scale: "TensorRef | None" = None

    @staticmethod
    def of(buffers: Sequence[SSAValue], view: View) -> "TensorRef":
        size, source = view.dtype.size, view if isinstance(view, Source) else None
        address = IndexMap(tuple(each // size for each in view.strides), Linear() + view.offset // size)
        windows = (IndexMap(each.steps, Linear() + each.start) for each in (source.windows if source else ()))
        scale = TensorRef.of(buffers, source.scale) if source and source.scale else None
        return TensorRef(buffers[view.buffer], view.dtype, (address, *windows), source, scale)

    def _mapped(self, change: Callable[[IndexMap], IndexMap]) -> "TensorRef":
        return self._replace(maps=tuple(map(change, self.maps)), scale=self.scale and self.scale._mapped(change))

    def at(self, point: Sequence[Linear]) -> "TensorRef":
        return self._mapped(lambda each: each.at(point))

    def moved(self, axis: int, by: Linear) -> "TensorRef":
        return self._mapped(lambda each: IndexMap(each.strides, each.start + by * each.strides[axis]))

    def along(self, *axes: int) -> "TensorRef":
        """With only these axes."""
        return self._mapped(lambda each: IndexMap(tuple(each.strides[axis] for axis in axes), each.start))

    def position(self, offsets: Shape) -> Linear:
        return self.maps[0].position(offsets)


class Reads:
    """Loads each element at its first use, and only once. `missed` takes the place of the sources' fills."""

    def __init__(self, emit: Emitter, missed: SSAValue | None = None) -> None:
        self.emit, self.missed = emit, missed
        self.loaded: dict[tuple[object, ...], SSAValue] = {}

    def __call__(self, place: TensorRef, offsets: Shape) -> SSAValue:
        positions = [each.position(offsets) for each in place.maps]
        is_plain = not place.source or not (place.source.windows or place.source.read_as)
        if (key := (place.memory, is_plain or id(place.source), *positions)) not in self.loaded:
            self.loaded[key] = self._load(place, *positions)
        if not place.scale:
            return self.loaded[key]
        product = self.emit.op(arith.MulfOp, self.loaded[key], self(place.scale, offsets))
        return self.emit.rounded(product, place.scale.dtype)

    def looked_up(self, table: TensorRef, lookup: Lookup, index: SSAValue) -> TensorRef:
        """The table, moved along the lookup's axis to `index`."""
        emit = self.emit
        turn = emit.op(arith.AndIOp, emit.op(arith.ShRSIOp, index, emit.constant(31)), emit.constant(lookup.size))
        row = Linear.of(emit.op(arith.IndexCastOp, emit.op(arith.AddiOp, index, turn), result=INDEX))
        row = emit.apply(arith.MinSIOp, emit.apply(arith.MaxSIOp, row, 0), lookup.size - 1)
        (address,) = table.maps
        return table._replace(maps=(address._replace(start=address.start + row * (lookup.stride // table.dtype.size)),))

    def _load(self, place: TensorRef, index: Linear, *in_windows: Linear) -> SSAValue:
        emit, source, hits = self.emit, place.source, []
        if source is None:
            return emit.load(place.memory, index, place.dtype)
        for window, position in zip(source.windows, in_windows, strict=True):
            element, hit = self._nearest(window, position)
            index += element * (window.stride // place.dtype.size)
            hits.append(hit)
        value = emit.load(place.memory, index, place.dtype)
        if source.read_as:
            # Every float type holds all the values of a byte.
            value = emit.rounded(emit.as_float(value), DType.F32 if place.dtype.size == 1 else source.read_as)
        for hit in hits:
            fill = self.missed or (emit.float_constant(source.fill) if source.is_float else emit.constant(source.fill))
            value = emit.op(arith.SelectOp, hit, value, fill)
        return value

    def _nearest(self, window: Window, position: Linear) -> tuple[Linear, SSAValue]:
        """An element that is safe to load, and whether it is the one at `position`."""
        emit, lane = self.emit, position.constant % VECTOR_LANES
        if window.gap == 1 and math.gcd(window.size, IndexAnalysis().divisor(position + -lane)) % VECTOR_LANES == 0:
            # Four neighbours hit or miss together, so they share one test, and can share one load.
            first = emit.apply(arith.MaxSIOp, position + -lane, 0)
            first = emit.apply(arith.MinSIOp, first, window.size - VECTOR_LANES)
            return first + lane, emit.compare("eq", emit.index(first), emit.index(position + -lane))
        element = emit.apply(arith.MinSIOp, emit.apply(arith.MaxSIOp, position, 0), window.last)
        if window.gap > 1:
            element = emit.apply(arith.DivUIOp, element, window.gap)
        return element, emit.compare("eq", emit.index(element * window.gap), emit.index(position))
