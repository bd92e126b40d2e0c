"""A program that a target's passes have lowered."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, cached_property
from io import StringIO
from pathlib import PurePath

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.printer import Printer

from accy.backends.base import Backend, Kernel, Options, entry_name
from accy.dialects import tiny
from accy.dialects.kernel.work import BASELINES, code_owner
from accy.dialects.locations import location, span_of, statement_of
from accy.dialects.tensors import ExternalData
from accy.dialects.text import print_module
from accy.passes.tiny.expand_calls import expand_calls
from accy.runtime.driver import is_lowered
from accy.runtime.stages.artifact import Artifact
from accy.runtime.stages.constant_views import SourceConstant
from accy.runtime.stages.files import FixedInputs, SourceIR
from accy.runtime.stages.summaries import GENERATED, GIVEN, KernelIR, KernelSummary, Schedule, Stage
from accy.support.collector import gc_paused
from accy.support.diagnostics import Error, Source


class Prepared(Stage):
    """`lowered` is what the backend's pipeline made of `original`. Nothing changes either."""

    def __init__(
        self,
        backend: Backend,
        options: Options,
        source: Source,
        original: ModuleOp,
        lowered: ModuleOp,
        label: str = "",
        fixed_inputs: FixedInputs | None = None,
    ) -> None:
        self.backend, self.options, self.label, self.fixed_inputs = backend, options, label, fixed_inputs or {}
        self._source, self._original, self._lowered = source, original, lowered
        self._text_of = cache(_text)

    def __repr__(self) -> str:
        return self._described(self.backend.name)

    @cached_property
    def _kernels(self) -> list[Kernel]:
        with self._reporting():
            return self.backend.kernels(self._lowered)

    @cached_property
    def kernels(self) -> tuple[KernelSummary, ...]:
        summaries, seen, taken = [], Counter[str](), {kernel.name for kernel in self._kernels}
        origin = GIVEN if is_lowered(self._original) else GENERATED
        for index, (_, name, line, plan) in enumerate(self._kernels):
            seen[name] += 1
            while seen[name] > 1 and f"{name}.{seen[name]}" in taken:
                seen[name] += 1
            summary = KernelSummary(
                index=index,
                work_item=name + f".{seen[name]}" * (seen[name] > 1),
                entry=entry_name(index, name),
                line=line,
                schedule=Schedule(plan.schedule or "given", BASELINES.get(plan.schedule, plan.block)),
                grid=plan.grid,
                block=plan.block,
                arguments=plan.arguments,
                fingerprint=self._printed(index).fingerprint,
                format=self.backend.format,
                origin=origin,
            )
            summaries.append(summary)
        return tuple(summaries)

    def kernel_ir(self, key: int | str) -> KernelIR:
        """The IR of the kernel with that index or work item id."""
        return self._printed(self.kernel(key).index)

    def _printed(self, index: int) -> KernelIR:
        if (owner := code_owner(op := self._kernels[index].op)) is op:
            return KernelIR(self._text_of(op))
        # A relaunch is shown with the body that it runs.
        return KernelIR(_text(op) + " {\n" + self._text_of(owner).partition("\n")[2])

    def ir(self, *, locations: bool = False) -> str:
        return print_module(self._lowered, locations=locations)

    def assembly(self) -> str:
        with self._reporting():
            return self.backend.assembly(self._lowered)

    def binary(self) -> bytes:
        with self._reporting():
            return self.backend.binary(self._lowered)

    def artifact(self, label: str | None = None) -> Artifact:
        with self._reporting():
            image = self.backend.build(self._lowered)
            if not image.outputs:
                raise Error(f"{self._source.name} has no output")
        label = self.label if label is None else label
        return Artifact(self.backend.name, self.backend.revision, self.options, image, self, label, self.backend)

    @cached_property
    def _portable(self) -> ModuleOp:
        """The original for an artifact to hold: custom calls are expanded where possible, and paths have no folders."""
        module = self._original.clone()
        with self._reporting():
            expand_calls(module, lambda call: call.has_rule("expand"))
        for op in module.walk():
            if span := span_of(op):
                op.location = location(replace(span, file=PurePath(span.file).name), statement_of(op))
        return module

    @property
    def source_ir(self) -> SourceIR:
        text = print_module(self._portable, locations=True, external=(external := ExternalData()))
        constants = {digest: SourceConstant.flat(data) for digest, data in external.items()}
        for op in self._portable.ops:
            if isinstance(op, tiny.Constant) and (values := op.record.values).digest in constants:
                constants[values.digest] = SourceConstant(values.data, op.spec)
        return SourceIR(text, list(constants.values()))

    @cached_property
    def source_digest(self) -> str:
        return hashlib.sha256(print_module(self._portable, external={}).encode()).hexdigest()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            with gc_paused(), self._source.quoted_in_errors():
                yield
        except Error as error:
            raise self.labelled(error) from None


def _text(op: Operation) -> str:
    Printer(text := StringIO()).print_op(op)
    return text.getvalue()
