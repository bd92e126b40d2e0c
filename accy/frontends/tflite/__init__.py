"""Imports TFLite models as `tiny` programs. Nothing else imports this package until a model is loaded."""

from accy.support.diagnostics import ToolError

try:
    from ai_edge_litert import schema_py_generated  # noqa: F401
except ImportError:
    raise ToolError(
        "reading .tflite files needs the package ai-edge-litert", notes=["pip install 'accy[tflite]'"]
    ) from None
