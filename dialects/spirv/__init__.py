"""The part of SPIR-V 1.5 that the `vulkan` target emits: its instructions, a writer, and a disassembler."""
