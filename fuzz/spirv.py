"""Checks SPIR-V modules with Khronos's validator, spirv-val."""

import shutil
import subprocess
from functools import lru_cache

from accy.support.diagnostics import CheckError, ToolError


@lru_cache(maxsize=256)
def validate(code: bytes) -> None:
    if shutil.which("spirv-val") is None:
        raise ToolError(
            "fuzzing vulkan needs spirv-val", notes=["install spirv-tools from apt, Homebrew or conda-forge"]
        )
    done = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=code, capture_output=True)
    if done.returncode:
        raise CheckError(f"bad SPIR-V: {done.stderr.decode().strip()}")
