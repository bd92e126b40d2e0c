"""accy-fuzz: try random programs on the RTL, on Vulkan and in the PTX emulator, and shrink the first that fails."""

import json
import secrets
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from accy.fuzz import coverage
from accy.fuzz.campaign import Campaign, replay
from accy.fuzz.failures import Finding, failure_path, replay_command, save, saved_case, saved_runs
from accy.fuzz.targets import TARGETS
from accy.runtime.driver import find_backend
from accy.support.diagnostics import CheckError, UsageError, note
from accy.support.jobs import workers
from accy.tools.cli.common import VersionOption, new_app, reporting_errors

LISTED_FAILURES = 20
ALL_TARGETS = ",".join(TARGETS)

app = new_app()


@app.command()
def fuzz(
    programs: Annotated[int, typer.Option(metavar="N", min=1, help="How many programs to try.")] = 200,
    seed: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Decides the programs. By default it is a fresh one.")
    ] = None,
    first: Annotated[int, typer.Option(metavar="N", min=1, help="The number of the first program.")] = 1,
    targets: Annotated[
        str, typer.Option(metavar="A,B", help="Where to run them, each at every level. ref is always checked.")
    ] = ALL_TARGETS,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Local processes. By default there is one for each core.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use the workers of this Dask scheduler.")
    ] = None,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first failure.")] = False,
    saved: Annotated[
        Path | None, typer.Option("--replay", metavar="FILE.tiny", help="Run a saved failure again.", readable=False)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    version: VersionOption = False,
) -> None:
    """Check the compiler and the RTL against NumPy, on random programs."""
    with reporting_errors():
        names = list(dict.fromkeys(name.strip() for name in targets.split(",")))
        for name in names:
            find_backend(name)
        if saved:
            if seed is not None or cluster or jobs is not None or targets != ALL_TARGETS:
                raise UsageError("--replay runs what the file says, so it goes only with --json")
            _replay(saved, as_json)
            return
        campaign, started = Campaign(secrets.randbelow(10**9) if seed is None else seed, names), time.monotonic()
        with workers(jobs, cluster) as pool:
            if seed is None:
                note(f"the seed is {campaign.seed}")
            campaign.run(pool, range(first, first + programs), fail_fast=fail_fast)
        found = coverage.tables(campaign.exercised, names)
        print(
            json.dumps(_counts(campaign) | {"exercised": found}) if as_json else _summary(campaign, found, started),
            flush=True,
        )
        if campaign.failures:
            _list_failures(campaign)
            # Shrinking gets workers of its own, so that it does not wait behind programs that are no longer wanted.
            with workers(None if cluster else 1, cluster) as pool:
                finding = campaign.first_finding(pool)
            save(finding, path := failure_path())
            raise _error(finding, path)


def _counts(campaign: Campaign) -> dict[str, int]:
    return {
        "programs": campaign.programs,
        "runs": campaign.runs,
        "refused": campaign.refused,
        "failures": len(campaign.failures),
    }


def _summary(campaign: Campaign, found: coverage.Tables, started: float) -> str:
    facts = {key: f"{count:,}" for key, count in _counts(campaign).items()}
    facts |= {"seed": str(campaign.seed), "seconds": f"{time.monotonic() - started:,.0f}"}
    facts["not tried"] = f"{len(coverage.gaps(found))} of the {sum(map(len, found.values()))} rows above"
    return "\n".join([*coverage.formatted(found), *(f"{key:11}{fact}" for key, fact in facts.items())])


def _list_failures(campaign: Campaign) -> None:
    for number, failure in list(campaign.failures.items())[:LISTED_FAILURES]:
        print(f"program {number}{failure.run_suffix}: {failure.message}", file=sys.stderr)
    if len(campaign.failures) > LISTED_FAILURES:
        print(f"and {len(campaign.failures) - LISTED_FAILURES:,} more", file=sys.stderr)
    note(f"shrinking program {next(iter(campaign.failures))}")


def _error(finding: Finding, path: Path) -> CheckError:
    source = "".join(f"\n    {line}" for line in finding.case.source.splitlines())
    source += f"\n  under {finding.case.transform}" * bool(finding.case.transform)
    return CheckError(
        f"{finding.failure.message}{finding.failure.run_suffix}",
        notes=[finding.culprit, f"the case is in {path}:{source}", f"replay it with: {replay_command(path)}"],
    )


def _replay(path: Path, as_json: bool) -> None:
    runs, case = saved_runs(path), saved_case(path)
    with workers(1, None) as pool:
        outcome, notes = replay(pool, case, runs)
    failure = outcome.failure
    if as_json:
        print(json.dumps(_counts(Campaign(0, [], 1, outcome.runs, {1: failure} if failure else {}))), flush=True)
    if failure:
        raise CheckError(f"{failure.message}{failure.run_suffix}", notes=notes)
    if not as_json:
        print(f"{path} passes every check")


if __name__ == "__main__":
    app()
