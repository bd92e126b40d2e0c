"""What the importers of ONNX and TFLite share: a graph, its translation, and the operators that both have."""
