"""A failing case on disk: a `.tiny` file that says how it failed, and an `.npz` file of its arrays."""

import json
import os
import shlex
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from accy.fuzz.cases import Answer, Case
from accy.fuzz.source import STEM
from accy.fuzz.targets import Run
from accy.fuzz.trees import Band, Type
from accy.fuzz.trial import Failure
from accy.runtime.driver import read_source
from accy.support.arrays import read_arrays, write_arrays
from accy.support.diagnostics import Error
from accy.support.files import atomic_write

T = TypeVar("T")

RUN_PREFIX, CASE_PREFIX = "# run: ", "# case: "
# The prefix of the right answers in the .npz file. No input's name can contain it.
EXPECTED = "expected."


@dataclass(frozen=True)
class Finding:
    seed: int
    number: int
    case: Case
    runs: Sequence[Run]
    failure: Failure
    culprit: str


def failure_path() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "accy/fuzz").is_dir() and (folder / "tests/regressions").is_dir():
            return Path(os.path.relpath(folder / "tests/regressions" / f"{STEM}.tiny"))
    return Path(f"{STEM}.tiny")


def replay_command(path: Path) -> str:
    return shlex.join(["accy-fuzz", "--replay", str(path)])


def save(finding: Finding, path: Path) -> None:
    case, failure = finding.case, finding.failure
    paragraphs = [
        f"From program {finding.number} of seed {finding.seed}{failure.run_suffix}:",
        failure.message,
        finding.culprit,
    ]
    paragraphs += [f"The program that is checked is this one under {case.transform}"] * bool(case.transform)
    lines = [f"# {line}" for paragraph in paragraphs for line in textwrap.wrap(paragraph, 116)]
    lines += [
        f"# replay: {replay_command(path)}",
        *(RUN_PREFIX + json.dumps(run._asdict()) for run in finding.runs),
        case.source,
    ]
    types = {name: answer.type.name for name, answer in case.outputs.items()}
    lines.insert(-1, CASE_PREFIX + json.dumps({"transform": case.transform, "floats": case.floats, "outputs": types}))
    expected = {EXPECTED + name: np.stack(answer.band) for name, answer in case.outputs.items()}
    write_arrays(path.with_suffix(".npz"), case.inputs | case.constants | expected)
    with atomic_write(path) as stream:
        stream.write("\n".join(lines).encode())


def _settings(path: Path, prefix: str, read: Callable[[Any], T]) -> list[T]:
    lines = [line.removeprefix(prefix) for line in read_source(path).text.splitlines() if line.startswith(prefix)]
    if not lines:
        problem = f"{path} has no `{prefix.strip()}` line, so it is not a saved failure"
        raise Error(problem, notes=["accy-run --check runs any program"])
    try:
        return [read(json.loads(line)) for line in lines]
    except (ValueError, TypeError, KeyError) as error:
        raise Error(
            f"the `{prefix.strip()}` line of {path} is damaged, or does not fit its .npz file: {error}"
        ) from None


def saved_runs(path: Path) -> list[Run]:
    def read(fields: dict[str, Any]) -> Run:
        run = Run(**fields)
        # Reading these properties validates the run's target and settings.
        _ = run.backend, run.options
        return run

    return _settings(path, RUN_PREFIX, read)


def saved_case(path: Path) -> Case:
    def read(fields: dict[str, Any]) -> Case:
        arrays = read_arrays(path.with_suffix(".npz"))
        bands = {name: Band(*map(np.asarray, arrays.pop(EXPECTED + name))) for name in fields["outputs"]}
        outputs = {name: Answer(Type[kind], bands[name]) for name, kind in fields["outputs"].items()}
        return Case(read_source(path).text, {}, arrays, outputs, fields["transform"], fields["floats"], path=path)

    return _settings(path, CASE_PREFIX, read)[0]
