"""Automatic batching."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.values import ValueBuilder
from accy.passes.rewrites import Rewrites
from accy.passes.transforms.utils import convolutions, indexing
from accy.passes.transforms.utils.calls import with_rule
from accy.passes.transforms.utils.graph import (
    Graph,
    GraphBuilder,
    Hooks,
    Transform,
    hooked,
    require_known,
    transforming,
)
from accy.support.diagnostics import Error, UsageError

fired = Rewrites(
    "vmap",
    *("unmapped value repeated", "batch axis moved", "broadcast", "transpose", "reduction", "conv"),
    *("slice", "pad", "concat", "gather", "pool", "softmax", "layer_norm"),
)


@dataclass(frozen=True)
class Vmap(Transform):
    """Run the program on a batch of `size` examples. Every output gains a first axis.

    The parameters in `inputs`, by default all, gain one too, at their entry of `axes`, by default 0.
    """

    name = "vmap"
    size: int
    inputs: tuple[str, ...] = ()
    axes: tuple[int, ...] = ()

    def derive(self, source: Graph) -> Graph:
        names = self.inputs or tuple(source.inputs)
        if len(self.axes) not in (0, len(names)):
            raise UsageError(f"vmap needs an axis for each of {', '.join(names)}, not {len(self.axes)}")
        return vmap(source, self.size, dict(zip(names, self.axes or [0] * len(names), strict=True)), "", {})


def vmap(source: Graph, size: int, in_axes: Mapping[str, int | None], axis_name: str, hooks: Hooks) -> Graph:
    if size < 1:
        raise Error(f"vmap needs a size of at least 1, not {size}")
    require_known(in_axes, source.inputs, "in_axes", "parameter")
    batcher = _Batcher(
        with_rule(source, "batch", [name for name, axis in in_axes.items() if axis is not None]), size, axis_name
    )
    return hooked(batcher.batched(in_axes), "batch", hooks)


class _Batcher:
    """Gives each mapped value, one that varies over the batch, a leading batch axis. Others stay as they are."""

    def __init__(self, source: Graph, size: int, axis_name: str) -> None:
        self.source, self.size, self.axis_name, self.builder = source, size, axis_name, GraphBuilder()
        self.unmapped: dict[SSAValue, SSAValue] = {}
        self.mapped: dict[SSAValue, SSAValue] = {}

    def batched(self, in_axes: Mapping[str, int | None]) -> Graph:
        source = self.source
        for name, parameter in source.inputs.items():
            with transforming("vmap", parameter):
                self._input(parameter, in_axes.get(name))
        for op, operands in source.nodes:
            if all(operand in self.unmapped for operand in operands):
                self.unmapped[op.result] = self.builder.copy(
                    op, (self.unmapped[operand] for operand in operands), source
                )
            else:
                with transforming("vmap", op):
                    self.mapped[op.result] = self._batch_op(op, operands)
                self.mapped[op.result].name_hint = op.result.name_hint
        for output, value in source.outputs.values():
            record = replace(output.record, axis_names=self._names(output.record.axis_names, value, 0))
            with transforming("vmap", output):
                result = self._with_batch(value, self.builder.generating(output, source))
            self.builder.copying(output, source).output(result, record)
        return self.builder.finish()

    def _names(self, names: tuple[str, ...], value: SSAValue, axis: int) -> tuple[str, ...]:
        given = names or ("",) * len(spec_of(value).shape)
        if self.axis_name and self.axis_name in given:
            raise Error(f"the program already has an axis named '{self.axis_name}'")
        return (*given[:axis], self.axis_name, *given[axis:]) if names or self.axis_name else ()

    def _input(self, op: tiny.Input, axis: int | None) -> None:
        if axis is None:
            self.unmapped[op.result] = self.builder.copy(op, (), self.source)
            return
        shape, name = list(op.spec.shape), op.record.name
        if not -len(shape) - 1 <= axis <= len(shape):
            raise Error(f"in_axes maps axis {axis} of '{name}', which has {len(shape) + 1} with the batch", span_of(op))
        shape.insert(axis := axis % (len(shape) + 1), self.size)
        record = replace(op.record, axis_names=self._names(op.record.axis_names, op.result, axis))
        value = self.builder.copying(op, self.source).op(tiny.Input, record=record, dtype=op.spec.dtype, shape=shape)
        value.name_hint = op.result.name_hint
        fired("batch axis moved", axis > 0)
        order = [axis, *(other for other in range(len(shape)) if other != axis)]
        self.mapped[op.result] = self.builder.generating(op, self.source).transpose(value, order)

    def _with_batch(self, value: SSAValue, build: GraphBuilder) -> SSAValue:
        if value not in self.mapped:
            fired("unmapped value repeated")
            self.mapped[value] = build.broadcast(self.unmapped[value], (self.size, *spec_of(value).shape))
        return self.mapped[value]

    def _batch_op(self, op: tiny.TinyOp, operands: list[SSAValue]) -> SSAValue:
        build, record, shape = self.builder.generating(op, self.source), op.record, op.spec.shape
        mapped = [operand not in self.unmapped for operand in operands]
        given = [self.unmapped.get(operand) or self.mapped[operand] for operand in operands]
        if isinstance(op, tiny.CustomCall):
            result: SSAValue = op.rule("batch", "vmap")(build, op, given, mapped, self.size)
            return result
        value = ValueBuilder(build).value
        if isinstance(op, tiny.Conv):
            fired("conv")
            x, w = given
            if mapped[1] and op.record.groups > 1:
                x = self._with_batch(operands[0], build)
            return convolutions.batched(op, value(x), value(w), self.size).ssa
        if isinstance(op, tiny.Gather):
            fired("gather")
            return indexing.batched_gather(op, value(given[0]), value(given[1]), mapped).ssa
        if isinstance(op, tiny.Pad):
            fired("pad")
            return indexing.batched_pad(op, value(self._with_batch(operands[0], build)), value(given[1])).ssa
        if isinstance(op, tiny.MaxPool):
            fired("pool")
            return indexing.batched_pool(op, value(given[0])).ssa
        values = [self._with_batch(operand, build) for operand in operands]
        if isinstance(op, tiny.Broadcast):
            fired("broadcast")
            old = spec_of(operands[0]).shape
            values = [build.reshape(values[0], (self.size, *[1] * (len(shape) - len(old)), *old))]
        elif isinstance(op, tiny.Transpose | tiny.Reduction):
            fired("transpose" if (is_transpose := isinstance(op, tiny.Transpose)) else "reduction")
            record = tiny.Axes((0,) * is_transpose + tuple(axis + 1 for axis in op.record.axes))
        elif isinstance(op, tiny.Softmax | tiny.LayerNorm):
            fired(op.name.removeprefix("tiny."))
            record = replace(op.record, axes=tuple(axis + 1 for axis in op.record.axes))
        elif isinstance(op, tiny.Slice):
            fired("slice")
            record = indexing.batched_slice_params(op.record)
        elif isinstance(op, tiny.Concat):
            fired("concat")
            record = tiny.Axis(op.record.axis + 1)
        build = self.builder.copying(op, self.source)
        return build.op(type(op), *values, record=record, dtype=op.spec.dtype, shape=(self.size, *shape))
