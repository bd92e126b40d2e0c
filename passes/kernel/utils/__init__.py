"""Code that the `kernel` passes share. No module here defines a pass."""
