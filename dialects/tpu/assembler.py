"""Turns the layers of a planned, synchronised module into machine code, which goes after the data in memory."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, SSAValue

from accy.dialects.locations import span_of
from accy.dialects.tpu import isa, ops
from accy.dialects.tpu.encoding import decode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import WORD_BYTES, Address, Bank, Unit
from accy.dialects.tpu.paging import Encoded, Loop, PageSizes, paginate
from accy.dialects.tpu.timing import InstructionStream, Milestone, SizedInstruction, predict
from accy.support.diagnostics import Error
from accy.support.rounding import ceil_div

# The page sizes to try. Full pages take the fewest fetches. Short ones start a run sooner, and each of their fetches
# fits between two tiles' loads.
PAGE_SIZES = PageSizes(), PageSizes(48, 48), PageSizes(0, 128)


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


def assemble(module: ModuleOp, hardware: Hardware, page_sizes: Sequence[PageSizes] = PAGE_SIZES) -> Assembly:
    """The module's code, in pages of whichever of `page_sizes` the cost model finds fastest."""
    layers = [op for op in module.ops if isinstance(op, ops.Layer)]
    nodes, milestones, issued = list[Encoded | Loop](), [], Counter[Unit]()
    for index, layer in enumerate(layers):
        free = iter(isa.SLOT_COUNTERS)
        counters: dict[SSAValue, int] = {
            buffer.result: isa.ACCUMULATOR_COUNTER if buffer.record.is_accumulator_ring(hardware) else next(free)
            for buffer in layer.buffers
            if buffer.record.slots > 1
        }
        nodes += _LayerReader(index, counters, issued, hardware).read(layer.body, depth=0, executions=1)
        milestones.append(Milestone(issued[Unit.VECTOR], issued[Unit.STORE]))

    buffers = [op.record for op in module.ops if isinstance(op, ops.Buffer) and op.record.bank is Bank.MEMORY]
    data_bytes = max(((storage.address or 0) + storage.bytes + storage.margin for storage in buffers), default=0)
    layouts = (paginate(nodes, sizes, ceil_div(data_bytes, WORD_BYTES), hardware) for sizes in page_sizes)
    records = [layer.record for layer in layers]
    options = [_linked(pages, records, milestones) for pages in {tuple(each): each for each in layouts}.values()]
    return options[0] if len(options) == 1 else min(options, key=lambda each: predict(each.stream, hardware).cycles)


def _linked(
    pages: Mapping[int, Sequence[Encoded]], layers: list[ops.LayerInfo], milestones: list[Milestone]
) -> Assembly:
    extents = [(word, sum(line.words for line in lines)) for word, lines in pages.items()]
    code, instructions, owners = bytearray(), {}, list[tuple[int, int]]()
    for word, lines in pages.items():
        code += bytes((word - extents[0][0]) * WORD_BYTES - len(code))
        for line in lines:
            if not owners or owners[-1][1] != line.layer:
                owners.append((word, line.layer))
            instructions[word] = SizedInstruction(line.instruction, line.words)
            code += line.code
            word += line.words
    return Assembly(InstructionStream(instructions, *extents[0]), bytes(code), extents, layers, milestones, owners)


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

    def read(self, block: Block, depth: int, executions: int) -> list[Encoded | Loop]:
        nodes: list[Encoded | Loop] = []
        for op in block.ops:
            if isinstance(op, ops.JobOp):
                self.issued[op.record.unit] += executions
                try:
                    nodes.append(Encoded.of(self._relocated(op), self.layer))
                except ValueError as error:
                    raise Error(f"{op.name} cannot be encoded: {error}", span_of(op)) from None
            elif isinstance(op, ops.Rotate) and op.operands[0] in self.counters:
                slots = ops.buffer_of(op.operands[0]).record.slots
                nodes.append(Encoded.of(isa.Rotate(self.counters[op.operands[0]], slots), self.layer))
            elif isinstance(op, ops.Loop):
                body = self.read(op.body, depth + 1, executions * op.record.count)
                words = sum(node.words for node in body) + 1
                nodes.append(Loop(isa.Repeat(depth, op.record.count), body, words, self.layer))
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
