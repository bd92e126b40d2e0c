"""A PTX emulator in NumPy, which also reports the races and misuse that a GPU may hide. It imports no compiler code."""

from accy.backends.cuda.emulator.device import Emulator

__all__ = ["Emulator"]
