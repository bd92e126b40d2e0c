"""The `.tiny` language: its grammar, and its translation to the `tiny` dialect."""
