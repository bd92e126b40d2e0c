"""accy compiles tensor programs to its own systolic and SIMT cores, and runs them on the cores' RTL."""

from accy.program import Compiled, Program, load
from accy.support.diagnostics import Error

__all__ = ["Compiled", "Error", "Program", "load"]
