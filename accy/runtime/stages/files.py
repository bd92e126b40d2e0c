"""The `.accy` file. docs/ARTIFACTS.md has its layout."""

import hashlib
import json
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Protocol

from accy.backends.base import Binding, Image, Options
from accy.runtime.driver import ARTIFACT_SUFFIX, is_artifact
from accy.runtime.stages.summaries import KernelSummary, Schedule
from accy.support import limits
from accy.support.diagnostics import Error, UsageError
from accy.support.dtypes import DType, Interval, Port, TensorSpec
from accy.support.files import atomic_write

# As in PNG, a transfer that takes the file for text spoils these bytes.
MAGIC = b"\x89ACCY\r\n\x1a"
VERSION = 1
# The magic, the version, and the sizes of the file and of the manifest. Every version starts so.
HEADER = struct.Struct("<8sIQQ")
DIGEST_BYTES = hashlib.sha256().digest_size
# The inputs of an ONNX model that became constants: each one's value in nested lists, or None for its initializer.
FixedInputs = Mapping[str, Any]


class Provenance(Protocol):
    """What an artifact knows besides its image. Working that out takes time, which a plain run need not spend."""

    @property
    def kernels(self) -> Sequence[KernelSummary]: ...

    @property
    def source_ir(self) -> str: ...

    @property
    def source_digest(self) -> str: ...

    @property
    def fixed_inputs(self) -> FixedInputs: ...


@dataclass(frozen=True, repr=False, eq=False)
class Contents:
    """What a file holds of an artifact."""

    target: str
    revision: int
    options: Options
    image: Image
    provenance: Provenance
    label: str = ""


@dataclass(frozen=True)
class _Stored:
    kernels: Sequence[KernelSummary]
    source_digest: str
    packed_source: bytes
    fixed_inputs: FixedInputs

    @property
    def source_ir(self) -> str:
        try:
            return zlib.decompressobj().decompress(self.packed_source, limits.IR_BYTES).decode()
        except (zlib.error, ValueError) as error:
            raise Error(f"the source in this artifact is damaged: {error}") from None


def require_suffix(path: Path) -> None:
    """Nothing would load it otherwise."""
    if not is_artifact(path):
        raise UsageError(f"an artifact's name must end in {ARTIFACT_SUFFIX}, which {path} does not")


def write_artifact(path: Path, contents: Contents) -> None:
    require_suffix(path)
    with atomic_write(path) as stream:
        stream.writelines(encoded(contents))


def encoded(contents: Contents) -> Iterator[bytes]:
    options, image, provenance = contents.options, contents.image, contents.provenance
    if len(source := provenance.source_ir.encode()) > limits.IR_BYTES:
        raise Error(
            f"the program's IR, which an artifact holds, is larger than the limit of {limits.IR_BYTES >> 20} MiB"
        )
    parts = [zlib.compress(source, 1), *image.code, *(data for _, data in image.constants)]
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
        "source": {"bytes": len(parts[0]), "digest": provenance.source_digest},
        "code": [len(part) for part in image.code],
        "constants": [{"address": address, "bytes": len(data)} for address, data in image.constants],
    } | ({"fixed_inputs": provenance.fixed_inputs} if provenance.fixed_inputs else {})
    text, digest = json.dumps(manifest, sort_keys=True).encode(), hashlib.sha256()
    size = HEADER.size + len(text) + sum(map(len, parts)) + DIGEST_BYTES
    for part in (HEADER.pack(MAGIC, VERSION, size, len(text)), text, *parts):
        digest.update(part)
        yield part
    yield digest.digest()


def read_artifact(path: Path) -> Contents:
    try:
        with path.open("rb") as stream:
            head = stream.read(HEADER.size)
            _check_header(path, head, path.stat().st_size)
            data = head + stream.read()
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
    sizes = [manifest["source"]["bytes"], *manifest["code"], *(each["bytes"] for each in manifest["constants"])]
    if sum(sizes) != len(payload):
        raise ValueError("its parts do not fill the file")
    source, *parts = (bytes(payload[start:end]) for start, end in pairwise(accumulate(sizes, initial=0)))
    count, addresses = len(manifest["code"]), (each["address"] for each in manifest["constants"])
    inputs, outputs = ([_binding(**each) for each in manifest[side]] for side in ("inputs", "outputs"))
    constants = list(zip(addresses, parts[count:], strict=True))
    kernels = tuple(_summary(**each) for each in manifest["kernels"])
    return Contents(
        manifest["target"],
        int(manifest["revision"]),
        Options(manifest["opt"], manifest["hw"], manifest["schedule"]),
        Image(manifest["hw"], inputs, outputs, constants, parts[:count], manifest["details"]),
        _Stored(kernels, manifest["source"]["digest"], source, dict(manifest.get("fixed_inputs", {}))),
        manifest["label"],
    )


def _binding_fields(binding: Binding) -> dict[str, Any]:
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


def _summary(schedule: list[Any], grid: list[int], block: list[int], **others: Any) -> KernelSummary:
    return KernelSummary(
        schedule=Schedule(schedule[0], tuple(schedule[1])), grid=tuple(grid), block=tuple(block), **others
    )
