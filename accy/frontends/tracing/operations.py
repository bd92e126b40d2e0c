"""A program's operations and types, as users see them."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tensors import spec_of
from accy.dialects.tiny.interpreter import apply
from accy.frontends.builder.core import current
from accy.frontends.builder.tensor import Tensor
from accy.passes.transforms.utils.graph import Origin
from accy.support.callers import located
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, Interval, TensorSpec

NAMES = [kind.name.removeprefix("tiny.") for kind in tiny.Tiny.operations if issubclass(kind, tiny.TinyOp)]


@dataclass(frozen=True, repr=False)
class Operation:
    """One operation of a program. Called on traced values, it builds itself again."""

    ir: tiny.TinyOp
    _origin: Origin = field(default=Origin(generated=False), compare=False)

    @property
    def name(self) -> str:
        return self.ir.name.removeprefix("tiny.")

    @property
    def type(self) -> TensorSpec:
        if isinstance(self.ir, tiny.Input):
            record = self.ir.record
            return replace(
                self.ir.spec, axis_names=record.axis_names, range=Interval(*record.range) if record.range else None
            )
        return self.ir.spec

    @property
    def operand_types(self) -> list[TensorSpec]:
        return [spec_of(operand) for operand in self.ir.operands]

    @property
    def settings(self) -> dict[str, Any]:
        if isinstance(self.ir, tiny.Constant):
            return {"values": self.evaluate()}
        fields = vars(self.ir.record).items()
        return {name: value.name.lower() if isinstance(value, Enum) else value for name, value in fields}

    @property
    def line(self) -> int | None:
        return span.line if (span := span_of(self.ir)) else None

    @property
    def generated(self) -> bool:
        """In a hook, True if the transform created this operation, and False if it copied it from the source."""
        return self._origin.generated

    @property
    def source(self) -> "Operation | None":
        """In a hook, the operation that this one was copied from or generated for. Elsewhere, this one itself."""
        source = self._origin.source
        return Operation(source) if isinstance(source, tiny.TinyOp) else None if self.generated else self

    def evaluate(self, *operands: ArrayLike) -> Array:
        """The result that `ref` gives for these operands."""
        self._check_count(operands)
        if isinstance(self.ir, tiny.Input):
            raise located(Error(f"the input '{self.ir.record.name}' has no value of its own; handle `input` apart"))
        for spec, each in zip(self.operand_types, operands, strict=True):
            if np.shape(each) != spec.shape:
                raise located(Error(f"this {self.name} takes {spec}, not an array of {list(np.shape(each))}"))
        arrays = (spec.dtype.widened(np.asarray(each)) for spec, each in zip(self.operand_types, operands, strict=True))
        return np.array(apply(self.ir, *arrays), self.type.dtype.portable)

    def __call__(self, *operands: Tensor | ArrayLike) -> Tensor:
        with current(self.name).calling(self.name) as build:
            self._check_count(operands)
            values = [
                build.of_type(value, spec, f"operand {index + 1} of {self.name}")._ssa
                for index, (value, spec) in enumerate(zip(operands, self.operand_types, strict=True))
            ]
        build.builder.insert(copy := self.ir.with_operands(values))
        return build.wrap(copy.result, self.type.axis_names)

    def _check_count(self, operands: tuple[object, ...]) -> None:
        if len(operands) != len(self.ir.operands):
            raise located(Error(f"this {self.name} takes {len(self.ir.operands)} operands, not {len(operands)}"))

    def __repr__(self) -> str:
        settings = [f"{name}={value!r}" for name, value in self.settings.items() if name != "values" and value != ()]
        return f"{self.name}({', '.join([*map(str, self.operand_types), *settings])}) -> {self.type}"
