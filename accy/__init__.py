"""accy compiles tensor programs to its own systolic core, and runs them on the core's RTL."""

from accy.program import Compiled, Program, load
from accy.support.diagnostics import Error

__all__ = ["Compiled", "Error", "Program", "load"]
