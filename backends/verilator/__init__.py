"""Builds a core with Verilator and runs it. The TPU and the SIMT core share this package."""
