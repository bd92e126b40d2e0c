"""Runs all-MiniLM-L6-v2's float ONNX file, as it is published, and compares the result with onnxruntime's."""

import argparse
import resource
import sys
import time

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import accy

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
TOLERANCE = 1e-3
# Token ids in BERT's vocabulary. The ids from FIRST_WORD on are word pieces.
PADDING, START, END, FIRST_WORD, VOCABULARY = 0, 101, 102, 1996, 30522


def sentences(batch: int, length: int) -> dict[str, np.ndarray]:
    """A batch of random sentences. Each is shorter than the one before, so that the attention mask matters."""
    tokens = np.random.default_rng(0).integers(FIRST_WORD, VOCABULARY, (batch, length))
    last = np.linspace(length - 1, length // 2, batch, dtype=np.int64)[:, None]
    positions = np.arange(length)
    return {
        "input_ids": np.select([positions == 0, positions == last, positions > last], [START, END, PADDING], tokens),
        "attention_mask": (positions <= last).astype(np.int64),
        "token_type_ids": np.zeros_like(tokens),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="vulkan")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--length", type=int, default=128)
    arguments = parser.parse_args()
    path, inputs = hf_hub_download(REPOSITORY, FILE, revision=REVISION), sentences(arguments.batch, arguments.length)

    times = [time.perf_counter()]
    program = accy.load(path, inputs=inputs)
    times.append(time.perf_counter())
    compiled = program.compile(arguments.target)
    times.append(time.perf_counter())
    compiled.run(inputs)
    times.append(time.perf_counter())
    (found,) = compiled.run(inputs).values()
    times.append(time.perf_counter())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    (expected,) = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)
    difference = abs(found - expected).max()
    print(f"{REPOSITORY}, {arguments.batch} x {arguments.length} tokens, on {compiled.device}")
    for stage, seconds in zip(("import", "compile", "first run", "next run"), np.diff(times), strict=True):
        print(f"{stage:13}{seconds:.2f} s")
    print(f"{'peak memory':13}{peak:.0f} MiB")
    print(f"{'difference':13}{difference:.1e} at most from onnxruntime; the limit is {TOLERANCE:.0e}")
    if not (found.shape == expected.shape and difference <= TOLERANCE):
        sys.exit("error: the result differs from onnxruntime's")


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
