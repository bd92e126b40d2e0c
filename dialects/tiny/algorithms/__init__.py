"""Algorithms as array code, for any array builder: scans, sorting, scatters and einsum. They leave only primitives.

The caller has checked the arguments: axes count from 0, no tensor is empty, and indices are in bounds and not negative.
"""
