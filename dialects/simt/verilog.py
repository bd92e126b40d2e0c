"""Generates the instruction set's SystemVerilog package, hw/gpu/gpu_isa_pkg.sv (`make isa`)."""

from enum import IntEnum

from accy.dialects import verilog
from accy.dialects.simt import isa
from accy.dialects.verilog import logic, member_name, struct

ENUM_BITS: dict[type[IntEnum], int] = {
    isa.Opcode: isa.FIELD_BITS["opcode"] + 1,
    isa.Mode: isa.FIELD_BITS["mode"],
    isa.Kind: 4,
    isa.Fault: 3,
    isa.Cause: 4,
}
CONSTANTS = (
    *("INSTRUCTION_BYTES", "CODE_SLOTS", "HEADER_SLOTS", "CHUNK_BYTES", "STACK_DEPTH", "LOADS_PER_TURN"),
    *(
        "QUEUE_DEPTH",
        "REQUANT_CYCLES",
        "DIVIDE_CYCLES",
        "EXTENDED",
        "ZERO",
        "BLOCK_INDEX",
        "THREAD_INDEX",
        "GLOBAL_INDEX",
    ),
)
FORM_MEMBERS = (
    "kind_e kind",
    "logic [3:0] modes",
    "logic [2:0] size",
    "logic is_float",
    *(f"logic has_{name}" for name in "dabc"),
)


def package() -> str:
    fields = [
        f"{name}_e {name}" if name in ("opcode", "mode") else f"{logic(size)} {name}"
        for name, size in isa.FIELD_BITS.items()
    ]
    blocks = [
        verilog.constants({verilog.camel(name): getattr(isa, name) for name in CONSTANTS}),
        *(verilog.enum(kind, size) for kind, size in ENUM_BITS.items()),
        struct("instruction", fields),
        struct("encoded", [f"{logic(size)} {name}" for name, size in isa.FIELD_BITS.items()]),
        struct("header", [f"{logic(size)} {name}" for name, size in isa.HEADER_BITS.items()]),
        struct("form", FORM_MEMBERS[::-1]),
        "  function automatic form_t form_of(opcode_e opcode);\n    case (opcode)\n"
        + "".join(f"      {member_name(opcode)}: return {_form(isa.FORMS[opcode])};\n" for opcode in isa.Opcode)
        + "      default: return '0;\n    endcase\n  endfunction",
    ]
    return verilog.package("gpu_isa_pkg", "dialects/simt/isa.py", blocks)


def _form(form: isa.Form) -> str:
    modes = sum(1 << mode for mode in form.modes)
    operands = "".join(str(int(name in form.operands)) for name in "dabc")
    return f"{{{member_name(form.kind)}, 4'b{modes:04b}, 3'd{form.size}, 1'b{int(form.is_float)}, 4'b{operands}}}"


if __name__ == "__main__":
    print(package(), end="")
