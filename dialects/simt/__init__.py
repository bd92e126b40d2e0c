"""The SIMT core as the compiler sees it: parameters, instructions, assembly text and timing."""
