"""The `cuda` target: PTX, run by NVIDIA's driver or by our emulator."""
