"""The base class of the hardware parameters that `--hw` sets, with those of the memory port that both cores share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from accy.support.diagnostics import UsageError, suggestion
from accy.support.rounding import next_power_of_two

PORT_VALUES: dict[str, Sequence[int]] = {"latency": range(1, 1001), "bus_bytes": (4, 8, 16, 32, 64)}


@dataclass(frozen=True)
class Parameters:
    legal: ClassVar[dict[str, Sequence[int]]]
    latency: int = 32
    bus_bytes: int = 16

    def __post_init__(self) -> None:
        for key, legal in self.legal.items():
            if not isinstance(value := getattr(self, key), int) or value not in legal:
                listed = f"{legal[0]} to {legal[-1]}" if isinstance(legal, range) else str(legal)[1:-1]
                raise UsageError(f"hardware parameter {key} cannot be {value!r}; it takes {listed}")

    def with_settings(self, settings: Mapping[str, int]) -> Self:
        for key in settings:
            if key not in self.legal:
                raise UsageError(
                    f"unknown hardware parameter '{key}'{suggestion(key, self.legal)}",
                    notes=[f"this target's parameters are {', '.join(self.legal)}"],
                )
        return replace(self, **settings)

    def require_unchanged(self, settings: Mapping[str, int], holder: str) -> Self:
        """Refuses `settings` that would change these parameters, which lowered IR has recorded in its `holder`."""
        if self.with_settings(settings) != self:
            raise UsageError(f"this IR is already lowered for the hardware in its {holder}, which --hw cannot change")
        return self

    @property
    def settings(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in self.legal}

    @property
    def outstanding(self) -> int:
        """The most beats in flight each way. The floor lets common latencies share one Verilator model."""
        return max(128, next_power_of_two(self.latency + 8))
