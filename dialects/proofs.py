"""Marks that say that something was proved of a module, and that lapse if its text is edited."""

import hashlib
from dataclasses import dataclass

from accy.dialects.records import RecordOp


@dataclass(frozen=True)
class ContentHash:
    # Only text has one: a hash of the module as it was printed. Without it, the claim is the writer's own.
    seal: str = ""

    @staticmethod
    def of(text: str) -> "ContentHash":
        return ContentHash(hashlib.sha256(text.encode()).hexdigest()[:12])


class ProofMarker(RecordOp[ContentHash]):
    record_type = ContentHash
