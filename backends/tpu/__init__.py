"""The `tpu` target: instruction streams for the systolic core, run on its Verilator model."""

from accy.backends.tpu.handle import Handle

__all__ = ["Handle"]
