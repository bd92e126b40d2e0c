"""RNN, GRU and LSTM, unrolled. The inputs of all time steps are projected in one product."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from accy.dialects import tiny
from accy.dialects.tiny import Relation
from accy.dialects.tiny.base import require
from accy.frontends.graphs.arithmetic import product
from accy.frontends.graphs.building import NodeBuilder
from accy.frontends.graphs.movement import parts, stacked, unstacked
from accy.frontends.graphs.tensors import Tensor
from accy.frontends.onnx.registry import HANDLERS, handles

# Each time step adds operations to the program.
MAX_STEPS = 1 << 12
# Whether each direction runs backwards.
DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# The activations that are ONNX operators too. Affine and ScaledTanh no longer are.
OPERATORS = ("Relu", "Tanh", "Sigmoid", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "Elu", "Softsign", "Softplus")

Activation = Callable[[Tensor], Tensor]
Names = Sequence[str] | None
Floats = Sequence[float] | None


@dataclass(frozen=True)
class Cell:
    """The parameters of one direction. A matrix has a column for each gate's each unit."""

    build: NodeBuilder
    input_weights: Tensor
    recurrent_weights: Tensor
    input_bias: Tensor
    recurrent_bias: Tensor
    activations: Sequence[Activation]
    clip: float | None
    # The position among the directions.
    index: int

    def projected(self, x: Tensor, bias: Tensor) -> Tensor:
        """x @ W + bias, for [steps, batch, features]."""
        steps, batch, features = x.shape
        rows = product(self.build, self.build.reshape(x, (steps * batch, features)), self.input_weights)
        is_zero = bias.array is not None and not bias.array.any()
        return self.build.reshape(rows if is_zero else rows + bias, (steps, batch, bias.size))

    def activated(self, position: int, x: Tensor) -> Tensor:
        if self.clip is not None:
            x = self.build.eltwise(tiny.Minimum, self.build.eltwise(tiny.Maximum, x, -self.clip), self.clip)
        return self.activations[position](x)

    def gates(self, x: Tensor, *counts: int) -> list[Tensor]:
        """Splits the last axis into parts of so many gates each."""
        return parts(self.build, x, x.rank - 1, [count * self.recurrent_weights.shape[0] for count in counts])


# A step takes a time step's projected input and the states, and gives the next states. The first is the hidden one.
Step = Callable[..., list[Tensor]]
# Prepares a direction: gives the projected inputs of all time steps, and the step.
Recurrence = Callable[[Cell, Tensor], tuple[Tensor, Step]]


def _activation(build: NodeBuilder, name: str, values: dict[str, Iterator[float]]) -> Activation:
    """An activation, which consumes the next alpha and beta if it has them. Its name is not case-sensitive."""
    if name.lower() in ("affine", "scaledtanh"):
        given = [value for each in values.values() if (value := next(each, None)) is not None]
        require(len(given) == 2, f"needs an activation_alpha and an activation_beta for {name}")
        alpha, beta = given
        return lambda x: x * alpha + beta if name.lower() == "affine" else build.eltwise(tiny.Tanh, x * beta) * alpha
    if name.lower() in ("tanh", "sigmoid"):
        return partial(build.eltwise, tiny.Tanh if name.lower() == "tanh" else tiny.Sigmoid)
    handlers = [HANDLERS["", each] for each in OPERATORS if each.lower() == name.lower()]
    require(bool(handlers), f"has the unknown activation {name!r}")
    attributes = {key: next(values[key], each.default) for key, each in handlers[0].attributes.items()}

    def activation(x: Tensor) -> Tensor:
        result = handlers[0].function(build, x, **attributes)
        assert isinstance(result, Tensor)
        return result

    return activation


@dataclass(frozen=True)
class Layer:
    """The attributes that the three operators share."""

    gates: int
    default_activations: Sequence[str]
    activation_alpha: Floats
    activation_beta: Floats
    activations: Names
    clip: float | None
    direction: str
    hidden_size: int | None
    layout: int

    def cells(self, build: NodeBuilder, x: Tensor, w: Tensor, r: Tensor, bias: Tensor | None) -> list[Cell]:
        require(self.direction in DIRECTIONS, f"has the unknown direction {self.direction!r}")
        require(x.rank == r.rank == 3, f"needs 3 axes in its input and weights, not {x} and {r}")
        count, units = len(DIRECTIONS[self.direction]), self.hidden_size or r.shape[2]
        require(x.size > 0 < units, f"takes {x} and has {units} units, and neither may be empty")
        width = self.gates * units
        bias = bias or build.broadcast(Tensor.of(0, x.dtype), (count, 2 * width))
        for each, shape in ((w, (count, width, x.shape[2])), (r, (count, width, units)), (bias, (count, 2 * width))):
            require(each.shape == shape, f"needs weights or biases of {list(shape)}, not {each}")
        names, each_has = self.activations or [*self.default_activations] * count, len(self.default_activations)
        # RNN's default is two activations, whatever the direction.
        require(
            len(names) in (each_has * count, each_has * 2), f"needs {each_has * count} activations, not {len(names)}"
        )
        values = {"alpha": iter(self.activation_alpha or ()), "beta": iter(self.activation_beta or ())}
        functions = [_activation(build, name, values) for name in names]
        cells = []
        for index, (*matrices, biases) in enumerate(
            zip(*(unstacked(build, each, 0) for each in (w, r, bias)), strict=True)
        ):
            own_w, own_r = (build.widened(build.transpose(each, (1, 0))) for each in matrices)
            w_bias, r_bias = parts(build, build.widened(build.folded(biases)), 0, (width, width))
            cells.append(Cell(build, own_w, own_r, w_bias, r_bias, functions[index * each_has :], self.clip, index))
        return cells

    def unrolled(
        self,
        recurrence: Recurrence,
        cells: Sequence[Cell],
        x: Tensor,
        lengths: Tensor | None,
        initial: Sequence[Tensor | None],
    ) -> list[Tensor]:
        """The hidden states of all time steps, and then each last state. 16-bit states are kept in f32."""
        build, units, dtype = cells[0].build, cells[0].recurrent_weights.shape[0], x.dtype
        require(self.layout in (0, 1), f"has the unknown layout {self.layout}")
        order = (1, 0, 2) if self.layout else (0, 1, 2)
        x = build.transpose(build.widened(x), order)
        steps, batch, _ = x.shape
        require(steps <= MAX_STEPS, f"has {steps:,} time steps, and at most {MAX_STEPS:,} can be unrolled")
        require(
            not lengths or lengths.shape == (batch,), f"needs a length for each of {batch} sequences, not {lengths}"
        )
        if lengths:
            is_full = lengths.array is not None and (lengths.array >= steps).all()
            lengths = None if is_full else build.reshape(lengths, (batch, 1))
        shape, starts = tuple((len(cells), batch, units)[axis] for axis in order), []
        for each in initial:
            require(not each or each.shape == shape, f"needs initial states of {list(shape)}, not {each}")
            start = build.widened(each) if each else build.broadcast(Tensor.of(0, x.dtype), shape)
            starts.append(unstacked(build, start, self.layout))
        results = [
            _run(build, *recurrence(cell, x), [each[cell.index] for each in starts], lengths, is_reversed)
            for cell, is_reversed in zip(cells, DIRECTIONS[self.direction], strict=True)
        ]
        y, *lasts = zip(*results, strict=True)
        hidden = build.transpose(stacked(build, y, 1), (2, 0, 1, 3) if self.layout else range(4))
        return [build.cast(each, dtype) for each in (hidden, *(stacked(build, last, self.layout) for last in lasts))]


def _run(
    build: NodeBuilder, inputs: Tensor, step: Step, states: list[Tensor], lengths: Tensor | None, is_reversed: bool
) -> list[Tensor]:
    """One direction. Past a sequence's length, its states stay as they are and its outputs are 0."""
    outputs = unstacked(build, inputs, 0)
    for time in range(len(outputs))[:: -1 if is_reversed else 1]:
        new = step(outputs[time], *states)
        outputs[time] = new[0]
        if lengths:
            is_within = build.compare(lengths, Relation.GT, time)
            outputs[time] = build.where(is_within, new[0], 0)
            new = [build.where(is_within, *pair) for pair in zip(new, states, strict=True)]
        states = new
    if lengths:
        # As in onnxruntime, an empty sequence ends in zeros, whatever its initial states.
        states = [build.where(build.compare(lengths, Relation.GT, 0), each, 0) for each in states]
    return [stacked(build, outputs, 0), *states]


@handles("RNN")
def rnn(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    """`output_sequence`, of the opsets before 7, only says whether the first output may be left out."""

    def recurrence(cell: Cell, x: Tensor) -> tuple[Tensor, Step]:
        def step(projected: Tensor, h: Tensor) -> list[Tensor]:
            return [cell.activated(0, product(build, h, cell.recurrent_weights) + projected)]

        return cell.projected(x, cell.input_bias + cell.recurrent_bias), step

    layer = Layer(1, ["Tanh"], activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    return layer.unrolled(recurrence, layer.cells(build, x, w, r, bias), x, lengths, [initial_h])


@handles("GRU")
def gru(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    """The gates are in the order update, reset, candidate."""

    def linear_first(cell: Cell, x: Tensor) -> tuple[Tensor, Step]:
        def step(projected: Tensor, h: Tensor) -> list[Tensor]:
            from_x = cell.gates(projected, 2, 1)
            from_h = cell.gates(product(build, h, cell.recurrent_weights) + cell.recurrent_bias, 2, 1)
            update, reset = cell.gates(cell.activated(0, from_h[0] + from_x[0]), 1, 1)
            return [(1 - update) * cell.activated(1, reset * from_h[1] + from_x[1]) + update * h]

        return cell.projected(x, cell.input_bias), step

    def reset_first(cell: Cell, x: Tensor) -> tuple[Tensor, Step]:
        weights = cell.gates(cell.recurrent_weights, 2, 1)

        def step(projected: Tensor, h: Tensor) -> list[Tensor]:
            from_x = cell.gates(projected, 2, 1)
            update, reset = cell.gates(cell.activated(0, product(build, h, weights[0]) + from_x[0]), 1, 1)
            return [(1 - update) * cell.activated(1, product(build, reset * h, weights[1]) + from_x[1]) + update * h]

        return cell.projected(x, cell.input_bias + cell.recurrent_bias), step

    defaults = ["Sigmoid", "Tanh"]
    layer = Layer(3, defaults, activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    recurrence = linear_first if linear_before_reset else reset_first
    return layer.unrolled(recurrence, layer.cells(build, x, w, r, bias), x, lengths, [initial_h])


@handles("LSTM")
def lstm(
    build: NodeBuilder,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activation_alpha: Floats = None,
    activation_beta: Floats = None,
    activations: Names = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    output_sequence: int = 0,
) -> list[Tensor]:
    """The gates are in the order input, output, forget, candidate. As in onnxruntime, the cell state is not clipped."""

    def recurrence(cell: Cell, x: Tensor) -> tuple[Tensor, Step]:
        looks = cell.gates(build.widened(unstacked(build, peepholes, 0)[cell.index]), 1, 1, 1) if peepholes else None

        def step(projected: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            gates = cell.gates(product(build, h, cell.recurrent_weights) + projected, 1, 1, 1, 1)

            def gate(position: int, state: Tensor) -> Tensor:
                return cell.activated(0, gates[position] + looks[position] * state if looks else gates[position])

            admitted = gate(0, c)
            c = (1 - admitted if input_forget else gate(2, c)) * c + admitted * cell.activated(1, gates[3])
            return [gate(1, c) * cell.activations[2](c), c]

        return cell.projected(x, cell.input_bias + cell.recurrent_bias), step

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    layer = Layer(4, defaults, activation_alpha, activation_beta, activations, clip, direction, hidden_size, layout)
    cells = layer.cells(build, x, w, r, bias)
    shape = len(cells), 3 * r.shape[2]
    require(not peepholes or peepholes.shape == shape, f"needs peepholes of {list(shape)}, not {peepholes}")
    return layer.unrolled(recurrence, cells, x, lengths, [initial_h, initial_c])
