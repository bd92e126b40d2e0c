"""Puts the launches' entries together into one PTX module."""

from collections.abc import Mapping

from accy.backends.cuda.ptx.hopper import HopperKernel
from accy.backends.cuda.ptx.kernels import SHARED, Kernel
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.designs import TILE_ALIGNMENT
from accy.dialects.kernel.launch import Launch

# The first PTX ISA version that has sm_90a. It came with CUDA 12.0.
VERSION = "8.0"


def _entry_text(launch: Launch) -> str:
    """A launch's PTX entry, without its name."""
    return (HopperKernel if isinstance(launch, hopper.Launch) else Kernel)(launch).text()


def module_text(entries: Mapping[str, Launch]) -> str:
    """The module's PTX. The driver compiles `sm_80` for any later GPU, but `sm_90a` only for Hopper."""
    for_hopper = any(isinstance(launch, hopper.Launch) for launch in entries.values())
    texts = {launch: _entry_text(launch) for launch in dict.fromkeys(entries.values())}
    head = f".version {VERSION}\n.target {'sm_90a' if for_hopper else 'sm_80'}\n.address_size 64"
    shared = f".extern .shared .align {TILE_ALIGNMENT} .b8 {SHARED}[];"
    return "\n\n".join([head, shared, *(f".visible .entry {name}{texts[op]}" for name, op in entries.items())]) + "\n"
