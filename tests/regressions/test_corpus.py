"""Programs that are easy to get wrong, each at every level and on large and small hardware."""

from pathlib import Path

import pytest

import accy
from tests.helpers import HARDWARE, agrees_with_ref


@pytest.mark.parametrize("hw", HARDWARE[:2], ids=["default", "small"])
@pytest.mark.parametrize("path", sorted(Path(__file__).parent.glob("*.tiny")), ids=lambda path: path.stem)
def test_program(path, hw):
    source = accy.load(path)
    for level in (0, 1, 2):
        agrees_with_ref(source, opt=level, hw=hw, extremes=level == 1)
    agrees_with_ref(source, hw=hw, stall_percent=30)
