"""A TFLite model as a Program, and its comparison with LiteRT."""
