"""One run of a program, with all that can be shown of it."""

import statistics
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from accy.backends.base import Report, Result
from accy.dialects.locations import statement_of
from accy.pages.frame import page, rendered
from accy.programs import Hardware, Keys, Program, Target
from accy.report.listings import listings
from accy.report.losses import MEANINGS, losses, total
from accy.report.series import packed_timeline
from accy.report.sources import SourceRows
from accy.report.trace import write_trace
from accy.stages.artifact import Compiled, Inputs
from accy.stages.layers import layer_title
from accy.support.collector import collector_paused
from accy.support.diagnostics import UsageError
from accy.support.files import replacing
from accy.support.sampling import sample_inputs

WORST_LAYERS = 3


@dataclass(frozen=True, repr=False, eq=False)
class Exploration:
    program: Program
    compiled: Compiled
    result: Result

    def __repr__(self) -> str:
        return f"<Exploration of {self._name} on {self.compiled.artifact.target}>"

    def _repr_html_(self) -> str:
        return rendered("report/notebook.html", document=self.html())

    def save(self, path: str | Path) -> None:
        document = self.html()
        with replacing(Path(path)) as stream:
            stream.write(document.encode())

    def save_trace(self, path: str | Path) -> None:
        if self.result.timeline is None:
            raise UsageError("only a run on tpu or gpu has a timeline")
        write_trace(Path(path), self.result.timeline, self.result.report["layers"], self.compiled.device)

    @collector_paused()
    def html(self) -> str:
        artifact, report, timeline = self.compiled.artifact, self.result.report, self.result.timeline
        rows = SourceRows(self.program.readable_source, self.program.module)
        stages, kernels = listings(self.program.module, self.compiled.handle, artifact.options, rows)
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
        on_a_core = [layer for layer in layers if "loss" in layer]
        return page(
            "report/page.html",
            data,
            name=self._name,
            artifact=artifact,
            device=self.compiled.device,
            report=report,
            layers=layers,
            timeline=data["timeline"],
            total=total([layer["loss"] for layer in on_a_core]) if on_a_core else None,
            worst=sorted(enumerate(on_a_core), key=lambda each: -each[1]["loss"].lost)[:WORST_LAYERS],
            meanings=MEANINGS.get(artifact.target, {}),
        )

    @property
    def _name(self) -> str:
        """Most operations of a program from Python bear its function's name."""
        statements = (statement_of(op) or "" for op in self.program.module.ops)
        return self.compiled.label or PurePath(self.program.source.name).name or statistics.mode(statements)


def _described(report: Report, target: str) -> list[dict[str, Any]]:
    """The layers or the kernels, with what the page shows of them."""
    layers = [each | {"title": layer_title(each)} for each in report.get("layers") or report.get("kernels", [])]
    for layer, loss in zip(layers, losses(report.get("layers", []), target), strict=False):
        layer |= {"loss": loss, "utilisation": loss.utilisation}
        if "bytes_read" in layer:
            # The port reads and writes at once.
            moved = max(layer["bytes_read"], layer["bytes_written"])
            layer["port"] = moved / report["hw"]["bus_bytes"] / max(loss.cycles, 1)
    return layers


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
    """Runs `program` as its `run` does. Without `inputs`, they are drawn from seed 0."""
    if not isinstance(program, Program):
        raise UsageError(f"explore takes a Program, as accy.load gives, not this {type(program).__name__}")
    program = program if inputs is None else program.specialised(inputs)
    compiled = program.compile(target, opt, hw, schedule, emulate=emulate)
    inputs = sample_inputs(compiled.inputs, 0) if inputs is None else inputs
    return Exploration(program, compiled, compiled.measure(inputs, timeline=True))
