"""A failing case on disk: a `.tiny` file that says how it failed, and an `.npz` file of its arrays."""

import json
import os
import shlex
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from accy.arrays import read_arrays, write_arrays
from accy.fuzz.cases import STEM, Case
from accy.fuzz.targets import Run
from accy.fuzz.trial import Failure
from accy.program import find_backend, read_source
from accy.support.diagnostics import Error
from accy.support.files import replacing

RUN_PREFIX = "# run: "
# No input can have a name with this in it.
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
        f"From program {finding.number} of seed {finding.seed}{failure.place}:",
        failure.message,
        finding.culprit,
    ]
    lines = [f"# {line}" for paragraph in paragraphs for line in textwrap.wrap(paragraph, 116)]
    lines += [
        f"# replay: {replay_command(path)}",
        *(RUN_PREFIX + json.dumps(run._asdict()) for run in finding.runs),
        case.source,
    ]
    expected = {EXPECTED + name: array for name, array in case.outputs.items()}
    write_arrays(path.with_suffix(".npz"), case.inputs | case.constants | expected)
    with replacing(path) as stream:
        stream.write("\n".join(lines).encode())


def saved_runs(path: Path) -> list[Run]:
    runs = []
    for line in read_source(path).text.splitlines():
        if line.startswith(RUN_PREFIX):
            try:
                run = Run(**json.loads(line.removeprefix(RUN_PREFIX)))
            except (ValueError, TypeError) as error:
                raise Error(f"the `{RUN_PREFIX.strip()}` line of {path} is damaged: {error}") from None
            find_backend(run.target, run.opt)
            runs.append(run)
    if runs:
        return runs
    raise Error(
        f"{path} has no `{RUN_PREFIX.strip()}` line, so it is not a saved failure",
        notes=["accy-run --check runs any program"],
    )


def saved_case(path: Path) -> Case:
    arrays = read_arrays(path.with_suffix(".npz"))
    outputs = {name.removeprefix(EXPECTED): arrays.pop(name) for name in list(arrays) if name.startswith(EXPECTED)}
    return Case(read_source(path).text, {}, arrays, outputs, path=path)
