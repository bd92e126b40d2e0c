"""`quantize`: post-training quantisation of a float program to int8."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from accy.dialects import tiny
from accy.dialects.locations import span_of
from accy.dialects.tiny.interpreter import inputs_of
from accy.dialects.tiny.ranges import Ranges
from accy.passes.dead_code import erase_dead
from accy.passes.layouts import root_of
from accy.passes.mixed_inputs import mixed_inputs
from accy.passes.quantisation import preparation
from accy.passes.quantisation.calibration import Probes, calibrated_ranges
from accy.passes.quantisation.dynamic import DynamicQuantiser
from accy.passes.quantisation.fuse_qdq import FuseQdq
from accy.passes.quantisation.static import StaticQuantiser, activations_between
from accy.passes.quantisation.utils import layers
from accy.passes.quantisation.utils.folding import builder_after, builder_before
from accy.passes.quantisation.utils.layers import Choices, Precision, is_removable, layer_name, replace_value
from accy.passes.quantisation.utils.samples import Samples, calibration_data, calibration_samples, measured_samples
from accy.passes.tiny.check_ranges import narrow_indices
from accy.passes.tiny.expand_calls import ExpandCalls
from accy.passes.tiny.legalise import decompose
from accy.passes.tiny.recognise import recognise
from accy.passes.tiny.rewriting import apply_patterns
from accy.passes.transforms.utils.graph import Graph
from accy.support.arrays import read_named_arrays
from accy.support.datasets import samples_shape
from accy.support.diagnostics import Error

# A rotation costs cycles, so calibration keeps one only if it leaves at most this share of the squared error.
ROTATION_GAIN = 0.9


@dataclass(frozen=True)
class Quantize(ModulePass):
    """Quantise a float program to int8, with a scale for each channel of its weights.

        x @ W   ->   f32(quantise(x / s) @ W') * s * scales,   with s = max(abs(x), axis=-1) / 127

    Convolutions take static scales from `calibration`, an .npz file of sample inputs. The layers that `wide` names
    keep activations of up to 17 bits, and those that `keep_float` names stay as they are.
    """

    name = "quantize"
    calibration: str | None = None
    wide: tuple[str, ...] = ()
    keep_float: tuple[str, ...] = ()

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        narrow_indices(op)
        ports = inputs_of(op)
        samples: Samples = []
        if self.calibration is not None:
            data = read_named_arrays(Path(self.calibration), "calibration data")
            samples = calibration_samples(calibration_data(data, [port.name for port in ports]), ports)
        quantize(ctx, op, samples, Choices(self.wide, self.keep_float))


def quantize(ctx: Context, module: ModuleOp, samples: Samples, choices: Choices) -> dict[str, float]:
    """Quantises `module` in place. With samples, returns each layer's own error, relative to its float result."""
    _require_float_source(module)
    ExpandCalls(keep_numpy=True).apply(ctx, module)
    erase_dead(module.ops, is_removable)
    decompose(module, lambda op: isinstance(op, tiny.Attention))
    recognise(module, (tiny.Softmax, tiny.LayerNorm, tiny.Gelu))
    choices.check([*layers.float_products(module), *layers.embeddings(module)])
    apply_patterns(module, [preparation.OuterProductToMul(), *[preparation.PatchesToMatmul()] * (not samples)])
    quantiser = _Quantiser(module, choices)
    quantiser.fold_affine()
    quantiser.calibrate(samples)
    errors = quantiser.measure(measured_samples(samples)) if samples else {}
    quantiser.rewrite_convolutions(ctx)
    quantiser.rewrite_matmuls()
    erase_dead(module.ops, is_removable)
    return errors


def _require_float_source(module: ModuleOp) -> None:
    # This refuses a lowered module.
    Graph(module)
    if any(isinstance(op, tiny.Fusion) for op in module.ops):
        raise Error("this program's operations are already fused for a target, so it cannot be quantised")
    products = [op for op in module.ops if isinstance(op, tiny.Product) and op.macs]
    narrow = [op for (op, _), mixed in mixed_inputs(module).items() if mixed.scale and _is_weights(mixed.elements.root)]
    found = [op for op in module.ops if isinstance(op, tiny.QuantisationOp | tiny.Requant)] + narrow
    if found := found or [op for op in products if not any(each.spec.dtype.is_float for each in products)]:
        raise Error(
            f"the program is already quantised: '{layer_name(found[0])}' works on quantised integers",
            span_of(found[0]),
            ["run it as it is, or quantise the float model that it was made from"],
        )


def _is_weights(value: SSAValue) -> bool:
    return isinstance(value.owner, tiny.Constant)


@dataclass
class _Quantiser:
    module: ModuleOp
    choices: Choices
    ranges: Ranges = field(default_factory=Ranges)
    # The activations that stay in int8 between convolutions.
    int8_activations: list[SSAValue] = field(default_factory=list)
    # The matmuls that calibration found no use in rotating.
    unrotated: set[Operation] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.static = StaticQuantiser(self.ranges, {})

    @property
    def products(self) -> list[tiny.Product]:
        """The float products that are still to be quantised."""
        found = [op for op in layers.float_products(self.module) if self.choices.precision(op) is not Precision.FLOAT]
        return [op for op in found if self.ranges[op.result].elements is None]

    @property
    def convolutions(self) -> list[tiny.Conv]:
        return [op for op in self.products if isinstance(op, tiny.Conv)]

    def is_wide(self, op: Operation) -> bool:
        return self.choices.precision(op) is Precision.WIDE

    def fold_affine(self) -> None:
        for op in self.convolutions:
            preparation.fold_input_normalisation(op, self.ranges)
        for product in self.products:
            layers.require_finite_weights(product, self.ranges)
            preparation.fold_output_affine(product, self.ranges)

    def calibrate(self, samples: Samples) -> None:
        if not (convolutions := self.convolutions):
            return
        if not samples:
            shapes = ", ".join(f"'{port.name}' of shape {samples_shape(port)}" for port in inputs_of(self.module))
            raise Error(
                f"the convolution '{layer_name(convolutions[0])}' needs calibration data for its scales",
                span_of(convolutions[0]),
                [
                    f"give N typical inputs, a few dozen if you have them: {shapes}",
                    "pass them as calibration={NAME: samples}, or to accy-quantize as --calibration DATA.npz",
                ],
            )
        between = activations_between(self.module, [op for op in convolutions if not self.is_wide(op)], self.ranges)
        exact = self._feeding_wider_layers()
        between = [value for value in between if value not in exact]
        observed = list(dict.fromkeys([*(op.input for op in convolutions), *between]))
        self.static.calibrated = calibrated_ranges(self.module, observed, samples)
        self.int8_activations = [value for value in between if not self.static.calibrated[value].is_zero]

    def _feeding_wider_layers(self) -> set[SSAValue]:
        """The values that reach a wide or float layer through no other layer. An int8 layer rounds its own copy."""
        products, found = set(layers.float_products(self.module)), set[SSAValue]()
        for op in reversed(list(self.module.ops)):
            is_wider = op in products and self.choices.precision(op) is not Precision.INT8
            leads_to_one = op not in products and not found.isdisjoint(op.results)
            if is_wider or leads_to_one:
                found.update(op.operands)
        return found

    def _rounded_copies(self) -> dict[SSAValue, SSAValue]:
        """Copies the operations between layers, with the int8 activations rounded. Returns each value's copy."""
        products, rounds = set(layers.float_products(self.module)), set(self.int8_activations)
        copies: dict[SSAValue, SSAValue] = {}
        for op in [each for each in self.module.ops if isinstance(each, tiny.TinyOp)]:
            build = builder_after(op)
            if op not in products and (changed := {each: copies[each] for each in op.operands if each in copies}):
                build.builder.insert(clone := op.clone(changed))
                copies[op.result] = clone.result
            if op.result in rounds:
                copies[op.result] = self.static.rounded(op.result, build, copies.get(op.result)).ssa
        return copies

    def measure(self, samples: Samples) -> dict[str, float]:
        """Runs each layer's quantised forms after the float layers before it, and chooses the rotations by the errors.

        A convolution's error includes the roundings on the way from those layers, which making it wide removes too.
        """
        probes, dynamic, copies = Probes(self.module, []), DynamicQuantiser(self.ranges), self._rounded_copies()
        columns: dict[tiny.Product, list[int]] = {}
        for op in self.products:
            build = builder_after(op)
            if isinstance(op, tiny.Conv):
                forms = [self.static.convolution(op, build, copies.get(op.input), wide=self.is_wide(op))]
            else:
                assert isinstance(op, tiny.Matmul)
                rotations = (False, True)[: 1 + dynamic.can_rotate(op)]
                forms = [dynamic.matmul(op, build, wide=self.is_wide(op), rotated=each) for each in rotations]
            exact = build.value(op.result)
            columns[op] = [*map(probes.add_energy, (exact, *(form - exact for form in forms)))]
        energies = probes.read(samples, "measuring the layers").sum(0)
        with np.errstate(all="ignore"):
            noise = {
                op: np.where(energies[forms], energies[forms] / energies[signal], 0)
                for op, (signal, *forms) in columns.items()
            }
        # Products that share an activation share the choice, so that it is quantised once.
        sharing = defaultdict[SSAValue, list[tiny.Product]](list)
        for op in noise:
            sharing[root_of(op.rhs if self.ranges[op.lhs].elements is not None else op.lhs)].append(op)
        for group in sharing.values():
            if sum(noise[op][-1] for op in group) > ROTATION_GAIN * sum(noise[op][0] for op in group):
                self.unrotated.update(group)
        errors: dict[str, float] = {}
        for op, own in noise.items():
            error = float(np.sqrt(own[0 if op in self.unrotated else -1]))
            errors[layer_name(op)] = max(error, errors.get(layer_name(op), 0))
        return errors

    def rewrite_convolutions(self, ctx: Context) -> None:
        if not (convolutions := self.convolutions):
            return
        for value in self.int8_activations:
            assert isinstance(value.owner, Operation)
            uses, rounded = list(value.uses), self.static.rounded(value, builder_after(value.owner)).ssa
            self.static.calibrated[rounded] = self.static.calibrated[value]
            for use in uses:
                use.operation.operands[use.index] = rounded
        for op in convolutions:
            replace_value(op.result, self.static.convolution(op, builder_before(op), wide=self.is_wide(op)))
        FuseQdq(float_results=True).apply(ctx, self.module)

    def rewrite_matmuls(self) -> None:
        dynamic = DynamicQuantiser(self.ranges)
        for op in self.products:
            assert isinstance(op, tiny.Matmul)
            rotated = dynamic.can_rotate(op) and op not in self.unrotated
            replace_value(op.result, dynamic.matmul(op, builder_before(op), wide=self.is_wide(op), rotated=rotated))
        for table in layers.embeddings(self.module):
            if self.choices.precision(table) is Precision.INT8:
                replace_value(table.result, dynamic.embedding(table, builder_before(table)))
