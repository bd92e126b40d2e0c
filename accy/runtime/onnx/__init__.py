"""An imported ONNX model as a `Program`, and its comparison with onnxruntime."""
