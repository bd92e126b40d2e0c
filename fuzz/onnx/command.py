"""Tries random ONNX models on the importer (`make fuzz-onnx`)."""

import secrets
import shlex
import traceback
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import onnx
import typer

from accy.fuzz.onnx.cases import draw_case
from accy.fuzz.onnx.check import Mismatch, Outcome, check_case
from accy.fuzz.onnx.drawing import GENERATORS
from accy.support.diagnostics import CheckError, UsageError, note, suggestion
from accy.support.jobs import WorkerDied, workers
from accy.tools.cli.common import new_app, reporting_errors

LISTED_FAILURES = 20

app = new_app()


class Trial(NamedTuple):
    """What decides one model."""

    seed: int
    number: int
    subjects: Sequence[str] = ()

    @property
    def replay(self) -> str:
        options = [f"--seed={self.seed}", f"--first={self.number}", "--models=1", "--save=failure.onnx"]
        return f"python -m accy.fuzz.onnx.command {shlex.join([*options, *self.subjects])}"

    def run(self) -> Outcome | str:
        """Checks the model. A string in place of an outcome says what went wrong."""
        try:
            return check_case(draw_case(*self), np.random.default_rng([self.seed, self.number, 1]))
        except Mismatch as mismatch:
            return str(mismatch)
        except Exception:  # A crash of the importer or the oracle is a finding like any other.
            return traceback.format_exc(-3).strip()

    def save(self, path: Path) -> None:
        case = draw_case(*self)
        onnx.save(case.proto, path)
        # NumPy's files have no bfloat16.
        inputs = {
            name: each.astype(np.float32) if each.dtype.kind == "V" else each for name, each in case.inputs.items()
        }
        np.savez(path.with_suffix(".npz"), allow_pickle=False, **inputs)
        print(onnx.printer.to_text(case.proto))
        note(f"the model is in {path}, and its inputs in {path.with_suffix('.npz')}")


@app.command()
def fuzz(
    subjects: Annotated[
        list[str] | None, typer.Argument(help="The operators or patterns to draw. By default, all.")
    ] = None,
    models: Annotated[int, typer.Option(metavar="N", min=1, help="How many models to try.")] = 1000,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Decides the models. By default it is a fresh one.")
    ] = None,
    first: Annotated[int, typer.Option(metavar="N", min=0, help="The number of the first model.")] = 0,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Local processes. By default there is one for each core.")
    ] = None,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first failure.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="Print the first model, and save it with its inputs.")
    ] = None,
) -> None:
    """Check the ONNX importer's values against onnxruntime, and its gradients against finite differences."""
    with reporting_errors():
        if unknown := next((name for name in subjects or () if name not in GENERATORS), None):
            raise UsageError(f"no generator draws '{unknown}'{suggestion(unknown, GENERATORS)}")
        if seed is None:
            note(f"the seed is {(seed := secrets.randbelow(10**9))}")
        trials = list(map(partial(Trial, seed, subjects=subjects or ()), range(first, first + models)))
        if save:
            trials[0].save(save)
        counts, failures = Counter[Outcome](), []
        with workers(jobs, None) as pool:
            for trial, outcome in zip(trials, pool.map(Trial.run, trials), strict=True):
                if isinstance(outcome, Outcome):
                    counts[outcome] += 1
                    continue
                problem = "its process died" if isinstance(outcome, WorkerDied) else outcome
                failures.append(f"model {trial.number}: {problem}\nreplay it with: {trial.replay}")
                if fail_fast:
                    break
        tried = counts.total() + len(failures)
        print(f"{tried} models: {', '.join(f'{counts[each]} {each.value}' for each in Outcome)}", flush=True)
        if failures:
            raise CheckError(f"{len(failures)} of {tried} models failed", notes=failures[:LISTED_FAILURES])


if __name__ == "__main__":
    app()
