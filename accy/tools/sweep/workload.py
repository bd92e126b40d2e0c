"""The program under a sweep, in the form that goes to workers, and the two jobs that they do on it."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import lru_cache

from accy.backends.base import Result
from accy.dialects.kernel.memory import device_of
from accy.dialects.simt import ops as simt
from accy.dialects.text import parse_module
from accy.dialects.tpu import ops as tpu
from accy.runtime.programs import Program
from accy.runtime.stages.artifact import Compiled
from accy.support.collector import gc_paused
from accy.support.diagnostics import CheckError, Error, Source, ToolError
from accy.support.dtypes import Array
from accy.tools.sweep.cache import PointResult
from accy.tools.sweep.points import Core, Settings, core_of


@dataclass(frozen=True)
class Workload:
    """A program as IR text, with its target. The IR holds the constants, so a worker needs no file or importer."""

    name: str
    ir: bytes
    target: str
    opt: int
    # The hardware that gives the values of the keys that are not swept.
    base: Core

    @staticmethod
    def of(program: Program, target: str, opt: int | None) -> "Workload":
        options = program.resolve_options(target, opt, None, None)[1]
        base, module = core_of(target), program.module
        own = tpu.hardware_of(module) if target == "tpu" else simt.hardware_of(module) or device_of(module)
        base = type(base)(**asdict(own)) if own else base.with_settings(options.hw)
        return Workload(program.source.name, program.ir(locations=True).encode(), target, options.opt, base)

    @property
    def digest(self) -> str:
        return f"{hashlib.sha256(self.ir).hexdigest()} {self.target} {self.opt}"

    def estimate(self, hw: Settings) -> PointResult:
        """The predicted cycles and utilisation on `hw`, or the reason why the compiler refuses the program."""
        try:
            report = self._compiled(hw).estimate()
        except (CheckError, ToolError):
            raise
        except Error as error:
            return {"reason": reason_for(error)}
        return {"cycles": report["predicted_cycles"], "utilization": report["utilization"]}

    def measure(self, inputs: Mapping[str, Array], hw: Settings) -> Result:
        return self._compiled(hw).measure(inputs)

    def _compiled(self, hw: Settings) -> Compiled:
        return _parsed(self.name, self.ir).compile(self.target, self.opt, hw)


def reason_for(error: Error) -> str:
    return f"line {error.span.line}: {error.message}" if error.span else error.message


@lru_cache(maxsize=1)
@gc_paused()
def _parsed(name: str, ir: bytes) -> Program:
    return Program(Source(name, ""), parse_module(Source(name, ir.decode())))
