"""Transforms that turn a `tiny` program into another: its derivatives, and its batched form."""
