"""Imports published models with `from_torch`, unchanged, and compares their outputs on `ref` with PyTorch's."""

import argparse
import copy
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch

import accy
from accy.dialects import tiny
from accy.passes.tiny.recognise import recognise
from accy.support.arrays import as_array
from accy.support.nesting import leaves
from bench.models import MODELS
from bench.tables import table

TOLERANCE = 1e-3
# A process may hold this many times a model's weights, and this many bytes besides.
COPIES, OVERHEAD = 4, 500e6
COMPOSITES = tiny.Attention, tiny.LayerNorm, tiny.Gelu
# How many of each of those a model's architecture has. All must be recognised.
EXPECTED = {
    "minilm": (6, 13, 6),
    "vit": (12, 25, 12),
    "distilgpt2": (6, 13, 6),
    "smollm2": (30, 61, 0),
    "whisper": (4, 9, 6),
    "lstm": (0, 0, 0),
}


def download(name: str) -> None:
    MODELS[name]()


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(name: str) -> tuple[list[str], list[str]]:
    """A model's row of the table, and the limits that it breaks."""
    # A CUDA build of PyTorch loads the GPU's libraries, of which no import makes use.
    unused = peak_bytes() if torch.version.cuda else 0
    call = MODELS[name]()
    weights = sum(each.nbytes for each in call.module.parameters())
    start = time.process_time()
    program = call.program()
    seconds = time.process_time() - start
    peak, allowed = peak_bytes() - unused, COPIES * weights + OVERHEAD
    ours = program.run(call.arguments, "ref")  # type: ignore[arg-type]

    with torch.no_grad():
        # A model appends to the cache that it is given.
        result = call.module(**copy.deepcopy(call.arguments))
    theirs = [as_array(tensor, path) for path, tensor in leaves(result, torch.is_tensor)]
    pairs = list(zip(ours.values(), theirs, strict=True))
    difference = np.max([abs(a - b).max() if a.shape == b.shape else np.inf for a, b in pairs])

    recognise(module := program.lower(), tiny.COMPOSITES)
    counts = tuple(sum(isinstance(op, kind) for op in module.ops) for kind in COMPOSITES)
    row = [name, f"{difference:.1e}", *(f"{size / 1e6:,.0f}" for size in (weights, peak, allowed)), f"{seconds:.0f}"]
    failures = [f"{name} is more than {TOLERANCE} from PyTorch"] * (not difference <= TOLERANCE)
    failures += [f"{name} takes too much memory to import"] * (peak > allowed)
    failures += [f"{name} should have {EXPECTED[name]} attentions, norms and GELUs"] * (counts != EXPECTED[name])
    return [*row, *map(str, counts)], failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(EXPECTED)}; by default all")
    names = parser.parse_args().models or list(EXPECTED)
    if unknown := set(names) - EXPECTED.keys():
        parser.error(f"there is no model {min(unknown)}")
    # Each task has a process of its own, and so its own peak memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        list(pool.map(download, names))
        rows, failures = zip(*pool.map(measure, names), strict=True)
    header = "Model", "Largest difference", "Weights, MB", "Peak, MB", "Allowed, MB", "Import, s"
    table("Through from_torch, on ref", [*header, "Attentions", "Norms", "GELUs"], rows)
    if any(failures):
        sys.exit("\n".join(f"error: {each}" for model in failures for each in model))


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
