"""Which Vulkan device a program is for."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from accy.backends.devices import pick

if TYPE_CHECKING:
    from accy.backends.vulkan.runtime import Device

CHOICE_VARIABLE = "ACCY_VULKAN_DEVICE"


def runtime() -> Any:
    """Compiling works without it, so it is imported only to look for a device."""
    return import_module("accy.backends.vulkan.runtime")


def choice(given: int | str | None) -> str:
    return os.environ.get(CHOICE_VARIABLE, "") if given is None else str(given)


def find_device(wanted: str) -> "Device":
    """By its number or a part of its name, or else the first, which is a real GPU if there is one."""
    found: list[Device] = runtime().devices()
    return pick(found, wanted, "Vulkan")
