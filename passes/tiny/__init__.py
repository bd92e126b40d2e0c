"""Passes on the `tiny` dialect."""
