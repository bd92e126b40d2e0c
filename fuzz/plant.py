"""Plants each fault in a scratch copy of accy, and says what the fuzzer needs to catch it (`make faults`)."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from accy.fuzz.failures import saved_case, saved_runs
from accy.fuzz.faults import FAULTS, Fault
from accy.fuzz.source import STEM
from accy.fuzz.trial import try_case
from accy.support.diagnostics import CheckError, UsageError, suggestion
from accy.tools.cli.common import new_app, reporting_errors
from accy.tools.jobs import cores

PACKAGE = Path(__file__).parents[1]
MAX_PROGRAMS = 500
COLUMNS = "{:30}  {:>8}  {:>10}  {:>8}  {:22}  {}"

app = new_app()


class Catch(NamedTuple):
    programs: int
    statements: int
    elements: int
    check: str
    named_pass: str


def planted(fault: Fault, folder: Path) -> None:
    shutil.copytree(PACKAGE, folder / "accy", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "tests/regressions").mkdir(parents=True)
    text = (path := folder / "accy" / fault.file).read_text()
    if (count := text.count(fault.right)) != 1:
        raise CheckError(f"the line of the fault {fault.name} is in {fault.file} {count} times, not once")
    path.write_text(text.replace(fault.right, fault.wrong))


def run_planted(fault: Fault, folder: Path, command: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Runs the module `command` of a copy of accy in `folder` that has the fault, until its first failure."""
    planted(fault, folder)
    # Faulty cores stay out of the user's cache.
    cache = {"ACCY_CACHE": str(folder / "cache")} if fault.file.startswith("hw/") else {}
    words = [sys.executable, "-m", command, "--jobs=1", "--fail-fast", *options]
    environment = os.environ | cache | {"PYTHONPATH": str(folder)}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


def hunt(fault: Fault, seed: int, folder: Path) -> Catch | None:
    options = f"--programs={MAX_PROGRAMS}", f"--seed={seed}", f"--targets={fault.targets}", "--json"
    done = run_planted(fault, folder, "accy.fuzz.command", *options)
    if done.returncode == 0:
        return None
    if not (path := folder / f"tests/regressions/{STEM}.tiny").exists():
        raise CheckError(f"the fuzzer could not run with the fault {fault.name}", notes=done.stderr.splitlines()[-5:])
    if failure := try_case(case := saved_case(path), saved_runs(path)).failure:
        raise CheckError(
            f"the case for {fault.name} fails without the fault too: {failure.message}", notes=[case.source]
        )
    error = done.stderr.partition("\nerror: ")[2]
    named = error.partition("after the pass ")[2].partition(".")[0]
    return Catch(json.loads(done.stdout)["programs"], case.statements, case.elements, error.partition(":")[0], named)


def _hunt_in_scratch(seed: int, fault: Fault) -> Catch | None:
    with tempfile.TemporaryDirectory(prefix="accy-") as folder:
        return hunt(fault, seed, Path(folder))


@app.command()
def plant(
    names: Annotated[list[str] | None, typer.Argument(help="The faults to plant. By default, all.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Decides the programs.")] = 0,
) -> None:
    """Show that the fuzzer catches each planted fault."""
    with reporting_errors():
        known = {fault.name: fault for fault in FAULTS}
        if unknown := next((name for name in names or () if name not in known), None):
            raise UsageError(f"unknown fault '{unknown}'{suggestion(unknown, known)}", notes=[", ".join(known)])
        faults, missed = [known[name] for name in names or known], []
        print(COLUMNS.format("fault", "programs", "statements", "elements", "check", "pass named"), flush=True)
        with ThreadPoolExecutor(cores()) as pool:
            for fault, catch in zip(faults, pool.map(partial(_hunt_in_scratch, seed), faults), strict=True):
                print(COLUMNS.format(fault.name, *(catch or ("missed", "", "", "", ""))).rstrip(), flush=True)
                missed += [fault.name] * (catch is None)
        if missed:
            raise CheckError(f"{MAX_PROGRAMS} programs did not catch {', '.join(missed)}")


if __name__ == "__main__":
    app()
