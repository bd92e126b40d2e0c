"""The shared builder, with what model formats add: more element types, empty tensors, and constants folded at once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tensors import spec_of, tensor_type
from accy.dialects.tiny.array_builder import ArrayBuilder, broadcast_shape, kept_shape
from accy.dialects.tiny.base import check_size, require
from accy.dialects.tiny.builder import Builder
from accy.dialects.tiny.ranges import Ranges
from accy.dialects.tiny.values import Value
from accy.frontends.graphs.graph import Node, Subgraph
from accy.frontends.graphs.narrowing import RangeConstraint
from accy.frontends.graphs.tensors import BOOL, F32, F64, FLOATS, I32, I64, IR_DTYPES, NIBBLES, ElementType, Tensor
from accy.passes.quantisation.utils.folding import Constant, FoldingBuilder
from accy.support.dtypes import Array, DType, Interval, Shape, TensorSpec, compact

# A Python number takes the type of the tensor operands beside it.
Operand = Tensor | float
NUMPY_AXES = 32


class NotConstant(Exception):
    """A handler needs the elements of a tensor that depends on the inputs."""

    def __init__(self, value: SSAValue, role: str) -> None:
        self.value, self.role = value, role


@dataclass
class NodeBuilder(ArrayBuilder[Tensor]):
    """Builds the IR for one node. A handler refuses the node with `require`, whose message follows the node's name."""

    node: Node
    # The builder's source location names the node.
    builder: Builder
    # The constants that the program already holds, so that each is emitted once.
    materialised: dict[Tensor, SSAValue]
    constraints: list[RangeConstraint]
    # Builds one of the node's subgraphs on the given inputs, and gives its outputs.
    inline: Callable[[Subgraph, Sequence[Tensor]], list[Tensor]]

    def folded(self, tensor: Tensor) -> Tensor:
        """A deferred constant with its elements, unless they would be far more than it is made from."""
        elements = Ranges()[self.ssa(tensor)].elements if tensor.is_deferred else None
        if elements is None:
            return tensor
        return Tensor.of(np.broadcast_to(_converted(compact(elements), tensor.dtype), tensor.shape))

    # ---- Reading the node ----

    def is_output_used(self, output: int) -> bool:
        return any(self.node.outputs[output : output + 1])

    def known(self, tensor: Tensor, role: str) -> Array:
        """The tensor's elements at compile time. The program is specialised on any input that they depend on."""
        if (tensor := self.folded(tensor)).array is None:
            require(not tensor.is_deferred, f"takes its {role} from {tensor}, which is too large to fold")
            raise NotConstant(self.ssa(tensor), role)
        return tensor.array

    def integers(self, tensor: Tensor, role: str) -> list[int]:
        require(tensor.dtype.kind in "iu" and tensor.rank <= 1, f"needs a list of integers as its {role}, not {tensor}")
        return [int(each) for each in self.known(tensor, role).flat]

    def constrain(self, tensor: Tensor, allowed: Interval, role: str) -> None:
        """Requires a proof that the tensor's values lie in `allowed`, if need be by narrowing the ranges of inputs."""
        self.constraints.append(RangeConstraint(self.ssa(tensor), allowed, self.node, role))

    # ---- To and from the IR ----

    def ssa(self, tensor: Tensor) -> SSAValue:
        if tensor.ssa is not None:
            return tensor.ssa
        if tensor not in self.materialised:
            array, dtype = self.known(tensor, "elements"), ir_dtype(tensor.dtype)
            require(tensor.size > 0, f"needs the empty tensor {tensor} at run time, which is not supported")
            if tensor.dtype == I64:
                values = Interval.of(compact(array))
                require(values.within(dtype.range), f"needs int64 values in {values} at run time, which do not fit i32")
            self.materialised[tensor] = self.builder.constant(array, dtype)
        return self.materialised[tensor]

    def tensor(self, value: SSAValue, dtype: ElementType | None = None) -> Tensor:
        spec = spec_of(value)
        return Tensor(spec.dtype.numpy if dtype is None else dtype, spec.shape, ssa=value)

    def value(self, tensor: Tensor) -> Value:
        """The tensor as the quantised arithmetic takes it, which is shared with QDQ fusion."""
        build = FoldingBuilder(self.builder)
        is_parameter = tensor.array is not None and tensor.size > 0 and tensor.rank <= 1
        if is_parameter:
            return build.constant(self.known(tensor, "elements"), ir_dtype(tensor.dtype))
        return build.value(self.ssa(tensor))

    def result(self, value: Value) -> Tensor:
        """The inverse of `value`."""
        return Tensor.of(value.array) if isinstance(value, Constant) else self.tensor(value.ssa)

    def indices(self, array: Array) -> Tensor:
        return Tensor.of(array, I64)

    def scalar_like(self, number: float, x: Tensor) -> Tensor:
        return Tensor.of(number, x.dtype)

    def is_float(self, x: Tensor) -> bool:
        return x.is_float

    def op(
        self,
        kind: type[tiny.TinyOp],
        *operands: Tensor,
        record: object = None,
        dtype: DType = DType.I32,
        shape: Sequence[int] = (),
    ) -> Tensor:
        """Emits or folds one operation. Integers wrap, except int64, whose results must be proved to fit i32."""
        if issubclass(kind, tiny.Composite) and operands[0].array is not None:
            # Step by step, a constant can be a double or empty.
            return kind.decompose(self, record, *operands)
        sources = operands[:1] if kind is tiny.Gather else operands
        # The model's types that the IR lacks, keyed by the type (i32 or f32) that the IR gives their results.
        wide = {narrow: each.dtype for each in sources for narrow in _stand_in(each.dtype)}
        if kind in (tiny.Cast, tiny.Wrap, tiny.Convert):
            wide = {}
        are_constant = all(each.is_constant for each in operands)
        if are_constant and kind.computes:
            operands = (*map(self.folded, operands),)
        if all(each.array is not None for each in operands):
            return _folded(kind, operands, record or kind.record_type(), dtype, tuple(shape), wide)
        value = self.builder.op(kind, *map(self.ssa, operands), record=record, dtype=dtype, shape=shape)
        result = replace(self.tensor(value, wide.get(spec_of(value).dtype)), is_deferred=are_constant)
        if kind.computes and (kind.modular or kind is tiny.Abs):
            if result.dtype == I32:
                return self.tensor(self.builder.op(tiny.Wrap, value))
            if result.dtype == I64:
                self.constrain(result, DType.I32.range, "int64 values, carried as i32,")
        return result

    # ---- Elementwise ----

    def eltwise(self, kind: type[tiny.Elementwise], *operands: Operand, record: object = None) -> Tensor:
        """An elementwise operation, broadcast as in NumPy. A comparison gives bool, the rest the last tensor's type."""
        dtype = [operand.dtype for operand in operands if isinstance(operand, Tensor)][-1]
        is_integral = all(isinstance(each, Tensor) or float(each).is_integer() for each in operands)
        require(is_integral or dtype in FLOATS, f"takes floats, not {dtype}")
        tensors = [each if isinstance(each, Tensor) else Tensor.of(each, dtype) for each in operands]
        shape, dtype = broadcast_shape(*(each.shape for each in tensors)), BOOL if kind is tiny.Compare else dtype
        if 0 in shape:
            return self.broadcast(Tensor.of(0, dtype), shape)
        return self.cast(self.broadcasting(kind, *tensors, record=record), dtype)

    def piecewise(
        self, condition: Tensor, function: Callable[[Tensor], Tensor], x: Tensor, otherwise: Operand
    ) -> Tensor:
        """`function(x)` where the condition holds, for a function whose derivative may be infinite or NaN elsewhere.

        In reverse mode, a plain `where` would multiply that derivative by a cotangent of 0, which gives NaN. A second
        `where` on the function's operand drops the NaN.
        """
        if isinstance(otherwise, Tensor) and condition.array is not None and not condition.array.any():
            return otherwise
        return self.where(condition, function(self.where(condition, x, 1)), otherwise)

    def stop_gradient(self, x: Tensor) -> Tensor:
        return super().stop_gradient(x) if x.is_float and x.array is None else x

    def cast(self, x: Tensor, dtype: ElementType) -> Tensor:
        """Integers wrap. A float is truncated, and saturates where ONNX and TFLite leave the result undefined."""
        if x.dtype == dtype:
            return x
        if (x := self.folded(x)).array is not None:
            return Tensor.of(np.broadcast_to(_converted(compact(x.array), dtype), x.shape))
        if dtype == BOOL:
            return self.compare(x, tiny.Relation.NE, 0)
        require(not (x.is_float and dtype == I64), "makes int64 from floats at run time, which may not fit i32")
        if x.is_float or dtype in FLOATS:
            return self.op(tiny.Convert, x, dtype=ir_dtype(dtype))
        is_same = ir_dtype(x.dtype) is ir_dtype(dtype)
        value = self.ssa(x) if is_same else self.builder.op(tiny.Wrap, self.ssa(x), dtype=ir_dtype(dtype))
        return self.tensor(value, dtype)

    def widened(self, x: Tensor) -> Tensor:
        """Widens a 16-bit float to f32, for a decomposition that should round only once."""
        return self.cast(x, F32) if x.is_float and x.dtype != F64 else x

    # ---- Layout ----

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        require(min(shape, default=0) >= 0 and math.prod(shape) == x.size, f"cannot reshape {x} to {list(shape)}")
        require_within_limits(shape)
        return super().reshape(x, shape) if x.array is None else Tensor.of(x.array.reshape(shape))

    def broadcast(self, x: Tensor, shape: Shape) -> Tensor:
        if x.shape == shape:
            return x
        require(broadcast_shape(x.shape, shape) == shape, f"cannot broadcast {x} to {list(shape)}")
        require_within_limits(shape)
        if 0 in shape:
            return Tensor.of(np.empty(shape, x.dtype))
        return super().broadcast(x, shape) if x.array is None else Tensor.of(np.broadcast_to(x.array, shape))

    def transpose(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        require(sorted(axes) == list(range(x.rank)), f"needs each axis of {x} once, not {list(axes)}")
        if x.array is not None:
            return Tensor.of(x.array.transpose(axes))
        return x if list(axes) == sorted(axes) else self.op(tiny.Transpose, x, record=tiny.Axes(tuple(axes)))

    def along_axis(self, x: Tensor, axis: int, rank: int) -> Tensor:
        """Reshapes a vector, or a single element, to broadcast along `axis` of a tensor with `rank` axes."""
        return self.reshape(x, (x.size, *[1] * (rank - 1 - axis)) if x.size != 1 else ())

    # ---- Reductions ----

    def sum(self, x: Tensor, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        return super().sum(x, axes, keep=keep) if x.size else self._reduced_empty(x, 0, axes, keep)

    def max(self, x: Tensor, axes: Sequence[int], *, keep: bool = False) -> Tensor:
        if x.size:
            return super().max(x, axes, keep=keep)
        lowest = -math.inf if x.is_float else False if x.dtype == BOOL else np.iinfo(x.dtype).min
        return self._reduced_empty(x, lowest, axes, keep)

    def _reduced_empty(self, x: Tensor, identity: float, axes: Sequence[int], keep: bool) -> Tensor:
        result = self.broadcast(Tensor.of(identity, x.dtype), kept_shape(x, axes))
        return result if keep else self.drop_axes(result, axes)

    def drop_axes(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


def inputs_of(value: SSAValue) -> list[tiny.Input]:
    """The program's inputs that the value depends on."""
    needed, inputs = {value}, []
    op = value.owner
    assert isinstance(op, Operation) and op.parent is not None
    for each in reversed(op.parent.ops):
        if not needed.isdisjoint(each.results):
            needed.update(each.operands)
            inputs += [each] if isinstance(each, tiny.Input) else []
    return inputs[::-1]


def ir_dtype(dtype: ElementType) -> DType:
    require(dtype in IR_DTYPES, f"has the type {dtype}, which only constants can have")
    return IR_DTYPES[dtype]


def require_within_limits(shape: Sequence[int]) -> None:
    """Checks the shape of a constant, which may have more axes than the IR allows, and empty ones."""
    require(len(shape) <= NUMPY_AXES, f"has {len(shape)} axes")
    check_size(TensorSpec(DType.I32, tuple(size for size in shape if size)))


def axis_of(x: Tensor, axis: int) -> int:
    require(-x.rank <= axis < x.rank, f"has no axis {axis} in {x}")
    return axis % x.rank


def axes_of(x: Tensor, axes: Sequence[int]) -> list[int]:
    found = [axis_of(x, axis) for axis in axes]
    require(len(set(found)) == len(found), f"has an axis twice in {list(axes)}")
    return found


def _stand_in(dtype: ElementType) -> list[DType]:
    """The IR type, if any, that stands in for a type which the IR lacks while an operation on constants is folded."""
    is_other_integer = dtype in (I64, *NIBBLES) or (dtype.kind in "iu" and dtype not in IR_DTYPES)
    return [DType.I32] if is_other_integer else [DType.F32] if dtype == F64 else []


def _folded(
    kind: type[tiny.TinyOp],
    operands: Sequence[Tensor],
    record: object,
    dtype: DType,
    shape: Shape,
    wide: dict[DType, ElementType],
) -> Tensor:
    """Constant-folds an operation with its own `evaluate`, but keeps all 64 bits of int64 and double."""
    is_data_movement = not kind.computes or kind is tiny.Where
    for each in operands:
        is_supported = each.dtype == F64 or each.dtype in IR_DTYPES or (is_data_movement and each.dtype.kind in "iu")
        require(is_supported, f"computes with {each.dtype}, which is not supported")
        require(each.size > 0, f"takes the empty tensor {each}, which is not supported")
    specs = [TensorSpec((_stand_in(each.dtype) or [ir_dtype(each.dtype)])[0], each.shape) for each in operands]
    spec = kind.infer(specs, record, dtype, shape)
    check_size(spec)
    op = kind.of(record, Block(arg_types=map(tensor_type, specs)).args, tensor_type(spec), None)
    arrays = [each.array for each in operands if each.array is not None]
    if issubclass(kind, tiny.Elementwise):
        arrays = [compact(array) for array in arrays]
    # NumPy rounds these correctly in their own type, so weights need no wider copy.
    is_native = kind in (tiny.Add, tiny.Sub, tiny.Mul, tiny.Div, tiny.Neg) and spec.dtype is DType.F32
    if not (is_data_movement or is_native):
        arrays = [each.dtype.widened(array) for each, array in zip(specs, arrays, strict=True)]
    with np.errstate(all="ignore"):
        result = np.asarray(op.evaluate(*arrays))
    return Tensor.of(np.broadcast_to(_converted(compact(result), wide.get(spec.dtype, spec.dtype.numpy)), spec.shape))


def _converted(array: Array, dtype: ElementType) -> Array:
    if array.dtype == dtype:
        return array
    array = array.astype(np.int8) if array.dtype in NIBBLES else array
    for each in (array.dtype, dtype):
        require(each.kind in "iub" or each in FLOATS, f"converts the type {each}, which is not supported")
    with np.errstate(all="ignore"):
        if dtype == DType.BF16.numpy:
            return DType.BF16.rounded(array.astype(F64)).astype(dtype)
        if array.dtype in FLOATS and dtype.kind in "iu":
            finite, limits = np.nan_to_num(array.astype(F64)), np.iinfo(dtype)
            return np.where(finite >= limits.max, dtype.type(limits.max), np.maximum(finite, limits.min).astype(dtype))
        return array.astype(dtype)
