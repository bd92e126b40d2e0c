"""`accy.explore`: one run of a program, and the report page and the trace that show it."""

import statistics
from collections import Counter
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path, PurePath
from typing import cast

from accy.backends.base import Result
from accy.backends.reports import KernelReport, Report
from accy.backends.tpu.executable import TpuExecutable
from accy.dialects.locations import statement_of
from accy.runtime.programs import Hardware, Keys, Program, Target
from accy.runtime.stages.artifact import Compiled, Inputs
from accy.runtime.stages.layers import layer_title
from accy.support.collector import gc_paused
from accy.support.diagnostics import UsageError
from accy.support.files import atomic_write
from accy.support.sampling import sample_inputs
from accy.support.templates import rendered
from accy.tools.pages.frame import page
from accy.tools.report.gains import Gain, WhatIfs, bounded_gains
from accy.tools.report.listings import listings
from accy.tools.report.losses import MEANINGS, REMOVABLE, cycles_by_part, lost_cycles
from accy.tools.report.series import packed_timeline
from accy.tools.report.sources import SourceRows
from accy.tools.report.trace import write_trace

WORST_LAYERS = 3


class PageLayer(KernelReport, total=False):
    """A layer's or a kernel's report, with what the page adds."""

    title: str
    lost: int
    parts: dict[str, int]
    # The share of its cycles for which the memory port is busy.
    port: float


@dataclass(frozen=True, repr=False, eq=False)
class Exploration:
    program: Program
    compiled: Compiled
    result: Result

    def __repr__(self) -> str:
        return f"<Exploration of {self._name} on {self.compiled.artifact.target}>"

    def _repr_html_(self) -> str:
        return rendered("tools/report/notebook.html", document=self.html())

    def save(self, path: str | Path) -> None:
        document = self.html()
        with atomic_write(Path(path)) as stream:
            stream.write(document.encode())

    def save_trace(self, path: str | Path) -> None:
        if self.result.timeline is None:
            raise UsageError("only a run on tpu or gpu has a timeline")
        write_trace(Path(path), self.result.timeline, self.result.report["layers"], self.compiled.device)

    @gc_paused()
    def html(self) -> str:
        artifact, report, timeline = self.compiled.artifact, self.result.report, self.result.timeline
        rows = SourceRows(self.program.readable_source, self.program.module)
        stages, kernels = listings(self.program.module, self.compiled.backend, artifact.options, rows)
        layers = _described(report, artifact.target)
        data = {
            "source": rows.labelled(),
            "layersOfRow": rows.kernels_by_row(kernels),
            "rowOfLayer": [rows.row_of(kernel.op) for kernel in kernels],
            "listings": [each.packed() for each in stages],
            "layers": layers,
            "busBytes": report.get("hw", {}).get("bus_bytes"),
            "timeline": timeline and packed_timeline(timeline, len(layers)),
        }
        return page(
            "tools/report/page.html",
            data,
            name=self._name,
            artifact=artifact,
            device=self.compiled.device,
            report=report,
            layers=layers,
            timeline=data["timeline"],
            total=_total(report, layers) if report.get("layers") else None,
            worst=self._worst(layers) if report.get("layers") else [],
            meanings=MEANINGS.get(artifact.target, {}),
            removable=REMOVABLE.get(artifact.target, {}),
        )

    def _worst(self, layers: list[PageLayer]) -> list[tuple[int, list[Gain]]]:
        """The numbers of the layers that lose the most cycles, each with what it could gain."""
        numbers = sorted(range(len(layers)), key=lambda number: -layers[number]["lost"])[:WORST_LAYERS]
        if "parts" not in layers[0]:
            return [(number, []) for number in numbers]
        if isinstance(core := self.compiled.executable, TpuExecutable):
            what_ifs = WhatIfs(core.layer_cycles_without)
            return [(number, what_ifs.gains(number, layers[number]["lost"])) for number in numbers]
        return [(number, bounded_gains(*itemgetter("parts", "port", "lost")(layers[number]))) for number in numbers]

    @property
    def _name(self) -> str:
        """The page's title. A traced program has no file, but most of its operations bear its function's name."""
        statements = (statement_of(op) or "" for op in self.program.module.ops)
        return self.compiled.label or PurePath(self.program.source.name).name or statistics.mode(statements)


def _described(report: Report, target: str) -> list[PageLayer]:
    """The layers or the kernels, with what the page shows of them."""
    kernels = report.get("layers") or report.get("kernels", [])
    layers = [cast(PageLayer, each) | {"title": layer_title(each)} for each in kernels]
    if not report.get("layers"):
        return layers
    for layer in layers:
        layer["lost"] = lost_cycles(layer, layer["cycles"])
    if "cycles_by_cause" in layers[0]:
        for layer, parts in zip(layers, cycles_by_part(layers, target), strict=True):
            # The port reads and writes at once.
            moved = max(layer["bytes_read"], layer["bytes_written"])
            layer |= {"parts": parts, "port": moved / report["hw"]["bus_bytes"] / max(layer["cycles"], 1)}
    return layers


def _total(report: Report, layers: list[PageLayer]) -> PageLayer:
    """The cycles, lost cycles and parts of a whole run on a core. An estimate has no parts."""
    cycles, parts = sum(layer["cycles"] for layer in layers), Counter[str]()
    for layer in layers:
        parts.update(layer.get("parts", {}))
    return {"cycles": cycles, "lost": lost_cycles(report, cycles), "parts": parts}


def explore(
    program: Program,
    inputs: Inputs | None = None,
    target: Target = None,
    opt: int | None = None,
    hw: Hardware = None,
    schedule: Keys = None,
    *,
    emulate: bool = False,
) -> Exploration:
    """Runs `program` as `Program.run` does, recording a timeline. Inputs are drawn from seed 0 by default."""
    if not isinstance(program, Program):
        raise UsageError(f"explore takes a Program, as accy.load gives, not this {type(program).__name__}")
    program = program if inputs is None else program.specialised(inputs)
    compiled = program.compile(target, opt, hw, schedule, emulate=emulate)
    inputs = sample_inputs(compiled.inputs, 0) if inputs is None else inputs
    return Exploration(program, compiled, compiled.measure(inputs, timeline=True))
