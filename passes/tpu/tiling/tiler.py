"""The interface between the `tpu-tile` pass and the tiler of each kind of kernel."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from accy.passes.tpu.tiling.loop_nest import LayerWriter

Plan = TypeVar("Plan")


class Tiler(ABC, Generic[Plan]):
    """Proposes plans (tile sizes and loop orders) for one layer, and emits its loop nest for any of them."""

    @abstractmethod
    def candidates(self) -> list[Plan]:
        """The shortlist for the exact cost model."""

    def default_plan(self) -> Plan:
        """The plan to use without a search."""
        return self.candidates()[0]

    @abstractmethod
    def write(self, layer: LayerWriter, plan: Plan) -> None: ...

    def macs(self, plan: Plan) -> int:
        """The useful multiply-adds, for the report."""
        return 0

    def margin(self) -> int:
        """How many bytes outside the input image's buffer the layer's loads can reach."""
        return 0
