"""NumPy's functions and methods on traced values, in NumPy's forms of argument, against NumPy itself."""

import inspect
import re

import numpy as np
import pytest

import accy
from accy.frontends.language.calls import FUNCTIONS

INPUTS = {
    "x": np.float32([[-2.5, 0.126, 3.5], [14.75, -0.5, 1.0]]),
    "h": np.float16([[1, 2.5, -3], [0.25, 8, 6]]),
    "n": np.int8([[100, -7, 3], [100, 5, -128]]),
    "i": np.int32([[1, -1], [0, -2]]),
    "far": np.int32([-9, 2, 7]),
    "m": np.array([[True, False, True], [False, True, True]]),
    "s": np.array(1.5, np.float32),
}
TYPES = {name: accy.DType(array.dtype.type)(array.shape) for name, array in INPUTS.items()}
CONSTANTS = {"np": np, "A": np.float32([[1, 2, 3], [4, 5, 6]]), "M": np.array([True, False, True])}

REDUCTIONS = ["", "0", "-1", "None", "axis=np.int64(1)", "np.array(1)", "0, out=None", "1, keepdims=True", "keepdims=1"]
SEVERAL_AXES = ["(0, 1)", "axis=(-1,), keepdims=True", "()"]
ACCUMULATIONS = ["0, np.float32", "1, float, None, True", "dtype='float16'", "0, None, None, False", "where=m"]
ACCUMULATIONS += ["0, where=True", "1, where=M, keepdims=True"]
# Each of these is called both as a method and as a function.
ARGUMENTS = {
    "sum": [*REDUCTIONS, *SEVERAL_AXES, *ACCUMULATIONS, "initial=5", "0, None, None, True, 2, M", "dtype=bool"],
    "mean": [*REDUCTIONS, *SEVERAL_AXES, *ACCUMULATIONS],
    "max": [*REDUCTIONS, *SEVERAL_AXES, "0, None, True", "0, initial=4", "1, None, False, -9, m", "initial=None"],
    "min": [*REDUCTIONS, *SEVERAL_AXES, "0, None, True", "0, initial=4", "1, None, False, 9, m", "initial=None"],
    "clip": ["0, 2", "None, 1", "min=0", "min=-1, max=2"],
    "round": ["", "0", "decimals=1"],
    "ravel": ["", "'C'", "order='F'"],
    "argmax": [*REDUCTIONS, "1, None"],
    "reshape": ["-1", "(3, 2)", "[6, 1]", "np.array([3, -1])", "range(1, 4)", "(3, 2), order='F'", "6, order='C'"],
    "transpose": ["", "None", "(1, 0)", "[-2, -1]", "np.array([1, 0])", "range(2)"],
    "take": [
        *("i", "4", "[5, -6]", "np.array([[1], [2]], np.uint8)", "i, 1", "1, axis=0", "indices=i, axis=-1"),
        *("i, None, None, 'raise'", "far, mode='clip'", "far, 1, None, 'clip'", "[-7, 9], 1, mode='wrap'"),
    ],
    "astype": ["np.float32", "float", "bool", "np.dtype('f2'), copy=False"],
}
UNARY = ["abs", "absolute", "negative", "positive", "rint", "round", "around", "exp", "tanh", "amax", "permute_dims"]
UNARY += ["sin", "cos"]
BINARY = ["add", "subtract", "multiply", "divide", "true_divide", "maximum", "minimum"]
BINARY += ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
PAD_WIDTHS = ["1", "0", "(2,)", "(1, 2)", "[[1, 2]]", "((1, 0), (2, 3))", "((1,), (2,))", "np.array([[0, 1], [4, 0]])"]
PAD_WIDTHS += ["np.int64(1)", "{1: 2}", "{0: (1, 2), -1: 1}"]
PAD_SETTINGS = ["", "'constant'", "constant_values=3", "constant_values=(3, 4)", "constant_values=((1, 2), (3, 4))"]
PAD_SETTINGS += ["constant_values=[[7], [8]]", "'edge'", "mode='reflect'", "'symmetric', reflect_type='even'", "'wrap'"]
OTHERS = """
x.reshape(3, 2); x.reshape(2, -1, order='F'); x.reshape(6, copy=True); np.reshape(x, shape=6); s.reshape(())
np.reshape(x, (3, 2), 'F'); np.reshape(x, -1, 'F'); x.transpose(1, 0); np.transpose(a=x, axes=(1, 0)); x.T; x.mT; s.T
x.astype(dtype=np.int32); x.astype('float32', 'C', 'safe', False, True); n.astype(np.float64, casting='safe')
np.astype(x, np.int8, device=None); n.sum(dtype=np.int32); n.sum(0, int); m.sum(); m.mean(); m.max(0); m.argmax(1)
np.sum(a=x, axis=0); s.sum(); s.max(); s.mean(); s.argmax(); s.take(0); x.sum(initial=s); x.max(1, initial=s)
x.flatten(); x.flatten('F'); s.ravel(); x.clip(0, max=2); x.clip(0); m.min(0); far.min(); np.amin(x, 1); s.min()
x.max(0, initial=-np.inf, where=x < 2); np.mean(A, where=m)
np.clip(x, 0, None); np.clip(x, None, 1); np.clip(x, None, None); np.clip(x); np.clip(x, -1, 2); np.clip(x, min=0)
np.clip(x, max=s); np.clip(x, a_min=0, a_max=None); np.clip(x, [0, 1, 2], A, None); np.clip(A, s, x)
np.clip(n, 0, None); np.clip(n, 0.5, None); np.clip(x, 0, 2, dtype=np.float16)
np.clip(x, 0, 1, casting='unsafe', order='C', subok=True)
np.round(x, 0); np.round(x, 2); np.round(x, decimals=-1); np.round(x, 1, None); np.round(n, 1); np.around(h, 1)
np.where(m, x, 0); np.where(M, 1.5, x); np.where(x, A, [1, 2, 3]); np.where(m, 1, 2)
np.broadcast_to(x, (4, 2, 3)); np.broadcast_to(s, 3); np.broadcast_to(x[:, :1], shape=[2, 5], subok=True)
np.broadcast_to(array=s, shape=()); np.broadcast_to(x, np.array([1, 2, 3]))
np.concatenate([x, x]); np.concatenate((x, A), 1); np.concat([x, n], axis=-1); np.concatenate([x, [[1, 2, 3]]])
np.concatenate([x, i], None); np.concatenate([n, n], 0, None, dtype=np.float32); np.concatenate([s, 2], axis=None)
np.concatenate([x, x], dtype=np.int8, casting='unsafe')
np.pad(x[0], (1, 2)); np.pad(array=x, pad_width=1, mode='constant'); np.pad(x, 1, constant_values=s); np.pad(s, 1)
np.pad(m, 1, constant_values=True); np.pad(h, 1, constant_values=np.float32(0.1)); np.pad(x, 1, constant_values=np.nan)
np.pad(n, 1, constant_values=3.0); np.pad(x, 1, constant_values=(3,)); np.pad(x[None], (1, 2), constant_values=(4, 5))
np.sqrt(abs(x)); np.log(abs(x)); np.exp(far); np.sqrt(abs(h), dtype=np.float32)
np.add(n, n, dtype=np.int32); np.multiply(n, 2, dtype=float); np.less(x, 1, dtype=bool); np.exp(x, None)
np.add(x, 1, out=None, where=True, casting='same_kind', order='K', subok=True); np.power(h, 2, dtype=np.float32)
np.matmul(x, A.T); np.matmul(A, x.T); np.matmul(n, n.T, dtype=np.int32); A @ x[0]; np.power(x, 3); np.pow(abs(x), -0.5)
np.left_shift(i, 2); np.right_shift(n, 1); np.invert(m); np.bitwise_and(M, m); np.bitwise_or(m, M)
np.bitwise_xor(m, True)
x ** np.int32(2); x ** np.float32(2); x[np.int64(1), ::np.int8(-1)]; x[...]; x[()]; x[np.array(1)]; i << np.int32(3)
"""
WORKING = [
    *(
        form.format(name=name, operand=operand, given=given)
        for name, forms in ARGUMENTS.items()
        for given in forms
        for operand in ("x", "n", "h")
        for form in ("{operand}.{name}({given})", "np.{name}({operand}, {given})")
    ),
    *(f"np.{name}({operand})" for name in UNARY for operand in ("x", "h", "far")),
    *(f"np.{name}({operands})" for name in BINARY for operands in ("x, h", "2, x", "A, x", "x, [1, 2, 3]", "far, 2")),
    *(f"np.pad(x, {widths}, {settings})" for widths in PAD_WIDTHS for settings in PAD_SETTINGS),
    *re.split(r"; |\n", OTHERS.strip()),
]


def traced(expression):
    body = eval(f"lambda {', '.join(INPUTS)}: {expression}", dict(CONSTANTS))
    return accy.program(**TYPES)(body).verify()


def name_in(expression):
    return found[1] if (found := re.search(r"\.(\w+)\(", expression)) else "operators"


@pytest.mark.parametrize("name", sorted({*map(name_in, WORKING)}))
def test_a_call_gives_numpys_value(name):
    for expression in (each for each in WORKING if name_in(each) == name):
        with np.errstate(over="ignore"):
            expected = np.asarray(eval(expression, CONSTANTS | INPUTS))
        found = traced(expression)(**INPUTS)
        assert found.shape == expected.shape, expression
        # NumPy adds float16 up in float16, and its elementary functions have errors of their own.
        tolerance = 2e-3 if np.float16 in (expected.dtype, found.dtype) else 1e-6
        np.testing.assert_allclose(found.astype(float), expected.astype(float), tolerance, err_msg=expression)
        if "np.float" in expression or name in (
            "pad",
            "take",
            "astype",
            "max",
            "min",
            "ravel",
            "broadcast_to",
            "reshape",
        ):
            assert found.dtype == {"f8": "f4", "i8": "i4"}.get(expected.dtype.str[1:], expected.dtype), expression


def test_the_table_has_every_function_that_shares_its_name_with_numpy():
    shared = {name for name in (*FUNCTIONS, *accy.__all__) if inspect.isroutine(getattr(accy, name, None))} & {*dir(np)}
    # NumPy's functions of these names take no array, so they never see a traced value.
    assert shared - {*map(name_in, WORKING)} == {"load", "full", "zeros"}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x.sum(0, None, np.zeros(3))", "into `out`"),
        ("np.add(A, x, out=A)", "into `out`"),
        ("np.take(x, 0, out=x)", "into `out`"),
        ("np.exp(x, where=M)", "cannot take `where`"),
        ("np.matmul(x, x.T, axes=[(0, 1)] * 3)", "cannot take `axes`"),
        ("np.add.reduce(x)", "numpy.add.reduce cannot take"),
        ("np.emath.sqrt(x)", "sqrt cannot take a traced value"),
        ("x.sum(axes=0)", "unexpected keyword argument 'axes'"),
        ("x.cumsum()", "has no attribute 'cumsum'"),
        ("x.strides", "has no attribute 'strides'"),
        ("x.pad(1)", "has no attribute 'pad'"),
        ("x.take()", "missing a required argument: 'indices'"),
        ("x.sum(2)", "has no axis 2"),
        ("x.sum(dtype=complex)", "is no element type"),
        ("n.sum(dtype=np.int8)", "may not fit i8"),
        ("np.add(n, n, dtype=np.int8)", "may not fit i8"),
        ("x.sum(initial=[1, 2])", "initial must be one number"),
        ("x[0].sum(where=m)", "broadcast_to"),
        ("x.max(where=m)", "needs `initial`"),
        ("n.mean(dtype=int)", "its dtype cannot be i32"),
        ("x.astype(np.int8, casting='safe')", "does not allow a cast from f32 to i8"),
        ("x.astype(np.int8, casting='gentle')", "cannot take casting='gentle'"),
        ("x.astype(None)", "is no element type"),
        ("np.clip(x, 2, 1)", "empty range"),
        ("np.clip(x, 0, 1, min=0)", "not both ways"),
        ("np.clip(x, 0, 1, where=M)", "unexpected keyword argument 'where'"),
        ("np.round(n, -1)", "only for floats"),
        ("np.round(x, 400)", "up to 38"),
        ("np.round(x, 0.5)", "whole number of decimals"),
        ("np.where(m)", "both values"),
        ("x.reshape(6, order='A')", "no memory layout"),
        ("x.reshape(4, -1)", "cannot fit"),
        ("x.reshape(2.0, 3)", "whole number"),
        ("x.transpose(0)", "transpose"),
        ("x[0].mT", "has no axis -2"),
        ("np.broadcast_to(x, 3)", "broadcast_to"),
        ("np.broadcast_to(x, (2, 4))", "broadcast_to"),
        ("np.broadcast_to(x, (-1, 2, 3))", "broadcast_to"),
        ("np.broadcast_to(x, (2.0, 3))", "whole numbers"),
        ("np.concatenate(x)", "a Python loop"),
        ("np.concatenate([x, x[0]])", "ranks differ"),
        ("np.concatenate([x, np.zeros((0, 3))])", "empty"),
        ("np.concatenate([x, x], dtype=np.int8)", "does not allow a cast"),
        ("x.take(6)", "can reach [6, 6]"),
        ("x.take([])", "empty"),
        ("x.take(s)", "gather"),
        ("x.take(i, mode='wrap')", "needs constant indices"),
        ("x.take(i, mode='fill')", "has the modes"),
        ("x.take(i, 2, mode='clip')", "has no axis 2"),
        ("np.take(A, i)", "accy.constant(array)"),
        ("np.pad(x, -1)", "at least 0"),
        ("np.pad(x, 1.0)", "whole numbers"),
        ("np.pad(x, (1, 2, 3))", "a pair for each of the 2 axes"),
        ("np.pad(x, ((1, 2), 3))", "equal lengths"),
        ("np.pad(x, {2: 1})", "names the axis 2"),
        ("np.pad(x, 10**12, 'edge')", "past the limit"),
        ("np.pad(x, 1, 'median')", "cannot take mode='median'"),
        ("np.pad(x, 1, 'reflect', reflect_type='odd')", "cannot take reflect_type='odd'"),
        ("np.pad(x, 1, 'linear_ramp', end_values=2)", "end_values"),
        ("np.pad(x, 1, constant_values=(1, 2, 3))", "a pair for each of the 2 axes"),
        ("np.pad(x, 1, constant_values=None)", "not NoneType"),
        ("np.pad(n, 1, constant_values=0.5)", "not a whole number"),
        ("np.pad(n, 1, constant_values=300)", "outside the range of i8"),
        ("x ** 10**400", "a number of halves"),
        ("x[True]", "whole number"),
        ("x[[0, 1]]", "use `gather`"),
        ("x[M[:2]]", "use `gather`"),
    ],
)
def test_a_call_that_cannot_be_traced_gets_an_error_at_its_line(expression, message):
    with pytest.raises(accy.Error, match=re.escape(message)) as caught:
        traced(expression)
    assert caught.value.span.file == "<string>"


def test_a_probe_for_an_attribute_gets_an_answer():
    assert traced("s + hasattr(x, 'clip') * 2 + hasattr(x, 'cumsum') * 4")(**INPUTS) == 3.5


def test_the_note_on_an_unsupported_function_lists_numpys_names():
    with pytest.raises(accy.Error) as caught:
        traced("np.cumsum(x)")
    listed = set(caught.value.notes[0].split(": ")[1].split(", "))
    assert {"add", "concatenate", "exp", "min", "take"} <= listed <= {*map(name_in, WORKING)} & {*dir(np)}


@pytest.mark.parametrize("dtype", [accy.i4, accy.u8, accy.i32], ids=str)
def test_min_reaches_both_ends_of_an_integer_type(dtype):
    low, high = dtype.range
    least = accy.program(dtype(2, 2).within(low, high))(lambda x: x.min(1))
    found = least(np.array([[high, low], [high, high]], dtype.numpy))
    assert found.tolist() == [low, high] and least.outputs["out"].dtype is dtype


def test_axis_names_survive_numpys_arguments():
    @accy.program(accy.f32(2, lane=3))
    def named(x):
        padded = np.pad(x, 1, "edge")
        return padded, padded.mean("lane", where=padded > 0), padded.take([9], "lane", mode="clip")

    assert [*map(repr, named.outputs.values())] == ["f32[4, lane=5]", "f32[4]", "f32[4, 1]"]
