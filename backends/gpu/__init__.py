"""The `gpu` target: kernel bytecode for the SIMT core, run on its Verilator model."""

from accy.backends.gpu.handle import Handle

__all__ = ["Handle"]
