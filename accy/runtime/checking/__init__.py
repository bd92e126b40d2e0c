"""Decides whether a run's outputs are right: `accy-run --check` and `Program.check`."""
