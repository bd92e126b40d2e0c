"""PTX code generation from `kernel.launch` and `hopper.launch`."""
