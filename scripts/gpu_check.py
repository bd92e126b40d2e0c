"""Tests and benchmarks `cuda` and `vulkan` on this machine's GPU, in under ten minutes.

It needs only Python 3.11 with pip, and NVIDIA's driver. Packages that are missing go to .tools/gpu-check.
"""

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ROOT / ".tools/gpu-check" / sys.implementation.cache_tag
TEST_PACKAGES = ["pytest", "pytest-xdist"]
# Only the cores need it.
UNUSED = "pyverilator-mm"
FIRST_FOR_BINDINGS_13 = 12080
DEVICE_MODULES = {"cuda": "accy.backends.cuda.runtime", "vulkan": "accy.backends.vulkan.devices"}
FIND = """
import sys, accy, {module}
try:
    device = {module}.find_device("")
    print(device.name, device.kind, sep=", ")
except accy.Error as error:
    print(error, file=sys.stderr)
"""
HOPPER = "sm_90"


class Step(NamedTuple):
    title: str
    # Its share of the ten minutes.
    seconds: int
    words: str


def steps(has_cuda: bool, has_hopper: bool, has_vulkan: bool) -> list[Step]:
    jobs = min(8, os.cpu_count() or 1)
    tests, fuzz = f"-m pytest -q -n {jobs} -p no:cacheprovider", f"-m accy.fuzz.command --seed 0 --jobs {jobs}"
    shared = "tests/regressions tests/dialects/test_tiny.py tests/accy/test_floats.py tests/accy/test_convolution.py"
    hopper = "tests/cuda/test_schedules.py tests/cuda/test_products.py --draws 60 --largest 2048 -k not(spill)"
    # On another card, the fuzzer's schedules are refused.
    planned = [
        (has_hopper, Step("Hopper's products", 100, f"{tests} {hopper}")),
        (has_hopper, Step("the corpus on cuda", 50, f"{tests} {shared} -k cuda")),
        (has_hopper, Step("the fuzzer on cuda", 40, f"{fuzz} --programs 60 --targets cuda --json")),
        (has_cuda, Step("portable cuda", 40, f"{tests} tests/cuda/test_portable.py -k not(assemble)")),
        (has_vulkan, Step("the corpus on vulkan", 60, f"{tests} {shared} tests/vulkan/test_arithmetic.py -k vulkan")),
        (has_vulkan, Step("the fuzzer on vulkan", 40, f"{fuzz} --programs 60 --targets vulkan --json")),
    ]
    return [step for possible, step in planned if possible]


BENCHMARK = Step("the benchmark", 240, "-m bench.cuda")


def driver_version() -> int:
    """As CUDA counts them, or 0 with no driver."""
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    return version.value


def install_missing(environment: dict[str, str]) -> None:
    """pip says which packages this Python lacks, or has in a version that will not do."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [each for each in project["dependencies"] if not each.startswith(UNUSED)]
    wanted += [*extras["cuda"], *extras["vulkan"], *TEST_PACKAGES]
    wanted += ["cuda-bindings<13"] * (0 < driver_version() < FIRST_FOR_BINDINGS_13)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    try:
        plan = subprocess.check_output([*pip, "--dry-run", "--report", "-", *wanted], env=environment)
        if missing := ["{name}=={version}".format_map(each["metadata"]) for each in json.loads(plan)["install"]]:
            print(f"installing {', '.join(missing)} into {PACKAGES}", flush=True)
            subprocess.check_call([*pip, "--no-deps", "--upgrade", "--target", PACKAGES, *missing])
    except subprocess.CalledProcessError:
        sys.exit("error: pip failed; with no network, set PIP_NO_INDEX=1 and name a folder of wheels in PIP_FIND_LINKS")


def device(target: str, environment: dict[str, str]) -> str:
    """Its description, or nothing if the target says that there is none."""
    script = FIND.format(module=DEVICE_MODULES[target])
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"error: the search for a {target} device crashed")
    print(f"{target}: {done.stdout.strip() or 'no device'}", flush=True)
    return done.stdout.strip()


def verdict(step: Step, environment: dict[str, str], limit: float | None) -> str:
    print(f"\n==== {step.title}: python {step.words}", flush=True)
    started = time.monotonic()
    # A kernel that hangs takes its process with it, so the whole group is ended.
    with subprocess.Popen([sys.executable, *step.words.split()], cwd=ROOT, env=environment, process_group=0) as run:
        try:
            word = "FAILED" if run.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            word = "TIMED OUT"
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    return f"{word} ({time.monotonic() - started:.0f} s)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="run the tests with the emulator and any Vulkan driver")
    rehearse = parser.parse_args().rehearse
    path = os.pathsep.join(filter(None, [str(ROOT), str(PACKAGES), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | ({} if rehearse else {"ACCY_CHECK_GPU": "1"})
    install_missing(environment)
    cuda, vulkan = (HOPPER if rehearse else device("cuda", environment)), device("vulkan", environment)
    has_vulkan = bool(vulkan) and (rehearse or not vulkan.endswith("CPU"))
    if not (cuda or has_vulkan):
        sys.exit("error: this machine has no GPU; --rehearse runs the tests without one")
    planned = steps(bool(cuda), cuda.endswith(HOPPER), has_vulkan) + [BENCHMARK] * bool(cuda and not rehearse)
    verdicts = {step.title: verdict(step, environment, None if rehearse else step.seconds) for step in planned}
    print()
    for step in (*steps(True, True, True), BENCHMARK):
        print(f"{step.title:24}{verdicts.get(step.title, 'NOT RUN: this machine has no device for it')}")
    if driver_version() and not cuda:
        sys.exit("error: NVIDIA's driver is installed, but cuda could not use it")
    sys.exit(not all(word.startswith("passed") for word in verdicts.values()))


if __name__ == "__main__":
    main()
