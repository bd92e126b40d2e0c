"""Imports ONNX models as `tiny` programs. Nothing else imports this package until a model is loaded."""

from accy.support.diagnostics import ToolError

try:
    import onnx  # noqa: F401
except ImportError:
    raise ToolError("reading .onnx files needs the package onnx", notes=["pip install 'accy[onnx]'"]) from None
