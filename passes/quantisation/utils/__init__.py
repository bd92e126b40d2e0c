"""Quantised values and their integer arithmetic, which the patterns and the importers share."""
