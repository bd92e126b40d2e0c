"""Plants each fault in a scratch copy of accy, and says which of the fuzzer's programs catches it (`make faults`)."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from accy.fuzz.campaign import CRASH
from accy.fuzz.faults import FAULTS, Fault
from accy.fuzz.hunt import Attempt
from accy.support.diagnostics import CheckError, UsageError, suggestion
from accy.support.files import atomic_write
from accy.support.jobs import cores, source_digest
from accy.tools.cli.common import new_app, reporting_errors

PACKAGE = Path(__file__).parents[1]
COLUMNS = "{:36}  {:>7}  {:>8}  {:>7}  {}"

app = new_app()


class Hunt(NamedTuple):
    """The result for one fault. The log has one for each."""

    # The hash of the sources without the fault, and the seed of the programs.
    sources: str
    seed: int
    attempts: int
    seconds: int
    # The attempt that failed, and how. A missed fault has none.
    caught_by: Attempt | None = None
    check: str = "missed"
    message: str = ""


def planted(fault: Fault, folder: Path) -> None:
    # The copy keeps the bytecode, which takes longer to compile than most faults take to catch.
    shutil.copytree(PACKAGE, folder / "accy")
    (folder / "tests/regressions").mkdir(parents=True)
    text = (path := folder / "accy" / fault.file).read_text()
    if (count := text.count(fault.right)) != 1:
        raise CheckError(f"the line of the fault {fault.name} is in {fault.file} {count} times, not once")
    path.write_text(text.replace(fault.right, fault.wrong))
    for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
        stale.unlink()


def faulty_environment(fault: Fault, folder: Path) -> dict[str, str]:
    """The variables that select the copy of accy in `folder`. Faulty cores stay out of the user's cache."""
    return {"PYTHONPATH": str(folder)} | ({"ACCY_CACHE": str(folder / "cache")} if fault.is_in_rtl else {})


def run_planted(fault: Fault, folder: Path, command: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    """Runs the module `command` of a copy of accy in `folder` that has the fault."""
    planted(fault, folder)
    words, environment = [sys.executable, "-m", command, *arguments], os.environ | faulty_environment(fault, folder)
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


def hunt(fault: Fault, seed: int, folder: Path, limit: int | None = None, first: Attempt | None = None) -> Hunt:
    """Finds an attempt that fails with the fault, and passes without it. `first` is tried before the others."""
    started = time.monotonic()
    done = run_planted(fault, folder, "accy.fuzz.hunt", json.dumps([fault, seed, limit, [first] if first else []]))
    if done.returncode > 0 or not done.stdout:
        raise CheckError(f"the fuzzer could not run with the fault {fault.name}", notes=done.stderr.splitlines()[-5:])
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    last = lines[-1] | ({"check": CRASH.kind, "message": CRASH.message} if done.returncode else {})
    found = Hunt(source_digest(), seed, sum("check" not in line for line in lines), round(time.monotonic() - started))
    if "check" not in last:
        return found
    attempt = Attempt(*last["attempt"])
    if failure := attempt.failure(fault, seed):
        raise CheckError(
            f"program {attempt.program} fails without the fault {fault.name} too: {failure.message}",
            notes=[f"try: accy-fuzz --seed {seed} --first {attempt.program} --programs 1 --targets {fault.target}"],
        )
    return found._replace(caught_by=attempt, check=last["check"], message=last["message"])


def _read_log(path: Path | None) -> dict[str, Hunt]:
    if path is None or not path.exists():
        return {}
    try:
        hunts = {name: Hunt(**fields) for name, fields in json.loads(path.read_bytes()).items()}
        return {
            name: each._replace(caught_by=each.caught_by and Attempt(*each.caught_by)) for name, each in hunts.items()
        }
    except (OSError, ValueError, TypeError, AttributeError):
        raise UsageError(f"{path} is not a log of planted faults") from None


def _write_log(path: Path, hunts: dict[str, Hunt]) -> None:
    with atomic_write(path) as stream:
        stream.write(json.dumps({name: each._asdict() for name, each in hunts.items()}, indent=1).encode())


@app.command()
def plant(
    names: Annotated[list[str] | None, typer.Argument(help="The faults to plant. By default, all.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Decides the programs.")] = 0,
    attempts: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Give up on a fault after this many.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Faults at a time. By default, one for each core.")
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="FILE.json", help="Keep the results here, and resume from them.")
    ] = None,
) -> None:
    """Show that the fuzzer catches each planted fault."""
    with reporting_errors():
        known = {fault.name: fault for fault in FAULTS}
        if unknown := next((name for name in names or () if name not in known), None):
            raise UsageError(f"unknown fault '{unknown}'{suggestion(unknown, known)}", notes=[", ".join(known)])
        chosen, hunts, sources = names or list(known), _read_log(log), source_digest()

        def resumed(name: str) -> Hunt:
            earlier = hunts[name] if name in hunts and hunts[name].seed == seed else None
            if earlier and earlier.caught_by and earlier.sources == sources:
                return earlier
            with tempfile.TemporaryDirectory(prefix="accy-") as folder:
                return hunt(known[name], seed, Path(folder), attempts, earlier.caught_by if earlier else None)

        print(COLUMNS.format("fault", "program", "attempts", "seconds", "check"), flush=True)
        with ThreadPoolExecutor(jobs or cores()) as pool:
            for name, found in zip(chosen, pool.map(resumed, chosen), strict=True):
                hunts[name], program = found, found.caught_by.program if found.caught_by else ""
                print(COLUMNS.format(name, program, found.attempts, found.seconds, found.check), flush=True)
                if log:
                    _write_log(log, hunts)
        if missed := [name for name in chosen if not hunts[name].caught_by]:
            raise CheckError(f"the fuzzer did not catch {', '.join(missed)}")


if __name__ == "__main__":
    app()
