"""accy's version. It is in the source, since a tree that is not installed has no package metadata."""

__version__ = "0.1.0"
