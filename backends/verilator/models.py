"""Verilator models as shared libraries, built once for each user.

A model's name is a hash of everything that goes into it. It is built in a scratch folder and renamed into
the cache, so a build that stops leaves nothing there. A model that is damaged later can kill the process that
loads it, or simulate wrongly, so one that does not match its checksum is built again.
"""

import contextlib
import hashlib
import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from accy.support.diagnostics import ToolError
from accy.support.files import atomic_write, cache_folder, is_intact, record_checksum
from accy.support.progress import progress

HW = Path(__file__).parents[2] / "hw"
BUILD_SCRIPT = Path(__file__).with_name("build_model.py")
POLL_SECONDS = 0.2
OLDEST_VERILATOR = 5
FST_NEEDS = (
    "FST needs zlib and LZ4, and VCD does not: `sudo apt-get install zlib1g-dev liblz4-dev`, "
    "or for conda's Verilator, `conda install -c conda-forge zlib lz4-c`"
)

# Each program's package name in apt, Homebrew and conda-forge.
PACKAGES = {
    "verilator": ("verilator", "verilator", "verilator"),
    "make": ("make", "make", "make"),
    "c++": ("g++", "gcc", "cxx-compiler"),
}


@dataclass(frozen=True)
class Design:
    """A core to build. Paths are relative to hw/, and submodules are found beside the top module and in common/."""

    top: str
    packages: tuple[str, ...]
    parameters: Mapping[str, int]
    harness: str = "sim/harness.cpp"
    root: Path = HW
    # The waveform format that the model can write. A model without one runs at full speed.
    wave: str | None = None
    defines: tuple[str, ...] = ()

    @property
    def folders(self) -> list[str]:
        return ["common", str(Path(self.top).parent)]

    def verilator_arguments(self) -> list[str]:
        return [
            *("--top-module", Path(self.top).stem, "--assert"),
            *(f"-G{name}={value}" for name, value in self.parameters.items()),
            *(f"-D{name}" for name in self.defines),
            *(word for folder in self.folders for word in ("-y", folder)),
            *self.packages,
        ]

    def sources(self) -> list[Path]:
        folders = dict.fromkeys([*self.folders, "sim", str(Path(self.harness).parent)])
        return sorted(path for folder in folders for path in (self.root / folder).iterdir() if path.is_file())


def model_library(design: Design) -> Path:
    facts = _verilator_version(), platform.machine(), design.verilator_arguments(), design.harness, design.wave
    digest = hashlib.sha256(repr(facts).encode())
    for path in (*design.sources(), BUILD_SCRIPT):
        digest.update(hashlib.sha256(path.name.encode() + path.read_bytes()).digest())
    library = cache_folder("models") / f"{Path(design.top).stem}-{digest.hexdigest()[:24]}.so"
    if not is_intact(library):
        _require("make", *([] if _conda_prefix() else ["c++"]))
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            _build_once(design, library)
        except OSError as error:
            raise ToolError(
                f"cannot build in {error.filename}: {error.strerror}",
                notes=["set ACCY_CACHE to use another folder"],
            ) from None
    return library


def require_tools() -> None:
    """Fails now if Verilator is missing or too old, for callers that would otherwise find out late."""
    _verilator_version()


def _require(*programs: str) -> None:
    if missing := [program for program in programs if not shutil.which(program)]:
        apt, brew, conda = (" ".join(names) for names in zip(*(PACKAGES[program] for program in missing), strict=True))
        raise ToolError(
            f"running on the RTL needs {' and '.join(missing)}, not found on PATH",
            notes=[
                f"install with `sudo apt-get install {apt}`, `brew install {brew}` "
                f"or `conda install -c conda-forge {conda}`",
                "--estimate, --target ref and accy-opt work without",
            ],
        )


def _conda_prefix() -> Path | None:
    """The conda environment of the Verilator on PATH, after following links. It has a compiler of its own."""
    prefix = Path(shutil.which("verilator") or "").resolve().parent.parent
    return prefix if (prefix / "conda-meta").is_dir() else None


def _build_environment() -> dict[str, str]:
    """The build's environment. conda's compiler is not on PATH unless activated, and never sees system headers."""
    environment = dict(os.environ)
    if prefix := _conda_prefix():
        for name, folder in (("PATH", "bin"), ("CPATH", "include"), ("LIBRARY_PATH", "lib")):
            environment[name] = os.pathsep.join(filter(None, (str(prefix / folder), environment.get(name))))
    return environment


@cache
def _verilator_version() -> str:
    _require("verilator")
    version = subprocess.run(["verilator", "--version"], capture_output=True, text=True, check=False).stdout.strip()
    major = version.removeprefix("Verilator ").partition(".")[0]
    if not major.isdigit() or int(major) < OLDEST_VERILATOR:
        raise ToolError(
            f"the core needs Verilator {OLDEST_VERILATOR} or later, but `verilator --version` gives '{version}'",
            notes=["install a newer one with `conda install -c conda-forge verilator`"],
        )
    return version


def _build_once(design: Design, library: Path) -> None:
    # Imported late: only a build needs filelock, and importing it would noticeably slow a run from the cache.
    import filelock

    lock = filelock.FileLock(library.with_suffix(".lock"))
    with progress("building the core with Verilator (once for these parameters)") as update:
        while not lock.is_locked:
            with contextlib.suppress(filelock.Timeout):
                lock.acquire(POLL_SECONDS)
            update(0)
        try:
            if not is_intact(library):
                _build(design, library, update)
                record_checksum(library)
        finally:
            lock.release()


def _build(design: Design, library: Path, update: Callable[[int], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="accy-") as scratch:
        # Verilator's makefiles cannot take paths with spaces, so it sees only short, relative ones.
        for path in design.sources():
            copy = scratch / path.relative_to(design.root)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)
        log, built = Path(scratch, "build.log"), Path(scratch, "model.so")
        request = json.dumps([design.top, design.harness, design.verilator_arguments(), built.name, design.wave])
        with log.open("wb") as output:
            command = [sys.executable, "-P", str(BUILD_SCRIPT), request]
            build = subprocess.Popen(
                command, cwd=scratch, env=_build_environment(), stdout=output, stderr=output, start_new_session=True
            )
        try:
            while build.poll() is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    build.wait(POLL_SECONDS)
                update(0)
        finally:
            if build.poll() is None:
                os.killpg(build.pid, signal.SIGKILL)
                build.wait()
        if build.returncode:
            lines = log.read_text(errors="replace").splitlines()
            notes = [line for line in lines if re.search("%Error|error[: ]", line)][:10]
            if design.wave == "fst":
                notes.append(FST_NEEDS)
            raise ToolError("Verilator could not build the core", notes=notes)
        with atomic_write(library) as stream:
            stream.write(built.read_bytes())
