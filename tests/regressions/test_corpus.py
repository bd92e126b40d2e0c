"""Programs that are easy to get wrong, each at every level and on large and small hardware."""

from pathlib import Path

import pytest

import accy
from tests.helpers import HARDWARE_OF, agrees_with_ref


@pytest.mark.parametrize("target", HARDWARE_OF)
@pytest.mark.parametrize("size", [0, 1], ids=["default", "small"])
@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.tiny")), ids=lambda path: path.stem)
def test_program(path, size, target):
    source, hw = accy.load(path), HARDWARE_OF[target][size]
    for level in (0, 1, 2):
        agrees_with_ref(source, target=target, opt=level, hw=hw, extremes=level == 1)
    agrees_with_ref(source, target=target, hw=hw, stall_percent=30)
