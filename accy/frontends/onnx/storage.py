"""Reads the elements of a model's tensors, from its own file or from external data beside it."""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from accy.frontends.graphs.tensors import ElementType
from accy.support import limits
from accy.support.diagnostics import Error
from accy.support.dtypes import Array


def numpy_type(code: int) -> ElementType:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except (KeyError, TypeError):
        raise Error(f"ONNX has no element type {code}") from None


@dataclass
class Storage:
    model: Path
    # The external data files that have been read, as an ordered set.
    files: dict[Path, None] = field(default_factory=dict)

    def array(self, tensor: TensorProto) -> Array:
        subject = f"the tensor {tensor.name!r} of {self.model}"
        if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) > limits.TENSOR_ELEMENTS:
            raise Error(
                f"{subject} has the shape {list(tensor.dims)}; the limit is {limits.TENSOR_ELEMENTS:,} elements"
            )
        size = math.prod(tensor.dims) * numpy_type(tensor.data_type).itemsize
        try:
            if tensor.data_location == TensorProto.EXTERNAL:
                data = self._external({each.key: each.value for each in tensor.external_data}, size, subject)
                tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
            return numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise Error(f"{subject} is damaged: {error}") from None

    def _external(self, entries: dict[str, str], size: int, subject: str) -> bytes:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if offset < 0 or not 0 <= length <= size:
            raise ValueError(f"it cannot be {length} bytes at offset {offset}")
        path = self._confined(entries.get("location", ""), subject)
        if not path.is_file():
            raise Error(f"{subject} is in the external data file {path}, which is missing")
        try:
            with path.open("rb") as stream:
                stream.seek(offset)
                data = stream.read(length)
        except OSError as error:
            raise Error(f"cannot read {path}, which has {subject}: {error.strerror}") from None
        if "length" in entries and len(data) < length:
            raise Error(f"the external data file {path} is cut short: it ends before {subject} does")
        self.files[path] = None
        return data

    def _confined(self, location: str, subject: str) -> Path:
        """The path of external data, which must lie in the model's folder.

        A download cache links a model and its data to files in one other folder, which then counts as the model's too.
        """
        path = self.model.parent / location
        try:
            real, folder, store = path.resolve(), self.model.parent.resolve(), self.model.resolve().parent
        except (OSError, RuntimeError):
            raise Error(f"{subject} is in the external data file {path}, whose links cannot be followed") from None
        is_plain = not Path(location).is_absolute() and ".." not in Path(location).parts
        if not (is_plain and (real.is_relative_to(folder) or real.parent == store)):
            raise Error(f"{subject} has its external data at {location!r}, which leaves the model's folder")
        return path
