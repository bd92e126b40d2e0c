"""The `cuda` target: PTX, run by NVIDIA's driver or by our emulator."""

from accy.backends.cuda.handle import Handle

__all__ = ["Handle"]
