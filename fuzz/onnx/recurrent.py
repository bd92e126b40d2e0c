"""The generator of RNN, GRU and LSTM."""

from accy.fuzz.onnx.drawing import Draw, draws
from accy.fuzz.onnx.models import I32, Attributes, Value
from accy.fuzz.trees import Shape

# Each operator's gates, activations for one direction, and states.
CELLS = {"RNN": (1, 1, 1), "GRU": (3, 2, 1), "LSTM": (4, 3, 2)}
# How many of alpha and beta each activation takes.
ACTIVATIONS = {
    **dict.fromkeys(("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"), 0),
    **dict.fromkeys(("LeakyRelu", "ThresholdedRelu", "Elu"), 1),
    **dict.fromkeys(("Affine", "ScaledTanh", "HardSigmoid"), 2),
}
# A gate that is not bounded makes the states, and their rounding errors, grow with every step.
BOUNDED = ("Tanh", "Sigmoid", "Softsign", "ScaledTanh", "HardSigmoid")


def _activations(draw: Draw, count: int, directions: int) -> Attributes:
    gates = [count > 1 and position == 0 for position in range(count)] * directions
    names = [draw.one_of(BOUNDED if is_gate else [*ACTIVATIONS]) for is_gate in gates]
    attributes: Attributes = {"activations": names}
    for position, name in enumerate(("activation_alpha", "activation_beta")):
        if values := [draw.number(0.1, 1) for each in names if ACTIVATIONS[each] > position]:
            attributes[name] = values
    return attributes


@draws(*CELLS, weight=3)
def recurrent(draw: Draw) -> None:
    x, (gates, activations, states) = draw.first((3,)), CELLS[draw.op_type]
    units, direction = draw.between(1, 4), draw.one_of(("forward", "reverse", "bidirectional"))
    count = 1 + (direction == "bidirectional")
    attributes = {"hidden_size": units} | draw.unless_default("direction", direction, "forward")
    attributes |= draw.some(layout=draw.flag(), input_forget=draw.flag(), linear_before_reset=draw.flag())
    attributes |= draw.some(output_sequence=1) | ({"clip": draw.number(0.5, 2)} if draw.chance(0.3) else {})
    attributes |= _activations(draw, activations, count) if draw.chance(0.4) else {}
    steps, batch = x.shape[1::-1] if attributes.get("layout") else x.shape[:2]

    def small(*shape: int) -> Value:
        return draw.given(draw.random.normal(0, 0.3, shape).astype(x.dtype))

    def optional(shape: Shape) -> Value | None:
        return small(*shape) if draw.chance(0.6) else None

    operands = [x, small(count, gates * units, x.shape[2]), small(count, gates * units, units)]
    lengths = draw.setting(draw.random.integers(0, steps + 1, batch), I32, varies=0.5) if draw.chance(0.5) else None
    state = (batch, count, units) if attributes.get("layout") else (count, batch, units)
    initial = [optional(state) for _ in range(states)]
    peepholes = optional((count, 3 * units)) if draw.op_type == "LSTM" else None
    bias = optional((count, 2 * gates * units))
    draw.nodes(draw.between(1, 1 + states), *operands, bias, lengths, *initial, peepholes, **attributes)
