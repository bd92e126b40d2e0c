"""Writes a SPIR-V module: its sections in their order, with each type and constant declared once."""

from collections.abc import Sequence
from itertools import chain

from accy.dialects.spirv import isa
from accy.dialects.spirv.isa import Capability, Decoration, Instruction, Mode, Op, Storage, string_words


class Module:
    def __init__(self) -> None:
        self.capabilities = {Capability.Shader}
        self.code: list[Instruction] = []
        self._entries: list[Instruction] = []
        self._modes: list[Instruction] = []
        self._names: list[Instruction] = []
        self._decorations: list[Instruction] = []
        self._globals: list[Instruction] = []
        self._declared: dict[tuple[int, ...], int] = {}
        self._last_id = 0
        self.glsl = self.new_id()
        self.bool = self.type(Op.TypeBool)
        self.word = self.type(Op.TypeInt, 32, 0)
        self.float32 = self.type(Op.TypeFloat, 32)

    def new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def type(self, op: Op, *operands: int) -> int:
        if (key := (op, *operands)) not in self._declared:
            self._declared[key] = self.new_id()
            self._globals.append(Instruction(op, [self._declared[key], *operands]))
        return self._declared[key]

    def constant(self, kind: int, bits: int) -> int:
        if (key := (Op.Constant, kind, bits := bits & 0xFFFF_FFFF)) not in self._declared:
            self._declared[key] = result = self.new_id()
            if kind == self.bool:
                self._globals.append(Instruction(Op.ConstantTrue if bits else Op.ConstantFalse, [kind, result]))
            else:
                self._globals.append(Instruction(Op.Constant, [kind, result, bits]))
        return self._declared[key]

    def buffer_type(self, element: int, element_bytes: int) -> int:
        """The type of a storage buffer: a block whose one member is a runtime array."""
        is_new = (Op.TypeRuntimeArray, element) not in self._declared
        block = self.type(Op.TypeStruct, array := self.type(Op.TypeRuntimeArray, element))
        if is_new:
            self.decorate(array, Decoration.ArrayStride, element_bytes)
            self.decorate(block, Decoration.Block)
            self._decorations.append(Instruction(Op.MemberDecorate, [block, 0, Decoration.Offset, 0]))
        return block

    def variable(self, storage: Storage, kind: int, name: str) -> int:
        pointer = self.type(Op.TypePointer, storage, kind)
        self._globals.append(Instruction(Op.Variable, [pointer, result := self.new_id(), storage]))
        self.name(result, name)
        return result

    def name(self, target: int, name: str) -> None:
        self._names.append(Instruction(Op.Name, [target, *string_words(name)]))

    def decorate(self, target: int, decoration: Decoration, *operands: int) -> None:
        self._decorations.append(Instruction(Op.Decorate, [target, decoration, *operands]))

    def add(self, op: Op, *operands: int) -> Instruction:
        self.code.append(instruction := Instruction(op, list(operands)))
        return instruction

    def entry_point(self, function: int, name: str, variables: Sequence[int], threads: int) -> None:
        self.name(function, name)
        self._entries.append(Instruction(Op.EntryPoint, [isa.GL_COMPUTE, function, *string_words(name), *variables]))
        self._modes.append(Instruction(Op.ExecutionMode, [function, Mode.LocalSize, threads, 1, 1]))
        for control in isa.FLOAT_CONTROLS:
            self.capabilities.add(Capability[control])
            self._modes.append(Instruction(Op.ExecutionMode, [function, Mode[control], 32]))

    def binary(self) -> bytes:
        head = [
            *(Instruction(Op.Capability, [each]) for each in sorted(self.capabilities)),
            Instruction(Op.ExtInstImport, [self.glsl, *string_words("GLSL.std.450")]),
            Instruction(Op.MemoryModel, [isa.LOGICAL, isa.GLSL450]),
        ]
        sections = head, self._entries, self._modes, self._names, self._decorations, self._globals, self.code
        return isa.encode(chain(*sections), self._last_id + 1)
