"""Programs written in Python, and the semantics that users give them."""

# Importing it registers NumPy's functions with `Tensor`, on which they are built.
from accy.frontends.tracing import numpy_api as numpy_api
