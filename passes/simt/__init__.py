"""Passes that make and refine `simt` code."""
