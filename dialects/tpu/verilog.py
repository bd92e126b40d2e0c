"""Writes the instruction set as the SystemVerilog package hw/tpu/tpu_isa_pkg.sv (`make isa`)."""

from dataclasses import Field
from enum import IntEnum

from accy.dialects import verilog
from accy.dialects.tpu import isa, lane, latencies
from accy.dialects.tpu.encoding import ADDRESS_WORD, HEADER_WIDTH, WORD_BITS, packed_fields, queued_bits, width
from accy.dialects.verilog import logic, snake, struct

ENUM_BITS: dict[type[IntEnum], int] = {isa.Opcode: isa.HEADER_BITS["opcode"], isa.Unit: 2, isa.Fault: 3, isa.Cause: 4}
ENUM_BITS[lane.Outcome] = len(lane.Outcome)
STRUCTS = (
    lane.LaneControl,
    isa.OperandFormat,
    isa.Window,
    isa.Read,
    isa.Repeat,
    isa.Transfer,
    isa.Load,
    isa.Matrix,
    isa.Vector,
)


def package() -> str:
    constants = {
        "WordBytes": isa.WORD_BYTES,
        "BodyBits": isa.HEAD_WORDS * WORD_BITS - HEADER_WIDTH,
        "PageWords": isa.PAGE_WORDS,
        "Axes": isa.MAX_AXES,
        "Counters": isa.COUNTERS,
        "QueueDepth": isa.QUEUE_DEPTH,
        "StoreQueueDepth": isa.STORE_QUEUE_DEPTH,
        "IndexBytes": isa.INDEX_BYTES,
        "OperandBits": isa.OPERAND_BITS,
        "VectorSources": isa.VECTOR_SOURCES,
        "TableBytes": isa.TABLE_BYTES,
        "Units": len(isa.Unit),
        "ScratchpadBanks": isa.SCRATCHPAD_BANKS,
        "DepthwiseRows": isa.DEPTHWISE_ROWS,
    }
    enums = ENUM_BITS | {
        type(item.default): width(item)
        for kind in STRUCTS
        for item in packed_fields(kind)
        if isinstance(item.default, IntEnum)
    }
    blocks = [
        verilog.constants(constants),
        verilog.constants({f"{verilog.camel(name)}Latency": cycles for name, cycles in latencies.table().items()}),
        _unit_table("UnitBodyBits", [queued_bits(unit)[0] for unit in isa.Unit]),
        _unit_table("UnitStreamBits", [queued_bits(unit)[1] for unit in isa.Unit]),
        *(verilog.enum(kind, size) for kind, size in enums.items()),
        struct("header", [f"{logic(size)} {name}" for name, size in isa.HEADER_BITS.items()]),
        struct("streams", [f"{logic(size)} {name}" for name, size in isa.STREAM_BITS.items()]),
        struct("address_word", ["streams_t streams", f"{logic(ADDRESS_WORD['tag'])} tag"]),
        *(struct(snake(kind.__name__), map(_member, packed_fields(kind))) for kind in STRUCTS),
    ]
    return verilog.package("tpu_isa_pkg", "dialects/tpu/isa.py", blocks)


def _unit_table(name: str, values: list[int]) -> str:
    return f"  localparam int unsigned {name}[Units] = '{{{', '.join(map(str, values))}}};"


def _member(item: Field[object]) -> str:
    if group := item.metadata.get("group"):
        return f"{snake(group.__name__)}_t {item.name}"
    if isinstance(item.default, IntEnum):
        return f"{snake(type(item.default).__name__)}_e {item.name}"
    # `signed` is a SystemVerilog keyword.
    return f"{logic(width(item))} {'is_signed' if item.name == 'signed' else item.name}"


if __name__ == "__main__":
    print(package(), end="")
