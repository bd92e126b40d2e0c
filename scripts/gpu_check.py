"""Tests and benchmarks `cuda` and `vulkan` on this machine's GPU, in under ten minutes.

It needs only Python 3.11 with pip, and NVIDIA's driver. Packages that are missing go to .tools/gpu-check. They come
from the network, or from .tools/gpu-bundle if `make gpu-bundle` has gathered that.
"""

import argparse
import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_bundle import BUNDLE, LIBRARIES, PIP, ROOT, WHEELS, requirements

PACKAGES = ROOT / ".tools/gpu-check" / sys.implementation.cache_tag
# With this folder on its path, a Python process gets the tests' stand-in for NVIDIA's driver.
STAND_IN = ROOT / "tests/backends/cuda/stand_in/everywhere"
# The time limit for the whole run, set-up included.
SECONDS = 570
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

Environment = dict[str, str]


class Step(NamedTuple):
    name: str
    # The device that the step needs: cuda, hopper or vulkan.
    needs: str
    # The step's weight, when the remaining time is divided among the remaining steps.
    share: int
    arguments: str


def steps(rehearse: bool) -> list[Step]:
    """The emulator is far slower than a GPU, so a rehearsal has smaller products and fewer programs."""
    jobs = min(8, os.cpu_count() or 1)
    draws, largest, programs = (6, 256, 6) if rehearse else (60, 2048, 60)
    tests = f"-m pytest -q -n {jobs} -p no:cacheprovider"
    fuzz = f"-m accy.fuzz.command --seed 0 --jobs {jobs} --programs {programs} --json --targets"
    language, cuda = "tests/frontends/language", "tests/backends/cuda"
    shared = f"tests/regressions tests/dialects/test_tiny.py {language}/test_floats.py {language}/test_convolution.py"
    hopper = f"{cuda}/test_schedules.py {cuda}/test_products.py --draws {draws} --largest {largest}"
    # On a GPU other than Hopper, the schedules of the corpus and of the fuzzer are refused.
    return [
        Step("hopper", "hopper", 10, f"{tests} {hopper} -k not(spill)"),
        Step("cuda-corpus", "hopper", 5, f"{tests} {shared} -k cuda"),
        Step("cuda-fuzz", "hopper", 4, f"{fuzz} cuda"),
        Step("cuda-portable", "cuda", 4, f"{tests} {cuda}/test_portable.py -k not(assemble)"),
        Step("vulkan-corpus", "vulkan", 6, f"{tests} {shared} tests/backends/vulkan/test_arithmetic.py -k vulkan"),
        Step("vulkan-fuzz", "vulkan", 4, f"{fuzz} vulkan"),
        *[Step("benchmark", "cuda", 20, "-m bench.cuda")] * (not rehearse),
    ]


class Driver(NamedTuple):
    # In `cuDriverGetVersion`'s encoding.
    version: int
    # The folder that holds the driver's lib and share folders.
    prefix: Path


def nvidia_driver() -> Driver | None:
    version = ctypes.c_int()
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
        mapped = next(line for line in Path("/proc/self/maps").read_text().splitlines() if "/libcuda.so" in line)
        return Driver(version.value, Path(mapped.split(maxsplit=5)[-1]).parents[1])
    return None


def extended(environment: Environment, name: str, *folders: Path, default: str = "") -> Environment:
    """`environment` with `folders` appended to the search path `name`, which is `default` if it is not set."""
    return environment | {name: os.pathsep.join(filter(None, [environment.get(name, default), *map(str, folders)]))}


def environment_for(driver: Driver | None) -> Environment:
    """The tree is not installed, and a container may have the driver's manifests where no loader looks for them."""
    path = os.pathsep.join(filter(None, [str(ROOT), str(PACKAGES), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "ACCY_CHECK_GPU": "1"}
    if BUNDLE.is_dir():
        environment = extended(environment, "LD_LIBRARY_PATH", BUNDLE / LIBRARIES)
    if driver and (shared := driver.prefix / "share").is_dir():
        environment = extended(environment, "XDG_DATA_DIRS", shared, default="/usr/local/share:/usr/share")
        vendors, usual = shared / "glvnd/egl_vendor.d", "/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"
        environment = extended(environment, "__EGL_VENDOR_LIBRARY_DIRS", vendors, default=usual)
    return environment


def install_missing(environment: Environment, driver: Driver | None) -> None:
    """Installs the packages that this Python lacks, or has in an unsuitable version, as pip's dry run lists them."""
    wanted = requirements() + ["cuda-bindings<13"] * bool(driver and 0 < driver.version < FIRST_FOR_BINDINGS_13)
    pip = [*PIP, "install", *["--no-index", f"--find-links={BUNDLE / WHEELS}"] * BUNDLE.is_dir()]
    try:
        plan = subprocess.check_output([*pip, "--dry-run", "--report", "-", *wanted], env=environment)
        if missing := ["{name}=={version}".format_map(each["metadata"]) for each in json.loads(plan)["install"]]:
            print(f"installing {', '.join(missing)} into {PACKAGES}", flush=True)
            subprocess.check_call([*pip, "--no-deps", "--upgrade", "--target", PACKAGES, *missing])
    except subprocess.CalledProcessError:
        gather = f"make gpu-bundle OPTIONS='--python {sys.version_info.major}.{sys.version_info.minor}'"
        sys.exit(f"error: pip failed; with no network, run `{gather}` elsewhere, and copy {BUNDLE.relative_to(ROOT)}")


def device(target: str, environment: Environment) -> str:
    """The description of the target's device, or an empty string if it has none."""
    script = FIND.format(module=DEVICE_MODULES[target])
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"error: the search for a {target} device crashed")
    print(f"{target}: {done.stdout.strip() or 'no device'}", flush=True)
    return done.stdout.strip()


def verdict(step: Step, environment: Environment, limit: float | None) -> str:
    print(f"\n==== {step.name}: python {step.arguments}", flush=True)
    started = time.monotonic()
    # A kernel that hangs takes its process with it, so the whole group is ended.
    with subprocess.Popen([sys.executable, *step.arguments.split()], cwd=ROOT, env=environment, process_group=0) as run:
        try:
            word = "FAILED" if run.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            word = f"TIMED OUT; alone, as `make gpu-check OPTIONS={step.name}`, it has all the time"
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    return f"{word} ({time.monotonic() - started:.0f} s)"


def chosen_steps() -> tuple[list[Step], bool]:
    """The steps that the command line asks for, and whether this is a rehearsal."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rehearse", action="store_true", help="use a stand-in for NVIDIA's driver, and any Vulkan one"
    )
    parser.add_argument("steps", nargs="*", help=f"only these of: {', '.join(step.name for step in steps(False))}")
    arguments = parser.parse_args()
    offered = {step.name: step for step in steps(arguments.rehearse)}
    if unknown := set(arguments.steps) - offered.keys():
        parser.error(f"there is no step {min(unknown)}; the steps are {', '.join(offered)}")
    return [step for name, step in offered.items() if name in (arguments.steps or offered)], arguments.rehearse


def main() -> None:
    deadline, (wanted, rehearse), driver = time.monotonic() + SECONDS, chosen_steps(), nvidia_driver()
    install_missing(environment := environment_for(driver), driver)
    if rehearse:
        environment["PYTHONPATH"] = f"{STAND_IN}{os.pathsep}{environment['PYTHONPATH']}"
    cuda, vulkan = device("cuda", environment), device("vulkan", environment)
    present = {
        "cuda": cuda,
        "hopper": cuda.endswith(HOPPER),
        "vulkan": vulkan and (rehearse or not vulkan.endswith("CPU")),
    }
    if not (planned := [step for step in wanted if present[step.needs]]):
        sys.exit("error: this machine has no GPU for these steps; --rehearse runs the tests without one")
    verdicts = {}
    for number, step in enumerate(planned):
        limit = (deadline - time.monotonic()) * step.share / sum(each.share for each in planned[number:])
        verdicts[step.name] = verdict(step, environment, None if rehearse else limit)
    print()
    for step in wanted:
        print(f"{step.name:16}{verdicts.get(step.name, 'NOT RUN: this machine has no device for it')}")
    if (driver or rehearse) and not cuda:
        sys.exit("error: there is a CUDA driver, but cuda could not use it")
    if len(planned) < len(wanted) < len(steps(rehearse)):
        sys.exit("error: a step that was asked for by name could not run")
    sys.exit(not all(word.startswith("passed") for word in verdicts.values()))


if __name__ == "__main__":
    main()
