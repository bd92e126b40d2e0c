"""The `cuda` target: PTX, run by NVIDIA's driver or by our emulator."""

from accy.backends.cuda.backend import CudaBackend

__all__ = ["CudaBackend"]
