"""Lays a tensor's elements out anew: at compile time or through the host if possible, and else by a copy."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from accy.dialects.tensors import Elements
from accy.dialects.tpu import ops
from accy.passes.layouts import Strided, Tensor
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.layout.host import host_input
from accy.passes.tpu.lowering.placement import Placement
from accy.support.dtypes import Interval

fired = Rewrites("lower-to-tpu", "repacked by the host", "repacked by the core")


class Part(NamedTuple):
    """The elements of `source`, and their `strides` and `offset` in the new buffer."""

    source: Tensor
    strides: tuple[int, ...]
    offset: int = 0

    def within(self, whole: Tensor) -> Tensor:
        shape = self.source.layout.shape
        strides = tuple(stride * (size > 1) for stride, size in zip(self.strides, shape, strict=True))
        return whole._replace(layout=Strided(whole.layout.dtype, shape, strides), offset=self.offset)


class Repacker:
    """Repacks the operands of one operation. The host's part takes effect at `commit`, once its kernels are sure."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.build = placement, placement.build
        self._rebound: dict[ops.Input, list[Operation]] = {}

    def repacked(
        self,
        layout: Strided,
        parts: Sequence[Part],
        fill: int | None,
        *,
        only_use_of: SSAValue | None = None,
        preset: bool = False,
    ) -> Tensor:
        """A tensor of `layout` that holds the `parts`, and `fill` everywhere else, or None if nothing else is read.

        `only_use_of` is the value that the one part holds all of, if the caller reads it in no other way. If `preset`,
        the host loads the fill value even when the core copies the parts, which suits small tensors.
        """
        build, dtype, values = self.build, layout.dtype, parts[0].source.range
        whole = Tensor(build.buffer(layout), layout, values if fill is None else Interval.around(*values, fill))
        flat = Strided.rows(dtype, (layout.bytes // dtype.size,))
        arrays = [build.contents(part.source) for part in parts]
        if all(array is not None for array in arrays):
            contents = np.full(flat.shape, fill or 0, dtype.numpy)
            for part, array in zip(parts, arrays, strict=True):
                part.within(whole).layout.view_of(contents, part.offset)[...] = array
            return build.constant(contents, flat, whole.range)._replace(layout=layout)

        def background() -> list[Operation]:
            if fill is None:
                return []
            contents = ops.Contents(Elements.of(np.full(flat.shape, fill, dtype.numpy), dtype))
            return [ops.Constant.of(contents, [whole.buffer], location=build.origin.location)]

        if only_use_of is not None and (found := self._binding(only_use_of, parts[0], whole)):
            port, binding = found
            whole.buffer.name_hint = port.operands[0].name_hint
            self._rebound[port] = [*background(), ops.Input.of(binding, [whole.buffer], location=port.location)]
            return whole
        fired("repacked by the core")
        for op in background() if preset else ():
            build.add(op)
        if fill is not None and not preset:
            build.fill(fill, whole._replace(layout=flat))
        for part in parts:
            build.move_in_memory_order(part.source, part.within(whole))
        return whole

    def commit(self) -> None:
        """Have the host write each repacked input straight to its new places."""
        block = self.build.block
        for port, replacements in self._rebound.items():
            fired("repacked by the host")
            old, new = ops.buffer_of(port.operands[0]), ops.buffer_of(replacements[-1].operands[0])
            if new.parent:
                block.detach_op(new)
            block.insert_ops_before([new, *replacements], port)
            block.erase_op(port)
            block.erase_op(old)

    def _binding(self, value: SSAValue, part: Part, whole: Tensor) -> tuple[ops.Input, ops.Binding] | None:
        """The input behind `value`, and the binding that puts it where `part` goes. None if the host cannot do that."""
        old, source = self.placement[value], part.source.layout
        users = [use.operation for use in old.buffer.uses]
        if not host_input(value) or len(users) != 1 or not isinstance(port := users[0], ops.Input):
            return None
        is_whole = part.source.buffer is old.buffer and source.elements == old.layout.elements
        if not is_whole or source.dtype is not whole.layout.dtype:
            return None
        binding = port.record
        written = _moved(Strided(source.dtype, binding.view_shape, binding.strides), source, part.within(whole).layout)
        if written is None:
            return None
        stored = None if written.shape == binding.shape else written.shape
        return port, replace(binding, strides=written.strides, stored_shape=stored, offset=part.offset)


def _moved(layout: Strided, source: Strided, target: Strided) -> Strided | None:
    """Another view of the elements of `source`, once those are laid out as `target`. Its axes are split as needed."""
    axes = [each for each in zip(source.shape, source.strides, target.strides, strict=True) if each[0] > 1]
    found: list[tuple[int, int]] = []
    for size, stride in reversed(list(zip(layout.shape, layout.strides, strict=True))):
        found += [(1, 0)] * (size == 1)
        left, step = size, stride
        while left > 1:
            length, old, new = next((each for each in axes if each[1] <= step < each[0] * each[1]), (1, step, 0))
            count = min(left, length * old // step)
            if step % old or length * old % step or left % count or count == 1:
                return None
            found.append((count, step // old * new))
            left, step = left // count, step * count
    return Strided(layout.dtype, tuple(size for size, _ in found[::-1]), tuple(stride for _, stride in found[::-1]))
