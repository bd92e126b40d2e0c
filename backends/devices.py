"""The choice among a machine's GPUs, whichever API lists them."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from accy.support.diagnostics import UsageError


class ListedDevice(Protocol):
    name: str
    kind: str


D = TypeVar("D", bound=ListedDevice)


def pick(found: Sequence[D], wanted: str, api: str) -> D:
    """The device whose number is `wanted`, or else the first whose name contains it. "" picks the first."""
    numbered = [device for number, device in enumerate(found) if str(number) == wanted]
    if matching := numbered or [
        device for device in found if wanted.casefold() in device.name.casefold() and not _is_number(wanted)
    ]:
        return matching[0]
    notes = [f"{number}: {device.name} ({device.kind})" for number, device in enumerate(found)]
    raise UsageError(f"no {api} device has the number or the name '{wanted}'", notes=notes)


def _is_number(wanted: str) -> bool:
    """Whether `wanted` is a device's number. Longer numbers are model names, such as 4090."""
    return wanted.isdigit() and len(wanted) <= 2
