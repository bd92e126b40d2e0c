"""Passes that take `tiny` to the `tpu` dialect, and on to instructions."""
