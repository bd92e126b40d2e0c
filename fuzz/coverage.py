"""The coverage table: what a campaign exercised, with a row for everything that it could have."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp

from accy.backends.base import Options
from accy.frontends.builder.core import OPERATORS
from accy.frontends.language.calls import FUNCTIONS
from accy.fuzz.targets import TARGETS
from accy.passes.rewrites import Rewrites
from accy.runtime.driver import find_backend
from accy.support.rounding import ceil_div

WIDTH = 116
# The language cannot spell these, so they are left to the fuzzer of ONNX models.
NOT_IN_LANGUAGE = {"jvp: dequantise", "tpu-decompose-windows: input dilation"}

Tables = dict[str, dict[str, int]]


def tables(exercised: Mapping[str, Counter[str]], targets: Sequence[str]) -> Tables:
    """The coverage counts. The rows come from the compiler, so a feature that the generator lacks shows as a zero."""
    cores = [target for target in targets if target in TARGETS]
    empty = ModuleOp([])
    passes = {step.name for core in cores for step in find_backend(core).pipeline(empty, Options())}
    passes |= {"jvp", "grad", "vmap", "recognise-composites"}
    rows = {
        "operations": [*OPERATORS, "negate", "[]", *FUNCTIONS],
        "rewrites": sorted(
            label for label in Rewrites.declared.keys() - NOT_IN_LANGUAGE if label.partition(":")[0] in passes
        ),
        **{f"{core} instructions": TARGETS[core].instructions for core in cores},
    }
    found = {title: dict.fromkeys(names, 0) | dict(exercised.get(title, {})) for title, names in rows.items() if names}
    return found | {title: dict(counts) for title, counts in exercised.items() if title not in rows}


def gaps(found: Tables) -> list[str]:
    return [f"{name} ({title})" for title, counts in found.items() for name, count in counts.items() if not count]


def formatted(found: Tables) -> Iterator[str]:
    for title, counts in found.items():
        name_width, count_width = max(map(len, counts)), len(f"{max(counts.values()):,}")
        cells = [f"  {name:{name_width}} {count:{count_width},}  " for name, count in counts.items()]
        height = ceil_div(len(cells), max(1, WIDTH // len(cells[0])))
        yield from (title, *("".join(cells[row::height]).rstrip() for row in range(height)), "")
