"""Markers that record a proof about a module. Parsing drops a marker if the module's text has been edited."""

import hashlib
from dataclasses import dataclass

from accy.dialects.records import RecordOp


@dataclass(frozen=True)
class ContentHash:
    # A hash of the printed module, set only in text. A marker without one is trusted. Stored IR has this field's name.
    seal: str = ""

    @staticmethod
    def of(text: str) -> "ContentHash":
        return ContentHash(hashlib.sha256(text.encode()).hexdigest()[:12])


class ProofMarker(RecordOp[ContentHash]):
    record_type = ContentHash
