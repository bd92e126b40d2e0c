"""The cycles that Arm's compiler, Vela, estimates for a TFLite model on its 256-MAC accelerators."""

import csv
import hashlib
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from accy.support.files import cache_folder

OPTIONS = (
    "--config",
    "Arm/vela.ini",
    "--memory-mode",
    "Sram_Only",
    "--optimise",
    "Performance",
    "--verbose-cycle-estimate",
)
# Each accelerator's system configurations in Vela's Arm/vela.ini.
SYSTEMS = {
    "ethos-u55-256": ("Ethos_U55_Deep_Embedded", "Ethos_U55_High_End_Embedded"),
    "ethos-u65-256": ("Ethos_U65_Embedded", "Ethos_U65_Mid_End", "Ethos_U65_High_End", "Ethos_U65_Client_Server"),
    "ethos-u85-256": tuple(
        f"Ethos_U85_SYS_{memory}" for memory in ("Flash_Low", "Flash_High", "DRAM_Low", "DRAM_Mid", "DRAM_High")
    ),
}


@cache
def version(vela: Path) -> str:
    return _run(vela, "--version").strip()


def best_cycles(vela: Path, model: Path, accelerator: str) -> int:
    """The lowest estimate over the accelerator's system configurations."""
    return min(_cycles(vela, model, accelerator, system) for system in SYSTEMS[accelerator])


def _cycles(vela: Path, model: Path, accelerator: str, system: str) -> int:
    """One estimate. It is kept in the user's cache, by the model's contents, Vela's version and the options."""
    options = (*OPTIONS, "--accelerator-config", accelerator, "--system-config", system)
    digest = hashlib.sha256(model.read_bytes() + " ".join((version(vela), *options)).encode()).hexdigest()
    kept = cache_folder("vela") / f"{digest}.csv"
    if not kept.exists():
        with tempfile.TemporaryDirectory() as folder:
            log = _run(vela, str(model), *options, "--output-dir", folder)
            if not re.search(r"^CPU operators = 0\b", log, re.MULTILINE):
                sys.exit(f"Vela leaves operators of {model} to the CPU on {accelerator}, so its estimate is not whole")
            (summary,) = Path(folder).glob("*summary*.csv")
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(summary.read_text())
    (row,) = csv.DictReader(kept.read_text().splitlines())
    return round(float(row["cycles_total"]))


def _run(vela: Path, *arguments: str) -> str:
    done = subprocess.run([vela, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}\nvela {' '.join(arguments)} failed")
    return done.stdout
