"""Measures a float program on sample inputs, by giving it more outputs for the time of those runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from accy.dialects import tiny
from accy.dialects.tiny.evaluator import Evaluator
from accy.dialects.tiny.values import Value
from accy.passes.dead_code import erase_dead
from accy.passes.quantisation.static import CalibratedRange
from accy.passes.quantisation.utils.folding import builder_after
from accy.passes.quantisation.utils.layers import is_removable, layer_name
from accy.passes.quantisation.utils.samples import Samples
from accy.support.diagnostics import Error
from accy.support.dtypes import Array, DType
from accy.support.progress import progress


def _runs(module: ModuleOp, samples: Samples, title: str) -> Iterator[dict[str, Array]]:
    evaluate = Evaluator(module, hoist=False)
    with progress(title, len(samples)) as update:
        for done, sample in enumerate(samples, 1):
            yield evaluate(sample)
            update(done)


@dataclass
class Probes:
    """Scalars to read from a module's runs. `read` removes them again, with all that only they need."""

    module: ModuleOp
    outputs: list[tiny.Output]

    def add(self, scalar: Value) -> int:
        """Returns the probe's column in what `read` gives."""
        # No port of a user's program has a NUL in its name.
        self.outputs.append(tiny.Output.of(tiny.OutputName(f"\0{len(self.outputs)}"), [scalar.ssa]))
        scalar.build.builder.insert(self.outputs[-1])
        return len(self.outputs) - 1

    def read(self, samples: Samples, title: str) -> Array:
        """A row for each sample, and a column for each probe."""
        rows = [[found[op.record.name] for op in self.outputs] for found in _runs(self.module, samples, title)]
        for op in self.outputs:
            self.module.body.block.erase_op(op)
        erase_dead(self.module.ops, is_removable)
        return np.array(rows, np.float64)

    def add_energy(self, x: Value) -> int:
        return self.add((x * x).sum(range(len(x.shape))))


def calibrated_ranges(
    module: ModuleOp, values: Sequence[SSAValue], samples: Samples
) -> dict[SSAValue, CalibratedRange]:
    probes, producers = Probes(module, []), [value.owner for value in values if isinstance(value.owner, Operation)]
    for value, producer in zip(values, producers, strict=True):
        x = builder_after(producer).value(value).cast(DType.F32)
        for signed in (-x, x):
            probes.add(x.build.max(signed, range(len(x.shape))))
    extremes = probes.read(samples, "calibrating").reshape(len(samples), -1, 2)
    if not np.isfinite(extremes).all():
        sample, column, _ = np.argwhere(~np.isfinite(extremes))[0]
        name = layer_name(producers[column])
        raise Error(f"the float program gives a NaN or an infinity in '{name}', for calibration sample {sample}")
    found = extremes.max(0, initial=0).tolist()
    return {value: CalibratedRange(-below, above) for value, (below, above) in zip(values, found, strict=True)}
