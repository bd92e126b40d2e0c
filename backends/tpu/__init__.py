"""The `tpu` target: instruction streams for the systolic core, run on its Verilator model."""

from accy.backends.tpu.backend import TpuBackend

__all__ = ["TpuBackend"]
