"""Elementwise `tiny` programs as lane operations, run on the RTL of one lane and held to the language's bounds."""

from pathlib import Path

import numpy as np
import pytest
from xdsl.ir import Block

from accy.dialects import tiny
from accy.dialects.tiny import interpreter
from accy.dialects.tiny.builder import Builder
from accy.dialects.tpu.dag import DagBuilder, Kind
from accy.dialects.tpu.kernels import Map
from accy.dialects.tpu.lane import Op
from accy.dialects.views import View
from accy.frontends.language.translate import translate
from accy.passes.tpu.lowering import recipes
from accy.passes.tpu.tiling.packing import pack
from accy.support import ieee
from accy.support.diagnostics import Source
from accy.support.dtypes import DType
from tests.hw import lane
from tests.hw.floats import EDGES, floats, operands

COUNT = 1 << 16
# Every pair of the edges, whose list starts the operands, would take too long for each recipe.
BITS = operands(1 << 19)[:, np.random.default_rng(0).permutation(1 << 19)[:COUNT]]
BITS[0, : EDGES.size] = EDGES


def module_of(expression, dtypes, count):
    ports = "".join(f"input {name} : {dtype}[{count}]\n" for name, dtype in dtypes.items())
    return translate(Source("test.tiny", f"{ports}y = {expression}\noutput y"), Path())[0]


def dag_of(module):
    builder, values = DagBuilder(), {}
    for op in module.ops:
        given = [values[each] for each in op.operands]
        if isinstance(op, tiny.Output):
            builder.write(recipes.to_memory(builder, given[0], op.port.spec.dtype), op.record.name)
        elif isinstance(op, tiny.Input):
            values[op.result] = recipes.from_memory(builder, builder.read(op.record.name), op.spec.dtype)
        elif isinstance(op, tiny.Constant):
            values[op.result] = recipes.number(builder, op.evaluate().flat[0], op.spec.dtype)
        else:
            values[op.result] = recipes.emit_elementwise(builder, op, given) if op.computes else given[0]
    return builder.finish()


def run_dag(dag, arrays):
    """What the DAG writes. It takes all its inputs as reads, and leaves the source unused."""
    values = {}
    for position, (op, args, number) in enumerate(dag.nodes):
        if op is Kind.READ:
            array = arrays[dag.reads[number]]
            values[position] = lane.words(array.view(np.uint16) if array.itemsize == 2 else array)
        elif op is Kind.CONSTANT:
            values[position] = number
        elif op is Kind.WRITE:
            return values[args[0]]
        elif op is not Kind.SOURCE:
            values[position] = lane.apply(op, *(values[arg] for arg in args))


def on_lane(expression, **inputs):
    """The lane's result and the reference's, with subnormals flushed. Each input is a type and an array."""
    arrays = {name: array for name, (_, array) in inputs.items()}
    module = module_of(expression, {name: dtype for name, (dtype, _) in inputs.items()}, arrays["a"].size)
    with np.errstate(all="ignore"):
        expected = interpreter.evaluate(module, arrays)["y"]
    got = run_dag(dag_of(module), arrays)
    if interpreter.outputs_of(module)[0].spec.dtype.is_integer:
        return got.view(np.int32), expected.astype(np.int32)
    return got.astype(f"u{expected.itemsize}").view(expected.dtype).astype(np.float32), expected.astype(np.float32)


def sample(dtype, row):
    dtype, bits = DType[dtype.upper()], BITS[row]
    if dtype is DType.I32:
        return bits.view(np.int32) >> (BITS[row - 1] % 32).astype(np.int32)
    if dtype.is_integer:
        return (bits % (dtype.range.high - dtype.range.low + 1) + np.int64(dtype.range.low)).astype(
            dtype.unpacked.numpy
        )
    values = floats(bits) if dtype is DType.F32 else (bits >> 16).astype(np.uint16).view(dtype.numpy)
    with np.errstate(all="ignore"):
        return values if dtype is DType.F16 else lane.flushed(values.astype(np.float32)).astype(dtype.numpy)


def assert_exact(expression, **inputs):
    got, expected = on_lane(expression, **inputs)
    is_right = ieee.identical(got, expected) | ieee.identical(got, lane.flushed(expected))
    if inputs["a"][0] == "bf16":
        # An f32 that would round up to the smallest normal bf16 is flushed first, as `--check` allows.
        is_right |= (np.abs(expected) == lane.SMALLEST_NORMAL) & (got == 0)
    assert [[array[at] for _, array in inputs.values()] + [got[at]] for at in np.flatnonzero(~is_right)[:5]] == []


FLOAT = [
    "a + b",
    "a - b",
    "a * b",
    "a / b",
    "1 / a",
    "a / 3",
    "a / 4",
    "sqrt(a)",
    "round(a)",
    "-a",
    "abs(a)",
    "relu(a)",
]
FLOAT += ["maximum(a, b)", "minimum(a, b)", "where(a < b, c, a)", "where(a >= b, c, -c)"]
COMPARISONS = [f"a {relation} b" for relation in ("==", "!=", "<", "<=", ">", ">=")]
INTEGER = ["a + b", "a - b", "a * b", "-a", "abs(a)", "a << 31", "a >> 3", "maximum(a, b)", "minimum(7, a)"]
INTEGER += ["relu(a + b)", "clip(a, -9, 99)", "maximum(minimum(a, 5), 9)", "where(a, b, c)"]
INTEGER += [f"wrap(a, {dtype})" for dtype in ("i4", "i8", "u8", "i32")]
REQUANT = [
    "requant(a, 0.0118, i8)",
    "requant(a, 0.5, u8, zero=128)",
    "requant(a, 1.2e-38, i8, zero=-3)",
    "requant(a, 3e38, i8, zero=2147483647)",
    "requant(a, 5.9e-8, i8)",
    "requant(clip(a, -300, 900), 0.1, i8, zero=5)",
    "clip(requant(relu(a), 0.01, u8, zero=7), 3, 200)",
]
TYPES = ["f32", "f16", "bf16", "i32", "i8", "u8", "i4", "bool"]
EXACT = [
    *((dtype, each) for dtype in TYPES[:3] for each in FLOAT),
    *((dtype, each) for dtype in ("f32", "i32") for each in COMPARISONS),
    *(("i32", each) for each in INTEGER + REQUANT),
    *((dtype, f"cast(a, {to})") for dtype in TYPES for to in TYPES if dtype != to and "f" in dtype + to),
    ("i8", "requant_add(a, 0.031, -4, b, 0.017, 9, 0.043, 2)"),
    ("u8", "requant_add(a, 0.5, 128, b, 1e-15, 3, 1.0, 77)"),
    ("u8", "relu(requant_add(a, 1e15, 128, b, 0.25, 3, 1.0, 77))"),
]


@pytest.mark.parametrize(("dtype", "expression"), EXACT)
def test_an_exact_operation_has_the_reference_bits(dtype, expression):
    assert_exact(expression, **{name: (dtype, sample(dtype, row)) for row, name in enumerate("abc")})


@pytest.mark.parametrize("zero", [-(2**31), 2**31 - 1])
def test_a_huge_zero_point_brings_a_huge_product_back_into_range(zero):
    near = np.arange(-600, 600, dtype=np.int32) - zero // 4
    got, expected = on_lane(f"requant(a, 4.0, i8, zero={zero})", a=("i32", near))
    assert (got == expected).all() and len(set(got)) > 2


@pytest.mark.parametrize(("dtype", "scale", "zero"), [(DType.I8, 0.0371, -9), (DType.U8, 0.25, 200)])
def test_quantise_and_dequantise(dtype, scale, zero):
    record, builder = tiny.QuantParams.of(scale, zero), DagBuilder()
    ties = (np.arange(-300, 300, dtype=np.float32) + 0.5) * np.float32(scale)
    x = np.concatenate([floats(BITS[0]), *(np.nextafter(ties, ties * side) for side in (0, 1, 2))])
    build = Builder(Block())
    quantised = build.op(tiny.Quantise, build.splat(0, DType.F32), record=record, dtype=dtype)
    value = recipes.emit_elementwise(builder, quantised.owner, [builder.read("x")])
    restored = build.op(tiny.Dequantise, quantised, record=record)
    builder.write(recipes.emit_elementwise(builder, restored.owner, [value]), "y")
    assert (floats(run_dag(builder.finish(), {"x": x})) == record.dequantise(record.quantise(x, dtype))).all()


@pytest.mark.parametrize(("kind", "dtypes"), [(tiny.Quantise, "f32 f32 i8"), (tiny.Dequantise, "i32 f32 i32")])
def test_quantisation_parameters_as_operands(kind, dtypes):
    arrays = {row: sample(dtype, row) for row, dtype in enumerate(dtypes.split())}
    build, builder = Builder(Block()), DagBuilder()
    op = build.op(kind, *(build.splat(0, DType[each.upper()]) for each in dtypes.split()), dtype=DType.I8).owner
    builder.write(recipes.emit_elementwise(builder, op, [builder.read(row) for row in arrays]), "y")
    with np.errstate(all="ignore"):
        expected = op.evaluate(*arrays.values()).astype(np.float32 if op.spec.dtype.is_float else np.int32)
    assert ieee.identical(run_dag(builder.finish(), arrays).view(expected.dtype), expected).all()


def test_an_integer_rounds_once_to_bf16():
    ties = (np.arange(257, 512, 2)[:, None, None] << np.arange(15, 23)[:, None]) + np.array([-1, 0, 1])
    assert_exact("cast(a, bf16)", a=("i32", np.concatenate([ties, -ties], axis=None).astype(np.int32)))


def test_quotients_next_to_a_tie_or_the_smallest_normal_number():
    """x * 2^24 = q * y + r or x * 2^25 = q * y + r, for an odd q of 25 bits and a tiny r, is the hardest to round."""
    pairs = [(2**24 - 1, 2**23), (2**24 - 2, 2**24 - 1)]
    for y in [2**24 - 1, *(np.random.default_rng(0).integers(2**23, 2**24, 10_000) | 1).tolist()]:
        pairs += [(r * pow(2, -shift, y) % y + y * (shift == 24), y) for r in (-1, 1) for shift in (24, 25)]
    x, y = np.array([pair for pair in pairs if pair[0] < 2**24], np.float32).T
    for scale in (1, 2.0**-126, 2.0**-127):
        assert_exact("a / b", a=("f32", x * np.float32(scale)), b=("f32", y))


@pytest.mark.parametrize(("expression", "function"), [("1 / a", np.reciprocal), ("sqrt(a)", np.sqrt)])
def test_every_significand_whose_result_is_near_a_tie(expression, function):
    """The correction leaves an error of about 2^-20 ulps, so no other argument can round wrongly."""
    x = floats(np.arange(0x3F800000, 0x40800000, dtype=np.uint32))
    past_tie = (function(x.astype(float)).view(np.int64) & (1 << 29) - 1) - (1 << 28)
    assert_exact(expression, a=("f32", x[np.abs(past_tie) < 1 << 16]))


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "erf"])
def test_a_transcendental_function_is_within_its_bound(name):
    random = np.random.default_rng(0)
    ordinary = [random.uniform(low, high, COUNT // 2) for low, high in ((-90, 90), (-5, 5), (0.5, 2))]
    x = np.concatenate([floats(BITS[0]), *ordinary], dtype=np.float32)
    got, _ = on_lane(f"{name}(a)", a=("f32", x))
    with np.errstate(all="ignore"):
        exact = interpreter.evaluate_float64(
            module_of(f"{name}(a)", {"a": "f32"}, x.size), {"a": lane.flushed(x).astype(float)}
        )
    errors = lane.ulps(got, exact["y"])
    assert errors.max() <= tiny.Transcendental.ULPS, x[errors.argmax()]


def test_limits_around_a_requant_become_its_saturation():
    dag = dag_of(module_of("minimum(requant(relu(a + 1), 0.5, i8, zero=3), 90)", {"a": "i32"}, 1))
    assert [node.op for node in dag.nodes if isinstance(node.op, Op)] == [Op.ADD, Op.FROM_I32, Op.FMUL, Op.NEAREST]
    nearest = next(node for node in dag.nodes if node.op is Op.NEAREST)
    assert [dag.nodes[arg].number for arg in nearest.args[1:]] == [3, 3, 90]


@pytest.mark.parametrize(
    ("dtype", "expression", "passes"),
    [
        ("i32", "cast(a + b, f32) * 0.3 * 0.7", 1),
        ("i32", "clip(requant(relu(a + b), 0.1, i8), 0, 6)", 1),
        ("i8", "requant_add(a, 0.1, 1, b, 0.2, 2, 0.3, 3)", 2),
        *(("f32", *pair) for pair in {"a / b": 7, "a / 3": 3, "a / 4": 1, "sqrt(a)": 10, "round(a)": 6}.items()),
        *(("f32", f"{name}(a)", passes) for name, passes in {"sigmoid": 3, "log": 18, "tanh": 15, "erf": 23}.items()),
    ],
)
def test_the_passes_that_the_manual_gives(dtype, expression, passes):
    dag = dag_of(module_of(expression, {"a": dtype, "b": dtype}, 1))
    view = View(0, DType.I32, (4,))
    kernel = Map(name="y", shape=(16,), source=view, output=view, nodes=dag.nodes, reads=(view,) * len(dag.reads))
    assert len(pack(kernel, reduces_source=False).passes) == passes
