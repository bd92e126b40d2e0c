"""Code that the `tpu` passes share. No module here defines a pass."""
