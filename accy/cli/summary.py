"""The report of a run, for people."""

from collections.abc import Mapping

import numpy as np

from accy.backends.base import Report
from accy.support.dtypes import Array

SHOWN_ELEMENTS = 64
SHOWN_LAYERS = 40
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
    if verdict:
        facts["check"] = verdict.replace("\n", "\n" + " " * 13)
    lines += ["", *(f"{key:13}{fact}" for key, fact in facts.items())]
    if len(layers := report.get("layers", [])) > 1:
        width = max(len("layer"), *(len(layer["name"]) for layer in layers[:SHOWN_LAYERS]))
        lines += ["", f"{'layer':{width}}  {'line':>5}  {'cycles':>12}  {'multiply-adds':>14}"]
        lines += [
            f"{layer['name']:{width}}  {layer['line']:5}  {layer['cycles']:12,}  {layer['macs']:14,}"
            for layer in layers[:SHOWN_LAYERS]
        ]
        if len(layers) > SHOWN_LAYERS:
            lines.append(f"and {len(layers) - SHOWN_LAYERS:,} more; --json lists them all")
    return "\n".join(lines)


def _count(report: Report, key: str) -> str:
    predicted = " to ".join(f"{bound:,}" for bound in dict.fromkeys(report[f"predicted_{key}"])) + " predicted"
    return f"{report[key]:,} measured, {predicted}" if key in report else predicted
