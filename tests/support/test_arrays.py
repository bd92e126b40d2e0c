import pickle
from pathlib import Path

import numpy as np
import pytest

import accy
from accy.support.arrays import conform, read_array, write_arrays
from accy.support.dtypes import DType, Interval, Port, TensorSpec
from tests.helpers import accy_opt, accy_run, program

PORT = Port("x", TensorSpec(DType.I32, (2, 3)), Interval(-5, 100))
VALUES = np.array([[0, 1, 2], [3, 4, 100]])


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i2", "<i8", ">u8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_any_dtype_and_order_whose_values_fit(dtype, order, save, here):
    save("x", np.array(VALUES, dtype, order=order))
    array = read_array(next(here.iterdir()), None, PORT, "input")
    assert array.dtype == np.int32 and array.tolist() == VALUES.tolist()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (VALUES.T, r"has shape \[3, 2\], but is declared i32\[2, 3\]"),
        (VALUES + 1, r"has 101 at \[1, 2\], which is outside its range \[-5, 100\]"),
        (VALUES.astype("u8") - 1, r"has 18446744073709551615 at \[0, 0\]"),
        (VALUES + 2**32, r"has 4294967296 at \[0, 0\].*5 more"),
        (VALUES / 2, r"has 0.5 at \[0, 1\], which is not a whole number"),
        (np.where(VALUES == 4, np.nan, VALUES), r"has nan at \[1, 1\]"),
        (VALUES.astype(str), "not real numbers"),
        (VALUES + 0j, "not real numbers"),
        ([[1, 2, 3], [4]], "is not an array"),
    ],
)
def test_values_that_do_not_fit(values, message):
    with pytest.raises(accy.Error, match=message):
        conform(values, PORT, "input 'x'")


def test_a_float_just_past_the_range_is_not_rounded_into_it():
    with pytest.raises(accy.Error, match="outside the range of i32"):
        conform(np.float32(2**31), Port("x", TensorSpec(DType.I32, ())), "x")


WIDER = "[-1048576, 3000000]"


@pytest.mark.parametrize(
    ("making", "advice"),
    [
        (None, f"add `in {WIDER}` to the declaration of 'x' on line 2 of p.tiny"),
        ("--emit artifact -o p.accy", f"add `in {WIDER}` to the declaration of 'x' on line 2 of p.tiny"),
        ("-o p.mlir", f"give the tiny.input of 'x' the attribute `range = {WIDER}`"),
        ("--target tpu -o p.mlir", f"declare the range {WIDER} in its source"),
    ],
)
def test_a_value_past_the_default_range_is_told_how_to_widen_it(making, advice, here):
    Path("p.tiny").write_text("# Undeclared.\ninput x : i32[2]\ny = x + 1\noutput y\n")
    np.save("x.npy", [5, 3_000_000])
    if making:
        accy_opt("p.tiny", *making.split())
    result = accy_run(making.split()[-1] if making else "p.tiny", "--input", "x=x.npy")
    assert result.exit_code == 1 and "is the default for an i32 input" in result.stderr and advice in result.stderr


def test_a_python_program_is_told_in_python_and_the_advice_works():
    for transform in (lambda each: each, lambda each: each.vmap(1), lambda each: each.rewrite({})):
        undeclared = transform(accy.program(x=accy.i32(1))(lambda x: x + 1))
        with pytest.raises(
            accy.Error, match=r"(?s)default.*within\(-1048576, 3000000\)` on line \d+ of test_arrays.py"
        ):
            undeclared(np.full(undeclared.parameters["x"].shape, 3_000_000))
    assert accy.program(x=accy.i32(1).within(-1048576, 3000000))(lambda x: x + 1)([3_000_000]) == 3_000_001


@pytest.mark.parametrize(("declared", "value"), [("in [-1048576, 1048576]", 2**21), ("in [0, 9]", 10), ("", 2**31)])
def test_no_default_is_blamed_for_a_declared_range_or_for_the_type(declared, value):
    with pytest.raises(accy.Error, match="outside") as caught:
        program(f"input x : i32 {declared}\noutput x")(value)
    assert not caught.value.notes


class Bomb:
    def __reduce__(self):
        return Path("unpickled").touch, ()


def test_pickles_are_never_loaded(here):
    np.save("objects.npy", np.full((2, 3), Bomb()))
    Path("pickle.npy").write_bytes(pickle.dumps(Bomb()))
    for name, message in (("objects.npy", "never unpickles"), ("pickle.npy", "is a pickle")):
        with pytest.raises(accy.Error, match=message):
            read_array(Path(name), None, PORT, "input")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_file_cut_short_anywhere_is_an_error(save, here):
    save("x", VALUES)
    path = next(here.iterdir())
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(accy.Error, match=path.name):
            read_array(path, None, PORT, "input")


def test_a_header_that_claims_a_huge_array_allocates_nothing(here):
    with Path("x.npy").open("wb") as stream:
        np.lib.format.write_array_header_1_0(stream, {"descr": "<i8", "fortran_order": False, "shape": (10**12,)})
    with pytest.raises(accy.Error, match="has shape"):
        read_array(Path("x.npy"), None, PORT, "input")


def test_a_wrong_key_lists_the_right_ones(here):
    np.savez("x.npz", weights=VALUES, bias=VALUES)
    with pytest.raises(accy.Error, match=r"did you mean 'weights'\?\nnote: it holds: weights, bias"):
        read_array(Path("x.npz"), "weight", PORT, "const")


def test_outputs_can_have_any_name(here):
    write_arrays(Path("out.npz"), {"file": VALUES, "allow_pickle": VALUES + 1})
    with np.load("out.npz") as saved:
        assert (saved["file"] == VALUES).all() and (saved["allow_pickle"] == VALUES + 1).all()


def test_a_failed_write_leaves_the_old_file(here):
    Path("out.npz").write_bytes(b"old")
    with pytest.raises(ValueError, match="Object arrays"):
        write_arrays(Path("out.npz"), {"good": VALUES, "bad": np.array([Bomb()])})
    assert [(path.name, path.read_bytes()) for path in here.iterdir()] == [("out.npz", b"old")]
