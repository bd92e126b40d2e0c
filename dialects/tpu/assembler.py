"""Turns the layers of a planned, synchronised module into pages of machine code.

Code goes after the data in memory. Each page starts by loading the one that will follow it, so that
fetching overlaps with running. A loop that fits a page is never split; a longer one branches back by
loading its first page again.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from accy.dialects.locations import span_of
from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.encoding import decode, encode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import FETCH_WORDS, WORD_BYTES, Address, Bank, Unit
from accy.dialects.tpu.timing import InstructionStream, Milestone, SizedInstruction
from accy.support.diagnostics import Error
from accy.support.rounding import ceil_div, round_up

# The words left in a page after its opening fetch and its longest ending: repeat, fetch, swap.
PAGE_ROOM = isa.PAGE_WORDS - FETCH_WORDS - (1 + FETCH_WORDS + 1)
# Pages start on the widest beat, so that fetching one takes no more beats than it must.
PAGE_ALIGNMENT_WORDS = 4


@dataclass(frozen=True)
class Assembly:
    stream: InstructionStream
    code: bytes
    # Each page's word address and length. `code` starts with the first page.
    pages: list[tuple[int, int]]
    layers: list[ops.LayerInfo]
    # The milestone at which each layer is complete.
    milestones: list[Milestone]
    # The word address at which each contiguous range of one layer's instructions starts, and that layer's index, or -1.
    owners: list[tuple[int, int]]


class _Encoded(NamedTuple):
    instruction: isa.Instruction
    code: bytes
    layer: int

    @staticmethod
    def of(instruction: isa.Instruction, layer: int) -> "_Encoded":
        return _Encoded(instruction, encode(instruction), layer)

    @property
    def words(self) -> int:
        return len(self.code) // WORD_BYTES


class _Loop(NamedTuple):
    repeat: isa.Repeat
    body: list["_Encoded | _Loop"]
    words: int
    layer: int


@dataclass
class _Page:
    lines: list[_Encoded] = field(default_factory=list)
    words: int = 0
    # The loop that ends with this page, and the page that it starts on.
    closes: tuple[_Loop, int] | None = None


def assemble(module: ModuleOp, hardware: Hardware) -> Assembly:
    layers = [op for op in module.ops if isinstance(op, ops.Layer)]
    pages = [_Page()]
    milestones = []
    issued: Counter[Unit] = Counter()
    for index, layer in enumerate(layers):
        rings = [buffer.result for buffer in layer.buffers if buffer.record.slots > 1]
        counters = {ring: isa.LOOP_COUNTERS + number for number, ring in enumerate(rings)}
        _paginate(_LayerReader(index, counters, issued, hardware).read(layer.body, depth=0, executions=1), pages)
        milestones.append(Milestone(issued[Unit.VECTOR], issued[Unit.STORE]))

    buffers = [op.record for op in module.ops if isinstance(op, ops.Buffer) and op.record.bank is Bank.MEMORY]
    data_bytes = max(((storage.address or 0) + storage.bytes + storage.margin for storage in buffers), default=0)
    extents = _page_extents(pages, ceil_div(data_bytes, WORD_BYTES))
    code, instructions, owners = bytearray(), {}, list[tuple[int, int]]()
    for index, (word, _) in enumerate(extents):
        code += bytes((word - extents[0][0]) * WORD_BYTES - len(code))
        for line in _complete_page(pages, index, extents, hardware):
            if not owners or owners[-1][1] != line.layer:
                owners.append((word, line.layer))
            instructions[word] = SizedInstruction(line.instruction, line.words)
            code += line.code
            word += line.words
    stream = InstructionStream(instructions, *extents[0])
    return Assembly(stream, bytes(code), extents, [layer.record for layer in layers], milestones, owners)


def disassemble(code: bytes, pages: Sequence[Sequence[int]]) -> InstructionStream:
    (boot_word, boot_words), instructions = pages[0], dict[int, SizedInstruction]()
    for word, words in pages:
        start = (word - boot_word) * WORD_BYTES
        found = dict(decode(code[start : start + words * WORD_BYTES]))
        instructions |= {word + at: SizedInstruction(found[at], end - at) for at, end in pairwise([*found, words])}
    return InstructionStream(instructions, boot_word, boot_words)


@dataclass
class _LayerReader:
    layer: int
    counters: dict[SSAValue, int]
    issued: Counter[Unit]
    hardware: Hardware

    def read(self, block: Block, depth: int, executions: int) -> list[_Encoded | _Loop]:
        nodes: list[_Encoded | _Loop] = []
        for op in block.ops:
            if isinstance(op, ops.JobOp):
                self.issued[op.record.unit] += executions
                try:
                    nodes.append(_Encoded.of(self._relocated(op), self.layer))
                except ValueError as error:
                    raise Error(f"{op.name} cannot be encoded: {error}", span_of(op)) from None
            elif isinstance(op, ops.Rotate) and op.operands[0] in self.counters:
                slots = ops.buffer_of(op.operands[0]).record.slots
                nodes.append(_Encoded.of(isa.Rotate(self.counters[op.operands[0]], slots), self.layer))
            elif isinstance(op, ops.Loop):
                body = self.read(op.body, depth + 1, executions * op.record.count)
                words = sum(node.words for node in body) + 1
                nodes.append(_Loop(isa.Repeat(depth, op.record.count), body, words, self.layer))
        return nodes

    def _relocated(self, op: ops.JobOp[isa.Job]) -> isa.Job:
        addresses: dict[str, Any] = {}
        for access, operand in zip(op.record.accesses(), op.operands, strict=True):
            storage = ops.buffer_of(operand).record
            offset, strides, terms = getattr(op.record, access.field)
            if operand in self.counters:
                terms = (*terms, (self.counters[operand], storage.bytes))
            start = storage.address or 0
            if storage.bank.is_virtual:
                first_bank, start = divmod(start, self.hardware.bank_bytes)
                addresses[access.bank_field] = Bank(first_bank)
            addresses[access.field] = Address(offset + start, strides, terms)
        return replace(op.record, **addresses)


def _paginate(nodes: Iterable[_Encoded | _Loop], pages: list[_Page]) -> None:
    for node in nodes:
        if pages[-1].words and pages[-1].words + node.words > PAGE_ROOM:
            pages.append(_Page())
        page, first_page = pages[-1], len(pages) - 1
        if isinstance(node, _Encoded):
            page.lines.append(node)
            page.words += node.words
        elif node.words <= PAGE_ROOM:
            start = page.words
            _paginate(node.body, pages)
            page.lines.append(_Encoded.of(replace(node.repeat, target=start), node.layer))
            page.words += 1
        else:
            _paginate(node.body, pages)
            pages[-1].closes = node, first_page
            pages.append(_Page())


def _page_extents(pages: list[_Page], word: int) -> list[tuple[int, int]]:
    """Each page's word address, and its length with the instructions that `_complete_page` adds."""
    extents = []
    for page in pages:
        word = round_up(word, PAGE_ALIGNMENT_WORDS)
        overhead = 1 if page is pages[-1] else FETCH_WORDS + 1 + (1 + FETCH_WORDS if page.closes else 0)
        extents.append((word, page.words + overhead))
        word += page.words + overhead
    return extents


def _complete_page(
    pages: list[_Page], index: int, extents: list[tuple[int, int]], hardware: Hardware
) -> list[_Encoded]:
    page = pages[index]
    layer = page.closes[0].layer if page.closes else page.lines[0].layer if page.lines else -1
    last_layer = page.lines[-1].layer if page.lines else layer

    def fetch(page_index: int) -> _Encoded:
        address, size = (words * WORD_BYTES for words in extents[page_index])
        beats = ceil_div(size, hardware.bus_bytes)
        return _Encoded.of(isa.Load(memory=Address(address), bank=Bank.CODE, run=size, beats=beats), layer)

    if page is pages[-1]:
        return [*page.lines, _Encoded.of(isa.Halt(), last_layer)]
    # Jump targets were counted without the fetch that now opens the page.
    lines = [
        _Encoded.of(replace(line.instruction, target=line.instruction.target + FETCH_WORDS), line.layer)
        if isinstance(line.instruction, isa.Repeat)
        else line
        for line in page.lines
    ]
    swap = _Encoded.of(isa.Swap(), last_layer)
    if page.closes is None:
        return [fetch(index + 1), *lines, swap]
    loop, first_page = page.closes
    to_swap = _Encoded.of(replace(loop.repeat, target=extents[index][1] - 1), layer)
    return [fetch(first_page), *lines, to_swap, fetch(index + 1), swap]
