"""Code that the `simt` passes share. No module here defines a pass."""
