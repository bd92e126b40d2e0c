"""QDQ fusion: the pass that turns float operations between `dequantise` and `quantise` into integer ones."""
