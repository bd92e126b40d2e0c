"""Which Vulkan device a program is for."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from accy.support.diagnostics import UsageError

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
    numbered = [device for number, device in enumerate(found) if str(number) == wanted]
    if matching := numbered or [
        device for device in found if wanted.casefold() in device.name.casefold() and not _is_number(wanted)
    ]:
        return matching[0]
    notes = [f"{number}: {device.name} ({device.kind})" for number, device in enumerate(found)]
    raise UsageError(f"no Vulkan device has the number or the name '{wanted}'", notes=notes)


def _is_number(wanted: str) -> bool:
    """Longer ones are models, such as 4090."""
    return wanted.isdigit() and len(wanted) <= 2
