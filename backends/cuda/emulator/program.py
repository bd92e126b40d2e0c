"""Decodes each instruction of a module, once, into a step: a function of the lanes that execute it."""

from collections import Counter
from collections.abc import Sequence

from accy.backends.cuda.emulator import control, floats, integers, load_store, mbarriers, tma, wgmma
from accy.backends.cuda.emulator.decoding import SM_90A, Operands, Slots, form_of
from accy.backends.cuda.emulator.faults import Fault
from accy.backends.cuda.emulator.lanes import EXIT, Continuation, Lanes, Step, converging, guarded, uniformly_guarded
from accy.backends.cuda.emulator.launch import Kernel
from accy.backends.cuda.emulator.syntax import Entry, ParsedModule, parse

# Importing these has filled the table of opcodes.
INSTRUCTION_SETS = control, floats, integers, mbarriers, tma, load_store, wgmma


class Module:
    def __init__(self, ptx: str, sm: int) -> None:
        parsed = parse(ptx)
        if not parsed.sm or parsed.sm > sm or (parsed.arch_specific and parsed.sm != sm):
            target = f"sm_{parsed.sm}{'a' * parsed.arch_specific}" if parsed.sm else "no target"
            raise Fault("bad target", f"a module for {target} does not run on sm_{sm}").at("the module's header")
        self.kernels = {entry.name: _decode(entry, parsed) for entry in parsed.entries}
        self.opcodes = Counter(one.opcode for entry in parsed.entries for one in entry.instructions)


def _decode(entry: Entry, parsed: ParsedModule) -> Kernel:
    slots = Slots(entry, parsed.shared_names)
    decoded = []
    for index, instruction in enumerate(entry.instructions):
        operands = Operands(slots, instruction, index)
        try:
            form, groups = form_of(instruction.opcode)
            if (parsed.sm, parsed.arch_specific) != (90, True) if form.sm == SM_90A else form.sm > parsed.sm:
                raise Fault("unknown instruction", f"the module's target has no {instruction.opcode}")
            step = form.build(operands, *groups)
            guard = operands.source(instruction.guard.lstrip("!"), 1) if instruction.guard else None
        except Fault as fault:
            raise fault.at(f"{entry.name}, {instruction}") from None
        slots.concurrent |= form.concurrent
        decoded.append((step, operands, guard, form.converged_lanes))
    steps: list[Step] = []
    for instruction, (step, operands, guard, converged_lanes) in zip(entry.instructions, decoded, strict=True):
        if slots.wgmma_slots:
            step = wgmma.checking_register_hazards(step, operands)
        if guard is not None:
            step = guarded(
                uniformly_guarded(step, converged_lanes) if converged_lanes > 1 else step,
                guard,
                "!" in str(instruction.guard),
            )
        steps.append(converging(step, converged_lanes) if converged_lanes > 1 else step)
    return Kernel(entry, slots, [*steps, _fall_off])


def _fall_off(lanes: Lanes) -> Sequence[Continuation]:
    return [Continuation(lanes.active, EXIT)]
