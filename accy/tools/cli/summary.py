"""The text that accy-run prints after a run."""

from collections.abc import Mapping, Sequence

import numpy as np

from accy.backends.base import Report
from accy.runtime.stages.layers import layer_title
from accy.support.dtypes import Array

SHOWN_ELEMENTS = 64
SHOWN_LAYERS = 80
COUNTS = {"cycles": "cycles", "instructions": "instructions", "global_loads": "loads", "global_stores": "stores"}


def summary(report: Report, values: Mapping[str, Array], verdict: str | None) -> str:
    lines = []
    for name, output in report["outputs"].items():
        line = f"{name} : {output['dtype']}{list(output['shape'])}"
        if name in values:
            text = np.array2string(values[name], threshold=SHOWN_ELEMENTS, separator=", ", max_line_width=100)
            line += " =" + ("\n" if "\n" in text else " ") + text
        lines.append(line)
    facts = {"target": f"{report['target']} -O{report['opt']} ({report['device']})"}
    if "predicted_cycles" in report:
        facts |= {title: _count(report, key) for key, title in COUNTS.items() if f"predicted_{key}" in report}
        facts["utilisation"] = f"{report['utilization']:.1%} ({report['macs']:,} multiply-adds)"
    if "cycles" in report:
        causes = report["cycles_by_cause"].items()
        facts["array" if report["target"] == "tpu" else "issue"] = ", ".join(
            f"{cause} {cycles:,}" for cause, cycles in causes if cycles
        )
        facts["memory"] = f"{report['bytes_read']:,} bytes read, {report['bytes_written']:,} written"
    if report.get("kernel_seconds") is not None:
        facts["kernels"] = f"{1000 * report['kernel_seconds']:,.3f} ms ({report['macs']:,} multiply-adds)"
    if report["host_ops"]:
        facts["on the host"] = ", ".join(report["host_ops"])
    if verdict:
        facts["check"] = verdict.replace("\n", "\n" + " " * 13)
    lines += ["", *(f"{key:13}{fact}" for key, fact in facts.items())]
    if len(layers := report.get("layers", [])) > 1:
        lines += _table("layer", "cycles", layers, [f"{layer['cycles']:,}" for layer in layers])
    if len(kernels := report.get("kernels", [])) > 1 and report["kernel_seconds"] is not None:
        lines += _table("kernel", "ms", kernels, [f"{1000 * kernel['seconds']:,.3f}" for kernel in kernels])
    return "\n".join(lines)


def _table(title: str, unit: str, rows: Sequence[Report], times: Sequence[str]) -> list[str]:
    names = [layer_title(row) for row in rows[:SHOWN_LAYERS]]
    width = max(len(title), *map(len, names))
    lines = ["", f"{title:{width}}  {'line':>5}  {unit:>12}  {'multiply-adds':>14}"]
    lines += [
        f"{name:{width}}  {row['line']:5}  {time:>12}  {row['macs']:14,}"
        for name, row, time in zip(names, rows, times, strict=False)
    ]
    return lines + [f"and {len(rows) - SHOWN_LAYERS:,} more; --json lists them all"] * (len(rows) > SHOWN_LAYERS)


def _count(report: Report, key: str) -> str:
    predicted = " to ".join(f"{bound:,}" for bound in dict.fromkeys(report[f"predicted_{key}"])) + " predicted"
    return f"{report[key]:,} measured, {predicted}" if key in report else predicted
