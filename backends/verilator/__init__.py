"""Builds a core with Verilator and runs it. Nothing here knows which core."""
