"""Decodes each instruction of a module, once, into a step: a function of the lanes that execute it."""

from collections import Counter
from collections.abc import Sequence

from accy.backends.cuda.emulator import control, floats, integers, mbarriers, tma, transfers, wgmma
from accy.backends.cuda.emulator.decoding import SM_90A, Operands, Slots, form_of
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import EXIT, Lanes, Move, Step, gathered, guarded, undivided
from accy.backends.cuda.emulator.launch import Kernel
from accy.backends.cuda.emulator.syntax import Entry, Text, parse

# Importing these has filled the table of opcodes.
INSTRUCTION_SETS = control, floats, integers, mbarriers, tma, transfers, wgmma


class Module:
    def __init__(self, ptx: str, sm: int) -> None:
        text = parse(ptx)
        if not text.sm or text.sm > sm or (text.exact and text.sm != sm):
            target = f"sm_{text.sm}{'a' * text.exact}" if text.sm else "no target"
            raise Fault("bad target", f"a module for {target} does not run on sm_{sm}").at("the module's header")
        self.kernels = {entry.name: _decode(entry, text) for entry in text.entries}
        self.opcodes = Counter(one.opcode for entry in text.entries for one in entry.instructions)


def _decode(entry: Entry, text: Text) -> Kernel:
    slots = Slots(entry, text.shared_names)
    decoded = []
    for index, instruction in enumerate(entry.instructions):
        operands = Operands(slots, instruction, index)
        try:
            form, groups = form_of(instruction.opcode)
            if (text.sm, text.exact) != (90, True) if form.sm == SM_90A else form.sm > text.sm:
                raise Fault("unknown instruction", f"the module's target has no {instruction.opcode}")
            step = form.build(operands, *groups)
            guard = operands.source(instruction.guard.lstrip("!"), 1) if instruction.guard else None
        except Fault as fault:
            raise fault.at(f"{entry.name}, {instruction}") from None
        slots.concurrent |= form.concurrent
        decoded.append((step, operands, guard, form.together))
    steps: list[Step] = []
    for instruction, (step, operands, guard, together) in zip(entry.instructions, decoded, strict=True):
        if slots.wgmma_slots:
            step = wgmma.minding_registers(step, operands)
        if guard is not None:
            step = guarded(undivided(step, together) if together > 1 else step, guard, "!" in str(instruction.guard))
        steps.append(gathered(step, together) if together > 1 else step)
    return Kernel(entry, slots, [*steps, _fall_off])


def _fall_off(lanes: Lanes) -> Sequence[Move]:
    return [Move(lanes.active, EXIT)]
