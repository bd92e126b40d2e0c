"""Cuts encoded instructions into pages, and adds the fetches and swaps that lead from each page to the next.

Each page loads the one that will follow it, so that fetching overlaps with running. A loop that fits a page is never
split; a longer one branches back by loading its first page again.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from accy.dialects.tpu import isa
from accy.dialects.tpu.encoding import encode
from accy.dialects.tpu.hardware import Hardware
from accy.dialects.tpu.isa import FETCH_WORDS, WORD_BYTES, Address, Bank
from accy.support.rounding import ceil_div, round_up

# The words left in a page after its fetch and its longest ending: repeat, fetch, swap.
PAGE_ROOM = isa.PAGE_WORDS - FETCH_WORDS - (1 + FETCH_WORDS + 1)
# Pages start on the widest beat, so that fetching one takes no more beats than it must.
PAGE_ALIGNMENT_WORDS = 4


class Encoded(NamedTuple):
    instruction: isa.Instruction
    code: bytes
    layer: int

    @staticmethod
    def of(instruction: isa.Instruction, layer: int) -> "Encoded":
        return Encoded(instruction, encode(instruction), layer)

    @property
    def words(self) -> int:
        return len(self.code) // WORD_BYTES


class Loop(NamedTuple):
    repeat: isa.Repeat
    body: list["Encoded | Loop"]
    words: int
    layer: int


class PageSizes(NamedTuple):
    """The words after which the boot page, and each later one, ends at the next gap between two tiles."""

    boot: int = PAGE_ROOM
    later: int = PAGE_ROOM


@dataclass
class _Page:
    lines: list[Encoded] = field(default_factory=list)
    words: int = 0
    # The index in `lines` of the first gap between two tiles. A fetch there holds up no load that the units wait for.
    gap: int | None = None
    # The loop that ends with this page, and the page that it starts on.
    closes: tuple[Loop, int] | None = None

    def add(self, node: Encoded | Loop) -> None:
        """Append an instruction, or a whole loop."""
        if isinstance(node, Loop):
            start = self.words
            for each in node.body:
                self.add(each)
            node = Encoded.of(replace(node.repeat, target=start), node.layer)
        self.lines.append(node)
        self.words += node.words


def paginate(
    nodes: Iterable[Encoded | Loop], sizes: PageSizes, first_word: int, hardware: Hardware
) -> dict[int, list[Encoded]]:
    """The instructions of each page, by its word address, which is `first_word` or later."""
    pages = [_Page()]
    _fill(pages, nodes, sizes)
    extents = _extents(pages, first_word)
    return {word: _completed(pages, index, extents, hardware) for index, (word, _) in enumerate(extents)}


def _is_between_tiles(before: Encoded, node: Encoded | Loop) -> bool:
    has_ended = isinstance(before.instruction, isa.Vector | isa.Store | isa.Repeat)
    goes_on = isinstance(node, Encoded) and isinstance(node.instruction, isa.Vector | isa.Store)
    return has_ended and not goes_on


def _fill(pages: list[_Page], nodes: Iterable[Encoded | Loop], sizes: PageSizes) -> None:
    for node in nodes:
        if (page := pages[-1]).lines:
            is_gap = _is_between_tiles(page.lines[-1], node)
            is_long = page.words >= (sizes.boot if len(pages) == 1 else sizes.later)
            if page.words + node.words > PAGE_ROOM or (is_gap and is_long):
                pages.append(page := _Page())
            elif is_gap and page.gap is None:
                page.gap = len(page.lines)
        if isinstance(node, Loop) and node.words > PAGE_ROOM:
            first_page = len(pages) - 1
            _fill(pages, node.body, sizes)
            pages[-1].closes = node, first_page
            pages.append(_Page())
        else:
            page.add(node)


def _extents(pages: list[_Page], word: int) -> list[tuple[int, int]]:
    """Each page's word address, and its length with the instructions that `_completed` adds."""
    extents = []
    for page in pages:
        word = round_up(word, PAGE_ALIGNMENT_WORDS)
        overhead = 1 if page is pages[-1] else FETCH_WORDS + 1 + (1 + FETCH_WORDS if page.closes else 0)
        extents.append((word, page.words + overhead))
        word += page.words + overhead
    return extents


def _completed(pages: list[_Page], index: int, extents: list[tuple[int, int]], hardware: Hardware) -> list[Encoded]:
    page = pages[index]
    layer = page.closes[0].layer if page.closes else page.lines[0].layer if page.lines else -1
    last_layer = page.lines[-1].layer if page.lines else layer

    def fetch(page_index: int, owner: int) -> Encoded:
        address, size = (words * WORD_BYTES for words in extents[page_index])
        beats = ceil_div(size, hardware.bus_bytes)
        return Encoded.of(isa.Load(memory=Address(address), bank=Bank.CODE, run=size, beats=beats), owner)

    if page is pages[-1]:
        return [*page.lines, Encoded.of(isa.Halt(), last_layer)]
    # Without a gap the fetch comes first, except that the boot page's loads are the ones that everything waits for.
    at = page.gap or (0 if index else len(page.lines))
    # Jump targets were counted without the fetch.
    after = [
        Encoded.of(replace(line.instruction, target=line.instruction.target + FETCH_WORDS), line.layer)
        if isinstance(line.instruction, isa.Repeat)
        else line
        for line in page.lines[at:]
    ]
    following = page.closes[1] if page.closes else index + 1
    lines = [*page.lines[:at], fetch(following, page.lines[at - 1].layer if at else layer), *after]
    if page.closes:
        lines += (
            Encoded.of(replace(page.closes[0].repeat, target=extents[index][1] - 1), layer),
            fetch(index + 1, layer),
        )
    return [*lines, Encoded.of(isa.Swap(), last_layer)]
