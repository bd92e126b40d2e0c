"""Encodes instructions as 128-bit words, and decodes them.

An instruction starts with its head: the header, then its fields, without any trailing words that are all zero. A job
continues with address words: its base addresses, one word for each counter that it depends on, and one for each axis.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, fields
from functools import cache, lru_cache
from itertools import accumulate

from accy.dialects.tpu import isa
from accy.dialects.tpu.isa import Address, Instruction, Job, Wait
from accy.support.rounding import ceil_div

WORD_BITS = 8 * isa.WORD_BYTES
HEADER_WIDTH = sum(isa.HEADER_BITS.values())
ADDRESS_WORD = isa.STREAM_BITS | {"tag": WORD_BITS - sum(isa.STREAM_BITS.values())}


@cache
def packed_fields(kind: type) -> list[Field[object]]:
    return [item for item in fields(kind) if "bits" in item.metadata or "group" in item.metadata]


@cache
def stream_fields(kind: type) -> dict[str, str]:
    """Each address field's name, by the name of its stream."""
    return {item.metadata["stream"]: item.name for item in fields(kind) if "stream" in item.metadata}


@cache
def width(item: Field[object]) -> int:
    if "group" in item.metadata:
        return sum(map(width, packed_fields(item.metadata["group"])))
    return int(item.metadata["bits"])


def queued_bits(unit: isa.Unit) -> tuple[int, int]:
    """How many low bits of a job's body, and of its address streams, a unit's queue has to store."""
    kind: type = next(kind for kind in isa.INSTRUCTIONS.values() if issubclass(kind, Job) and kind.unit is unit)
    ends = dict(zip(isa.STREAM_BITS, accumulate(isa.STREAM_BITS.values()), strict=True))
    return sum(width(item) for item in packed_fields(kind)), max(ends[name] for name in stream_fields(kind))


def encode(instruction: Instruction) -> bytes:
    """The instruction's words. Raises ValueError if a field does not fit."""
    body = pack_fields(instruction) << HEADER_WIDTH
    head_words = max(1, ceil_div(body.bit_length(), WORD_BITS))
    header = {"opcode": int(instruction.opcode), "extra_words": head_words - 1}
    address_words: list[int] = []
    if isinstance(instruction, Job):
        base, terms, axes = _address_words(instruction)
        address_words = [base, *terms, *axes]
        header |= {"terms": len(terms), "axes": len(axes), "waits": _pack_wait(instruction.wait)}
    head = (body | _pack(isa.HEADER_BITS, header)).to_bytes(head_words * isa.WORD_BYTES, "little")
    return head + b"".join(word.to_bytes(isa.WORD_BYTES, "little") for word in address_words)


def decode(code: bytes) -> Iterator[tuple[int, Instruction]]:
    """Each instruction of `code`, with the index of its first word."""
    words = [
        int.from_bytes(code[start : start + isa.WORD_BYTES], "little") for start in range(0, len(code), isa.WORD_BYTES)
    ]
    position = 0
    while position < len(words):
        header = _unpack(isa.HEADER_BITS, words[position])
        kind: type = isa.INSTRUCTIONS[isa.Opcode(header["opcode"])]
        end = position + 1 + header["extra_words"]
        head = sum(word << (WORD_BITS * index) for index, word in enumerate(words[position:end]))
        values = dict(_unpack_fields(kind, head >> HEADER_WIDTH))
        if issubclass(kind, Job):
            tail = words[end : end + 1 + header["terms"] + header["axes"]]
            values |= _decode_loop_nest(kind, [_unpack(ADDRESS_WORD, word) for word in tail], header["terms"])
            wait_counts = header["waits"].to_bytes(len(isa.Unit), "little")
            values["wait"] = Wait(*(count - 1 if count else None for count in wait_counts))
            end += len(tail)
        yield position, kind(**values)
        position = end


def _pack(layout: Mapping[str, int], values: Mapping[str, int]) -> int:
    packed = 0
    for name, size in reversed(list(layout.items())):
        packed = packed << size | values.get(name, 0) % (1 << size)
    return packed


def _unpack(layout: Mapping[str, int], packed: int) -> dict[str, int]:
    values = {}
    for name, size in layout.items():
        packed, values[name] = divmod(packed, 1 << size)
    return values


def pack_fields(record: object) -> int:
    packed = shift = 0
    kind: type = type(record)
    for item in packed_fields(kind):
        value, size = getattr(record, item.name), width(item)
        if "group" in item.metadata:
            packed |= pack_fields(value) << shift
        elif value:
            lowest = -(1 << size - 1) if item.metadata["signed"] else 0
            if not lowest <= value < lowest + (1 << size):
                raise ValueError(f"{item.name} = {value} does not fit in {size} bits")
            packed |= value % (1 << size) << shift
        shift += size
    return packed


@lru_cache(maxsize=4096)
def _unpack_fields(kind: type, packed: int) -> dict[str, object]:
    values: dict[str, object] = {}
    for item in packed_fields(kind):
        packed, value = divmod(packed, 1 << width(item))
        if group := item.metadata.get("group"):
            values[item.name] = group(**_unpack_fields(group, value))
        else:
            negative = item.metadata["signed"] and value >> width(item) - 1
            field_type: type = type(item.default)
            values[item.name] = field_type(value - (1 << width(item)) if negative else value)
    return values


def _pack_wait(wait: Wait) -> int:
    if not all(count is None or 0 <= count <= isa.MAX_WAIT_COUNT for count in wait):
        raise ValueError(f"a wait must be 0 to {isa.MAX_WAIT_COUNT}")
    return int.from_bytes(bytes(0 if count is None else count + 1 for count in wait), "little")


def _address_words(job: Job) -> tuple[int, list[int], list[int]]:
    if len(job.counts) > isa.MAX_AXES or not all(1 <= count <= isa.MAX_TRIP_COUNT for count in job.counts):
        raise ValueError(f"a job has at most {isa.MAX_AXES} counts, each 1 to {isa.MAX_TRIP_COUNT}")
    base: dict[str, int] = {}
    terms: dict[int, dict[str, int]] = {}
    axes = [{"tag": count - 1} for count in job.counts]
    kind: type = type(job)
    for name, field_name in stream_fields(kind).items():
        address: Address = getattr(job, field_name)
        if len(address.strides) not in (0, len(job.counts)):
            raise ValueError(f"{field_name} needs one stride for each count")
        base[name] = address.offset
        for counter, stride in address.terms:
            if not 0 <= counter < isa.COUNTERS:
                raise ValueError(f"there is no counter {counter}")
            term = terms.setdefault(counter, {"tag": counter})
            term[name] = term.get(name, 0) + stride
        # An axis's word holds the increment from the last address of the inner axes, so a stream needs one adder.
        inner_span = 0
        for axis, count, stride in zip(axes, job.counts, address.strides, strict=False):
            axis[name] = stride - inner_span
            inner_span += (count - 1) * stride
    return _words([base])[0], _words(terms[counter] for counter in sorted(terms)), _words(axes)


def _words(values: Iterable[Mapping[str, int]]) -> list[int]:
    return [_pack(ADDRESS_WORD, value) for value in values]


def _decode_loop_nest(kind: type, words: list[dict[str, int]], term_count: int) -> dict[str, object]:
    base, terms, axes = words[0], words[1 : 1 + term_count], words[1 + term_count :]
    values: dict[str, object] = {"counts": tuple(axis["tag"] + 1 for axis in axes)}
    for name, field_name in stream_fields(kind).items():
        strides, inner_span = [], 0
        for axis in axes:
            strides.append((axis[name] + inner_span) % (1 << isa.STREAM_BITS[name]))
            inner_span += axis["tag"] * strides[-1]
        values[field_name] = Address(
            base[name],
            tuple(strides) if any(strides) else (),
            tuple((term["tag"], term[name]) for term in terms if term[name]),
        )
    return values
