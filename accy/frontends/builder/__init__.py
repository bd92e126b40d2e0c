"""The one builder of `tiny` programs, in NumPy's style, which every front end calls.

`base` and `compositions` work on any front end's tensors. The rest is the language's own types, promotion and axis
names, for `.tiny` and Python: `functions` is its library, and `core` builds for it.
"""

# Importing it registers the language's functions and NumPy's with `Tensor`, on which they are built.
from accy.frontends.builder import numpy_api as numpy_api
