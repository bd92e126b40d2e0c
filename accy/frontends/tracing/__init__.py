"""Programs written in Python, and the semantics that users give them."""
