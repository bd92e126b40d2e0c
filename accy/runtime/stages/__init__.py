"""Compiling in stages: a program is prepared, becomes an artifact, is loaded, and runs."""
