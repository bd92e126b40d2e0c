"""Imports PyTorch models through PyTorch's ONNX exporter. Nothing else imports this package until `from_torch`."""

from importlib.util import find_spec

from accy.support.diagnostics import ToolError

if missing := [name for name in ("torch", "onnx", "onnxscript") if not find_spec(name)]:
    raise ToolError(f"from_torch needs the package {missing[0]}", notes=["pip install 'accy[torch]'"])
