"""Prints the data sets' table of docs/BENCHMARKS.md: `accy-run --each` on ref, against onnxruntime in float."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from bench.tables import table, verdict
from examples.resnet_model import PHOTOGRAPHS, Floats, Network, photograph, resnet, trained_weights

SIZE, IMAGES, ROUNDS, RATIO = 224, 64, 5, 5
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")


def command_seconds(model: Path, images: Floats) -> tuple[float, Floats]:
    """The CPU time of the whole command, and its logits."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(data := Path(folder, "images.npz"), input=images)
        output = Path(folder, "logits.npz")
        words = "--target", "ref", "--each", "--jobs", "1", "--inputs", str(data), "--output", str(output)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [str(Path(sys.executable).with_name("accy-run")), str(model), *words]
        subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        with np.load(output) as outputs:
            return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, outputs["logits"]


def session(model: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def rows() -> Iterator[list[str]]:
    photographs = np.stack([photograph(name, SIZE) for name in PHOTOGRAPHS])
    images = photographs[np.arange(IMAGES + 1) % len(photographs)]
    model, peer = resnet(18, SIZE), session(Network(trained_weights(18)).model(SIZE).SerializeToString())
    peer.run(None, {"input": images[0]})
    ours, theirs, fixed = [], [], []
    for _ in range(ROUNDS):
        fixed.append(command_seconds(model, images[:1])[0])
        seconds, logits = command_seconds(model, images)
        ours.append((seconds - fixed[-1]) / IMAGES)
        started = time.process_time()
        for image in images[1:]:
            peer.run(None, {"input": image})
        theirs.append((time.process_time() - started) / IMAGES)
    each, against = statistics.median(ours), statistics.median(theirs)
    goal = f"at most {RATIO}, {verdict(each <= RATIO * against)}"
    yield ["Each further image", f"{1000 * each:.0f} ms", f"{1000 * against:.1f} ms", f"{each / against:.1f}", goal]
    yield ["The whole command, for one image", f"{statistics.median(fixed):.1f} s", "", "", ""]
    quantised = session(model.read_bytes())
    expected = (quantised.run(None, {"input": image})[0] for image in photographs)
    same = sum(got.tobytes() == right.tobytes() for got, right in zip(logits, expected, strict=False))
    goal = f"all, {verdict(same == len(photographs))}"
    yield ["Logits with the bits of onnxruntime's int8", f"{same} of {len(photographs)}", "", "", goal]


if __name__ == "__main__":
    table("ResNet-18 in int8 on ref, with --each", ["Work", "accy", "onnxruntime in float", "Ratio", "Goal"], rows())
