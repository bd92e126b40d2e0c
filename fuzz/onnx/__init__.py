"""The differential fuzzer of the ONNX importer: `python -m accy.fuzz.onnx.command`. It needs onnx and onnxruntime."""
