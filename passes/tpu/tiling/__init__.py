"""How a kernel becomes loops of instructions: the parts of the `tpu-tile` pass."""
