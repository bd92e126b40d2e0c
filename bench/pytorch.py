"""Imports published models with `from_torch`, unchanged, and compares their outputs on `ref` with PyTorch's."""

import argparse
import copy
import resource
import sys
import time
from collections import Counter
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


def measure(name: str) -> tuple[list[str], list[str]]:
    """A model's row of the table, and the limits that it breaks."""
    call = MODELS[name]()
    weights = sum(each.nbytes for each in call.module.parameters())
    times = [time.process_time()]
    program = call.program()
    times.append(time.process_time())
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    compiled = program.compile("ref")
    times.append(time.process_time())
    ours = compiled.run(call.arguments)  # type: ignore[arg-type]

    with torch.no_grad():
        # A model appends to the cache that it is given.
        result = call.module(**copy.deepcopy(call.arguments))
    theirs = [as_array(tensor, path) for path, tensor in leaves(result, torch.is_tensor)]
    pairs = list(zip(ours.values(), theirs, strict=True))
    difference = np.max([abs(a - b).max() if a.shape == b.shape else np.inf for a, b in pairs])

    recognise(module := program.lower(), tiny.COMPOSITES)
    counts = Counter(map(type, module.ops))
    row = [name, f"{difference:.1e}", f"{weights / 1e6:.0f}", f"{peak / 1e6:.0f}"]
    row += [f"{seconds:.1f}" for seconds in np.diff(times)]
    row += [str(counts[kind]) for kind in (tiny.Attention, tiny.LayerNorm, tiny.Gelu)]
    failures = [f"{name} is more than {TOLERANCE} from PyTorch"] * (not difference <= TOLERANCE)
    return row, failures + [f"{name} takes too much memory to import"] * (peak > COPIES * weights + OVERHEAD)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(MODELS)}; by default all")
    names = parser.parse_args().models or list(MODELS)
    if unknown := set(names) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)}")
    # Each model has a process of its own, and so its own peak memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rows, failures = zip(*pool.map(measure, names), strict=True)
    header = "Model", "Largest difference", "Weights, MB", "Peak, MB", "Import, s", "Compile, s"
    table("Through from_torch, on ref", [*header, "Attentions", "Norms", "GELUs"], rows)
    if any(failures):
        sys.exit("\n".join(f"error: {each}" for model in failures for each in model))


if __name__ == "__main__":
    try:
        main()
    except accy.Error as error:
        sys.exit(str(error))
