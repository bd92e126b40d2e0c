"""Passes that turn matrix products into warp-specialised TMA and `wgmma` pipelines for Hopper."""
