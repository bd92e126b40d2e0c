"""Builds the kernels of float matmuls and convolutions, which are contractions on the vector unit's lanes.

Any axis of the result can lie along the lanes. If none fills them, or if there are too few sums to cover the adders'
latency, as in a dot product, the reduction is split (split-K): a map then adds up its partial sums.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from accy.dialects import tiny
from accy.dialects.tpu import kernels, ops
from accy.dialects.tpu.dag import Dag
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import LOOP_COUNTERS, Reduction
from accy.passes.kernel.utils.scaled_loads import Factor
from accy.passes.layouts import IterationSpace, Strided, Tensor, merge_axes
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.lowering.kernel_builder import (
    KernelBuilder,
    TooLargeForChip,
    copy_to,
    epilogue_fields,
    epilogue_with,
)
from accy.passes.tpu.tiling.float_sums import TURNAROUND
from accy.support.dtypes import DType, Shape
from accy.support.rounding import ceil_div

fired = Rewrites("lower-to-tpu", "float product", "lanes along another axis", "split-K")

# The numbers of partial sums to try, in vectors, and roughly the cycles that the layer which adds them takes to start.
SPLIT_VECTORS = (1, 4, 32)
LAYER_CYCLES = 400


@dataclass(frozen=True)
class Contraction:
    """The sum over the axes of `reduce` of the product of two factors, at each point of `shape`.

    A factor is its elements, and perhaps a scale, each with the axes of `shape` and then those of `reduce`.
    """

    shape: Shape
    reduce: Shape
    factors: Sequence[Sequence[Tensor]]
    epilogue: Dag[Tensor]

    @staticmethod
    def of_matmul(op: tiny.Matmul, factors: Sequence[Factor], epilogue: Dag[Tensor]) -> "Contraction":
        (*batch, rows, columns), groups = op.spec.shape, factors[0].groups | factors[1].groups
        reduce = next(((op.depth // group, group) for group in groups), (op.depth,))

        def spread(tensor: Tensor, missing: int) -> Tensor:
            strides = tensor.layout.strides
            return _with_layout(tensor, op.spec.shape + reduce, (*strides[:missing], 0, *strides[missing:]))

        tensors = [
            [spread(access.over((*batch, size), reduce), missing) for access in factor.accesses]
            for factor, size, missing in zip(factors, (rows, columns), (len(batch) + 1, len(batch)), strict=True)
        ]
        return Contraction(op.spec.shape, reduce, tensors, epilogue)

    @property
    def sources(self) -> list[Tensor]:
        return [tensor for factor in self.factors for tensor in factor]

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.sources, *self.epilogue.outputs, *self.epilogue.reads]

    def add_to(self, build: KernelBuilder, macs: int) -> None:
        fired("float product")
        whole, hardware = self._coalesced(), build.hardware
        best = min([_Choice(whole, 1, *whole._best_lane(hardware)), *whole._splits(hardware)], key=lambda x: x.cycles)
        if best.parts == 1:
            fired("lanes along another axis", best.lane < len(whole.shape) - 1)
            whole._add_kernel(build, best.lane, macs)
        else:
            fired("split-K")
            whole._add_split(build, best, macs)

    def _coalesced(self) -> "Contraction":
        rank, tensors = len(self.shape), self.tensors
        shape, outer = merge_axes(self.shape, [each.layout.strides for each in tensors])
        reduce, inner = merge_axes(self.reduce, [each.layout.strides[rank:] for each in self.sources])
        outer_of, inner_of = dict(zip(tensors, outer, strict=True)), dict(zip(self.sources, inner, strict=True))
        return self._mapped(
            shape or (1,),
            reduce or (1,),
            lambda each: (outer_of[each] or (0,)) + (inner_of[each] or (0,)),
            lambda each: outer_of[each] or (0,),
        )

    def _mapped(
        self, shape: Shape, reduce: Shape, of_source: Callable[[Tensor], Shape], of_other: Callable[[Tensor], Shape]
    ) -> "Contraction":
        """This contraction on other axes. The functions give the strides of a factor's tensor and of the epilogue's."""
        factors = [[_with_layout(each, shape + reduce, of_source(each)) for each in factor] for factor in self.factors]
        epilogue = epilogue_with(self.epilogue, lambda each: _with_layout(each, shape, of_other(each)))
        return Contraction(shape, reduce, factors, epilogue)

    def _best_lane(self, hardware: Hardware) -> tuple[float, int]:
        """The estimated cycles with the best axis along the lanes, and that axis. Ties go to the last."""

        def transfer_cycles(tensor: Tensor, lane: int) -> float:
            layout = tensor.layout
            is_strided = layout.strides[lane] not in (0, layout.dtype.size)
            return layout.unbroadcast().elements * (1 if is_strided else layout.dtype.size / hardware.bus_bytes)

        def cycles(lane: int) -> float:
            vectors = math.prod(self.shape) // self.shape[lane] * ceil_div(self.shape[lane], hardware.array)
            arithmetic = max(vectors, TURNAROUND) * math.prod(self.reduce)
            return max(arithmetic, sum(transfer_cycles(tensor, lane) for tensor in self.tensors))

        lane = min(reversed(range(len(self.shape))), key=cycles)
        return cycles(lane), lane

    def _splits(self, hardware: Hardware) -> Iterator["_Choice"]:
        for parts in (vectors * hardware.array for vectors in SPLIT_VECTORS):
            if 2 * parts <= max(self.reduce) and len(self.shape + self.reduce) < LOOP_COUNTERS:
                partial = self._partial(0, parts, max(self.reduce) // parts)
                cycles, lane = partial._best_lane(hardware)
                round_trip = 2 * math.prod(partial.shape) * DType.F32.size / hardware.bus_bytes
                yield _Choice(partial, parts, cycles + round_trip + LAYER_CYCLES, lane)

    def _partial(self, start: int, parts: int, terms: int) -> "Contraction":
        """`parts` sums of `terms` terms each, which take turns along the longest reduced axis from `start`."""
        rank, split = len(self.shape), self.reduce.index(max(self.reduce))
        shape, reduce = (*self.shape, parts), (*self.reduce[:split], terms, *self.reduce[split + 1 :])

        def interleaved(tensor: Tensor) -> Tensor:
            strides = list(tensor.layout.strides)
            step, strides[rank + split] = strides[rank + split], strides[rank + split] * parts
            moved = tensor._replace(offset=tensor.offset + start * step)
            return _with_layout(moved, shape + reduce, (*strides[:rank], step, *strides[rank:]))

        return Contraction(shape, reduce, [[*map(interleaved, each)] for each in self.factors], Dag((), (), (), ()))

    def _add_split(self, build: KernelBuilder, choice: "_Choice", macs: int) -> None:
        """The terms that are left over after the last whole turn are partial sums of their own."""
        (terms, rest), rank = divmod(max(self.reduce), choice.parts), len(self.shape)
        shape, order = (*self.shape, choice.parts + rest), [*range(choice.lane), *range(choice.lane + 1, rank + 1)]
        layout = Strided.ordered(DType.F32, shape, [*order, choice.lane], build.hardware.row_pitch)
        sums, added = Tensor(build.buffer(layout), layout, DType.I32.range), []
        parts = [(choice.contraction, 0, macs), (self._partial(terms * choice.parts, rest, 1), choice.parts, 0)]
        for part, start, own_macs in parts[: 1 + bool(rest)]:
            output = sums.sliced(tiny.SliceParams((*[0] * rank, start), (1,) * len(shape)), part.shape)
            added.append(replace(part, epilogue=copy_to(output))._add_kernel(build, choice.lane, own_macs))
        try:
            build.map(sums, self.epilogue, Reduction.SUM)
        except TooLargeForChip:
            for op in added:
                build.block.erase_op(op)
            raise

    def _add_kernel(self, build: KernelBuilder, lane: int, macs: int) -> ops.KernelOp:
        def row_priority(axis: int) -> tuple[bool, int]:
            """A tile spans only the last axes, so those should be long ones along which a factor is reused."""
            return any(not factor[0].layout.strides[axis] for factor in self.factors), self.shape[axis]

        rank = len(self.shape)
        order = [*sorted((axis for axis in range(rank) if axis != lane), key=row_priority), lane]
        tensors = self.tensors
        strides = [(*(each.layout.strides[axis] for axis in order), *each.layout.strides[rank:]) for each in tensors]
        _, _, buffers, views = IterationSpace.of((), (), tensors, strides)
        middle, end = len(self.factors[0]), len(self.sources)
        record = kernels.FloatProduct(
            **build.label,
            **epilogue_fields(self.epilogue, views[end:], buffers),
            shape=tuple(self.shape[axis] for axis in order),
            reduce=self.reduce,
            lhs=kernels.Factor(*views[:middle]),
            rhs=kernels.Factor(*views[middle:end]),
            macs=macs,
        )
        return build.kernel(ops.FloatProduct, record, buffers)


@dataclass(frozen=True)
class _Choice:
    """A way to run a contraction: as `parts` partial sums for each result, with the axis `lane` along the lanes."""

    contraction: Contraction
    parts: int
    cycles: float
    lane: int


def _with_layout(tensor: Tensor, shape: Shape, strides: Shape) -> Tensor:
    strides = tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
    return tensor._replace(layout=Strided(tensor.layout.dtype, shape, strides))
