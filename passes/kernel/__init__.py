"""Passes on the `kernel` dialect. They know a GPU only by its `kernel.device`."""
