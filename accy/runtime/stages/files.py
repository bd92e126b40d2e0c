"""The `.accy` file. docs/ARTIFACTS.md has its layout."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Binding, Image, Options
from accy.dialects.text import parse_module
from accy.runtime.driver import ARTIFACT_SUFFIX, is_artifact
from accy.runtime.stages.constant_views import ConstantView, SourceConstant, find_views
from accy.runtime.stages.summaries import KernelSummary, Schedule
from accy.support import limits
from accy.support.diagnostics import Error, Source, UsageError
from accy.support.dtypes import DType, Interval, Port, TensorSpec
from accy.support.files import atomic_write

# As in PNG, a transfer that takes the file for text spoils these bytes.
MAGIC = b"\x89ACCY\r\n\x1a"
VERSION = 2
# The magic, the version, and the sizes of the file and of the manifest. Every version starts with these.
HEADER = struct.Struct("<8sIQQ")
DIGEST_BYTES = hashlib.sha256().digest_size
# The inputs of an imported model that became constants: each one's value in nested lists, or None for its initializer.
FixedInputs = Mapping[str, object]


class SourceIR(NamedTuple):
    """A program's IR, and the large constants that its text refers to."""

    text: str
    constants: Sequence[SourceConstant]

    def parse(self, name: str) -> ModuleOp:
        return parse_module(Source(name, self.text), (each.data for each in self.constants))


class Provenance(Protocol):
    """An artifact's kernel summaries and source. They are computed lazily, since a plain run needs neither."""

    @property
    def kernels(self) -> Sequence[KernelSummary]: ...

    @property
    def source_ir(self) -> SourceIR: ...

    @property
    def source_digest(self) -> str: ...

    @property
    def fixed_inputs(self) -> FixedInputs: ...


@dataclass(frozen=True, repr=False, eq=False)
class Contents:
    """The fields of an artifact that its file holds."""

    target: str
    revision: int
    options: Options
    image: Image
    provenance: Provenance
    label: str = ""


@dataclass(frozen=True)
class _StoredProvenance:
    kernels: Sequence[KernelSummary]
    source_digest: str
    compressed_text: bytes
    views: Sequence[ConstantView]
    # The image's constants, and then those that only the source has.
    constants: Sequence[bytes]
    fixed_inputs: FixedInputs

    @property
    def source_ir(self) -> SourceIR:
        try:
            text = zlib.decompressobj().decompress(self.compressed_text, limits.IR_BYTES).decode()
            return SourceIR(text, [view.read(self.constants) for view in self.views])
        except (zlib.error, ValueError, TypeError, IndexError) as error:
            raise Error(f"the source in this artifact is damaged: {error}") from None


def require_suffix(path: Path) -> None:
    """`accy.load` recognises an artifact only by its suffix."""
    if not is_artifact(path):
        raise UsageError(f"an artifact's name must end in {ARTIFACT_SUFFIX}, which {path} does not")


def write_artifact(path: Path, contents: Contents) -> None:
    require_suffix(path)
    with atomic_write(path) as stream:
        stream.writelines(encoded(contents))


def encoded(contents: Contents) -> Iterator[bytes]:
    options, image, provenance = contents.options, contents.image, contents.provenance
    source = provenance.source_ir
    if len(source_text := source.text.encode()) > limits.IR_BYTES:
        raise Error(
            f"the program's IR, which an artifact holds, is larger than the limit of {limits.IR_BYTES >> 20} MiB"
        )
    constants, views = [data for _, data in image.constants], []
    for constant, view in zip(source.constants, find_views(source.constants, constants), strict=True):
        views.append(view or ConstantView(len(constants), DType.U8, DType.U8, (len(constant.data),), (1,)))
        constants += [] if view else [constant.data]
    parts = [zlib.compress(source_text, 1), *image.code, *constants]
    manifest = {
        "target": contents.target,
        "revision": contents.revision,
        "label": contents.label,
        "opt": options.opt,
        "hw": image.hardware,
        "schedule": options.schedule,
        "inputs": [*map(_binding_fields, image.inputs)],
        "outputs": [*map(_binding_fields, image.outputs)],
        "kernels": [*map(asdict, provenance.kernels)],
        "details": image.details,
        "source": {
            "bytes": len(parts[0]),
            "digest": provenance.source_digest,
            "constants": [len(data) for data in constants[len(image.constants) :]],
            "views": [*map(_view_fields, views)],
        },
        "code": [len(part) for part in image.code],
        "constants": [{"address": address, "bytes": len(data)} for address, data in image.constants],
    } | ({"fixed_inputs": provenance.fixed_inputs} if provenance.fixed_inputs else {})
    text, digest = json.dumps(manifest, sort_keys=True).encode(), hashlib.sha256()
    size = HEADER.size + len(text) + sum(map(len, parts)) + DIGEST_BYTES
    if size > limits.ARTIFACT_BYTES:
        raise Error(f"the artifact would be larger than the limit of {limits.ARTIFACT_BYTES >> 30} GiB")
    for part in (HEADER.pack(MAGIC, VERSION, size, len(text)), text, *parts):
        digest.update(part)
        yield part
    yield digest.digest()


def read_artifact(path: Path) -> Contents:
    try:
        with path.open("rb") as stream:
            _check_header(path, stream.read(HEADER.size), path.stat().st_size)
            stream.seek(0)
            data = stream.read()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    return decoded(path, data)


def _check_header(path: Path, head: bytes, size: int) -> None:
    if not head or not MAGIC.startswith(head[: len(MAGIC)]):
        raise Error(
            f"{path} is {'empty, and ' * (not head)}not an artifact", notes=["accy-opt --emit artifact writes one"]
        )
    if len(head) < HEADER.size:
        raise Error(f"{path} is truncated: it ends inside its header")
    if size != (expected := HEADER.unpack(head)[2]):
        raise Error(
            f"{path} is {'truncated' if size < expected else 'altered'}: it has {size:,} bytes, not {expected:,}"
        )
    if size > limits.ARTIFACT_BYTES:
        raise Error(f"{path} is larger than the limit of {limits.ARTIFACT_BYTES >> 30} GiB")


def decoded(path: Path, data: bytes) -> Contents:
    _check_header(path, data[: HEADER.size], len(data))
    _, version, _, manifest_bytes = HEADER.unpack_from(data)
    body = memoryview(data)[:-DIGEST_BYTES]
    if hashlib.sha256(body).digest() != data[-DIGEST_BYTES:]:
        raise Error(f"{path} is altered or damaged: its contents do not match their checksum")
    if version > VERSION:
        problem = f"{path} is from a newer accy: it has format version {version}, and this one reads up to {VERSION}"
        raise Error(problem, notes=["upgrade accy, or compile the program again with this one"])
    try:
        manifest = json.loads(bytes(body[HEADER.size :][:manifest_bytes]))
        return _contents(manifest, body[HEADER.size + manifest_bytes :])
    except (ValueError, TypeError, KeyError, RecursionError, Error) as error:
        raise Error(f"{path} has a manifest that makes no sense: {error!r}") from None


def _contents(manifest: dict[str, Any], payload: memoryview) -> Contents:
    # Version 1 has every constant of the source in its text.
    source = {"constants": [], "views": []} | manifest["source"]
    sizes = [
        source["bytes"],
        *manifest["code"],
        *(each["bytes"] for each in manifest["constants"]),
        *source["constants"],
    ]
    if sum(sizes) != len(payload):
        raise ValueError("its parts do not fill the file")
    text, *parts = (bytes(payload[start:end]) for start, end in pairwise(accumulate(sizes, initial=0)))
    count, addresses = len(manifest["code"]), [each["address"] for each in manifest["constants"]]
    inputs, outputs = ([_binding(**each) for each in manifest[side]] for side in ("inputs", "outputs"))
    constants = list(zip(addresses, parts[count:], strict=False))
    views, fixed_inputs = [_view(**each) for each in source["views"]], dict(manifest.get("fixed_inputs", {}))
    kernels = tuple(_with_tuples(KernelSummary(**each)) for each in manifest["kernels"])
    return Contents(
        manifest["target"],
        int(manifest["revision"]),
        Options(manifest["opt"], manifest["hw"], manifest["schedule"]),
        Image(manifest["hw"], inputs, outputs, constants, parts[:count], manifest["details"]),
        _StoredProvenance(kernels, source["digest"], text, views, parts[count:], fixed_inputs),
        manifest["label"],
    )


def _view_fields(view: ConstantView) -> dict[str, object]:
    return view._asdict() | {"stored_dtype": str(view.stored_dtype), "dtype": str(view.dtype)}


def _view(constant: int, stored_dtype: str, dtype: str, shape: list[int], strides: list[int]) -> ConstantView:
    return ConstantView(constant, DType[str(stored_dtype).upper()], DType[str(dtype).upper()], (*shape,), (*strides,))


def _binding_fields(binding: Binding) -> dict[str, object]:
    port, address, shape, strides = binding
    declared = {"name": port.name, "dtype": str(port.spec.dtype), "shape": port.spec.shape, "range": port.range}
    return declared | {"address": address, "stored_shape": shape, "strides": strides}


def _binding(
    name: str, dtype: str, shape: list[int], range: list[int] | None, address: int, **layout: list[int] | None
) -> Binding:
    port = Port(name, TensorSpec(DType[str(dtype).upper()], tuple(shape)), Interval(*range) if range else None)
    return Binding(
        port, address, *(None if (each := layout[key]) is None else tuple(each) for key in ("stored_shape", "strides"))
    )


def _with_tuples(read: KernelSummary) -> KernelSummary:
    """A summary as it was before JSON made lists of its tuples."""
    name, block = read.schedule
    return replace(read, schedule=Schedule(name, tuple(block)), grid=tuple(read.grid), block=tuple(read.block))
