"""The `tpu` target: instruction streams for the systolic core, run on its Verilator model."""

from accy.backends.tpu.executable import TpuExecutable as executable
from accy.backends.tpu.pipeline import pipeline

__all__ = ["executable", "pipeline"]
