"""The commands, reports and sweeps."""
