"""The language's builder of `tiny` programs, for `.tiny` and Python, on the array builder in `dialects/tiny`.

It adds the language's own types, promotion and axis names: `functions` is its library, and `core` builds for it.
"""

# Importing it registers the language's functions and NumPy's with `Tensor`, on which they are built.
from accy.frontends.builder import numpy_api as numpy_api
