"""What programs mean, against values worked out by hand or by plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import accy
from tests.helpers import ROOT, program

X = np.array([[-128, -3, 0], [5, 100, 127]])
HEAD = "input x : i8[row=2, lane=3]\ninput u : u8[3]\n"
U = np.array([0, 7, 255])


def evaluate(expression):
    return program(f"{HEAD}y = {expression}\noutput y").run({"x": X, "u": U}, "ref")["y"]


@pytest.mark.parametrize(
    ("expression", "dtype", "expected"),
    [
        ("x + u * 2", "int32", X + U * 2),
        ("x - u - 1", "int32", X - U - 1),
        ("-x * -u", "int32", X * U),
        ("x + 1 << 2", "int32", (X + 1) << 2),
        ("x >> 1", "int32", [[-64, -2, 0], [2, 50, 63]]),
        ("x @ u * 2", "int32", X @ U * 2),
        ("u @ transpose(x)", "int32", X @ U),
        ("u @ u", "int32", 49 + 255 * 255),
        ("+x", "int8", X),
        ("abs(x)", "int32", abs(X)),
        ("relu(x)", "int8", np.maximum(X, 0)),
        ("maximum(x, -5)", "int8", np.maximum(X, -5)),
        ("maximum(x, 128)", "int32", np.full((2, 3), 128)),
        ("maximum(x, 1 + 1)", "int32", np.maximum(X, 2)),
        ("minimum(x, u)", "int32", np.minimum(X, U)),
        ("clip(u, 1, 200)", "uint8", [1, 7, 200]),
        ("clip(u, -1, 200)", "int32", [0, 7, 200]),
        ("clip(x, 0, u)", "int32", np.clip(X, 0, U)),
        ("cast(u >> 1, i8)", "int8", [0, 3, 127]),
        ("wrap(u, i8)", "int8", [0, 7, -1]),
        ("wrap((u << 24) * 3 + 1, i32)", "int32", [1, 21 * 2**24 + 1, -3 * 2**24 + 1]),
        ("wrap(2147483647 + 1, i32)", "int32", -(2**31)),
        ("requant(x, 0.5, i8)", "int8", [[-64, -2, 0], [2, 50, 64]]),
        ("requant(x, 2, u8, zero=10)", "uint8", [[0, 4, 10], [20, 210, 255]]),
        ("requant(x, 3e38, i8, 1000)", "int8", [[-128, -128, 127], [127, 127, 127]]),
        ("sum(x)", "int32", 101),
        ("sum(x, axis=None)", "int32", 101),
        ("sum(x, -1)", "int32", [-131, 232]),
        ("sum(x, axis=())", "int32", X),
        ('sum(x * u, axis="lane", keepdims=True)', "int32", (X @ U)[:, None]),
        ('max(transpose(x), axis="row")', "int8", [5, 100, 127]),
        ("max(x, axis=(0, 1))", "int8", 127),
        ("reshape(x, [-1, 2])", "int8", X.reshape(3, 2)),
        ("reshape(x, (6,))", "int8", X.reshape(6)),
        ("transpose(x, [-1, 0])", "int8", X.T),
        ("x * 0x10 + 1_000 + 0b11", "int32", X * 16 + 1003),
        ("(x +\n  1)  # a comment", "int32", X + 1),
        ("x + \\\n  1", "int32", X + 1),
        ("-2147483648", "int32", -(2**31)),
    ],
)
def test_expression(expression, dtype, expected):
    result = evaluate(expression)
    assert (result.dtype, result.tolist()) == (dtype, np.asarray(expected).tolist())


def test_only_three_words_are_reserved():
    text = "input in : i8[2] in [0, 9]\nsum = sum(in)\ni8 = cast(sum, i8)\nload = i8\noutputs = load\noutput outputs"
    assert program(text).run({"in": [4, 5]}, "ref")["outputs"] == 9


def test_names_need_not_be_ascii():
    assert program("input größe : i8[]\n值 = größe + 1\noutput 值").run({"größe": 4})["值"] == 5


def test_numbers_can_be_named_and_computed():
    text = "n = 2 * 2\ninput x : i32[n] in [-(1 << 30), 1 << 30]\ns = 0.25\ny = requant(x >> n, s, i8)\noutput y"
    assert program(text).run({"x": [64, 128, -64, 2**30]}, "ref")["y"].tolist() == [1, 2, -1, 127]


def test_load_is_relative_to_the_program(here):
    (here / "model").mkdir()
    np.save("model/w.npy", [1, 2])
    np.savez("model/all.npz", b=[10, 20], s=[0.5, 0.25])
    (here / "model/p.tiny").write_text(
        'const w : i8[2] = load("w.npy")\nconst b : i8[2] = load("all.npz")\nconst t : f32[2] = load("all.npz", "s")\n'
        "y = requant(w + b, t, i8)\noutput y"
    )
    assert accy.load("model/p.tiny").run({}, "ref")["y"].tolist() == [6, 6]


CLEAN = "# scale\ninput x : i8[2]\nconst w : i8[2] = [1,\n  2]\ny = x * w\noutput y\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace(" ", "\t").encode(),
        CLEAN.replace("scale", "Maßstab \u2028 尺度").encode(),
        CLEAN.replace("scale", "Maßstab").encode("cp1252"),
        CLEAN.rstrip().encode(),
        ("\n\n" + CLEAN.replace("\n", "  \n\n  ")).encode(),
    ],
)
def test_a_file_runs_however_it_was_saved(saved, here):
    (here / "p.tiny").write_bytes(saved)
    assert accy.load("p.tiny").run({"x": [3, 4]}, "ref")["y"].tolist() == [3, 8]


def test_a_sum_of_5000_terms_on_one_line():
    text = "input a : i8[4]\ninput b : i8[4]\ny = " + " + ".join(["a", "b"] * 2500) + "\noutput y"
    assert program(text).run({"a": [1, 2, 3, -128], "b": [0, 1, 0, -128]})["y"].tolist() == [
        2500,
        7500,
        7500,
        -640000,
    ]


def test_nesting_up_to_the_limit():
    assert evaluate("abs(1 + 1 * -" * 200 + "u" + ")" * 200).tolist() == [0, 1, 55]


def test_a_source_past_the_limit_is_not_read(here):
    with (here / "huge.tiny").open("wb") as stream:
        stream.truncate(1 << 36)
    with pytest.raises(accy.Error, match="larger than the limit of 16 MiB"):
        accy.load("huge.tiny")


SAMPLE = (ROOT / "examples/attention.tiny").read_text() + (ROOT / "examples/ranges.tiny").read_text()
SCRAPS = [
    *"()[],=+-*@.'\n\\ 09",
    "<<",
    "-1",
    "1e9",
    "i8",
    "f32",
    "x",
    "axis=",
    "output",
    "sum(",
    "None",
    "[]",
]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(200, len(SAMPLE)), st.integers(0, 4), st.sampled_from(["", *SCRAPS])),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_source_compiles_or_gets_a_located_error(edits):
    text = SAMPLE
    for position, length, scrap in edits:
        text = text[:position] + scrap + text[position + length :]
    try:
        assert program(text).compile(opt=1).estimate()["layers"]
    except accy.Error as error:
        assert error.exit_status == 1 and error.span and "^" in str(error)


def test_a_long_chain_of_rewritten_operations():
    head = "input x : i8[2, 2]\nconst r : i8[2] = [1, 2]\nconst c : i8[2, 1] = [[-1], [-2]]\n"
    source = program(head + "y = relu(x" + " - r - c" * 2500 + ")\noutput y")
    assert source.run({"x": [[5, 5], [5, 5]]})["y"].tolist() == [[5, 0], [2505, 5]]
