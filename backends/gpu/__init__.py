"""The `gpu` target: kernel bytecode for the SIMT core, run on its Verilator model."""

from accy.backends.gpu.backend import GpuBackend

__all__ = ["GpuBackend"]
