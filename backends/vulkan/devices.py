"""Which Vulkan device a program is for."""

import os
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from accy.backends.devices import pick

if TYPE_CHECKING:
    from accy.backends.vulkan.runtime import Device

CHOICE_VARIABLE = "ACCY_VULKAN_DEVICE"


def runtime() -> ModuleType:
    """The `runtime` module, imported on first use, since compiling must work without the `vulkan` package."""
    return import_module("accy.backends.vulkan.runtime")


def choice(given: int | str | None) -> str:
    return os.environ.get(CHOICE_VARIABLE, "") if given is None else str(given)


def find_device(wanted: str) -> "Device":
    """The device with that number or part of a name. The default is the first, which is a real GPU if there is one."""
    found: list[Device] = runtime().devices()
    return pick(found, wanted, "Vulkan")
