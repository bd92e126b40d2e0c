"""The `gpu` target: kernel bytecode for the SIMT core, run on its Verilator model."""

from accy.backends.gpu.executable import GpuExecutable as executable
from accy.backends.gpu.pipeline import pipeline

__all__ = ["executable", "pipeline"]
