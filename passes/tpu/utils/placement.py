"""Where the values of a program are in the tpu's memory, and how the host's get there and back."""

from collections.abc import Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.locations import label_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu import ops
from accy.passes.layouts import Strided, Tensor, readers
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.utils.axis_orders import Orders
from accy.passes.tpu.utils.host import ON_THE_WAY_IN
from accy.passes.tpu.utils.kernel_builder import KernelBuilder
from accy.passes.tpu.utils.row_padding import choose_layout
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "layout left to the host", "copy")


def stands_for(value: SSAValue) -> SSAValue:
    """The result of a fusion for that of its last operation."""
    user = value.get_user_of_unique_use()
    return fusion.results[0] if isinstance(user, tiny.Yield) and (fusion := user.parent_op()) else value


class Places:
    def __init__(self, build: KernelBuilder, module: ModuleOp) -> None:
        self.build, self.ranges, self.orders = build, Ranges.of(module), Orders(module)
        self.tensors: dict[SSAValue, Tensor] = {}
        # The operations that the host does as it copies an input.
        self.absorbed: set[Operation] = set()
        # The floats that lie in memory as the integers from which the host will make them.
        self.dequantised: dict[SSAValue, ops.HostConversion] = {}
        self._from_host: set[SSAValue] = set()
        self._copies: dict[tuple[Tensor, Strided], Tensor] = {}

    def __getitem__(self, value: SSAValue) -> Tensor:
        return self.tensors[value]

    def _layout(self, value: SSAValue, dtype: DType, *, computed: bool) -> Strided:
        shape, hardware = spec_of(value).shape, self.build.hardware
        if value not in self.orders:
            return choose_layout(value, shape, dtype, hardware, computed=computed)
        order = self.orders[value]
        rows = Strided.rows(
            dtype, tuple(shape[axis] for axis in order), hardware.row_pitch(shape[order[-1]] * dtype.size)
        )
        return rows.transposed(np.argsort(order).tolist())

    def new(self, value: SSAValue) -> Tensor:
        """For a kernel to write."""
        is_output, values = any(isinstance(op, tiny.Output) for op in readers(value)), self.ranges[value].range
        layout = self._layout(value, spec_of(value).dtype if is_output else self.ranges.storage(value), computed=True)
        tensor = self.tensors[value] = Tensor(self.build.buffer(layout), layout, values)
        tensor.buffer.name_hint = value.name_hint
        return tensor

    # ---- The host's side ----

    def constant(self, op: tiny.Constant) -> None:
        array, value, dtype, values = op.array, op.result, op.spec.dtype, self.ranges[op.result].range
        for move in self._absorb(_moves(value)):
            array, value = move.evaluate(array), move.result
        # A bias stays 32 bits wide, as the drain reads it; weights take no more room than they need.
        if any(isinstance(each, tiny.Product) for each in readers(value)):
            dtype = DType.narrowest(values)
        self._held(op, value, self.build.constant(array, self._layout(value, dtype, computed=False), values))

    def input(self, op: tiny.Input) -> None:
        """It is laid out as its one reader wants it, since the host's copy can permute."""
        moves = _moves(op.result)
        while True:
            value = moves[-1].result if moves else op.result
            layout = self._layout(value, spec_of(value).dtype, computed=False)
            if seen := _before(layout, moves):
                break
            # The quantisation must be the host's, so at worst that is all it does.
            if isinstance(moves[-1], tiny.Quantise):
                seen = layout = Strided.rows(layout.dtype, layout.shape)
                break
            moves.pop()
        tensor, spec = Tensor(self.build.buffer(layout), layout, self.ranges[value].range), op.spec
        host = next((_host_step(move) for move in self._absorb(moves) if isinstance(move, tiny.Quantise)), None)
        stored = None if seen.shape == spec.shape else seen.shape
        binding = ops.Binding(op.record.name, seen.dtype, spec.shape, seen.strides, stored, 0, (*tensor.range,), host)
        self.build.add(ops.Input.of(binding, [tensor.buffer]))
        self._held(op, stands_for(value), tensor)

    def _absorb(self, moves: Sequence[tiny.TinyOp]) -> Sequence[tiny.TinyOp]:
        fired("layout left to the host", len(moves))
        self.absorbed.update(moves)
        return moves

    def _held(self, op: tiny.TinyOp, value: SSAValue, tensor: Tensor) -> None:
        tensor.buffer.name_hint = op.result.name_hint
        self.tensors[value] = tensor
        self._from_host.add(tensor.buffer)

    def dequantise(self, op: tiny.Dequantise) -> None:
        value = stands_for(op.result)
        self.tensors[value], self.dequantised[value] = self[op.operands[0]], _host_step(op)

    def output(self, op: tiny.Output) -> None:
        (value,), spec = op.operands, op.port.spec
        tensor, host = self[value], self.dequantised.get(value)
        dtype = spec.dtype if host is None else _integers_behind(value)
        # The host only permutes what the core wrote: it neither converts nor repeats an element.
        is_alike = tensor.layout.dtype is dtype or (host and tensor.layout.dtype.size == 1)
        if tensor.buffer in self._from_host or not is_alike or tensor.layout.is_broadcast:
            tensor = self.copy(tensor, Strided.rows(dtype, spec.shape))
        binding = ops.Binding(op.record.name, dtype, spec.shape, tensor.layout.strides, offset=tensor.offset, host=host)
        self.build.add(ops.Output.of(binding, [tensor.buffer]))

    # ---- Views and copies ----

    def view(self, op: tiny.TinyOp) -> None:
        tensor = self[op.operands[0]]
        if tensor.layout.after(op) is None:
            dense = Strided.rows(tensor.layout.dtype, tensor.layout.shape)
            wanted = op.result in self.orders and self._layout(op.result, dense.dtype, computed=True)
            fitting = wanted and wanted.reshaped(dense.shape)
            tensor = self.copy(tensor, fitting if fitting and fitting.after(op) else dense)
        layout = tensor.layout.after(op)
        assert layout is not None
        self.tensors[op.result] = Tensor(tensor.buffer, layout, self.ranges[op.result].range, tensor.offset)
        if op.operands[0] in self.dequantised:
            self.dequantised[op.result] = self.dequantised[op.operands[0]]

    def copy(self, tensor: Tensor, layout: Strided) -> Tensor:
        if (tensor, layout) not in self._copies:
            fired("copy")
            self._copies[tensor, layout] = self.build.copy(tensor, layout)
        return self._copies[tensor, layout]

    def along_lanes(self, tensor: Tensor) -> Tensor:
        """The same elements, transposed in memory first if a kernel would have to read them one by one."""
        stored = tensor.layout.unbroadcast()
        if self.build.crosswise_axis(stored) is None:
            return tensor
        copied = self.copy(tensor._replace(layout=stored), Strided.rows(stored.dtype, stored.shape))
        return copied._replace(layout=copied.layout.broadcast(tensor.layout.shape))


def _moves(value: SSAValue) -> list[tiny.TinyOp]:
    """The reshapes and transposes that alone read it, one after another, and the quantisation of a float."""
    moves: list[tiny.TinyOp] = []
    while isinstance(op := stands_for(value).get_user_of_unique_use(), ON_THE_WAY_IN):
        moves.append(op)
        value = op.result
    return moves


def _before(layout: Strided, moves: Sequence[tiny.TinyOp]) -> Strided | None:
    """How the elements lie in their first order, if after the moves they are to lie so."""
    transposes = [index for index, op in enumerate(moves) if isinstance(op, tiny.Transpose)]
    return layout.before(moves[transposes[0] :]) if transposes else layout


def _host_step(op: tiny.Quantise | tiny.Dequantise) -> ops.HostConversion:
    return ops.HostConversion(label_of(op)["name"], op.record)


def _integers_behind(value: SSAValue) -> DType:
    while not isinstance(op := value.owner, tiny.Dequantise):
        assert isinstance(op, Operation)
        value = op.chain[-1].result if isinstance(op, tiny.Fusion) else op.operands[0]
    return spec_of(op.operands[0]).dtype
