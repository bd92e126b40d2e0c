"""Code that the `hopper` passes share. No module here defines a pass."""
