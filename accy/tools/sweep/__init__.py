"""Sweeps: one program, costed on many sets of hardware parameters."""
