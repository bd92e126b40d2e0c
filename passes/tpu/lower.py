from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tpu import ops
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import OPERAND_RANGE, Alu, Fold
from accy.dialects.tpu.kernels import Stage
from accy.passes.layouts import Strided, Tensor, is_view, readers
from accy.passes.rewrites import Rewrites
from accy.passes.tpu.check_types import CheckTypes
from accy.passes.tpu.kernel_builder import KernelBuilder, Link
from accy.passes.tpu.padding import choose_layout
from accy.support.diagnostics import Error
from accy.support.dtypes import DType

fired = Rewrites("lower-to-tpu", "layout left to the host", "copy", "long chain cut")

BINARY: dict[type, Alu] = {
    tiny.Add: Alu.ADD,
    tiny.Sub: Alu.SUB,
    tiny.Mul: Alu.MUL,
    tiny.Maximum: Alu.MAX,
    tiny.Minimum: Alu.MIN,
}
WRAPS = {DType.I8: Alu.WRAP_I8, DType.U8: Alu.WRAP_U8}
FOLDS: dict[type, Fold] = {tiny.Sum: Fold.SUM, tiny.Max: Fold.MAX}


@dataclass(frozen=True)
class LowerToTpu(Hardware, ModulePass):
    """Give each tensor a place in memory, and turn each computation or fusion into a kernel.

    Layout operations and casts become strides; a copy is made only where strides cannot say it, or where
    a kernel would otherwise read element by element. The options are the `--hw` parameters.
    """

    name = "lower-to-tpu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if ops.hardware_of(op) is not None:
            return
        CheckTypes().apply(ctx, op)
        hardware = Hardware(**asdict(self))
        lowered = Block([ops.Core.of(hardware)])
        lowering = _Lowering(KernelBuilder(hardware, lowered, op), Ranges.of(op))
        for each in op.ops:
            lowering.lower(each)
        op.body.erase_block(0, safe_erase=False)
        op.body.add_block(lowered)


class _Lowering:
    def __init__(self, build: KernelBuilder, ranges: Ranges) -> None:
        self.build = build
        self.hardware = build.hardware
        self.ranges = ranges
        self.tensors: dict[SSAValue, Tensor] = {}
        self.from_host: set[SSAValue] = set()
        self.absorbed: set[Operation] = set()
        self.copies: dict[tuple[Tensor, Strided], Tensor] = {}

    def lower(self, op: Operation) -> None:
        self.build.origin = op
        if isinstance(op, tiny.RangesChecked) or op in self.absorbed:
            return
        if isinstance(op, tiny.Input | tiny.Constant):
            self._place(op)
        elif isinstance(op, tiny.Output):
            self._output(op)
        elif isinstance(op, tiny.Fusion):
            # The smallest tile takes a line of the operand bank for its source, and one for each operation.
            longest = self.hardware.operand_lines - 1
            chain = op.chain
            fired("long chain cut", len(chain) > longest)
            for start in range(0, len(chain), longest):
                part = chain[start : start + longest]
                self._kernel(part, op.result if part[-1] is chain[-1] else part[-1].result)
        elif isinstance(op, tiny.TinyOp) and is_view(op):
            self._view(op)
        elif isinstance(op, tiny.TinyOp) and not isinstance(op, tiny.CustomCall):
            self._kernel([op], op.result)
        else:
            notes = ["this program is lowered for --target gpu"] * (op.dialect_name() in ("kernel", "simt"))
            raise Error(f"{op.name} cannot run on tpu", span_of(op), notes)

    def _place(self, op: tiny.Input | tiny.Constant) -> None:
        """Lay an input or constant out as its one reader wants it, since the host's copy can permute."""
        value, stored_shape = op.result, op.spec.shape
        axes = list(range(len(stored_shape)))
        while value.has_one_use():
            reader = next(iter(value.uses)).operation
            if isinstance(reader, tiny.Reshape) and axes == sorted(axes):
                stored_shape = reader.spec.shape
                axes = list(range(len(stored_shape)))
            elif isinstance(reader, tiny.Transpose):
                axes = [axes[axis] for axis in reader.record.axes]
            else:
                break
            fired("layout left to the host")
            self.absorbed.add(reader)
            value = reader.result
        dtype, known = op.spec.dtype, self.ranges[op.result]
        # A bias stays 32 bits wide, as the drain reads it; weights take no more room than they need.
        if isinstance(op, tiny.Constant) and any(isinstance(each, tiny.Matmul) for each in readers(value)):
            dtype = DType.narrowest(known.range)
        layout = choose_layout(value, spec_of(value).shape, dtype, self.hardware, computed=False)
        if isinstance(op, tiny.Constant):
            tensor = self.build.constant(op.array.reshape(stored_shape).transpose(axes), layout, known.range)
        else:
            tensor = Tensor(self.build.buffer(layout), layout, known.range)
            strides = layout.transposed(np.argsort(axes).tolist()).strides
            stored = None if stored_shape == op.spec.shape else stored_shape
            binding = ops.Binding(op.record.name, dtype, op.spec.shape, strides, stored, range=tuple(known.range))
            self.build.add(ops.Input.of(binding, [tensor.buffer]))
        tensor.buffer.name_hint = op.result.name_hint
        self.tensors[value] = tensor
        self.from_host.add(tensor.buffer)

    def _output(self, op: tiny.Output) -> None:
        tensor, spec = self.tensors[op.operands[0]], op.port.spec
        # The host only permutes what the core wrote: it neither converts nor repeats an element.
        if tensor.buffer in self.from_host or tensor.layout.dtype is not spec.dtype or tensor.layout.repeats:
            tensor = self._copy(tensor, Strided.rows(spec.dtype, spec.shape))
        binding = ops.Binding(op.record.name, spec.dtype, spec.shape, tensor.layout.strides)
        self.build.add(ops.Output.of(binding, [tensor.buffer]))

    def _view(self, op: tiny.TinyOp[Any]) -> None:
        tensor = self.tensors[op.operands[0]]
        if tensor.layout.through(op) is None:
            tensor = self._copy(tensor, Strided.rows(tensor.layout.dtype, tensor.layout.shape))
        layout = tensor.layout.through(op)
        assert layout is not None
        self.tensors[op.result] = Tensor(tensor.buffer, layout, self.ranges[op.result].range)

    def _copy(self, tensor: Tensor, layout: Strided) -> Tensor:
        if (tensor, layout) not in self.copies:
            fired("copy")
            self.copies[tensor, layout] = self.build.copy(tensor, layout)
        return self.copies[tensor, layout]

    def _along_lanes(self, tensor: Tensor) -> Tensor:
        """The same elements, transposed in memory first if a kernel would have to read them one by one."""
        stored = tensor.layout.without_repeats()
        if self.build.crosswise_axis(stored) is None:
            return tensor
        copied = self._copy(tensor._replace(layout=stored), Strided.rows(stored.dtype, stored.shape))
        return copied._replace(layout=copied.layout.broadcast(tensor.layout.shape))

    def _kernel(self, chain: Sequence[tiny.TinyOp[Any]], result: SSAValue) -> None:
        first, spec, known = chain[0], spec_of(result), self.ranges[result]
        is_output = any(isinstance(op, tiny.Output) for op in readers(result))
        dtype = spec.dtype if is_output else DType.narrowest(known.range)
        layout = choose_layout(result, spec.shape, dtype, self.hardware, computed=True)
        output = self.tensors[result] = Tensor(self.build.buffer(layout), layout, known.range)
        output.buffer.name_hint = result.name_hint

        if isinstance(first, tiny.Elementwise):
            running = min(first.operands, key=self._rank_as_source)
            self.build.map(self._along_lanes(self.tensors[running]), self._links(chain, running), output)
        elif isinstance(first, tiny.Matmul):
            lhs, lhs_offset = self._matmul_operand(first, 0)
            rhs, rhs_offset = self._matmul_operand(first, 1)
            self.build.matmul((lhs, rhs), self._links(chain[1:], first.result), output, (lhs_offset, rhs_offset))
        else:
            source = self.tensors[first.operands[0]].reduced_last(first.record.axes)
            self.build.map(source, self._links(chain[1:], first.result), output, FOLDS[type(first)])

    def _rank_as_source(self, value: SSAValue) -> tuple[bool, bool, bool]:
        """Lowest for the operand that a chain should start from: the others may be immediates or biases."""
        is_scale = not spec_of(value).dtype.is_integer
        return is_scale, self.ranges.uniform_bits(value) is not None, self.tensors[value].layout.repeats

    def _matmul_operand(self, op: tiny.Matmul, side: int) -> tuple[Tensor, int]:
        tensor, offset = self.tensors[op.operands[side]], op.offsets[side]
        if offset and not tensor.range.plus(offset).within(OPERAND_RANGE):
            values = tensor.range.plus(offset)
            layout = Strided.rows(DType.I32, tensor.layout.shape)
            shifted = Tensor(
                self.build.buffer(layout),
                layout,
                values if values.within(DType.I32.range) else DType.I32.range,
            )
            self.build.map(tensor, [Link(Stage(Alu.ADD, immediate=offset))], shifted)
            return shifted, 0
        # The array takes its weights by rows or by columns, but its activations only by rows.
        readable = tensor.layout.runs_along(-1) or (side == 1 and tensor.layout.runs_along(-2))
        return tensor if readable else self._along_lanes(tensor), offset

    def _links(self, chain: Sequence[tiny.TinyOp[Any]], running: SSAValue) -> list[Link]:
        links = []
        for op in chain:
            other = next((value for value in op.operands if value is not running), None)
            if (stage := _stage(op, running)) is not None:
                immediate = None if other is None else self.ranges.uniform_bits(other)
                if other is None:
                    links.append(Link(replace(stage, same=len(op.operands) == 2)))
                elif immediate is None:
                    links.append(Link(stage, self._along_lanes(self.tensors[other])))
                else:
                    links.append(Link(replace(stage, immediate=immediate)))
            running = op.result
        return links


def _stage(op: tiny.TinyOp[Any], running: SSAValue) -> Stage | None:
    """What `op` does to the running value, but for its second operand. None if lanes hold that already."""
    match op:
        case tiny.Cast():
            return None
        case tiny.Wrap():
            return Stage(WRAPS[op.spec.dtype]) if op.spec.dtype in WRAPS else None
        case tiny.Requant():
            return Stage(requant=op.spec.dtype, zero=op.record.zero)
        case tiny.Neg():
            return Stage(Alu.SUB_FROM)
        case tiny.Abs():
            return Stage(Alu.ABS)
        case tiny.Shl() | tiny.Shr():
            return Stage(Alu.SHL if isinstance(op, tiny.Shl) else Alu.SHR, immediate=op.record.amount)
        case tiny.Sub() if op.operands[0] is not running:
            return Stage(Alu.SUB_FROM)
    return Stage(BINARY[type(op)])
