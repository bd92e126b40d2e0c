"""Runs PTX text in NumPy and reports what a GPU might get away with. It knows nothing of the compiler."""

from accy.backends.cuda.emulator.device import Emulator

__all__ = ["Emulator"]
