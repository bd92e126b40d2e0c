"""A PyTorch model as a Program."""
