"""accy-fuzz as users run it: on processes, on a cluster, and on a copy of accy with a fault in it."""

import json
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import distributed
import pytest

from accy.fuzz.failures import saved_case
from accy.fuzz.faults import FAULTS, Fault
from accy.fuzz.plant import PACKAGE, faulty_environment, hunt, planted
from accy.support.diagnostics import Error
from accy.support.jobs import workers
from tests.helpers import BIN, ENVIRONMENT

FAULT = {fault.name: fault for fault in FAULTS}
# Whatever the generator draws, this fault shows.
REFUSES_ALL = Fault("no-outputs", "frontends/language/grammar.lark", '"output"', '"result"', "ref")
COUNTS = ("programs", "runs", "refused", "failures")


def fuzz(words, **variables):
    command = [BIN / "accy-fuzz", *words.split()]
    return subprocess.run(command, env=ENVIRONMENT | variables, capture_output=True, text=True)


def counts(text):
    return [json.loads(text)[key] for key in COUNTS]


def test_the_number_of_jobs_changes_nothing(here):
    one, two = (fuzz(f"--programs 6 --seed 4 --targets tpu --json --jobs {jobs}") for jobs in (1, 2))
    assert (one.returncode, counts(one.stdout), one.stdout) == (0, [6, 18, 0, 0], two.stdout)
    assert not list(here.iterdir())


def test_the_table_and_a_fresh_seed():
    done = fuzz("--programs 3 --targets tpu --seed 1")
    assert re.search(r"^  halt +9 ", done.stdout, re.MULTILINE) and "tpu-tile: " in done.stdout
    assert "gpu" not in done.stdout and "kernel-" not in done.stdout
    assert re.search(r"the seed is \d+", fuzz("--programs 1 --targets ref").stderr)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--targets tpu,npu", 2, "unknown target 'npu'"),
        ("--programs 0", 2, "--programs"),
        ("--jobs 0", 2, "at least 1"),
        ("--jobs 2 --cluster tcp://127.0.0.1:1", 2, "cannot go with --cluster"),
        ("--replay missing.tiny", 1, "cannot read missing.tiny"),
        (f"--replay {PACKAGE.parent}/examples/matmul.tiny", 1, "not a saved failure"),
    ],
)
def test_bad_usage(words, status, message):
    done = fuzz(words)
    assert done.returncode == status and message in done.stderr


def test_a_missing_tool_is_no_finding(here):
    done = fuzz("--programs 2 --seed 0", PATH=str(here))
    assert done.returncode == 1 and "needs verilator" in done.stderr and not list(here.iterdir())


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_each_fault_has_its_line(fault):
    assert (PACKAGE / fault.file).read_text().count(fault.right) == 1
    assert fault.right != fault.wrong and "\n" not in fault.right.rstrip("\n")


@pytest.mark.parametrize(
    ("name", "named_pass"), [("transposes-merged-backwards", "canonicalise"), ("tpu-rtl-bytes-unsigned", None)]
)
def test_a_planted_fault_is_caught_shrunk_and_replayed(here, name, named_pass):
    catch, faulty = hunt(FAULT[name], 0, here), faulty_environment(FAULT[name], here)
    done = fuzz(f"--seed 0 --first {catch.caught_by.program} --programs 1 --targets tpu --jobs 1", **faulty)
    assert done.returncode == 3 and f"error: {catch.check}" in done.stderr
    assert named_pass is None or f"after the pass {named_pass}." in done.stderr
    case = saved_case(path := here / "tests/regressions/_last_failure.tiny")
    assert case.statements <= 6 and case.elements <= 96
    words = re.search(r"^# replay: accy-fuzz (.*)", path.read_text(), re.MULTILINE)[1]
    again, sound = fuzz(words, **faulty), fuzz(words)
    assert (again.returncode, sound.returncode) == (3, 0) and catch.check in again.stderr


def test_planting_resumes_from_its_log(here):
    def planted_with(log):
        (path := here / "log.json").write_text(json.dumps(log))
        command = [sys.executable, "-m", "accy.fuzz.plant", "range-of-difference", "--log", path]
        subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=True)
        return json.loads(path.read_text())["range-of-difference"]

    first = planted_with({})
    assert planted_with({"range-of-difference": first | {"attempts": 999}})["attempts"] == 999
    again = planted_with({"range-of-difference": first | {"sources": "other"}})
    assert (again["sources"], again["caught_by"], again["attempts"]) == (first["sources"], first["caught_by"], 1)


def test_refusals_are_failures_and_outside_a_checkout_the_case_is_written_here(here):
    planted(REFUSES_ALL, here / "copy")
    done = fuzz("--programs 4 --seed 0 --targets ref --json", PYTHONPATH=str(here / "copy"))
    programs, _, refused, failures = counts(done.stdout)
    assert (done.returncode, programs) == (3, 4) and refused == failures == 4
    assert {path.name for path in here.iterdir()} == {"copy", "_last_failure.tiny", "_last_failure.npz"}


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def cluster(here):
    """A scheduler's client, and a function that starts a worker in a folder of its own."""
    with ExitStack() as stack:

        def start(name, *words, **variables):
            (folder := here / name).mkdir()
            command = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
            command += ["--dashboard-address", "127.0.0.1:0"]
            process = subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | variables, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        def worker(name, **variables):
            words = "worker", client.scheduler.address, "--no-nanny", "--nthreads", "1", "--name", name
            process = start(name, *words, **variables)
            wait_until(lambda: name in {each["name"] for each in client.scheduler_info()["workers"].values()})
            return process

        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", here / "scheduler.json")
        client = distributed.Client(scheduler_file=str(here / "scheduler.json"), set_as_default=False)
        yield stack.enter_context(client), worker


def test_a_cluster_that_loses_a_worker_gives_the_same_results(cluster):
    client, worker = cluster
    victim, _ = worker("victim"), worker("survivor")
    words = "--programs 16 --seed 2 --targets tpu --json"
    command = [BIN / "accy-fuzz", *words.split(), "--cluster", client.scheduler.address]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as run:
        wait_until(lambda: len(busy := client.processing()) == 2 and all(busy.values()))
        victim.kill()
        assert run.poll() is None
        printed = run.communicate()[0]
    assert (run.returncode, counts(printed), printed) == (0, [16, 48, 0, 0], fuzz(words).stdout)


def test_a_cluster_with_no_worker_is_an_error(cluster, monkeypatch):
    client, worker = cluster
    monkeypatch.setattr("accy.support.jobs.CONNECT_SECONDS", 2)
    only = worker("only")
    with workers(None, client.scheduler.address) as pool, pytest.raises(Error, match="has no workers"):
        only.kill()
        list(pool.map(time.sleep, [1]))


def test_a_worker_with_other_sources_is_refused_and_a_failure_comes_home(cluster, here):
    client, worker = cluster
    planted(REFUSES_ALL, here / "copy")
    worker("faulty", PYTHONPATH=str(here / "copy"))
    words = f"--seed 0 --targets ref --fail-fast --cluster {client.scheduler.address}"
    refused = fuzz(words)
    assert refused.returncode == 1 and "other sources" in refused.stderr
    assert fuzz(words, PYTHONPATH=str(here / "copy")).returncode == 3
    assert (here / "_last_failure.tiny").exists() and not list((here / "faulty").glob("_last*"))
