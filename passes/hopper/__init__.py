"""Passes that turn matrix products into pipelines for Hopper's tensor cores."""
