"""`make resnet`: classifies a photograph of a cat with a quantised ResNet, every layer of it on the RTL."""

import argparse
import sys
import time

import numpy as np

import accy
from accy.backends.reports import Report
from accy.runtime.onnx.model import load
from accy.runtime.stages.layers import layer_title
from examples.resnet_model import PHOTOGRAPHS, photograph, resnet

EGYPTIAN_CAT = 285
CATS = {281: "tabby cat", 282: "tiger cat", 283: "Persian cat", 284: "Siamese cat", EGYPTIAN_CAT: "Egyptian cat"}
USUAL_SIZE = 224


def print_layers(report: Report) -> None:
    rows = [layer | {"name": layer_title(layer)} for layer in report["layers"]]
    rows.append(
        {"name": "total", "cycles": report["cycles"], "macs": report["macs"], "utilization": report["utilization"]}
    )
    width = max(len(row["name"]) for row in rows)
    print(f"{'layer':{width}}  {'cycles':>12}  {'multiply-adds':>14}  utilisation")
    for row in rows:
        share = f"{row['utilization']:.1%}" if row["macs"] else ""
        print(f"{row['name']:{width}}  {row['cycles']:12,}  {row['macs']:14,}  {share:>11}".rstrip())
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, choices=(18, 50), default=18, help="which ResNet")
    parser.add_argument("--size", type=int, default=USUAL_SIZE, help="the image's side, in pixels")
    parser.add_argument("--form", choices=("qoperator", "qdq"), default="qoperator", help="how the file is quantised")
    parser.add_argument("--target", default="tpu")
    parser.add_argument("--report", metavar="FILE.html", help="write a page of where the cycles go")
    options = parser.parse_args()
    if options.size < 1:
        parser.error("--size must be at least 1")

    path = resnet(options.depth, options.size, options.form)
    inputs = {"input": photograph(PHOTOGRAPHS[0], options.size)}
    started = time.perf_counter()
    model = load(path, {}, {})
    compiled = model.compile(options.target)
    ready = time.perf_counter()
    result = compiled.measure(inputs, timeline=bool(options.report))
    finished = time.perf_counter()
    if options.report:
        accy.Exploration(model, compiled, result).save(options.report)

    report, answer = result.report, int(np.argmax(result.outputs["logits"]))
    facts = {"model": str(path), "class": f"{answer} ({CATS.get(answer, 'not a cat')})"}
    if "cycles" in report:
        print_layers(report)
        low, high = report["predicted_cycles"]
        predicted = " to ".join(f"{bound:,}" for bound in dict.fromkeys((low, high)))
        facts["cycles"] = f"{report['cycles']:,} measured, {predicted} predicted"
    facts["seconds"] = f"{ready - started:.1f} to compile, {finished - ready:.1f} to run on {compiled.device}"
    for name, fact in facts.items():
        print(f"{name:9}{fact}", flush=True)
    print(f"{'logits':9}" + ", ".join(str(model.check(inputs, result, compiled=compiled)).splitlines()))
    # At other sizes the network itself may answer otherwise.
    if options.size == USUAL_SIZE and options.depth == 18 and answer != EGYPTIAN_CAT:
        sys.exit(f"error: the class should be {EGYPTIAN_CAT}")


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted")
