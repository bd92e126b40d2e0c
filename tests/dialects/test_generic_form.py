"""MLIR's generic form, and the entry point through which `xdsl-opt` loads our dialects."""

import re
import subprocess
import sys
import tomllib
from io import StringIO
from pathlib import Path

import pytest
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser
from xdsl.printer import Printer

import accy
from accy.backends.base import Options
from accy.dialects.text import parse_module, print_module
from accy.dialects.universe import UNIVERSE
from accy.passes.manager import PassManager
from accy.support.diagnostics import Error, Source
from tests.helpers import ENVIRONMENT, ROOT, matmul, program

INPUT = '%x = tiny.input {name = "x"} : tensor<2xi32>\n'
TYPE = ": (tensor<2xi32>) -> tensor<2xi32>"


def generic(module):
    Printer(text := StringIO(), print_generic_format=True, print_debuginfo=True).print_op(module)
    return text.getvalue()


def parse_as_xdsl_opt_does(text):
    context = Context()
    for name, load in (get_all_dialects() | UNIVERSE.all_dialects).items():
        context.register_dialect(name, load)
    (module := Parser(context, text).parse_module()).verify()
    return module


@pytest.mark.parametrize(
    ("target", "types", "dialects"),
    [("tpu", "i8", {"tiny", "tpu"}), ("gpu", "i8", {"kernel", "simt"}), ("cuda", "f16", {"hopper"})],
)
def test_every_stage_round_trips(target, types, dialects):
    side = 128 if target == "cuda" else 4
    module, seen = matmul(side, side, side, "abs(A @ B)", (types, types)).module.clone(), {}

    def round_trip(_, module):
        if (names := frozenset(op.name for op in module.walk())) not in seen:
            seen[names] = text = generic(module)
            again = parse_module(Source("generic.mlir", text))
            assert print_module(again, locations=True) == print_module(module, locations=True)
            assert generic(parse_as_xdsl_opt_does(text)) == text

    passes = accy.backend(target, emulate=target == "cuda").pipeline(module, Options())
    PassManager(after_each=round_trip).run(passes, module)
    assert dialects <= {name.partition(".")[0] for names in seen for name in names}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f'%y = "tiny.shl"(%x) <{{record = 1}}> {TYPE}', "needs the property record"),
        (f'%y = "tiny.shl"(%x) <{{record = #accy.record<tiny.concat {{axis = 0}}>}}> {TYPE}', "needs the property"),
        (f'%y = "tiny.shl"(%x) <{{record = #accy.record<arith.addi>}}> {TYPE}', "not an operation with a record"),
        (f'%y = "tiny.shl"(%x) <{{record = #accy.record<tiny.shl {{amount = 40}}>}}> {TYPE}', "shifts by 0 to 31"),
        (f'%y = "tiny.neg"(%x) <{{amount = 1}}> {TYPE}', "that it does not take"),
        (f'%y = "tiny.neg"(%x) {{amount = 1}} {TYPE}', "that it does not take"),
        (f'%y = "tiny.neg"(%x) ({{}}) {TYPE}', "takes no body"),
        (f'%y = "tiny.add"(%x) {TYPE}', "takes 2 operands, not 1"),
        ('"tiny.neg"(%x) : (tensor<2xi32>) -> ()', "has one result, not 0"),
        ('%y = "tiny.fusion"() : () -> tensor<2xi32>', "needs a body of one block"),
        ('%y = "kernel.global_id"() : () -> f32', "gives index, not f32"),
        ('%y = tiny.input {name = "\\FF"} : tensor<2xi32>', "UTF-8"),
    ],
)
def test_a_malformed_operation_is_refused_at_its_line(line, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        parse_module(Source("generic.mlir", INPUT + line))
    assert caught.value.span.line == 2


@pytest.fixture
def environment(here):
    """An environment with the entry points of pyproject.toml, whichever version of accy is installed."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["xdsl.universe"]
    Path("accy-1.dist-info").mkdir()
    Path("accy-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: accy\nVersion: 1\n")
    Path("accy-1.dist-info/entry_points.txt").write_text(f"[xdsl.universe]\naccy = {declared['accy']}\n")
    return ENVIRONMENT | {"PYTHONPATH": f"{here}:{ROOT}"}


def test_accy_does_not_load_itself_as_a_plug_in(environment):
    script = "import sys, accy.passes.registry as r; r.pass_names(); print([m for m in sys.modules if 'universe' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "[]\n"


def test_xdsl_opt_loads_our_dialects_through_the_entry_point(environment):
    module = program("input größe : i8[4]\ny = größe >> 2\noutput y\n").module
    done = subprocess.run(
        ["xdsl-opt", "--print-op-generic"], input=print_module(module), env=environment, capture_output=True, text=True
    )
    assert "<{record = #accy.record<tiny.shr {amount = 2}>}>" in done.stdout, done.stderr
    assert print_module(parse_module(Source("generic.mlir", done.stdout))) == print_module(module)
