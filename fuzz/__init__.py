"""Differential fuzzing of the compiler and the RTL. docs/VERIFICATION.md says what is checked."""
