"""Programs, their compilation and their artifacts: what the Python API is made of."""
