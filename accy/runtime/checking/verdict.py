"""The outcome of a check, for people and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypedDict

from accy.support.diagnostics import CheckError, Span


class Status(Enum):
    """The outcomes of a comparison, from best to worst."""

    PASSED = "passed"
    NOT_CHECKED = "not checked"
    FAILED = "failed"


class ComparisonFields(TypedDict):
    status: str
    message: str
    output: str | None
    worst_error: float | None
    allowed_error: float | None


class VerdictFields(ComparisonFields):
    passed: bool
    compared_with: list[str]
    comparisons: dict[str, ComparisonFields]


@dataclass(frozen=True)
class Comparison:
    """The outcome of comparing a run with one source of truth, such as ref."""

    against: str
    status: Status
    message: str
    # The element that uses most of its tolerance: its output, its absolute error, and the error that it may have.
    output: str | None = None
    worst_error: float = 0
    allowed_error: float = 0
    span: Span | None = None
    notes: Sequence[str] = ()

    @property
    def severity(self) -> tuple[int, float]:
        """Orders comparisons by their status, and then by the share of its tolerance that the worst element uses."""
        return list(Status).index(self.status), self.worst_error / self.allowed_error if self.allowed_error else 0

    @property
    def fields(self) -> ComparisonFields:
        """The comparison as JSON, in which an infinity or a NaN is null."""
        worst, allowed = (x if math.isfinite(x) else None for x in (self.worst_error, self.allowed_error))
        return ComparisonFields(
            status=self.status.value, message=self.message, output=self.output, worst_error=worst, allowed_error=allowed
        )


@dataclass(frozen=True)
class Verdict:
    comparisons: Sequence[Comparison]

    @property
    def worst(self) -> Comparison:
        """The first comparison with the worst status, preferring one that points into the source."""
        return max(self.comparisons, key=lambda each: (list(Status).index(each.status), bool(each.span)))

    @property
    def passed(self) -> bool:
        return self.worst.status is Status.PASSED

    @property
    def fields(self) -> VerdictFields:
        by_name = {each.against: each.fields for each in self.comparisons}
        return VerdictFields(passed=self.passed, compared_with=list(by_name), **self.worst.fields, comparisons=by_name)

    def merged(self, other: "Verdict") -> "Verdict":
        """The verdict on two runs together: for each source of truth, the comparison that came nearer to failing."""
        ordered = sorted((*self.comparisons, *other.comparisons), key=lambda each: each.severity)
        worst = {each.against: each for each in (*self.comparisons, *other.comparisons, *ordered)}
        return Verdict(list(worst.values()))

    def __str__(self) -> str:
        return "\n".join(each.message for each in self.comparisons if each.message)


class NotPassedError(CheckError):
    """The outputs are wrong, or the program is too ill-conditioned to tell."""

    def __init__(self, verdict: Verdict) -> None:
        worst = verdict.worst
        others = [each.message for each in verdict.comparisons if each is not worst and each.status is Status.FAILED]
        heading = "check failed" if worst.status is Status.FAILED else "not checked"
        super().__init__(f"{heading}: {worst.message}", worst.span, [*worst.notes, *others])
        self.verdict = verdict

    def __reduce__(self) -> tuple[type["NotPassedError"], tuple[Verdict]]:
        return NotPassedError, (self.verdict,)
