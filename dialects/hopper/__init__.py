"""The `hopper` dialect: what sm_90a adds to `kernel`, and a matrix product that is planned for it."""
