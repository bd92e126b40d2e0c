"""The text that accy-run prints after a run."""

from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from accy.backends.reports import KernelReport, Report
from accy.runtime.checking.verdict import VerdictFields
from accy.runtime.stages.layers import layer_title
from accy.support.dtypes import Array, Shape

SHOWN_ELEMENTS = 64
SHOWN_LAYERS = 80
QUANTISING = "quantising would move those from the vector lanes to the array"


class OutputType(TypedDict):
    dtype: str
    shape: Shape


class RunReport(Report):
    """The object that `accy-run --json` prints."""

    target: str
    opt: int
    device: str
    outputs: dict[str, OutputType]
    seconds: Mapping[str, float]
    check: NotRequired[VerdictFields]
    # With --each. The target's own fields are then those of the first sample.
    samples: NotRequired[int]
    total_cycles: NotRequired[int]


def summary(report: RunReport, values: Mapping[str, Array], verdict: str | None) -> str:
    lines = []
    for name, output in report["outputs"].items():
        line = f"{name} : {output['dtype']}{list(output['shape'])}"
        if name in values:
            text = np.array2string(values[name], threshold=SHOWN_ELEMENTS, separator=", ", max_line_width=100)
            line += " =" + ("\n" if "\n" in text else " ") + text
        lines.append(line)
    facts = {"target": f"{report['target']} -O{report['opt']} ({report['device']})"}
    if "samples" in report:
        facts["samples"] = f"{report['samples']:,} in {report['seconds']['run']:,.1f} s"
        if "total_cycles" in report:
            facts["samples"] += f" and {report['total_cycles']:,} cycles"
        if "macs" in report:
            facts["samples"] += "; the counts below are those of the first"
    if "predicted_cycles" in report:
        counts = {
            "cycles": (report.get("cycles"), report["predicted_cycles"]),
            "instructions": (report.get("instructions"), report.get("predicted_instructions")),
            "loads": (report.get("global_loads"), report.get("predicted_global_loads")),
            "stores": (report.get("global_stores"), report.get("predicted_global_stores")),
        }
        facts |= {title: _count(measured, bounds) for title, (measured, bounds) in counts.items() if bounds}
        facts["utilisation"] = f"{report['utilization']:.1%} ({report['macs']:,} multiply-adds)"
    if share := report.get("float_product_share"):
        facts["floats"] = f"layers with float products take {share:.1%} of the cycles; {QUANTISING}"
    if "cycles" in report:
        causes = report["cycles_by_cause"].items()
        facts["array" if report["target"] == "tpu" else "issue"] = ", ".join(
            f"{cause} {cycles:,}" for cause, cycles in causes if cycles
        )
        facts["memory"] = f"{report['bytes_read']:,} bytes read, {report['bytes_written']:,} written"
    if (seconds := report.get("kernel_seconds")) is not None:
        facts["kernels"] = f"{1000 * seconds:,.3f} ms ({report['macs']:,} multiply-adds)"
    if report["host_ops"]:
        facts["on the host"] = ", ".join(report["host_ops"])
    if verdict:
        facts["check"] = verdict.replace("\n", "\n" + " " * 13)
    lines += ["", *(f"{key:13}{fact}" for key, fact in facts.items())]
    if len(layers := report.get("layers", [])) > 1:
        lines += _table("layer", "cycles", layers, [f"{layer['cycles']:,}" for layer in layers])
    if len(kernels := report.get("kernels", [])) > 1 and seconds is not None:
        lines += _table("kernel", "ms", kernels, [f"{1000 * (kernel['seconds'] or 0):,.3f}" for kernel in kernels])
    return "\n".join(lines)


def _table(title: str, unit: str, rows: Sequence[KernelReport], times: Sequence[str]) -> list[str]:
    names = [title, *map(layer_title, rows[:SHOWN_LAYERS])]
    if "kind" in rows[0]:
        width, kinds = max(map(len, names)), ["kind", *(row["kind"] for row in rows)]
        names = [f"{name:{width}}  {kind}" for name, kind in zip(names, kinds, strict=False)]
    width = max(map(len, names))
    lines = ["", f"{names[0]:{width}}  {'line':>5}  {unit:>12}  {'multiply-adds':>14}"]
    lines += [
        f"{name:{width}}  {row['line']:5}  {time:>12}  {row['macs']:14,}"
        for name, row, time in zip(names[1:], rows, times, strict=False)
    ]
    return lines + [f"and {len(rows) - SHOWN_LAYERS:,} more; --json lists them all"] * (len(rows) > SHOWN_LAYERS)


def _count(measured: int | None, bounds: Sequence[int]) -> str:
    predicted = " to ".join(f"{bound:,}" for bound in dict.fromkeys(bounds)) + " predicted"
    return predicted if measured is None else f"{measured:,} measured, {predicted}"
