"""Runs models on LiteRT's reference kernels.

It runs as a script, in a process of its own, because those kernels abort on some models instead of returning an error.
It imports nothing of accy, so that it starts quickly.
"""

import pickle
import sys
from collections.abc import Sequence

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from numpy.typing import NDArray

Arrays = list[NDArray[np.generic]]
# A flatbuffer, and the values of its inputs.
Job = tuple[bytes, Arrays]


def interpret(jobs: Sequence[Job]) -> list[Arrays]:
    """The values of each job's outputs."""
    results = []
    for contents, inputs in jobs:
        interpreter = Interpreter(model_content=contents, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
        interpreter.allocate_tensors()
        for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
            interpreter.set_tensor(details["index"], array.astype(details["dtype"], order="C"))
        interpreter.invoke()
        results.append([interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()])
    return results


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(pickle.dumps(interpret(pickle.load(sys.stdin.buffer))))
    except (RuntimeError, ValueError) as error:
        sys.exit(" ".join(str(error).split()))
