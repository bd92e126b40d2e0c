"""The `tpu-check-types` pass."""

from dataclasses import dataclass

from accy.passes.tiny.legalise import Legalise


@dataclass(frozen=True)
class CheckTypes(Legalise):
    """Legalise for `tpu`, which runs every primitive on every type."""

    name = "tpu-check-types"
    target: str = "tpu"
