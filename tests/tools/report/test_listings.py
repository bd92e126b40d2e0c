"""The explorer's source rows and listings."""

import pytest

import accy
from accy.tools.report.listings import ADDED, KEPT, REMOVED, Line, _diff, listings
from accy.tools.report.sources import SourceRows
from tests.helpers import backend_of, program

TEXT = """input X : i8[8, 16]
input W : i8[16, 16]
unused = X + 1
P = X @ W
H = requant(P, 0.01, i8)
Y = H @ W
output Y
"""


def explored(source, target="tpu"):
    rows = SourceRows(source.readable_source, source.module)
    found, kernels = listings(source.module, *source.resolve_options(backend_of(target), 2, None, None), rows)
    return rows, found, kernels


@pytest.mark.parametrize("target", ["tpu", "gpu", "vulkan", "cuda"])
def test_each_row_finds_its_kernels_and_their_code(target):
    rows, found, kernels = explored(program(TEXT), target)
    assert rows.kernels_by_row(kernels) == [[0], [0, 1], [], [0], [0], [1], []]
    assembly = program(TEXT).prepare(backend_of(target)).assembly()
    assert [line.text for line in found[-1].lines] == assembly.splitlines()
    assert list(dict.fromkeys(line.row for line in found[-1].lines)) == [-1, 4, 5]


@pytest.mark.parametrize("target", ["gpu", "vulkan", "cuda"])
def test_a_relaunched_layer_has_its_own_row_and_code(target):
    rows, found, kernels = explored(program("input x : f32[8, 8]\ny = x @ x\nz = y @ y\noutput z"), target)
    assert kernels[1].op.name.endswith("relaunch") and rows.kernels_by_row(kernels) == [[0], [0], [1], []]
    assert list(dict.fromkeys(line.row for line in found[-1].lines)) == [-1, 1, 2]


def test_each_listing_holds_the_ir_after_its_pass():
    source = program(TEXT)
    _, found, _ = explored(source)
    assert [each.title for each in found[1:-1]] == [
        each.name for each in backend_of("tpu").pipeline(source.module, source.resolve_options("tpu", 2, None, None)[1])
    ]
    last = [line.text for line, change in zip(found[-2].lines, found[-2].changes, strict=True) if change != REMOVED]
    unsealed = [line.partition(" {seal")[0] for line in source.prepare("tpu").ir().splitlines()]
    assert last == unsealed


def test_renumbering_is_no_change():
    _, found, _ = explored(program(TEXT))
    dropping = next(
        each
        for each in found
        if any(
            change == REMOVED and "tiny.add" in line.text for line, change in zip(each.lines, each.changes, strict=True)
        )
    )
    assert {line.row for line, change in zip(dropping.lines, dropping.changes, strict=True) if change != KEPT} == {2}


def test_a_comparison_gives_back_both_sides():
    before, after = ([Line(letter, 0, ord(letter)) for letter in text] for text in ("abcxxd", "aycxzd"))
    merged = list(_diff(before, after))
    assert [line for change, line in merged if change != ADDED] == before
    assert [line for change, line in merged if change != REMOVED] == after
    assert [change for change, _ in merged].count(KEPT) == 4


def test_long_constants_are_cut_short():
    numbers = list(range(300))
    _, found, _ = explored(program(f"const a : i32[300] = {numbers}\nconst b : i8[9999] = {[1] * 9999}\noutput a, b"))
    assert max(len(line.text) for line in found[0].lines) < 150


def test_a_python_program_shows_its_lines():
    @accy.program(x=accy.i8(4, 4))
    def square(x):
        return x @ x

    assert "return x @ x" in [text.strip() for _, text in explored(square)[0].labelled()]


def test_a_file_that_ir_names_is_not_read(here):
    (here / "private.py").write_text("secret = 1\n" * 9)
    text = program(TEXT, "p.tiny").ir(locations=True).replace("p.tiny", "private.py")
    assert [text for _, text in explored(program(text, "p.mlir"))[0].labelled()][:4] == ["X", "W", "unused", "P"]
