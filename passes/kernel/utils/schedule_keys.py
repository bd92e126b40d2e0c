"""Passes whose options are the keys of `--schedule`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

from xdsl.passes import ModulePass

from accy.support.diagnostics import UsageError, suggestion


@dataclass(frozen=True)
class KeyedPass(ModulePass):
    @classmethod
    def of(cls, settings: Mapping[str, int | str]) -> Self:
        known = [each.name for each in fields(cls)]
        for key in settings:
            if key not in known:
                problem = f"unknown schedule key '{key}'{suggestion(str(key), known)}"
                raise UsageError(problem, notes=[f"the keys are {', '.join(known)}"])
        return cls(**settings)
