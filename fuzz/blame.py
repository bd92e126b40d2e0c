"""Finds the first pass after which a failing case goes wrong."""

from collections.abc import Sequence

from xdsl.passes import ModulePass

from accy.dialects.tiny.interpreter import evaluate
from accy.fuzz.cases import Case
from accy.fuzz.check import check, check_outputs, check_text, pipeline
from accy.fuzz.subjects import subject_of
from accy.fuzz.targets import TARGETS
from accy.fuzz.trial import Failure, loaded
from accy.passes.manager import PassManager
from accy.passes.quantisation.quantize import Quantize
from accy.passes.tiny.recognise import RecogniseComposites
from accy.runtime.driver import is_lowered


def culprit(case: Case, failure: Failure) -> str:
    """A sentence that names the first pass after which the case goes wrong, or says why none can be named."""
    run = failure.run
    if failure.kind in ("wrong jvp", "wrong grad"):
        return f"It first goes wrong after the pass {failure.kind.split()[1]}."
    if failure.kind == "wrong quantisation":
        return _after(Quantize())
    if failure.kind == "wrong recognition":
        return _after(RecogniseComposites())
    if run is None or run.target not in TARGETS:
        transform = f", in {case.transform.partition('{')[0]}" * bool(case.transform)
        return f"It goes wrong before any rewrite: in the front end{transform}, or in an operation's own rules."
    program, inputs, expected = subject_of(case, loaded(case))
    passes, module = pipeline(program, run), program.module.clone()
    for step in passes:
        try:
            PassManager().run([step], module)
            check_text(module)
            if not is_lowered(module):
                check_outputs(evaluate(module, inputs), expected)
        except Exception:
            return _after(step)

    # Lowered IR can only be run at the end. So the passes are switched on one by one, and -O0 does the rest.
    needed = {step.name: step for step in pipeline(program, run._replace(opt=0, schedule=None))}

    def fails(steps: Sequence[ModulePass]) -> bool:
        try:
            check(program, inputs, expected, run, steps)
        except Exception:
            return True
        return False

    if fails(list(needed.values())):
        return "No optimisation is needed for it to go wrong: look at the passes of -O0, the cost model and the RTL."
    for count, step in enumerate(passes, 1):
        rest = [needed[later.name] for later in passes[count:] if later.name in needed]
        if step != needed.get(step.name) and fails([*passes[:count], *rest]):
            return _after(step)
    return "It did not fail a second time, so no pass can be named."


def _after(step: ModulePass) -> str:
    return f"It first goes wrong after the pass {step.name}."
