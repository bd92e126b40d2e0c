"""Passes that lower to `simt`, schedule its instructions and allocate its registers."""
