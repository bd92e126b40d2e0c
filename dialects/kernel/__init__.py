"""The `kernel` dialect: GPU programs that belong to no GPU in particular."""
