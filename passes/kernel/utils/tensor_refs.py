"""References to tensors inside a kernel: their index arithmetic, and the loads that go through them."""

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
    """An affine map from coordinates to an index: `start`, plus the coordinates times `strides`."""

    strides: tuple[int, ...]
    start: Linear = Linear()

    def at(self, point: Sequence[Linear]) -> "IndexMap":
        start = sum((by * stride for by, stride in zip(point, self.strides, strict=False)), self.start)
        return IndexMap(self.strides, start)

    def position(self, offsets: Shape) -> Linear:
        return self.start + sum(offset * stride for offset, stride in zip(offsets, self.strides, strict=False))


class TensorRef(NamedTuple):
    """A position in a tensor in memory, and the strides from there along each axis."""

    memory: SSAValue
    dtype: DType
    # The first map gives the element's index. The others give the position in each of the source's windows.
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

    def shifted(self, axis: int, by: Linear) -> "TensorRef":
        return self._mapped(lambda each: IndexMap(each.strides, each.start + by * each.strides[axis]))

    def along(self, *axes: int) -> "TensorRef":
        """This reference with only the given axes."""
        return self._mapped(lambda each: IndexMap(tuple(each.strides[axis] for axis in axes), each.start))

    def position(self, offsets: Shape) -> Linear:
        return self.maps[0].position(offsets)


class Loader:
    """Loads each element at its first use, and only once. `padding`, if given, overrides the sources' fill values."""

    def __init__(self, emit: Emitter, padding: SSAValue | None = None) -> None:
        self.emit, self.padding = emit, padding
        self.loaded: dict[tuple[object, ...], SSAValue] = {}

    def __call__(self, ref: TensorRef, offsets: Shape) -> SSAValue:
        positions = [each.position(offsets) for each in ref.maps]
        is_plain = not ref.source or not (ref.source.windows or ref.source.read_as)
        if (key := (ref.memory, is_plain or id(ref.source), *positions)) not in self.loaded:
            self.loaded[key] = self._load(ref, *positions)
        if not ref.scale:
            return self.loaded[key]
        product = self.emit.op(arith.MulfOp, self.loaded[key], self(ref.scale, offsets))
        return self.emit.rounded(product, ref.scale.dtype)

    def gathered(self, table: TensorRef, lookup: Lookup, index: SSAValue) -> TensorRef:
        """`table`, advanced along the lookup's axis to `index`, which is wrapped if negative and then clamped."""
        emit = self.emit
        wraparound = emit.op(arith.AndIOp, emit.op(arith.ShRSIOp, index, emit.constant(31)), emit.constant(lookup.size))
        row = Linear.of(emit.op(arith.IndexCastOp, emit.op(arith.AddiOp, index, wraparound), result=INDEX))
        row = emit.apply(arith.MinSIOp, emit.apply(arith.MaxSIOp, row, 0), lookup.size - 1)
        (address,) = table.maps
        return table._replace(maps=(address._replace(start=address.start + row * (lookup.stride // table.dtype.size)),))

    def _load(self, ref: TensorRef, index: Linear, *in_windows: Linear) -> SSAValue:
        emit, source, checks = self.emit, ref.source, []
        if source is None:
            return emit.load(ref.memory, index, ref.dtype)
        for window, position in zip(source.windows, in_windows, strict=True):
            element, in_bounds = self._clamped(window, position)
            index += element * (window.stride // ref.dtype.size)
            checks.append(in_bounds)
        value = emit.load(ref.memory, index, ref.dtype)
        if source.read_as:
            # Every float type holds all the values of a byte.
            value = emit.rounded(emit.as_float(value), DType.F32 if ref.dtype.size == 1 else source.read_as)
        for in_bounds in checks:
            fill = self.padding or (emit.float_constant(source.fill) if source.is_float else emit.constant(source.fill))
            value = emit.op(arith.SelectOp, in_bounds, value, fill)
        return value

    def _clamped(self, window: Window, position: Linear) -> tuple[Linear, SSAValue]:
        """Clamp `position` to an element that is safe to load. Also returns whether `position` is that element."""
        emit, lane = self.emit, position.constant % VECTOR_LANES
        if (
            window.dilation == 1
            and math.gcd(window.size, IndexAnalysis().divisor(position + -lane)) % VECTOR_LANES == 0
        ):
            # Four adjacent elements are in or out of bounds together, so they share one test, and can share one load.
            first = emit.apply(arith.MaxSIOp, position + -lane, 0)
            first = emit.apply(arith.MinSIOp, first, window.size - VECTOR_LANES)
            return first + lane, emit.compare("eq", emit.index(first), emit.index(position + -lane))
        element = emit.apply(arith.MinSIOp, emit.apply(arith.MaxSIOp, position, 0), window.last)
        if window.dilation > 1:
            element = emit.apply(arith.DivUIOp, element, window.dilation)
        return element, emit.compare("eq", emit.index(element * window.dilation), emit.index(position))
