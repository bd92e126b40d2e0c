"""Launches as one PTX module."""

from collections.abc import Iterable, Mapping

from accy.backends.cuda.ptx.hopper import HopperKernel
from accy.backends.cuda.ptx.kernels import SHARED, Kernel
from accy.dialects.hopper import launch as hopper
from accy.dialects.hopper.designs import TILE_ALIGNMENT
from accy.dialects.kernel.launch import Launch

# The first that has sm_90a. It came with CUDA 12.0.
VERSION = "8.0"


def entry_text(launch: Launch) -> str:
    """All of its entry but the name."""
    return (HopperKernel if isinstance(launch, hopper.Launch) else Kernel)(launch).text()


def needs_hopper(launches: Iterable[Launch]) -> bool:
    return any(isinstance(launch, hopper.Launch) for launch in launches)


def module_text(entries: Mapping[str, str], *, for_hopper: bool) -> str:
    """A driver compiles a module for sm_80 to any later card, but one for sm_90a only to that."""
    head = f".version {VERSION}\n.target {'sm_90a' if for_hopper else 'sm_80'}\n.address_size 64"
    shared = f".extern .shared .align {TILE_ALIGNMENT} .b8 {SHARED}[];"
    return "\n\n".join([head, shared, *(f".visible .entry {name}{text}" for name, text in entries.items())]) + "\n"
