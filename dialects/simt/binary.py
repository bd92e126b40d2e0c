"""The binary format that the core fetches: each kernel's header and code, padded to whole chunks."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accy.dialects.simt import isa
from accy.dialects.simt.isa import CHUNK_BYTES, HEADER_SLOTS, INSTRUCTION_BYTES, Instruction, Opcode
from accy.support.rounding import ceil_div

HEADER_BYTES = HEADER_SLOTS * INSTRUCTION_BYTES


class Launch(NamedTuple):
    """A kernel as the core sees it: its launch dimensions, shared memory and code."""

    blocks: int
    threads: int
    shared_bytes: int
    code: tuple[Instruction, ...]

    @property
    def chunks(self) -> int:
        return ceil_div(HEADER_BYTES + len(self.code) * INSTRUCTION_BYTES, CHUNK_BYTES)


def assemble(launches: Sequence[Launch]) -> bytes:
    parts = []
    for index, launch in enumerate(launches):
        next_chunks = launches[index + 1].chunks if index + 1 < len(launches) else 0
        header = isa.pack(isa.HEADER_BITS, launch._asdict() | {"next_chunks": next_chunks})
        targets = isa.branch_targets(launch.code)
        code = b"".join(isa.encode(instruction, targets.get(slot)) for slot, instruction in enumerate(launch.code))
        parts.append((header.to_bytes(HEADER_BYTES, "little") + code).ljust(launch.chunks * CHUNK_BYTES, b"\0"))
    return b"".join(parts)


def disassemble(binary: bytes) -> Iterator[Launch]:
    start = 0
    while start < len(binary):
        header, code = isa.unpack(isa.HEADER_BITS, binary[start : start + HEADER_BYTES]), list[Instruction]()
        while not code or code[-1].opcode is not Opcode.EXIT:
            at = start + HEADER_BYTES + len(code) * INSTRUCTION_BYTES
            code.append(isa.decode(binary[at : at + INSTRUCTION_BYTES]))
        launch = Launch(header["blocks"], header["threads"], header["shared_bytes"], tuple(code))
        yield launch
        start += launch.chunks * CHUNK_BYTES
