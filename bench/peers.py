"""What accy is measured against: SCALE-Sim, and a bare systolic array under Verilator."""

import configparser
import csv
import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from accy.backends.verilator.models import HW, Design, model_library

# SCALE-Sim's command line always writes memory traces, which would only slow it down here.
SCALESIM_DRIVER = """
from scalesim.scale_sim import scalesim
scalesim(save_disk_space=True, verbose=False, config="scale.cfg", topology="gemm.csv", layout="layout.csv",
         input_type_gemm=True).run_scale(top_path=".")
"""


def scalesim(python: Path, rows: int, k: int, columns: int, dataflow: str) -> int:
    """SCALE-Sim's compute cycles for one GEMM on a 16 x 16 array. It assumes that memory keeps up."""
    config = configparser.ConfigParser()
    banks = {
        f"{side}SRAMBank{key}": value
        for side in ("Ifmap", "Filter")
        for key, value in (("Bandwidth", 16), ("Num", 1), ("Port", 2))
    }
    config.read_dict(
        {
            "general": {"run_name": "run"},
            "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
            "architecture_presets": {
                "ArrayHeight": 16,
                "ArrayWidth": 16,
                "Dataflow": dataflow,
                "IfmapSramSzkB": 128,
                "FilterSramSzkB": 128,
                "OfmapSramSzkB": 64,
                "IfmapOffset": 0,
                "FilterOffset": 10_000_000,
                "OfmapOffset": 20_000_000,
                "ReadRequestBuffer": 32,
                "WriteRequestBuffer": 32,
            },
            "layout": {"IfmapCustomLayout": False, "FilterCustomLayout": False, **banks},
            "sparsity": {"SparsitySupport": False},
        }
    )
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "scale.cfg").open("w") as stream:
            config.write(stream)
        Path(folder, "gemm.csv").write_text(f"Layer,M,N,K,\ngemm,{rows},{columns},{k},\n")
        Path(folder, "layout.csv").write_text("Layer,\n")
        subprocess.run([python.absolute(), "-c", SCALESIM_DRIVER], cwd=folder, check=True, capture_output=True)
        with Path(folder, "run", "COMPUTE_REPORT.csv").open() as stream:
            return int(next(csv.DictReader(stream, skipinitialspace=True))["Total Cycles"])


def bare_array() -> Callable[[int], object]:
    """A function that clocks the bare array, which is built just as the core is."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        shutil.copytree(HW, root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tpu"))
        shutil.copytree(Path(__file__).parent, root / "bench", ignore=shutil.ignore_patterns("*.py", "__pycache__"))
        library = model_library(Design("bench/bare_array.sv", (), {}, "bench/bare_array.cpp", root))
    return ctypes.CDLL(str(library)).clock_bare_array
