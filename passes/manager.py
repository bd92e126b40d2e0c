"""Runs a pipeline of passes, times them, and optionally verifies the IR and its values after each."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from accy.dialects.text import new_context, verify
from accy.dialects.tiny.interpreter import evaluate, inputs_of, outputs_of
from accy.dialects.tiny.sizes import check_simulated_sizes
from accy.passes.quantisation.fuse_qdq import FuseQdq
from accy.passes.tiny.check_ranges import CheckRanges
from accy.passes.transforms.utils.graph import Transform
from accy.support.comparison import differences
from accy.support.diagnostics import CheckError, Error
from accy.support.sampling import sample_inputs


@dataclass
class PassManager:
    verify_each: bool = False
    after_each: Callable[[ModulePass, ModuleOp], None] | None = None
    context: Context = field(default_factory=new_context)
    seconds: list[tuple[str, float]] = field(default_factory=list)

    def run(self, passes: Iterable[ModulePass], module: ModuleOp) -> None:
        check_values = _value_check(module) if self.verify_each and outputs_of(module) else None
        for module_pass in passes:
            started = time.perf_counter()
            module_pass.apply(self.context, module)
            self.seconds.append((module_pass.name, time.perf_counter() - started))
            if self.after_each:
                self.after_each(module_pass, module)
            if self.verify_each:
                try:
                    verify(module)
                except Error as error:
                    raise CheckError(f"pass '{module_pass.name}' left bad IR: {error.message}", error.span) from None
                # The range check may narrow what an input takes, and QDQ fusion changes how a program rounds.
                redefines = check_values and isinstance(module_pass, CheckRanges | FuseQdq)
                if isinstance(module_pass, Transform) or redefines:
                    check_values = _value_check(module)
                elif check_values:
                    check_values(module_pass)


def _value_check(module: ModuleOp) -> Callable[[ModulePass], None]:
    """A check that `module`, while it is still `tiny`, gives the outputs that it gives now."""
    check_simulated_sizes(module, "ref")
    interface = inputs_of(module), outputs_of(module)
    samples = [sample_inputs(interface[0], seed=0), sample_inputs(interface[0], seed=1, extremes=True)]
    expected = [evaluate(module, inputs) for inputs in samples]

    def check(module_pass: ModulePass) -> None:
        if module.ops and not any(op.dialect_name() == "tiny" for op in module.ops):
            return
        if (inputs_of(module), outputs_of(module)) != interface:
            raise CheckError(f"pass '{module_pass.name}' changed the program's inputs or outputs")
        for inputs, outputs in zip(samples, expected, strict=True):
            if found := differences(evaluate(module, inputs), outputs):
                raise CheckError(f"pass '{module_pass.name}' changed the program's values", notes=found)

    return check
